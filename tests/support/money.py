"""Costs worked out from the kernel's counters, and sandboxes that run them up."""

import time
from pathlib import Path
from typing import Any

from support import host
from support.checks import eventually
from support.server import Server

# Dear enough that rounding does not matter: 10 microdollars per millisecond of CPU, and 1 per GiB-millisecond.
DEAR_CARD = 'rate-card = "dear"\n[rate-cards.dear]\ncpu-used = 36\nmemory = 3.6\n'
CPU_SECOND = 10_000
GIB_SECOND = 1_000
CPU_FLOOR = 0.05
WINDOW_SECONDS = 2

SMALL = {"vcpu": 1, "memory_mib": 128, "disk_mib": 64}
# The most that a second of a small sandbox costs, and the least that one can start on.
BUSY_SECOND = CPU_SECOND + GIB_SECOND // 8
SHORTEST_HOLD = 12_657
SPIN = "timeout 100 sh -c 'while :; do :; done'"


def dear_settings(directory: Path) -> dict[str, Any]:
    """Settings of a server with the dear card, short windows and short times."""
    config = directory / "stint.toml"
    config.write_text(DEAR_CARD)
    return {"config": config, "min_seconds": 1, "longest_window_seconds": WINDOW_SECONDS}


def dear_cost(cpu_seconds: float, running_seconds: float, memory_mib: int = SMALL["memory_mib"]) -> float:
    cpu = max(cpu_seconds, CPU_FLOOR * running_seconds)
    return cpu * CPU_SECOND + running_seconds * memory_mib / 1024 * GIB_SECOND


def dollars(micros: int) -> str:
    return f"{micros // 10**6}.{micros % 10**6:06}"


class CpuCounter:
    """The CPU seconds that the kernel has counted for a cgroup since this was made."""

    def __init__(self, cgroup: Path | str) -> None:
        self.cgroup = Path(cgroup)
        self._start = self._total()

    @classmethod
    def of(cls, sandbox: Any) -> "CpuCounter":
        """Runs nothing in the sandbox, whose cost would be charged and not counted."""
        return cls(host.cgroups(min(host.members(sandbox)))[""])

    def _total(self) -> int:
        return int(dict(map(str.split, (self.cgroup / "cpu.stat").read_text().splitlines()))["usage_usec"])

    def seconds(self) -> float:
        return (self._total() - self._start) / 1e6

    def wait_for_more(self, seconds: float) -> None:
        goal = self.seconds() + seconds
        eventually(lambda: self.seconds() > goal, f"{seconds} s more of CPU", 60)

    def wait_until_still(self) -> float:
        """Returns the count once a busy sandbox has not run for a second."""

        def still() -> bool:
            before = self.seconds()
            time.sleep(1)
            return self.seconds() == before

        eventually(still, "the sandbox to be frozen")
        return self.seconds()


def halted(sandbox: Any) -> tuple[str, str | None]:
    """Waits until a sandbox is paused or stopped, and returns which, and why."""
    eventually(lambda: sandbox.refresh().state in ("paused", "stopped"), "the sandbox to halt", 60)
    return sandbox.state, sandbox.info["stopReason"]


def usage_of(runtime: Any, sandbox: Any) -> Any:
    [resource] = [resource for resource in runtime.usage()["resources"] if resource["resourceId"] == sandbox.id]
    return resource


def assert_balanced(server: Server) -> None:
    assert server.command("ledger", "check").stdout == "The ledger balances.\n"
