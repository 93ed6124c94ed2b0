"""Ceilings, budgets and a full disk, as they bind snapshots, forks, volumes and resizing."""

import pytest

from support.checks import eventually, output, refused, settles
from support.http import route
from support.money import SHORTEST_HOLD, SMALL, assert_balanced, dear_settings, dollars

# A GiB costs a cent a second.
DEAR_STORAGE = 'rate-card = "dear"\n[rate-cards.dear]\ndisk-reserved = 36\n'


@pytest.fixture
def under(server, tmp_path):
    """Gives the client of a key with this policy, and removes all that the key has afterwards."""
    name = f"bound-{tmp_path.name}-{server.pid('server')}"

    def make(policy):
        (tmp_path / "policy.toml").write_text(policy)
        return server.client(server.create_key(name, "--policy", str(tmp_path / "policy.toml")))

    yield make
    server.command("key", "revoke", name, "--delete-sandboxes")


def forbidden_by(ceiling, request):
    with refused(403, "forbidden") as raised:
        request()
    assert raised.value.details["ceiling"] == ceiling


def test_max_stored_mib_counts_snapshots_and_volumes(under):
    with under("max_stored_mib = 250") as runtime:
        sandbox = runtime.sandboxes.create(disk_mib=128)
        output(sandbox, "head -c 40M /dev/urandom >big; sync")
        snapshot = sandbox.snapshot(mode="disk")
        forbidden_by("max_stored_mib", lambda: runtime.volumes.create(100))
        runtime.snapshots.delete(snapshot["id"])
        runtime.volumes.create(100)
        forbidden_by("max_stored_mib", lambda: sandbox.snapshot(mode="disk"))
        forbidden_by("max_stored_mib", lambda: runtime.sandboxes.create(disk_mib=64))


def test_max_stored_mib_counts_each_copy_of_a_volume_while_it_is_held(under):
    with under("max_stored_mib = 800") as runtime:
        copy = [{"volume_id": runtime.volumes.create(256)["id"], "path": "/data", "mode": "snapshot"}]
        reader = runtime.sandboxes.create(disk_mib=64, volumes=copy)
        reader.pause()
        forbidden_by("max_stored_mib", lambda: runtime.sandboxes.create(disk_mib=64, volumes=copy))
        reader.stop()
        runtime.sandboxes.create(disk_mib=64, volumes=copy)
        forbidden_by("max_stored_mib", reader.restart)


def test_a_resize_that_the_host_refuses_goes_back_to_the_old_size(make_server):
    server = make_server(overcommit="false", total_disk_mib=1024)
    with server.client() as runtime:
        sandbox = runtime.sandboxes.create(**SMALL)
        output(sandbox, "echo kept >note")
        for _ in range(2):
            server.http().post(route(sandbox, ":resize"), {"restart": True, "diskMiB": 2048}).error(503, "no_capacity")
            assert (sandbox.refresh().state, sandbox.info["diskMiB"]) == ("stopped", 64)
        sandbox.restart()
        assert output(sandbox.resize(disk_mib=128), "cat note") == "kept"
    assert_balanced(server)


def test_a_fork_that_cannot_be_paid_for_is_refused_before_its_capture(make_server, tmp_path):
    server = make_server(**dear_settings(tmp_path))
    key = server.create_key("forker")
    http = server.http(key)
    with server.client(key) as runtime:
        source = runtime.sandboxes.create(**SMALL)
        source.pause()
        for limit in (0, source.refresh().info["chargedMicros"] + 20 * SHORTEST_HOLD):
            server.command("key", "set", "forker", "--daily-limit", dollars(limit))
            http.post(route(source, ":fork"), {"count": 15, "keepSnapshot": True}).error(402, "spending_limit_reached")
        assert runtime.snapshots.list(state="failed").to_list() == []
        assert len(source.fork(2)) == 2
    assert_balanced(server)


def test_max_retention_days_binds_what_is_stored(under):
    with under("max_retention_days = 2") as runtime:
        sandbox = runtime.sandboxes.create()
        snapshot = sandbox.snapshot(mode="disk")
        assert snapshot["retentionDays"] == 2
        assert runtime.volumes.create(64)["expiresAt"] > snapshot["expiresAt"]
        forbidden_by("max_retention_days", lambda: sandbox.snapshot(mode="disk", retention_days=3))
        forbidden_by("max_retention_days", lambda: runtime.snapshots.extend(snapshot["id"], 3))
        assert runtime.snapshots.extend(snapshot["id"], 2)["expiresAt"] == snapshot["expiresAt"]


