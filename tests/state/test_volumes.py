"""Volumes, resizing, and their commands."""

import os
import subprocess

from support.checks import output, refused
from support.http import route


def mounting(runtime, volume, mode="rw"):
    return runtime.sandboxes.create(user="root", volumes=[{"volume_id": volume["id"], "path": "/data", "mode": mode}])


def test_a_volume_outlives_sandboxes_and_has_one_writer(runtime):
    volume = runtime.volumes.create(64, name="data")
    first = mounting(runtime, volume)
    output(first, "echo one >/data/note")
    assert [it["sandboxId"] for it in runtime.volumes.get(volume["id"])["attachments"]] == [first.id]
    first.pause()
    for take in (lambda: mounting(runtime, volume), lambda: runtime.volumes.delete(volume["id"])):
        with refused(409, "volume_attached"):
            take()

    first.stop()
    second = mounting(runtime, volume)
    assert output(second, "cat /data/note; echo two >/data/note") == "one"
    with refused(409, "volume_attached"):
        first.restart()
    second.delete()
    first.restart()
    assert output(first, "cat /data/note") == "two"


def test_copies_are_read_only_and_stay_as_they_were(runtime):
    volume = runtime.volumes.create(64)
    writer = mounting(runtime, volume)
    output(writer, "echo one >/data/note")
    readers = [mounting(runtime, volume, "snapshot") for _ in range(2)]
    output(writer, "echo two >/data/note; sync")
    for reader in readers:
        assert output(reader, "cat /data/note") == "one"
        assert "Read-only" in reader.exec("touch /data/new").stderr


def test_a_copy_has_what_a_paused_writer_had_not_synced(runtime):
    volume = runtime.volumes.create(64)
    writer = mounting(runtime, volume)
    output(writer, "echo one >/data/note")
    writer.pause()
    assert output(mounting(runtime, volume, "snapshot"), "cat /data/note") == "one"
    assert writer.refresh().state == "paused"
    assert output(writer, "echo awake") == "awake"


def test_a_volume_has_a_fixed_size_and_a_restart_goes_without_a_deleted_one(runtime):
    volume = runtime.volumes.create(64)
    sandbox = mounting(runtime, volume)
    assert "No space left" in sandbox.exec("dd if=/dev/zero of=/data/big bs=1M count=80").stderr
    output(sandbox, "echo own >note")
    with refused(409, "invalid_state"):
        sandbox.snapshot(mode="disk")

    sandbox.stop()
    assert runtime.volumes.delete(volume["id"])["state"] == "deleted"
    sandbox.restart()
    assert (output(sandbox, "cat note"), sandbox.info["volumes"]) == ("own", [])
    with refused(404, "volume_not_found"):
        mounting(runtime, volume)


def test_bad_and_unoffered_volume_requests(runtime, http):
    volume = runtime.volumes.create(64)["id"]
    for body in ({}, {"sizeMiB": 63}, {"sizeMiB": 64, "name": ""}):
        http.post("/v1/volumes", body).error(400, "invalid_request")
    for path in ("data", "/", "/proc/x", "/a/../b"):
        http.post("/v1/sandboxes", {"volumes": [{"volumeId": volume, "path": path}]}).error(400, "invalid_request")
    http.post("/v1/volumes", {"sizeMiB": 64, "shared": True}).error(501, "unsupported")
    for action in (":attach", ":resize", ":backup", "/attachments/1:detach"):
        http.post(f"/v1/volumes/{volume}{action}").error(501, "unsupported")


def test_a_resize_boots_the_same_files_at_the_new_size(runtime, http):
    sandbox = runtime.sandboxes.create(vcpu=1, memory_mib=128, disk_mib=64)
    output(sandbox, "echo kept >note")
    fill, allocate = "dd if=/dev/zero of=big bs=1M count=100", ["python3", "-c", "b'x' * (160 << 20)"]
    assert sandbox.exec(f"{fill}; status=$?; rm big; exit $status").exit_code != 0
    assert sandbox.exec(allocate).exit_code != 0
    for body, refusal in [
        ({"vcpu": 2}, (400, "resize_needs_restart")),
        ({"restart": True, "vcpu": 1}, (409, "size_unchanged")),
        ({"restart": True, "vcpu": 17}, (400, "invalid_request")),
    ]:
        http.post(route(sandbox, ":resize"), body).error(*refusal)

    sandbox.resize(memory_mib=512, disk_mib=256)
    assert (sandbox.state, sandbox.info["vcpu"], sandbox.info["memoryMiB"]) == ("running", 1, 512)
    assert output(sandbox, f"{fill} && cat note") == "kept"
    output(sandbox, allocate)
    with refused(400, "disk_shrink"):
        sandbox.resize(disk_mib=64)


def test_the_commands(server, key):
    def stint(*arguments, status=0):
        env = {**os.environ, "STINT_URL": server.url, "STINT_KEY": key}
        done = subprocess.run(
            [server.binary, *arguments], env=env, input="", capture_output=True, text=True, timeout=100
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    stint("volume", "create", "64M", "--name", "data")
    stint("run", "-u", "root", "-v", "data:/data", "--", "sh", "-c", "echo shared >/data/note")
    stint("create", "--name", "home")
    stint("exec", "home", "--", "sh", "-c", "echo own >note")
    stint("resize", "home", "--memory", "256M")
    stint("snapshot", "create", "home", "--disk-only", "--name", "start")
    assert (
        stint("run", "--snapshot", "start", "-v", "data:/data:ro", "--", "cat", "note", "/data/note") == "own\nshared\n"
    )
    assert len(stint("fork", "home", "-n", "2").split()) == 2
    for kind, name in [("snapshot", "start"), ("volume", "data")]:
        assert name in stint(kind, "ls")
        stint(kind, "rm", name)
        assert f"there is no {kind}" in stint(kind, "rm", name, status=1)
