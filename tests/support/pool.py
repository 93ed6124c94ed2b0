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


def shelved(server: Server) -> set[tuple[str, str]]:
    """All that is in the pool but the templates, which stay."""
    pool = pool_of(server)
    shelves = [shelf for shelf in host.listing(pool) if not shelf.startswith("templates-")]
    return {(shelf, name) for shelf in shelves for name in host.listing(f"{pool}/{shelf}")}
