"""Kills, and the errors that they excuse."""

import math
import time
from collections import Counter
from collections.abc import Callable
from http.client import HTTPException
from typing import TypeVar

from withruntime import RuntimeAPIError

from support.checks import eventually
from support.http import Response
from support.server import Role, Server

T = TypeVar("T")

# The gateway attaches to sandboxes a little after the server reports that it is healthy.
AFTERMATH_SECONDS = 3
MOST_ATTEMPTS = 20


class Cut(Exception):
    """A connection that nothing takes up again ended early."""


def uncut(response: Response) -> Response:
    if response.status in (502, 503):
        raise Cut(response.body[:300])
    return response


class Outages:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._over_at = -math.inf
        self.recovery_seconds: list[float] = []
        self.excused: Counter[str] = Counter()

    def strike(self, victims: tuple[Role, ...]) -> None:
        """Returns once sandboxes can be created again. The server restarts a host process by itself."""
        self._over_at, began = math.inf, time.monotonic()
        self._server.kill(*victims)
        if "server" in victims:
            self._server.start()
        self._server.live_pid("host")
        eventually(self._server.healthy, "the server to be healthy", 120)
        self._over_at = time.monotonic()
        self.recovery_seconds.append(self._over_at - began)

    def met_since(self, began: float) -> bool:
        return self._over_at >= began

    def outlast(self, step: Callable[[], T], *codes: str) -> T:
        """For a step that the SDK's retries do not cover. It may break, or get one of `codes`, only in an outage."""
        for _ in range(MOST_ATTEMPTS):
            began = time.monotonic()
            try:
                return step()
            except (Cut, OSError, HTTPException, RuntimeAPIError) as error:
                is_known = not isinstance(error, RuntimeAPIError) or error.code in codes
                if not (is_known and self.met_since(began - AFTERMATH_SECONDS)):
                    raise
                self.excused[getattr(error, "code", "a broken connection")] += 1
            eventually(lambda: self._over_at < math.inf, "the outage to end", 180)
            time.sleep(0.5)
        raise AssertionError(f"a step failed {MOST_ATTEMPTS} times")
