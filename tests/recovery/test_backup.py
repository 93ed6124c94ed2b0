"""`stint backup` and `stint restore`."""

import hashlib
import os
import signal
import subprocess

import pytest

from support import internet as net
from support.checks import MIB, eventually, output, settles, until_file
from support.money import assert_balanced
from support.pool import GUEST_KERNEL_MARK, is_marked, pool_of
from support.server import Server

copies_bytes = pytest.mark.only_on("container", reason="A backup copies the pool without looking into it.")
SMALL = {"vcpu": 1, "memory_mib": 128, "disk_mib": 64}


@pytest.fixture
def stint(binary):
    def run(data_dir, *arguments, **options):
        return subprocess.run([binary, *arguments, "--data-dir", data_dir], capture_output=True, **options)

    return run


@pytest.fixture
def small(stint, tmp_path):
    """A data directory that has never had a server."""
    stint(tmp_path / "small", "key", "create", "agent", check=True)
    return tmp_path / "small"


@pytest.fixture
def archive(stint, small):
    return stint(small, "backup", "-", check=True).stdout


def assert_refused(done, reason):
    assert done.returncode == 1, done
    assert reason in os.fsdecode(done.stderr)


def sealed(records):
    """An archive with a true checksum, made as docs/operations.md says."""
    body = b"stint-backup 1\n" + records + b"end\n"
    return body + hashlib.sha256(body).hexdigest().encode() + b"\n"


def with_entry(archive, entry):
    return sealed(archive.removeprefix(b"stint-backup 1\n")[:-65].removesuffix(b"end\n") + entry)


@pytest.fixture
def internet(server, tmp_path):
    with net.isolated(tmp_path) as made:
        (made.files / "hello").write_text("hello\n")
        yield made


@pytest.fixture
def machines(server, internet, tmp_path_factory):
    """Two servers that have yet to start, inside the test internet."""
    env = {
        "STINT_NETWORK_REACHABLE": net.RANGE,
        "STINT_NETWORK_DNS": f"{net.RESOLVER}:53",
        "SSL_CERT_FILE": str(internet.authority),
    }
    pair = [Server(server.binary, tmp_path_factory.mktemp(name), server.boundary, env) for name in ("old", "new")]
    yield pair
    for each in pair:
        each.purge()


@copies_bytes
def test_everything_comes_back_in_an_empty_directory(machines, internet, tmp_path):
    (old, new), backup = machines, tmp_path / "backup"
    with old.start().client() as runtime:
        runtime.secrets.set("TOKEN", value="canary", hosts=["a.test"])
        paused = runtime.sandboxes.create(**SMALL)
        process = paused.spawn(f"memory=kept; touch ready; {until_file('go')}; echo $memory")
        output(paused, until_file("ready"))
        stopped = runtime.sandboxes.create(**SMALL)
        digest = output(stopped, "head -c 8M /dev/urandom >random; sha256sum random")
        snapshot, marked = (stopped.snapshot(mode="disk")["id"] for _ in range(2))
        os.setxattr(pool_of(old) / "snapshots-v1" / marked / "disk", GUEST_KERNEL_MARK, b"1")
        stopped.stop()
        volume = runtime.volumes.create(64)["id"]
        unsaved = runtime.sandboxes.create(**SMALL, volumes=[{"volume_id": volume, "path": "/data", "mode": "rw"}])
        output(unsaved, "echo unsynced >/data/note; echo own >note")

    assert_refused(old.command("backup", backup, check=False), "stint down")
    old.command("down")
    refusal = old.command("backup", backup, check=False)
    assert_refused(refusal, unsaved.id)
    assert paused.id not in refusal.stderr
    assert not list(tmp_path.glob("*backup*"))
    assert unsaved.id in old.command("backup", backup, "--stop-unsaved").stderr

    # Holes are left out, and shared blocks stay shared: the archive is no larger than what it copies.
    held = sum(file.stat().st_blocks * 512 for file in old.data_dir.rglob("*"))
    assert backup.stat().st_size < held + MIB
    assert backup.stat().st_mode & 0o777 == 0o600
    key, usage = old.key, old.command("usage", "--csv").stdout
    old.purge()

    new.command("restore", backup)
    assert new.data_dir.stat().st_mode & 0o777 == 0o700
    assert (new.data_dir / "pool.xfs").stat().st_blocks * 512 < 128 * MIB
    assert new.command("usage", "--csv").stdout == usage
    assert len(usage.splitlines()) == 2
    with new.start().client(key) as runtime:
        paused, stopped, unsaved = (runtime.sandboxes.get(it.id) for it in (paused, stopped, unsaved))
        settles(lambda: [it.refresh().state for it in (paused, stopped, unsaved)], ["paused", "stopped", "stopped"])

        output(paused, "touch go")
        assert paused.process(process.id).wait().stdout == "kept\n"
        assert output(paused, 'curl -fsS -H "Authorization: Bearer $TOKEN" https://a.test/hello') == "hello"
        assert internet.a.requests[-1][1]["authorization"] == "Bearer canary"

        stopped.restart()
        for holder in (stopped, runtime.sandboxes.create(snapshot=snapshot)):
            assert output(holder, "sha256sum random") == digest
        unsaved.restart()
        assert output(unsaved, "cat /data/note note") == "unsynced\nown"
        assert [is_marked(pool_of(new) / "snapshots-v1" / it / "disk") for it in (snapshot, marked)] == [False, True]
    assert_balanced(new)


