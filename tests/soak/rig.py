"""The server under test, what surrounds it, and one worker's turn at it."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from withruntime import Runtime

from soak.outages import Outages
from support import internet as net
from support.console import Person
from support.money import DEAR_CARD
from support.receivers import Receiver, receiving
from support.server import Server

# With prices for storage and traffic, so that the ledger has every kind of line.
RATE_CARD = DEAR_CARD + "disk-stored = 1000\ntraffic-out = 10\ntraffic-allowance-gib = 0\n"
SIZE = {"vcpu": 1, "memory_mib": 256, "disk_mib": 128}
# The SDK's waits then add up to about a minute.
RETRIES = 12
POLL_SECONDS = 180


def poll(read: Callable[[], Any], is_done: Callable[[Any], bool]) -> Any:
    """Slower than `eventually`, whose requests would be most of the load."""
    deadline = time.monotonic() + POLL_SECONDS
    while not is_done(found := read()):
        assert time.monotonic() < deadline, f"after {POLL_SECONDS} s, still {found}"
        time.sleep(0.25)
    return found


@dataclass
class Rig:
    server: Server
    internet: net.Internet
    receiver: Receiver
    outages: Outages
    person: Person
    webhook_secret: str
    # Those besides the server's main key, and the most that each one with a limit may be charged.
    keys: list[str] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    # What the reply to its deletion said that each sandbox had cost.
    final_costs: dict[str, int] = field(default_factory=dict)
    # The sandboxes of the server's main key, and those that its webhook has heard of.
    created: set[str] = field(default_factory=set)
    announced: set[str] = field(default_factory=set)

    def client(self, key: str | None = None) -> Runtime:
        return self.server.client(key, max_retries=RETRIES)

    def read_webhooks(self) -> None:
        """To be called often, since a signature is good for only a few minutes."""
        while self.receiver.posts:
            self.announced.add(self.receiver.posts.pop(0).event(self.webhook_secret)["resourceId"])


@contextmanager
def assemble(binary: Path, directory: Path) -> Iterator[Rig]:
    """Threads that are started meanwhile share a network whose only other hosts are the test's own."""
    (directory / "stint.toml").write_text(RATE_CARD)
    with net.isolated(directory) as internet, receiving() as receiver:
        server = Server(
            binary,
            directory,
            "container",
            {"SSL_CERT_FILE": str(internet.authority)},
            config=directory / "stint.toml",
            network_reachable=f"{net.RANGE},127.0.0.1",
            network_dns=f"{net.RESOLVER}:53",
            min_seconds=1,
            longest_window_seconds=10,
            save_after_seconds=2,
            notify_retry_speedup=60,
        )
        try:
            with server.start().client() as runtime:
                hook = runtime.webhooks.create(url=receiver.url, events=["sandbox.created"])
            yield Rig(server, internet, receiver, Outages(server), Person.sign_in(server), hook["secret"])
        finally:
            # The purge takes the host process's log with it.
            (directory / "all.log").write_text(server.logs())
            server.purge()


class Turn(ExitStack):
    """Deletes what it made. Unlike the SDK's `with`, it hides no error in that."""

    def __init__(self, rig: Rig, chance: Random) -> None:
        super().__init__()
        self.rig, self.chance, self.outlast = rig, chance, rig.outages.outlast
        self.boundary = "container"
        self.key = rig.server.key
        self.runtime: Any = self.enter_context(rig.client())
        self.word = f"w{uuid.uuid4().hex[:12]}"

    def use_new_key(self, *flags: str) -> None:
        """Its name and its account's are `word`."""
        self.key = self.rig.server.create_key(self.word, *flags)
        self.rig.keys.append(self.key)
        self.runtime = self.enter_context(self.rig.client(self.key))

    def sandbox(self, **fields: Any) -> Any:
        if "snapshot" not in fields:
            fields = {**SIZE, **fields, "labels": {"stint.boundary": self.boundary, **fields.get("labels", {})}}
        sandbox = self.adopt(self.runtime.sandboxes.create(**fields))
        assert sandbox.info["boundary"] == self.boundary, sandbox.info
        return sandbox

    def adopt(self, sandbox: Any) -> Any:
        def delete() -> None:
            self.rig.final_costs[sandbox.id] = sandbox.delete()["chargedMicros"]

        if self.key == self.rig.server.key:
            self.rig.created.add(sandbox.id)
        self.callback(delete)
        return sandbox

    def volume(self) -> list[dict[str, str]]:
        """A new one, as a sandbox's `volumes`."""
        made = self.runtime.volumes.create(64)["id"]
        self.callback(self.runtime.volumes.delete, made)
        return [{"volume_id": made, "path": "/data"}]

    def snapshot(self, sandbox: Any, mode: str) -> str:
        made: str = sandbox.snapshot(mode=mode)["id"]
        self.callback(self.runtime.snapshots.delete, made)
        return made
