"""What a server holds on the machine, to show that it does not grow."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from soak import state
from soak.rig import Rig, Turn
from support import host
from support.census import Census
from support.checks import MIB, eventually, settles
from support.pool import pool_of, shelved
from support.server import Role, Server

# An allocator keeps some of what a burst made it take.
MEMORY_SLACK = 8 * MIB
# A shorter life is all warming up.
SHORTEST_JUDGED_SECONDS = 480
# Pools of connections fill on demand.
DESCRIPTOR_SLACK = 12
POOL_SLACK = 16 * MIB
# The kernel keeps a removed cgroup's memory until it needs it.
KERNEL_SLACK = 64 * MIB


def in_mib(count: int) -> str:
    return f"{count / MIB:.1f} MiB"


class Life:
    """One process, over a time in which it is not killed. Make it, and judge it, while the server has no sandbox."""

    def __init__(self, server: Server, role: Role) -> None:
        self._server, self._role, self._pid = server, role, server.live_pid(role)
        self._descriptors = len(host.descriptors(self._pid))
        self.memory: list[int] = []

    @contextmanager
    def sampled(self) -> Iterator[None]:
        enough = threading.Event()

        def sample() -> None:
            while not enough.wait(1):
                status = host.status(self._pid)
                self.memory.append(sum(int(status[name].split()[0]) for name in ("RssAnon", "VmSwap")) * 1024)

        threading.Thread(target=sample, daemon=True).start()
        try:
            yield
        finally:
            enough.set()

    def floors(self) -> list[int]:
        """The least in each quarter of the life, which leaves out what turns under way hold."""
        quarter = len(self.memory) // 4
        return [min(self.memory[number * quarter :][:quarter]) for number in range(4)]

    def assert_flat(self) -> None:
        assert self._server.pid(self._role) == self._pid, f"the {self._role} process ended unasked"
        most = self._descriptors + DESCRIPTOR_SLACK
        eventually(lambda: len(host.descriptors(self._pid)) <= most, f"descriptors to fall to {most}")
        _, warm, _, last = self.floors()
        assert len(self.memory) < SHORTEST_JUDGED_SECONDS or last <= warm + MEMORY_SLACK, self.floors()

    def __str__(self) -> str:
        verdict = "" if len(self.memory) >= SHORTEST_JUDGED_SECONDS else " (too short to judge)"
        descriptors = f"descriptors {self._descriptors} to {len(host.descriptors(self._pid))}"
        return f"{', '.join(map(in_mib, self.floors()))}{verdict}; {descriptors}"


@dataclass(frozen=True)
class Reading:
    pool_bytes: int
    kernel_bytes: int


class Baseline:
    """The machine while the server has nothing. Take it once every feature has made its caches."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._server = server = rig.server
        self._use_built_in_images()
        with server.client() as runtime, runtime.sandboxes.create() as probe:
            cgroups = host.cgroups(host.init_pid(probe))
        self._cgroup = cgroups.get("memory", cgroups[""]).parent
        self._census, self._shelved = Census(server), shelved(server)
        self.readings = [self._read()]

    def assert_counts_regained(self) -> None:
        self._use_built_in_images()
        self._census.assert_empty()
        settles(lambda: shelved(self._server), self._shelved)

    def assert_space_regained(self) -> None:
        first = self.readings[0]
        eventually(lambda: self._read().pool_bytes <= first.pool_bytes + POOL_SLACK, f"the pool to fall to {first}")
        self.readings.append(self._read())
        assert self.readings[-1].kernel_bytes <= first.kernel_bytes + KERNEL_SLACK, self.readings

    def _use_built_in_images(self) -> None:
        """A host process keeps each one mounted from its first use, and a build uses the empty one."""
        with Turn(self._rig, Random(0)) as turn:
            turn.sandbox(image="desktop")
            state.images(turn)

    def _read(self) -> Reading:
        pool = os.statvfs(pool_of(self._server))
        return Reading((pool.f_blocks - pool.f_bfree) * pool.f_frsize, kernel_memory(self._cgroup))


def kernel_memory(cgroup: Path) -> int:
    if in_version_1 := host.read(cgroup / "memory.kmem.usage_in_bytes"):
        return int(in_version_1)
    return int(dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))["slab"])
