"""The desktop's session, which runs in the sandbox. The server has checked the form of every request."""

# Less than the server waits for an answer.
PATIENCE_SECONDS = 90


class Invalid(Exception):
    """A request that does not fit this desktop."""

    def __init__(self, field: str, problem: str) -> None:
        self.field, self.problem = field, problem


class Failed(Exception):
    """A request that could not be carried out."""
