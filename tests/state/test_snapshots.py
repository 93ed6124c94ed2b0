"""Snapshots of files, what they cost, and forks."""

import os

import pytest

from support.checks import MIB, eventually, output, refused, settles
from support.http import route

WRITE = "dd if=/dev/urandom of=big bs=1M count={count} seek={seek} conv=notrunc status=none"


def billed(runtime):
    return sum(snapshot["meteredBytes"] for snapshot in runtime.snapshots.list().to_list())


@pytest.mark.parametrize("state", ["running", "paused", "stopped"])
def test_a_disk_snapshot_keeps_the_files_and_leaves_its_source_as_it_was(runtime, state):
    source = runtime.sandboxes.create(vcpu=1, labels={"task": "a"}, env={"GREETING": "hello"})
    output(source, "echo before >note")
    {"running": source.refresh, "paused": source.pause, "stopped": source.stop}[state]()

    snapshot = source.snapshot(mode="disk", name="start")
    assert (snapshot["state"], snapshot["labels"], snapshot["expiresAt"]) == ("ready", {"task": "a"}, None)
    assert source.refresh().state == state
    source.delete()

    copy = runtime.sandboxes.create(snapshot=snapshot["id"])
    runtime.snapshots.delete(snapshot["id"])
    assert output(copy, "cat note; echo $GREETING") == "before\nhello"
    assert (copy.info["vcpu"], copy.info["labels"]) == (1, {"task": "a"})
    with refused(404, "snapshot_not_found"):
        runtime.sandboxes.create(snapshot=snapshot["id"])


def test_a_snapshot_is_renamed_extended_listed_and_announced(runtime, http, sandbox):
    made = sandbox.snapshot(mode="disk", retention_days=1, labels={"a": "1"})
    with refused(409, "conflict"):
        runtime.snapshots.update(made["id"], name="new", if_labels={"a": "2"})
    runtime.snapshots.update(made["id"], name="new", if_labels={"a": "1"})
    assert runtime.snapshots.extend(made["id"], 30)["expiresAt"] > made["expiresAt"]
    with refused(400, "invalid_request"):
        runtime.snapshots.extend(made["id"], 366)
    assert [it["id"] for it in runtime.snapshots.list(name="new", sandbox_id=sandbox.id).to_list()] == [made["id"]]

    for _ in range(2):
        runtime.snapshots.delete(made["id"])
    assert runtime.snapshots.list().to_list() == []
    events = http.get("/v1/events", resourceId=made["id"]).ok()["data"]
    assert [event["type"] for event in events] == ["snapshot.deleted", "snapshot.ready"]


def test_only_its_own_key_uses_a_snapshot(server):
    owner, reader = server.create_key(account="shelf"), server.create_key(None, "--account-wide", account="shelf")
    with server.client(owner) as runtime, runtime.sandboxes.create() as source:
        made = source.snapshot(mode="disk")["id"]
        server.http(reader).get(f"/v1/snapshots/{made}").ok()
        for key, refusal in [(reader, (403, "forbidden")), (server.create_key(), (404, "snapshot_not_found"))]:
            server.http(key).post("/v1/sandboxes", {"snapshot": made}).error(*refusal)
            server.http(key).post(f"/v1/snapshots/{made}:delete").error(*refusal)
        runtime.sandboxes.create(snapshot=made).delete()
        runtime.snapshots.delete(made)


def test_shared_blocks_are_billed_once_and_any_snapshot_can_go(runtime, sandbox):
    """FULL_SIZE=1 makes it fifty snapshots of 1 GiB."""
    mib, count = (1024, 50) if os.environ.get("FULL_SIZE") else (100, 10)

    def is_billed_once():
        return mib + len(taken) - 1 <= billed(runtime) / MIB < 1.3 * mib

    output(sandbox, WRITE.format(count=mib, seek=0))
    taken = []
    for index in range(count):
        output(sandbox, WRITE.format(count=1, seek=index))
        taken.append((sandbox.snapshot(mode="disk")["id"], output(sandbox, "cksum big")))
    sandbox.delete()
    eventually(is_billed_once, "each block to be billed once")
    print(f"{count} snapshots of {mib} MiB are billed for {billed(runtime) // MIB} MiB")

    for index in (4, 0):
        runtime.snapshots.delete(taken.pop(index)[0])
    eventually(is_billed_once, "the oldest's blocks to fall to the next")
    for snapshot, checksum in (taken[0], taken[3], taken[-1]):
        with runtime.sandboxes.create(snapshot=snapshot) as copy:
            assert output(copy, "cksum big") == checksum
    for snapshot, _ in taken:
        runtime.snapshots.delete(snapshot)


def test_a_snapshot_is_taken_once_for_one_idempotency_key(runtime, http, sandbox):
    first, again = (http.post(route(sandbox, ":snapshot"), {"mode": "disk"}, once="take").ok() for _ in range(2))
    assert (again["id"], again["replayed"]) == (first["id"], True)
    assert len(runtime.snapshots.list().to_list()) == 1


def test_copies_have_their_own_identity_and_their_sources_rules_and_budgets(runtime, http):
    http.post("/v1/budgets", {"label": "task", "value": "a", "limitMicros": 1_000_000}).ok()
    source = runtime.sandboxes.create(labels={"task": "a"}, network={"internet": False})
    source.spawn("sleep 300")
    body = {"count": 2, "name": "try", "labels": {"task": "b"}}
    first, again = (http.post(route(source, ":fork"), body, once="fork").ok()["sandboxes"] for _ in range(2))
    assert [it["id"] for it in again] == [it["id"] for it in first]
    copies = [runtime.sandboxes.get(it["id"]) for it in first]
    assert [copy.info["name"] for copy in copies] == ["try-1", "try-2"]
    assert len({output(it, "cat /etc/machine-id") for it in [source, *copies]}) == 3
    assert [http.get(route(copy, "/network")).ok()["internet"] for copy in copies] == [False, False]
    assert runtime.snapshots.list().to_list() == []

    http.post("/v1/budgets", {"label": "task", "value": "a", "limitMicros": 0}).ok()
    settles(lambda: [copy.refresh().info["stopReason"] for copy in copies], ["budget", "budget"])


def test_a_memory_snapshot_is_no_way_out_of_a_budget(runtime, http):
    http.post("/v1/budgets", {"label": "task", "value": "a", "limitMicros": 1_000_000}).ok()
    source = runtime.sandboxes.create(labels={"task": "a"})
    memory, disk = (source.snapshot(mode=mode)["id"] for mode in ("memory", "disk"))
    http.post("/v1/budgets", {"label": "task", "value": "a", "limitMicros": 0}).ok()
    with refused(402, "budget_reached"):
        runtime.sandboxes.create(snapshot=memory, labels={"task": "b"})
    assert runtime.sandboxes.create(snapshot=disk, labels={"task": "b"}).state == "running"


def test_a_stopped_sandbox_has_no_memory_to_capture(sandbox):
    sandbox.stop()
    for capture in (sandbox.snapshot, sandbox.fork):
        with refused(409, "sandbox_stopped"):
            capture()
    assert sandbox.snapshot(mode="disk")["state"] == "ready"
