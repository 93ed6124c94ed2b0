"""Disks move between boundaries, until a guest kernel has written them: the host never parses one of those."""

import os

import pytest

from support import host
from support.checks import MIB, eventually, output, python, refused
from support.http import route
from support.pool import GUEST_KERNEL_MARK, is_marked, pool_of

needs_guest_kernel = pytest.mark.only_on("microvm", reason="Only a microVM has a kernel that writes its own disks.")
HOST_KERNEL_BOUNDARIES = ["container", "gvisor"]
# An addition, a deletion and a renamed directory: all that an overlay records.
CHANGE = "echo written >/note; rm /etc/issue; mv /etc/skel /moved"
CHECK = "cat /note; test ! -e /etc/issue -a ! -e /etc/skel -a -e /moved/.profile"


@pytest.fixture
def create(runtime, http):
    return lambda **body: runtime.sandboxes.get(http.post("/v1/sandboxes", {"user": "root", **body}).ok()["id"])


def mounted(volume, mode="rw"):
    return [{"volumeId": volume, "path": "/data", "mode": mode}]


def assert_refused(reply, remedy):
    assert remedy in reply.error(409, "guest_kernel_disk")["hint"]


def test_a_disk_that_only_the_host_wrote_goes_to_any_boundary(server, runtime, create, boundary):
    source = create(boundary="container", diskMiB=64)
    output(source, CHANGE)
    snapshot = source.snapshot(mode="disk")
    assert create(snapshot=snapshot["id"]).info["boundary"] == "container"

    copy = create(snapshot=snapshot["id"], boundary=boundary, diskMiB=256)
    assert (copy.info["boundary"], copy.info["writtenByGuestKernel"]) == (boundary, boundary == "microvm")
    assert output(copy, f"{CHECK} && fallocate -l 100M /big") == "written"

    assert not runtime.snapshots.get(snapshot["id"])["writtenByGuestKernel"]
    assert not is_marked(pool_of(server) / "snapshots-v1" / snapshot["id"] / "disk")
    assert output(create(snapshot=snapshot["id"]), CHECK) == "written"


def test_a_disk_snapshot_goes_to_a_container_unless_a_guest_kernel_wrote_it(http, create, boundary):
    source = create()
    output(source, CHANGE)
    snapshot = source.snapshot(mode="disk")
    assert (snapshot["boundary"], snapshot["writtenByGuestKernel"]) == (boundary, boundary == "microvm")
    assert output(create(snapshot=snapshot["id"]), CHECK) == "written"
    if boundary == "microvm":
        for other in HOST_KERNEL_BOUNDARIES:
            assert_refused(http.post("/v1/sandboxes", {"snapshot": snapshot["id"], "boundary": other}), "microvm")
    else:
        assert output(create(snapshot=snapshot["id"], boundary="container"), f"{CHECK} && sudo true") == "written"


def test_memory_starts_only_on_the_boundary_that_made_it(http, create, boundary):
    snapshot = create().snapshot()["id"]
    for other in {"container", "gvisor", "microvm"} - {boundary}:
        refusal = http.post("/v1/sandboxes", {"snapshot": snapshot, "boundary": other}).error(400, "invalid_request")
        assert boundary in refusal["message"]
    assert create(snapshot=snapshot).info["boundary"] == boundary


@needs_guest_kernel
def test_a_microvm_marks_a_volume_by_writing_and_not_by_reading(server, runtime, http, create):
    volume = runtime.volumes.create(64)["id"]

    def marks():
        return runtime.volumes.get(volume)["writtenByGuestKernel"], is_marked(pool_of(server) / "volumes-v1" / volume)

    earlier = create(boundary="container", volumes=mounted(volume))
    output(earlier, "echo one >/data/note")
    reader = create(volumes=mounted(volume, "snapshot"))
    assert output(reader, "cat /data/note") == "one"
    # Its root owns its kernel, and so can write, but only to its copy.
    python(reader, "import ctypes; assert ctypes.CDLL(None).mount(None, b'/data', None, 32, None) == 0")  # MS_REMOUNT
    output(reader, "echo own >/data/note && sync")
    assert marks() == (False, False)
    assert output(earlier.stop().restart(), "cat /data/note") == "one"

    earlier.stop()
    writer = create(volumes=mounted(volume))
    assert output(writer, "cat /data/note; echo two >/data/note") == "one"
    assert marks() == (True, True)
    writer.delete()
    for other in HOST_KERNEL_BOUNDARIES:
        for mode in ("rw", "snapshot"):
            assert_refused(http.post("/v1/sandboxes", {"boundary": other, "volumes": mounted(volume, mode)}), "microvm")
    assert_refused(http.post(route(earlier, ":restart")), "delete the volume")
    assert output(create(volumes=mounted(volume, "snapshot")), "cat /data/note") == "two"


