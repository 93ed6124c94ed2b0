"""How long a test waits before it gives up. Emulation stretches every such bound."""

import os

# An emulated microVM runs a program ten or more times slower, but the bounds are generous to begin with.
EMULATION = 4
# For a host that is itself slow or emulated.
MACHINE = float(os.environ.get("TEST_SLOWDOWN", "1"))

_factor = MACHINE


def factor_for(boundary: str | None) -> float:
    return MACHINE * (EMULATION if boundary == "microvm" else 1)


def adapt_to(boundary: str | None) -> None:
    global _factor
    _factor = factor_for(boundary)


def patience(seconds: float) -> float:
    """A bound of `seconds`, stretched for the test that is running."""
    return seconds * _factor
