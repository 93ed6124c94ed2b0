"""The desktop's processes. They all descend from this one, which is how a stop finds them."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from . import PATIENCE_SECONDS, Failed, Invalid

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 5
POLL_SECONDS = 0.1
# If the session is killed, these end too, and every window with them.
ENDS_WITH_SESSION = ["setpriv", "--pdeathsig", "TERM"]


class Programs:
    def __init__(self, display: str) -> None:
        self.display = display
        self.children: dict[int, subprocess.Popen[bytes]] = {}
        self.x_pid = 0
        self.on_end_of_x: Callable[[], None] = lambda: None
        # A second Chromium can hand its page only to one that has started.
        self.opening = asyncio.Lock()
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    async def start_x(self, width: int, height: int, vnc: Path, on_end: Callable[[], None]) -> None:
        sockets = Path("/tmp/.X11-unix")
        if not sockets.exists():
            sockets.mkdir()
            sockets.chmod(0o1777)
        # With -displayfd it says when it is ready, and heeds no lock file that an earlier boot left.
        ready, announce = os.pipe()
        argv = [*ENDS_WITH_SESSION, "Xtigervnc", self.display, "-displayfd", str(announce)]
        argv += ["-geometry", f"{width}x{height}", "-depth", "24", "-dpi", "96", "-noreset", "-s", "0"]
        argv += ["-nolisten", "tcp", "-rfbport", "-1", "-rfbunixpath", str(vnc), "-SecurityTypes", "None"]
        argv += ["-AlwaysShared", "-AcceptSetDesktopSize=0", "-FrameRate", "30", "-desktop", "Desktop"]
        self.x_pid, self.on_end_of_x = self._spawn(argv, {}, keep=announce).pid, on_end
        os.close(announce)
        with open(ready, "rb") as announcement:
            if not await asyncio.to_thread(announcement.readline):
                raise Failed("the X server did not start")

    async def start_window_manager(self, is_managed: Callable[[], bool]) -> None:
        manager = self._spawn([*ENDS_WITH_SESSION, "jwm", "-f", str(Path("jwmrc").absolute())], {})
        await until(lambda: manager.returncode is not None or is_managed(), PATIENCE_SECONDS)
        if not await asyncio.to_thread(is_managed):
            raise Failed("the window manager did not start")

    def launch(self, argv: list[str], env: Mapping[str, str]) -> int:
        try:
            return self._spawn(argv, env, logged=False).pid
        except OSError as error:
            raise Invalid("argv", f"names a program that cannot be run: {error.strerror}") from error

    async def open(self, url: str, env: Mapping[str, str], has_window_of: Callable[[int], bool]) -> None:
        """Returns once Chromium has a window, or has handed the page to one that is running."""
        async with self.opening:
            try:
                browser = self._spawn(["/usr/bin/chromium", url], env)
            except OSError as error:
                raise Failed(f"Chromium cannot be run: {error.strerror}") from error
            if not await until(lambda: browser.returncode is not None or has_window_of(browser.pid), PATIENCE_SECONDS):
                raise Failed(f"Chromium has shown no window in {PATIENCE_SECONDS} s, and may still be starting")
            if browser.returncode:
                raise Failed(f"Chromium ended with status {browser.returncode}")

    async def end(self) -> None:
        """The X server goes last, so that programs can save what they have."""
        self.on_end_of_x = lambda: None
        for pids, sent in [
            (lambda: set(self.children) - {self.x_pid}, signal.SIGTERM),
            (descendants, signal.SIGTERM),
            (descendants, signal.SIGKILL),
        ]:
            await end_all(pids, sent)

    def _spawn(
        self, argv: list[str], env: Mapping[str, str], *, logged: bool = True, keep: int | None = None
    ) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(
            argv,
            env={"NO_AT_BRIDGE": "1", **os.environ, **env, "DISPLAY": self.display},
            cwd="/workspace",
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if logged else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            pass_fds=[] if keep is None else [keep],
            start_new_session=True,
        )
        self.children[child.pid] = child
        return child

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if child := self.children.pop(pid, None):
                    child.returncode = os.waitstatus_to_exitcode(status)
                if pid == self.x_pid:
                    self.on_end_of_x()


async def until(condition: Callable[[], bool], seconds: float) -> bool:
    """Whether it came true in time. The condition may block."""
    deadline = time.monotonic() + seconds
    while not await asyncio.to_thread(condition):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(POLL_SECONDS)
    return True


async def end_all(pids: Callable[[], set[int]], sent: signal.Signals) -> None:
    for pid in pids():
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, sent)
    await until(lambda: not pids(), GRACE_SECONDS)


def descendants() -> set[int]:
    children = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(pid))
    found = [os.getpid()]
    for ancestor in found:
        found += children.pop(ancestor, [])
    return set(found[1:])