def test_a_refused_resize_or_fork_leaves_the_sandbox_running_and_nothing_else(under):
    with under("max_vcpu = 2\nmax_sandboxes = 3\nmax_stored_mib = 1000") as runtime:
        sandbox = runtime.sandboxes.create(vcpu=1, disk_mib=64)
        process = sandbox.spawn("sleep 300")
        forbidden_by("max_vcpu", lambda: sandbox.resize(vcpu=3))
        forbidden_by("max_stored_mib", lambda: sandbox.resize(disk_mib=1001))
        forbidden_by("max_sandboxes", lambda: sandbox.fork(3))
        assert process.refresh()["state"] == "running"
        assert len(runtime.sandboxes.list().to_list()) == 1
        assert len(sandbox.fork(2)) == 2
        assert sandbox.resize(vcpu=2).info["vcpu"] == 2


def test_a_spent_budget_refuses_new_storage_and_deletes_none(make_server, tmp_path):
    (tmp_path / "stint.toml").write_text(DEAR_STORAGE)
    server = make_server(config=tmp_path / "stint.toml")
    http, task = server.http(), {"task": "a"}
    with server.client() as runtime:
        source = runtime.sandboxes.create(disk_mib=64, labels=task)
        output(source, "head -c 20M /dev/urandom >big")
        http.post("/v1/budgets", {"label": "task", "value": "a", "limitMicros": 100_000_000}).ok()
        snapshot = source.snapshot(mode="disk", labels={})
        volume = runtime.volumes.create(64, labels=task)

        def costs(field):
            return [int(it[field]) for it in http.get("/v1/usage").ok()["stored"]]

        eventually(lambda: min(costs("chargedMicros")) > 0, "both to be charged")
        http.post("/v1/budgets", {"label": "task", "value": "a", "limitMicros": 0}).ok()
        eventually(lambda: min(costs("writtenOffMicros")) > 0, "both to be written off, the relabelled one too")
        http.post("/v1/volumes", {"sizeMiB": 64, "labels": task}).error(402, "budget_reached")
        http.post(route(source, ":snapshot"), {"mode": "disk", "labels": {}}).error(402, "budget_reached")
        assert runtime.snapshots.get(snapshot["id"])["state"] == runtime.volumes.get(volume["id"])["state"] == "ready"

        free = runtime.volumes.create(1024)["id"]
        eventually(lambda: costs("chargedMicros")[0] > 0, "a volume under no budget to be charged")
        runtime.volumes.delete(free)
    kinds = {it["kind"]: int(it["chargedMicros"]) for it in http.get("/v1/usage").ok()["kinds"]}
    assert kinds["volume"] == costs("chargedMicros")[0]
    assert_balanced(server)


def test_max_kept_counts_everything_and_revoking_deletes_it(server):
    key = server.create_key("hoarder")
    reader = server.http(server.create_key(None, "--read-only", account="hoarder"))
    server.command("account", "set", "hoarder", "--max-kept", "3")
    with server.client(key) as runtime:
        sandbox = runtime.sandboxes.create()
        sandbox.snapshot(mode="disk")
        runtime.volumes.create(64)
        for more in (
            runtime.sandboxes.create,
            lambda: runtime.volumes.create(64),
            lambda: sandbox.snapshot(mode="disk"),
        ):
            with refused(409, "quota_exceeded"):
                more()

    def counts():
        return [len(reader.get(f"/v1/{kind}").ok()["data"]) for kind in ("sandboxes", "snapshots", "volumes")]

    assert counts() == [1, 1, 1]
    server.command("key", "revoke", "hoarder", "--delete-sandboxes")
    settles(counts, [0, 0, 0])


def test_a_full_disk_refuses_clearly_and_loses_nothing(own_server):
    def restart_with(**settings):
        own_server.stop()
        own_server.settings.update(settings)
        own_server.start()

    with own_server.client(max_retries=4) as runtime:
        sandbox = runtime.sandboxes.create()
        checksum = output(sandbox, "head -c 140M /dev/urandom >big; cksum big")
        kept = sandbox.snapshot(mode="disk")["id"]
        process = sandbox.spawn("sleep 300")
        sandbox.pause()

        restart_with(total_disk_mib=128, save_after_seconds=1)
        assert "disk" in eventually(lambda: sandbox.refresh().info["saveError"], "the save to fail")
        assert own_server.http().get("/v1/events", type="sandbox.save_failed").ok()["data"]
        for more in (sandbox.snapshot, sandbox.fork, lambda: runtime.volumes.create(64)):
            with refused(409, "insufficient_storage") as raised:
                more()
            assert "total-disk-mib" in str(raised.value)
        assert [it["id"] for it in runtime.snapshots.list().to_list()] == [kept]
        [failed] = runtime.snapshots.list(state="failed").to_list()
        assert "disk" in failed["error"]

        restart_with(total_disk_mib=4096)
        for holder in (sandbox, sandbox.fork(), runtime.sandboxes.create(snapshot=kept)):
            assert output(holder, "cksum big") == checksum
        assert process.refresh()["state"] == "running"
