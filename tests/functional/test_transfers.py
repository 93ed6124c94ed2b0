"""Uploads in chunks, and directories as archives."""

import hashlib
import io
import os
import random
import tarfile

import pytest

from support.checks import MIB, output, refused
from support.http import route

DATA = random.Random(4).randbytes(2 * MIB + 5)


class Upload:
    """An upload of DATA to /workspace/d/target, one request at a time."""

    def __init__(self, http, sandbox, sha256=None):
        body = {"path": "/workspace/d/target", "size": len(DATA), "sha256": sha256 or hashlib.sha256(DATA).hexdigest()}
        begun = http.post(route(sandbox, "/uploads"), body).ok()
        self.http, self.path, self.step = http, route(sandbox, f"/uploads/{begun['uploadId']}"), begun["chunkBytes"]
        self.offsets = list(range(0, len(DATA), self.step))

    def send(self, offsets):
        for offset in offsets:
            self.http.put(self.path, DATA[offset : offset + self.step], offset=offset).ok()

    def finish(self, verb):
        return self.http.post(f"{self.path}:{verb}")


def tar(*members, compress=False):
    """An archive of (name, content) for a file and (name, None, target) for a symbolic link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz" if compress else "w") as archive:
        for name, content, *target in members:
            info = tarfile.TarInfo(name)
            if target:
                info.type, info.linkname = tarfile.SYMTYPE, target[0]
            info.size = len(content or b"")
            archive.addfile(info, io.BytesIO(content or b""))
    return buffer.getvalue()


def describe(root):
    """Everything about a local tree that a round trip must keep."""
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.stat().st_mode, path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest())
        for path in root.rglob("*")
    }


@pytest.fixture
def old_target(sandbox):
    sandbox.files.write("/workspace/d/target", "old")
    return lambda: output(sandbox, "ls -A d; cat d/target") == "target\nold"


def test_chunks_may_come_in_any_order_and_twice(sandbox, http, old_target):
    upload = Upload(http, sandbox)
    upload.send([*reversed(upload.offsets), 0])
    assert sandbox.files.read("/workspace/d/target") == b"old"
    upload.finish("commit").ok()
    assert sandbox.files.read("/workspace/d/target") == DATA


def test_an_incomplete_upload_can_be_completed(sandbox, http):
    upload = Upload(http, sandbox)
    upload.send(upload.offsets[1:])
    upload.finish("commit").error(409, "upload_incomplete")
    upload.send([0])
    upload.finish("commit").ok()
    assert sandbox.files.read("/workspace/d/target") == DATA


def test_a_wrong_digest_leaves_the_old_file(sandbox, http, old_target):
    upload = Upload(http, sandbox, sha256="0" * 64)
    upload.send(upload.offsets)
    upload.finish("commit").error(409, "checksum_mismatch")
    assert sandbox.files.read("/workspace/d/target") == b"old"


def test_an_aborted_upload_leaves_nothing(sandbox, http, old_target):
    upload = Upload(http, sandbox)
    upload.send([0])
    upload.finish("abort").ok()
    assert old_target()
    http.put(upload.path, b"x", offset=0).error(404, "transfer_not_found")


def test_a_chunk_cannot_pass_the_stated_size(sandbox, http):
    upload = Upload(http, sandbox)
    http.put(upload.path, bytes(6), offset=upload.offsets[-1]).error(400, "size_exceeded")
    http.put(upload.path, bytes(5), offset=upload.offsets[-1]).ok()


@pytest.mark.parametrize("bulk", [1000, 5 * MIB], ids=["one request", "in parts"])
def test_a_directory_makes_a_round_trip(sandbox, tmp_path, bulk):
    source = tmp_path / "source"
    deep = source / ("long-" * 20) / ("näme " * 20)
    deep.mkdir(parents=True)
    (source / "empty").mkdir()
    (deep / "bulk").write_bytes(random.Random(5).randbytes(bulk))
    (source / ".zero").touch()
    (source / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (source / "run.sh").chmod(0o755)
    (source / "link").symlink_to("run.sh")

    sandbox.files.upload(str(source), "/workspace/made/here")
    assert output(sandbox, "made/here/link") == "ran"
    assert output(sandbox, "find made ! -user runtime") == ""
    sandbox.files.download("/workspace/made/here", str(tmp_path / "copy"))
    assert describe(tmp_path / "copy") == describe(source)


def test_a_file_makes_a_round_trip(sandbox, tmp_path):
    (tmp_path / "source").write_bytes(DATA)
    sandbox.files.upload(str(tmp_path / "source"), "/workspace/file")
    sandbox.files.download("/workspace/file", str(tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == DATA


@pytest.mark.parametrize("compress", [False, True])
def test_unpacking_merges_into_a_directory(sandbox, compress):
    output(sandbox, "mkdir d && echo kept >d/kept && echo old >d/replaced")
    sandbox.files.unarchive("/workspace/d", tar(("replaced", b"new\n"), ("sub/added", b"added\n"), compress=compress))
    assert output(sandbox, "cat d/kept d/replaced d/sub/added").split() == ["kept", "new", "added"]


@pytest.mark.parametrize("compress", [False, True])
def test_packing_can_leave_paths_out(sandbox, compress):
    output(sandbox, "mkdir -p d/cache d/src/cache && touch d/a d/b d/cache/x d/src/cache/y")
    packed = sandbox.files.archive("/workspace/d", gzip=compress, exclude=["cache", "b"])
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:gz" if compress else "r:") as archive:
        assert sorted(os.path.normpath(member.name) for member in archive if member.isfile()) == ["a", "src/cache/y"]


def test_archives_can_be_handled_as_root(sandbox, tmp_path):
    with refused(403, "permission_denied"):
        sandbox.files.unarchive("/root/d", tar(("file", b"x")))
    sandbox.files.unarchive("/root/d", tar(("file", b"x")), user="root")
    with refused(403, "permission_denied"):
        sandbox.files.archive("/root/d")
    sandbox.files.download("/root/d", str(tmp_path / "copy"), user="root")
    assert (tmp_path / "copy/file").read_bytes() == b"x"


def test_a_repeated_part_of_an_archive_is_applied_once(sandbox, http):
    archive = tar(("file", DATA[:100_000]))
    begun = http.post(route(sandbox, "/files/archive/uploads"), {"path": "/workspace/d", "gzip": False}).ok()
    upload = route(sandbox, f"/files/archive/uploads/{begun['uploadId']}")
    http.put(upload, archive[:50_000], offset=0).ok()
    http.put(upload, archive[:50_000], offset=0).ok()
    http.put(upload, archive[60_000:], offset=60_000).error(409, "offset_mismatch")
    http.put(upload, archive[50_000:], offset=50_000).ok()
    http.post(f"{upload}:commit").ok()
    assert sandbox.files.read("/workspace/d/file") == DATA[:100_000]


def test_an_archive_upload_can_be_aborted(sandbox, http):
    begun = http.post(route(sandbox, "/files/archive/uploads"), {"path": "/workspace/d", "gzip": False}).ok()
    upload = route(sandbox, f"/files/archive/uploads/{begun['uploadId']}")
    http.put(upload, tar(("file", DATA[:100_000]))[:50_000], offset=0).ok()
    http.post(f"{upload}:abort").ok()
    http.post(f"{upload}:commit").error(404, "transfer_not_found")


@pytest.mark.parametrize(
    "damaged",
    [
        b"not an archive" * 100,
        tar(("file", DATA[:100_000]))[:50_000],
        tar(("file", DATA[:100_000]), compress=True)[:50_000],
    ],
    ids=["text", "short tar", "short gzip"],
)
def test_a_damaged_archive_is_refused(sandbox, damaged):
    with refused(400, "invalid_archive"):
        sandbox.files.unarchive("/workspace/d", damaged)


@pytest.mark.parametrize(
    "members",
    [[("../outside/canary", b"changed")], [("link", None, "/workspace/outside"), ("link/canary", b"changed")]],
    ids=["dots", "link"],
)
def test_an_archive_cannot_write_outside_its_directory(sandbox, members):
    sandbox.files.write("/workspace/outside/canary", "intact")
    with refused(400, "invalid_archive"):
        sandbox.files.unarchive("/workspace/d", tar(*members))
    assert sandbox.files.read_text("/workspace/outside/canary") == "intact"


def test_only_a_directory_can_be_packed(sandbox):
    with refused(404, "file_not_found"):
        sandbox.files.archive("/workspace/absent")
    with refused(409, "not_a_directory"):
        sandbox.files.archive("/etc/passwd")
