"""A server's disks, snapshots and volumes, as files."""

import os
from pathlib import Path

from support import host
from support.server import Server

GUEST_KERNEL_MARK = "trusted.stint.guest-kernel"


def pool_of(server: Server) -> Path:
    """The pool can be reached only through the host process's descriptors."""
    pid = server.live_pid("host")
    held = (f"/proc/{pid}/fd/{fd}" for fd in host.listing(f"/proc/{pid}/fd"))
    return Path(next(fd for fd in held if host.link(fd).startswith("/disks-")), "..")


def is_marked(path: Path) -> bool:
    return GUEST_KERNEL_MARK in os.listxattr(path)