def test_an_archive_goes_through_pipes_into_a_directory_that_is_empty(stint, small, archive, tmp_path):
    target = tmp_path / "target"
    (target / "lost+found").mkdir(parents=True)
    stint(target, "restore", "-", input=archive, check=True)
    assert b"agent" in stint(target, "key", "ls", check=True).stdout

    stint(target, "key", "create", "later", check=True)
    assert_refused(stint(target, "restore", "-", input=archive), "not empty")
    assert b"later" in stint(target, "key", "ls", check=True).stdout


def test_a_bad_archive_is_refused_and_leaves_nothing(stint, archive, tmp_path):
    target, middle = tmp_path / "deep" / "target", archive.index(b"agent")
    target.parent.mkdir()
    escapes = ["../../escaped", "network/../../../escaped", "network/..", str(tmp_path / "escaped"), "run/server.json"]
    bad = [
        (b"", "not an archive"),
        (archive.replace(b"stint-backup 1", b"stint-backup 2", 1), "upgrade Stint"),
        (archive[:middle], "truncated"),
        (archive[:-65], "truncated"),
        (archive[:middle] + b"A" + archive[middle + 1 :], "checksum"),
        (archive + b"\n", "follows its end"),
        (sealed(b""), "no database"),
        (with_entry(archive, b"file stint.db 600 0\n"), "twice"),
        (with_entry(archive, b"file network/a.log 600 1\ndata 1 1\nx"), "does not fit"),
        *((with_entry(archive, f"file {name} 600 1\ndata 0 1\nx".encode()), "no file of") for name in escapes),
    ]
    before = set(tmp_path.rglob("*"))
    for content, reason in bad:
        assert_refused(stint(target, "restore", "-", input=content), reason)
        assert set(tmp_path.rglob("*")) == before

    stint(target, "restore", "-", input=with_entry(archive, b"file network/a.log 4777 1\ndata 0 1\nx"), check=True)
    assert (target / "network/a.log").read_text() == "x"
    assert (target / "network/a.log").stat().st_mode & 0o7777 == 0o644


@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGKILL], ids=lambda sig: sig.name)
def test_a_restore_that_is_ended_leaves_no_data_directory_and_can_be_repeated(binary, stint, archive, tmp_path, sig):
    target = tmp_path / "target"
    with subprocess.Popen([binary, "restore", "-", "--data-dir", target], stdin=subprocess.PIPE) as restore:
        restore.stdin.write(archive[:-1])
        restore.stdin.flush()
        eventually(lambda: list(target.glob("*/stint.db")), "the database to arrive")
        assert_refused(stint(target, "restore", "-", input=archive), "another restore")
        restore.send_signal(sig)
        assert restore.wait() != 0
    assert sig == signal.SIGKILL or not target.exists()
    assert_refused(stint(target, "key", "ls"), "not a data directory")

    stint(target, "restore", "-", input=archive, check=True)
    assert b"agent" in stint(target, "key", "ls", check=True).stdout


def test_a_small_filesystem_takes_a_larger_pool_but_not_more_data(binary, archive, tmp_path):
    def restore_into_4_mib(entry):
        script = 'mount -t tmpfs -o size=4m tmpfs "$1"; "$0" restore - --data-dir "$1"; status=$?; ls -A "$1"'
        command = ["unshare", "--mount", "sh", "-c", f"{script}; exit $status", binary, tmp_path]
        return subprocess.run(command, input=with_entry(archive, entry), capture_output=True)

    pool = f"file pool.xfs 600 {1 << 40}\n".encode()
    runs = [f"data {index << 30} {MIB}\n".encode() + b"x" * MIB for index in range(5)]
    assert b"pool.xfs" in restore_into_4_mib(pool + runs[0]).stdout
    full = restore_into_4_mib(pool + b"".join(runs))
    assert_refused(full, "No space left")
    assert full.stdout == b""


def test_a_backup_replaces_no_file_and_refuses_a_host_of_a_cluster(stint, small, tmp_path):
    stint(small, "backup", "first", cwd=tmp_path, check=True)
    assert_refused(stint(small, "backup", tmp_path / "first"), "exists")

    (small / "cluster.json").write_text("{}")
    assert_refused(stint(small, "backup", tmp_path / "second"), "docs/operations.md")
    assert not (tmp_path / "second").exists()
