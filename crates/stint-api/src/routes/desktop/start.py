"""Starts the desktop, unless it runs. Takes its directory and the session's arguments, and its files on stdin."""

import fcntl
import json
import socket
import subprocess
import sys
from pathlib import Path


def is_running(directory: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as control:
        return control.connect_ex(str(directory / "control")) == 0


def start(directory: Path, arguments: list[str], files: dict[str, str]) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, "utf-8")
    log = directory / "log"
    log.write_bytes(b"")
    with log.open("ab") as errors:
        session = subprocess.Popen(
            [sys.executable, "-BEsm", "stint_desktop", *arguments],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    if not session.stdout or b"ready\n" not in session.stdout:
        sys.exit(log.read_text("utf-8", "replace")[-400:])


def main() -> None:
    directory, files = Path(sys.argv[1]), json.load(sys.stdin.buffer)
    directory.mkdir(0o700, exist_ok=True)
    with (directory / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_running(directory):
            start(directory, sys.argv[2:], files)


main()
