"""`kill -9` at random points of a save, a snapshot and a fork. KILL_ROUNDS sets how many, and KILL_SEED which."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from support.census import Census
from support.checks import eventually, output, settles, until_file
from support.http import route
from support.money import assert_balanced
from support.pool import shelved

ROUNDS = int(os.environ.get("KILL_ROUNDS", "6"))
SEED = int(os.environ.get("KILL_SEED", "0"))
VICTIMS = [("server",), ("host",), ("server", "host")]
# Answers each question from a variable that only its memory holds.
WITNESS = f"memory=kept; while :; do {until_file('ask')}; rm ask; echo $memory >answer; done"


def assert_whole(sandbox):
    ask = "rm -f answer; touch ask; until [ -s answer ]; do sleep 0.02; done"
    assert output(sandbox, f"{ask}; cat answer note") == "kept\nwritten"


class Save:
    def __init__(self, server, runtime, source):
        self.http, self.runtime, self.source = server.http(), runtime, source

    def prepare(self):
        """Returns at about the time that the work begins."""
        self.source.pause()
        time.sleep(1)

    def attempt(self, once):
        eventually(lambda: self.http.get(route(self.source)).ok()["saved"], "the save", 90)

    def check(self, reply):
        assert self.source.refresh().state == "paused"


class Snapshot(Save):
    def prepare(self):
        pass

    def attempt(self, once):
        return self.http.post(route(self.source, ":snapshot"), once=once).ok()["id"]

    def check(self, made):
        settles(lambda: [it["id"] for it in self.runtime.snapshots.list().to_list()], [made])
        with self.runtime.sandboxes.create(snapshot=made) as copy:
            assert_whole(copy)
        self.runtime.snapshots.delete(made)


class Fork(Snapshot):
    def attempt(self, once):
        reply = self.http.post(route(self.source, ":fork"), {"count": 2}, once=once)
        if reply.status == 409:
            return reply.error(409, "fork_failed")["details"]["startedSandboxIds"]
        return [copy["id"] for copy in reply.ok()["sandboxes"]]

    def check(self, made):
        settles(lambda: [it.id for it in self.runtime.sandboxes.list().to_list()], [self.source.id, *made])
        for copy in map(self.runtime.sandboxes.get, made):
            assert_whole(copy)
            copy.delete()


@pytest.mark.timeout(120 + 30 * ROUNDS)
def test_a_kill_loses_nothing_that_was_acknowledged_and_leaks_nothing(make_server):
    server, chance = make_server(save_after_seconds=1), random.Random(SEED)
    census, empty = Census(server), shelved(server)
    with server.client(max_retries=4) as runtime, ThreadPoolExecutor(1) as pool:
        source = runtime.sandboxes.create(memory_mib=256, disk_mib=256, idle_pause_seconds=0)
        output(source, "echo written >note")
        source.spawn(WITNESS)
        operations, lengths = [kind(server, runtime, source) for kind in (Save, Snapshot, Fork)], []
        for index, operation in enumerate(operations):
            operation.prepare()
            began = time.monotonic()
            reply = operation.attempt(f"undisturbed-{index}")
            lengths.append(time.monotonic() - began)
            operation.check(reply)
            assert_whole(source)

        for turn in range(ROUNDS):
            operation, once = operations[turn % 3], f"turn-{turn}"
            victims, delay = chance.choice(VICTIMS), chance.uniform(0, 1.1) * lengths[turn % 3]
            print(f"{once}: {type(operation).__name__}, killing {victims} after {delay:.3f} s")
            operation.prepare()
            first = pool.submit(operation.attempt, once)
            time.sleep(delay)
            server.kill(*victims)
            if "server" in victims:
                server.start()
            acknowledged = None
            with suppress(OSError, HTTPException, AssertionError):
                acknowledged = first.result()
            reply = operation.attempt(once)
            assert acknowledged in (None, reply)
            operation.check(reply)
            assert_whole(source)

        source.snapshot(mode="disk")
        source.delete()
        census.assert_empty()
        assert shelved(server) > empty, "the control: a snapshot shows in the pool"
        runtime.snapshots.delete(runtime.snapshots.list().to_list()[0]["id"])
    settles(lambda: shelved(server), empty)
    assert_balanced(server)
