"""Headless Chromium, driven through its DevTools pipe."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost",
    "--remote-debugging-pipe",
]


class Tab:
    def __init__(self, commands: IO[bytes], replies: IO[bytes]) -> None:
        self._commands, self._replies, self._ids = commands, replies, count(1)
        self._session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method: str, **params: Any) -> Any:
        """`None` if the browser refuses, as it does between two pages."""
        sent = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._commands.write(json.dumps(sent).encode() + b"\0")
        self._commands.flush()
        while (reply := self._read()).get("id") != sent["id"]:
            pass
        return reply.get("result")

    def _read(self) -> Any:
        message = bytearray()
        while (byte := self._replies.read(1)) != b"\0":
            assert byte, "Chromium has exited"
            message += byte
        return json.loads(message)

    def go(self, url: str) -> None:
        self.call("Page.navigate", url=url)

    def value(self, expression: str) -> Any:
        outcome = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        return outcome and outcome["result"].get("value")

    def title(self) -> Any:
        return self.value("document.title")


@contextmanager
def browsing(profile: Path) -> Iterator[Tab]:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH: run `scripts/setup browser`"
    flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    # It takes commands on descriptor 3, and replies on 4.
    argv = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdin
            assert process.stdout
            yield Tab(process.stdin, process.stdout)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
