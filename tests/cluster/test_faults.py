"""Hosts, the database and the object store fail, and every promise holds."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from withruntime import RuntimeAPIError

from support.checks import eventually, output, refused, settles
from support.cluster import durable
from support.http import route
from support.money import assert_balanced, halted
from support.witness import recalled, start_witness

pytestmark = [pytest.mark.timeout(600), pytest.mark.once]
SMALL = {"vcpu": 1, "memory_mib": 256, "disk_mib": 128}
MOST_RUNNING, AGENTS = 5, 9


def test_without_the_database_calls_go_on_until_the_window_lapses(cluster, runtime, key):
    a, b, _ = cluster.hosts
    sandbox = runtime.sandboxes.create(labels=b.pin, **SMALL)
    token = start_witness(sandbox)
    renewed = sandbox.refresh().info["expiresAt"]
    eventually(lambda: sandbox.refresh().info["expiresAt"] != renewed, "a fresh window")
    with cluster.services.postgres.crashed():
        for _ in range(2):
            reply = a.http(key).post(route(sandbox, ":exec"), {"command": "echo x >>once; cat once"}, once="once")
            assert reply.ok()["stdout"] == "x\n"
        assert sandbox.files.read_text("/workspace/once") == "x\n"
        a.http(key).post("/v1/sandboxes", {}).error(503, "database_unavailable")
        settles(b.sandboxes, {sandbox.id: False})
        assert not b.healthy()
        # Longer than it takes to lose a host, which must not happen to one that merely shared the outage.
        time.sleep(8)
    settles(b.sandboxes, {sandbox.id: True})
    assert recalled(sandbox) == token
    assert_balanced(a)


def test_a_lost_host_takes_only_what_it_alone_had_and_brings_that_back(cluster, runtime):
    a, b, _ = cluster.hosts
    paused, running = (runtime.sandboxes.create(labels=b.pin, name=name, **SMALL) for name in ("paused", "running"))
    token = start_witness(paused)
    output(running, "echo kept >note")
    mounts = [{"volume_id": (volume := runtime.volumes.create(64, labels=b.pin))["id"], "path": "/data"}]
    writer = runtime.sandboxes.create(volumes=mounts, **SMALL)
    output(writer, "echo shared >/data/note")
    writer.stop()
    paused.pause()
    for sandbox in paused, writer:
        durable(sandbox)

    with cluster.cut_off(b):
        eventually(lambda: cluster.query("SELECT id FROM sandboxes WHERE gone = 1 AND name = 'running'"), "a loss", 90)
        assert b.sandboxes() == {running.id: False}
        assert cluster.states()["b"] == "lost"
        eventually(lambda: halted(running) == ("stopped", "host_lost"), "the loss to show")
        assert running.info["heldMicros"] == 0
        settles(lambda: runtime.volumes.get(volume["id"])["state"], "host_lost")
        for use in (lambda: running.exec("true"), running.restart, lambda: runtime.sandboxes.create(volumes=mounts)):
            with refused(410, "host_lost"):
                use()
        assert recalled(paused) == token
        runtime.sandboxes.create(name="running", **SMALL)
        eventually(lambda: writer.refresh().info["placement"] not in (b.id, None), "the writer to leave its volume")

    settles(lambda: running.refresh().info["diskKept"], True, 90)
    assert (running.info["name"], b.sandboxes()) == (None, {})
    running.restart()
    assert output(running, "cat note") == "kept"
    settles(lambda: runtime.volumes.get(volume["id"])["state"], "ready")
    writer.restart()
    assert (output(writer, "cat /data/note"), cluster.home_of(writer)) == ("shared", b)
    assert_balanced(a)


class Load:
    """Agents that press on an account's limit through every host, and a watcher of the kernel's cgroups."""

    def __init__(self, cluster, key):
        self.cluster, self.over = cluster, threading.Event()
        self.clients = [member.client(key, max_retries=2, timeout=15) for member in cluster.hosts]
        self.done, self.kept, self.breaches = Counter(), {}, []

    def agent(self, seed):
        chance = random.Random(seed)
        while not self.over.wait(0.3):
            runtime = chance.choice(self.clients)
            try:
                self.task(runtime.sandboxes.create(labels={"load": "1"}, idle_pause_seconds=5, **SMALL), chance)
            except RuntimeAPIError as error:
                self.done[error.code] += 1

    def task(self, sandbox, chance):
        token = start_witness(sandbox)
        assert output(sandbox, "echo ran >>once; cat once") == "ran"
        if chance.random() < 0.3:
            sandbox.pause()
            for _ in range(16):
                if sandbox.refresh().info["durable"]:
                    self.kept[sandbox.id] = token
                    return
                time.sleep(0.25)
            assert recalled(sandbox) == token
        sandbox.delete()
        self.done["tasks"] += 1

    def running(self):
        return Counter((id, it.name) for it in self.cluster.hosts for id, runs in it.sandboxes().items() if runs)

    def watch(self):
        while not self.over.wait(0.05):
            # What ran at both readings ran at one instant.
            at_once = [id for id, _ in self.running() & self.running()]
            self.done["most running"] = max(self.done["most running"], len(at_once))
            if len(at_once) > MOST_RUNNING or len(set(at_once)) < len(at_once):
                self.breaches.append(at_once)

    def await_progress(self, tasks=3):
        goal = self.done["tasks"] + tasks
        eventually(lambda: self.done["tasks"] >= goal, f"more tasks to end, after {self.done}", 120)


def test_under_load_every_part_fails_in_turn(cluster):
    a, b, c = cluster.hosts
    key = a.create_key("load", "--daily-limit", "0.02")
    a.command("account", "set", "load", "--max-running", str(MOST_RUNNING))
    load, began = Load(cluster, key), time.monotonic()
    with ThreadPoolExecutor(AGENTS + 1) as threads:
        work = [threads.submit(load.watch), *(threads.submit(load.agent, seed) for seed in range(AGENTS))]
        try:
            eventually(lambda: len(load.kept) >= 3, "sandboxes to become durable", 180)
            c.crash()
            settles(lambda: cluster.states()["c"], "lost", 90)
            load.await_progress()
            c.start()
            with cluster.cut_off(b):
                settles(lambda: cluster.states()["b"], "lost", 90)
                load.await_progress()
            with cluster.services.postgres.crashed():
                time.sleep(3)
            load.await_progress()
            with cluster.without_object_store():
                load.await_progress(6)
            load.await_progress()
        finally:
            load.over.set()
        for each in work:
            each.result()

    settles(cluster.states, dict.fromkeys("abc", "active"), 60)
    assert (load.breaches, load.done["quota_exceeded"] > 0) == ([], True)
    runtime = a.client(key, max_retries=8)
    for sandbox in runtime.sandboxes.list().to_list():
        if sandbox.id not in load.kept:
            sandbox.delete()
    for id, token in load.kept.items():
        with runtime.sandboxes.get(id) as sandbox:
            assert recalled(sandbox) == token
    assert_balanced(a)

    lasted_ms, ledger = (time.monotonic() - began) * 1000, "FROM ledger JOIN keys ON keys.id = key_id"
    ledger += " WHERE keys.record::json->>'name' = 'load'"
    charged, ran_ms = map(int, cluster.query(f"SELECT SUM(charged), SUM(running_ms) {ledger}")[0].split("|"))
    assert 0 < charged <= 20_000
    assert ran_ms <= MOST_RUNNING * lasted_ms
    for row in cluster.query(f"SELECT resource_id, SUM(running_ms) {ledger} GROUP BY 1"):
        id, ran_ms = row.split("|")
        record = json.loads(cluster.query(f"SELECT record FROM sandboxes WHERE id = '{id}'")[0])
        assert int(ran_ms) <= (record["deleted_at"] or record["ended_at"]) - record["created_at"]
    print(dict(load.done), len(load.kept), "kept")
