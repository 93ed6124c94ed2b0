"""What is in the object store comes back on any host, and a drain puts everything there."""

import pytest

from support.checks import eventually, output, python, refused, settles
from support.cluster import durable
from support.http import route
from support.money import assert_balanced
from support.witness import recalled, start_witness

pytestmark = pytest.mark.timeout(400)
SMALL = {"vcpu": 1, "memory_mib": 512, "disk_mib": 256}


def test_a_paused_sandbox_wakes_on_another_host_with_its_processes(cluster, runtime, key):
    a, b, _ = cluster.hosts
    sandbox = runtime.sandboxes.create(labels=b.pin, **SMALL)
    token = start_witness(sandbox)
    once = (route(sandbox, ":exec"), {"command": "echo ran >>once; cat once"})
    assert a.http(key).post(*once, once="once").ok()["stdout"] == "ran\n"
    sandbox.pause()
    charged = durable(sandbox).info["chargedMicros"]
    [stored] = cluster.objects_of(sandbox.id)
    assert cluster.services.objects.has(stored)

    b.kill("server", "host")
    assert recalled(sandbox) == token
    home = cluster.home_of(sandbox)
    assert (home is b, home.sandboxes()[sandbox.id], sandbox.info["durable"]) == (False, True, False)
    assert sandbox.info["chargedMicros"] >= charged
    assert a.http(key).post(*once, once="once").ok()["replayed"]
    assert output(sandbox, "cat once") == "ran"
    eventually(lambda: not cluster.services.objects.has(stored), "the outdated object to be deleted")

    b.start()
    assert b.http(key).post(route(sandbox, ":exec"), {"command": "cat once"}).ok()["stdout"] == "ran\n"
    assert sandbox.id not in b.sandboxes()
    assert_balanced(a)


def test_a_drain_loses_nothing(cluster, runtime, key):
    a, b, _ = cluster.hosts
    running, paused, stopped = (runtime.sandboxes.create(labels=b.pin, **SMALL) for _ in range(3))
    tokens = [start_witness(running), start_witness(paused)]
    running.update(timeout_seconds=3_000)
    ends_at = running.refresh().info["endsAt"]
    snapshot = running.snapshot()
    paused.pause()
    output(stopped, "echo kept >note")
    stopped.stop()
    volume = runtime.volumes.create(64, labels=b.pin)
    writer = runtime.sandboxes.create(volumes=[{"volume_id": volume["id"], "path": "/data"}], **SMALL)
    writer.update(delete_after_stop_seconds=1)
    output(writer, "echo shared >/data/note; echo own >note")

    assert "b is drained" in a.command("host", "drain", "b").stderr
    assert (cluster.states()["b"], b.sandboxes()) == ("drained", {})
    with refused(503, "no_capacity"):
        a.client(key).sandboxes.create(labels=b.pin)
    b.kill("server", "host")

    for sandbox in running, writer:
        settles(lambda sandbox=sandbox: sandbox.refresh().info["state"], "running", 120)
    assert running.info["endsAt"] == ends_at
    assert [sandbox.refresh().info["state"] for sandbox in (paused, stopped)] == ["paused", "stopped"]
    assert [recalled(running), recalled(paused)] == tokens
    assert recalled(runtime.sandboxes.create(snapshot=snapshot["id"])) == tokens[0]
    assert output(writer, "cat /data/note note").split() == ["shared", "own"]
    stopped.restart()
    assert output(stopped, "cat note") == "kept"
    assert runtime.volumes.get(volume["id"])["placement"] == cluster.home_of(writer).id
    assert_balanced(a)


@pytest.mark.once
def test_a_drain_that_cannot_finish_says_why_and_harms_nothing(cluster, runtime):
    b = cluster.hosts[1]
    sandbox = runtime.sandboxes.create(labels=b.pin, **SMALL)
    token = start_witness(sandbox)

    def names_the_store():
        drain = b.command("host", "drain", "--until-restart", "--timeout", "3", check=False)
        assert drain.returncode == 1, drain
        return "cannot use the object store" in drain.stderr

    with cluster.without_object_store():
        # A connection that was open fails only by its time limit.
        eventually(names_the_store, "the drain to say why it waits", 120)
        assert (recalled(sandbox), cluster.home_of(sandbox)) == (token, b)
    settles(lambda: cluster.states()["b"], "drained", 120)
    assert recalled(sandbox) == token
    b.restart()
    assert cluster.states()["b"] == "active"


@pytest.mark.once
def test_a_damaged_object_is_not_used(cluster, runtime, tmp_path):
    b, objects = cluster.hosts[1], cluster.services.objects
    sandbox = runtime.sandboxes.create(labels=b.pin, **SMALL)
    output(sandbox, "echo kept >note")
    sandbox.stop()
    durable(sandbox)
    b.kill("server", "host")
    [name] = cluster.objects_of(sandbox.id)
    whole = objects.request("GET", f"/{name}").stdout

    def store(content):
        (tmp_path / "object").write_bytes(content)
        assert objects.request("PUT", f"/{name}", "--upload-file", str(tmp_path / "object")).returncode == 0

    store(whole[:-1] + bytes([whole[-1] ^ 1]))
    with refused(500, "operation_failed"):
        sandbox.restart()
    store(whole)
    sandbox.restart()
    assert output(sandbox, "cat note") == "kept"


@pytest.mark.once
def test_an_image_is_built_on_one_host_and_boots_on_all(cluster, runtime):
    image = runtime.images.build(dockerfile="FROM base\nRUN echo built >/note", name="own", on_log=lambda _: None)
    [file] = cluster.query(f"SELECT host_id FROM stored WHERE id = '{image['id']}'")
    awaiting = f"SELECT awaits_upload FROM stored WHERE id = '{image['id']}'"
    settles(lambda: cluster.query(awaiting), ["0"], 180)
    for member in cluster.hosts:
        with runtime.sandboxes.create(image="own", labels=member.pin, **SMALL) as sandbox:
            assert (python(sandbox, "print(open('/note').read())"), cluster.home_of(sandbox)) == ("built", member)
    [name] = cluster.objects_of(file)
    runtime.images.delete(image["id"])
    eventually(lambda: not cluster.services.objects.has(name), "the image's object to be deleted", 60)