@needs_guest_kernel
def test_a_guest_kernel_grows_its_disk_and_its_snapshots(server, create):
    sandbox = create(diskMiB=64)
    output(sandbox, CHANGE)
    snapshot = sandbox.snapshot(mode="disk")["id"]
    assert sandbox.exec("fallocate -l 100M /big; status=$?; rm /big; exit $status").exit_code != 0
    sandbox.resize(disk_mib=2000)
    for grown in (sandbox, create(snapshot=snapshot, diskMiB=2000)):
        assert output(grown, f"{CHECK} && fallocate -l 1800M /big") == "written"
        assert "No space left" in grown.exec("fallocate -l 200M /more").stderr
        assert (pool_of(server) / "disks-v1" / grown.id).stat().st_size == 2000 * MIB


@needs_guest_kernel
def test_every_copy_has_the_mark_through_a_kill_and_none_is_on_a_loop_device(make_server):
    server = make_server(save_after_seconds=1)
    with server.client(max_retries=4) as runtime:
        source = runtime.sandboxes.create()
        plain = server.http().post("/v1/sandboxes", {"boundary": "container"}).ok()["id"]
        snapshots = [source.snapshot(mode=mode)["id"] for mode in ("disk", "memory")]
        copies = [runtime.sandboxes.create(snapshot=snapshot) for snapshot in snapshots] + source.fork(1)
        source.pause()
        eventually(lambda: source.refresh().info["saved"], "the save", 60)
        snapshots.append(source.snapshot()["id"])
        server.kill("server", "host")
        server.start()

        assert is_marked(pool_of(server) / "saved-v1" / source.id / "disk")
        source.wake()
        pool = pool_of(server)
        marks = {path.name: is_marked(path) for path in pool.glob("disks-v1/*")}
        assert marks == {plain: False, **{sandbox.id: True for sandbox in [source, *copies]}}
        assert all(is_marked(pool / "snapshots-v1" / snapshot / "disk") for snapshot in snapshots)
        assert {is_marked(template) for template in pool.glob("templates-v2/[0-9]*")} == {False}
        backing = [host.read(f"/sys/block/{device}/loop/backing_file") for device in host.listing("/sys/block")]
        assert [name for name in marks if any(name in file for file in backing)] == [plain]


@pytest.mark.only_on(*HOST_KERNEL_BOUNDARIES, reason="A microVM may use a disk that a guest kernel wrote.")
def test_the_host_refuses_a_marked_file_whatever_the_database_says(server, runtime, create):
    """As after the database was restored from an older copy. The files are sound, so a mount would do no harm."""
    volume, stopped = runtime.volumes.create(64)["id"], create(diskMiB=64)
    snapshot = stopped.snapshot(mode="disk")["id"]
    stopped.stop()
    uses = [
        lambda: runtime.sandboxes.create(volumes=[{"volume_id": volume, "path": "/data", "mode": "rw"}]),
        lambda: runtime.sandboxes.create(volumes=[{"volume_id": volume, "path": "/data", "mode": "snapshot"}]),
        lambda: runtime.sandboxes.create(snapshot=snapshot),
        lambda: runtime.sandboxes.create(snapshot=snapshot, disk_mib=128),
        stopped.restart,
    ]
    pool = pool_of(server)
    files = [pool / "volumes-v1" / volume, pool / "snapshots-v1" / snapshot / "disk", pool / "disks-v1" / stopped.id]
    for file in files:
        os.setxattr(file, GUEST_KERNEL_MARK, b"1")
    for use in uses:
        with refused(409, "guest_kernel_disk"):
            use()

    for file in files:
        os.removexattr(file, GUEST_KERNEL_MARK)
    assert [use().state for use in uses] == ["running"] * len(uses)
