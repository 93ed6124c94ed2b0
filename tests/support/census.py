"""Counts what one server holds on the host, so that a test can show that nothing leaked."""

import os
from dataclasses import dataclass
from pathlib import Path

from support import host
from support.checks import eventually, settles
from support.server import Server


@dataclass(frozen=True)
class Holdings:
    """Everything that grows with the number of sandboxes. Their mounts are in no table, but each pins a loop device."""

    processes: int = 0
    zombies: int = 0
    cgroups: int = 0
    loop_devices: int = 0
    mounts: int = 0
    disks: int = 0
    sockets: int = 0


class Census:
    """Take one while the server has no sandbox. It learns where things are from a sandbox that it then deletes."""

    def __init__(self, server: Server) -> None:
        self._server = server
        with server.client() as runtime, runtime.sandboxes.create() as probe:
            own = host.cgroups("self").values()
            self._cgroup_roots = {
                path.parent for path in host.cgroups(host.init_pid(probe)).values() if path not in own
            }
            busy = self.take()

        def cleared() -> Holdings | None:
            # This is also the control: each of these counts does see a sandbox.
            now = self.take()
            # QEMU reads a disk's file itself.
            counts = ["processes", "disks", "sockets", *(["loop_devices"] if server.boundary != "microvm" else [])]
            fewer = all(getattr(now, name) < getattr(busy, name) for name in counts)
            return now if fewer and now.cgroups == len(self._cgroup_roots) < busy.cgroups and not now.zombies else None

        self._empty = eventually(cleared, f"every count to fall below {busy}")
        self._files = self._list_files()

    def assert_empty(self) -> None:
        """The server can still make a sandbox, and afterwards holds what it held without any."""
        with self._server.client(max_retries=4) as runtime:
            runtime.sandboxes.create().delete()
        settles(self.take, self._empty)
        settles(self._list_files, self._files)

    def assert_gone(self) -> None:
        """Nothing of the server is left."""
        settles(self.take, Holdings())
        assert self._list_files() == set()

    def descriptors(self) -> int:
        """Those of both daemons, and of whichever of their children has most: how many those are may vary."""
        daemons = self._daemons()
        children = {pid for pid in host.pids() if int(host.status(pid).get("PPid", 0)) in daemons} - daemons
        most = max((len(host.descriptors(pid)) for pid in children), default=0)
        return most + sum(len(host.descriptors(pid)) for pid in daemons)

    def take(self) -> Holdings:
        daemons = self._daemons()
        cgroups = [Path(path) for root in self._cgroup_roots for path, _, _ in os.walk(root)]
        members = {int(pid) for path in cgroups for pid in host.read(path / "cgroup.procs").split()}
        statuses = map(host.status, host.pids())
        # A data directory's loop devices carry the name of its cgroups.
        labels = {root.name for root in self._cgroup_roots}
        held = [f"/proc/{pid}/fd/{fd}" for pid in daemons for fd in host.listing(f"/proc/{pid}/fd")]
        return Holdings(
            processes=len(members | daemons),
            zombies=sum(status["State"][0] == "Z" and int(status["PPid"]) in daemons for status in statuses if status),
            cgroups=len(cgroups),
            loop_devices=sum(label in labels for label in host.loop_device_labels()),
            mounts=host.read("/proc/self/mounts").count(str(self._server.data_dir)),
            # The pool can be reached only through the host process's descriptor.
            disks=sum(len(host.listing(fd)) for fd in held if host.link(fd).startswith("/disks-")),
            sockets=sum(name.endswith(".sock") for name in host.listing(self._server.data_dir / "run")),
        )

    def _daemons(self) -> set[int]:
        """The server and the host process: whatever names the data directory in its arguments."""
        directory = str(self._server.data_dir)
        return {pid for pid in host.pids() if directory in host.read(f"/proc/{pid}/cmdline").split("\0")}

    def _list_files(self) -> set[str]:
        return {str(path.relative_to(self._server.data_dir)) for path in self._server.data_dir.rglob("*")}
