"""Reading, writing, listing and rearranging files."""

import hashlib
import random
import time
from datetime import datetime

import pytest

from support.checks import MIB, concurrently, output, refused
from support.http import route


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def relative(entries):
    return [entry["path"].removeprefix("/workspace/tree/") for entry in entries]


@pytest.fixture
def tree(sandbox):
    output(sandbox, "mkdir -p tree/src/deep && cd tree && touch .hidden a.py b.txt src/c.py src/deep/d.py")
    return "/workspace/tree"


@pytest.mark.parametrize("size", [0, 200_000, MIB, MIB + 1, 100 * MIB])
def test_what_is_written_is_read_back(sandbox, size):
    data = random.Random(size).randbytes(size)
    sandbox.files.write("/workspace/new/parents/data", data)
    assert output(sandbox, "sha256sum <new/parents/data").split()[0] == sha256(data)
    assert sha256(sandbox.files.read("/workspace/new/parents/data")) == sha256(data)


def test_a_read_states_its_length_and_digest(sandbox, http):
    sandbox.files.write("/workspace/a", b"\xef\xbb\xbfabc\r\n")
    reply = http.get(route(sandbox, "/files/content"), path="/workspace/a")
    assert reply.body == b"\xef\xbb\xbfabc\r\n"
    assert (reply.headers["x-content-length"], reply.headers["x-content-sha256"]) == ("8", sha256(reply.body))


def test_a_file_that_does_not_know_its_size_can_be_read(sandbox):
    assert sandbox.files.read_text("/proc/version").startswith("Linux version")


@pytest.mark.parametrize(
    "name", ["a b+c", "100%25&x=#?", "日本語😀", "$(touch x);'\"", "line\nbreak", "-rf", "x" * 255]
)
def test_a_name_is_only_a_name(sandbox, name):
    path = f"/workspace/names/{name}"
    sandbox.files.write(path, "content")
    assert [entry["name"] for entry in sandbox.files.list("/workspace/names")] == [name]
    assert output(sandbox, ["cat", path]) == sandbox.files.read_text(path) == "content"
    assert sandbox.files.remove(path)


@pytest.mark.parametrize("size", [10, MIB + 10])
def test_a_write_sets_the_mode_and_belongs_to_the_sandbox_user(sandbox, size):
    sandbox.files.write("/workspace/d/plain", bytes(size))
    sandbox.files.write("/workspace/d/program", bytes(size), mode=0o777)
    assert output(sandbox, "stat -c '%a %U' d d/*").splitlines() == ["755 runtime", "644 runtime", "777 runtime"]


def test_a_write_replaces_a_file_in_one_step(sandbox):
    versions = [bytes([n]) * 300_000 for n in range(4)]
    sandbox.files.write("/workspace/d/contended", versions[0])

    def write_and_read(n):
        for _ in range(10):
            sandbox.files.write("/workspace/d/contended", versions[n])
            assert sha256(sandbox.files.read("/workspace/d/contended")) in map(sha256, versions)

    concurrently(len(versions), write_and_read)
    assert output(sandbox, "ls -A d") == "contended"


def test_stat(sandbox):
    output(sandbox, "printf 12345 >file && chmod 640 file && ln -s file link && mkfifo fifo")
    entry = sandbox.files.stat("/workspace/file")
    assert entry == entry | {"exists": True, "name": "file", "path": "/workspace/file", "type": "file", "size": 5}
    assert entry == entry | {"mode": "0640", "uid": 1000, "owner": "runtime"}
    modified = datetime.fromisoformat(entry["modifiedAt"].replace("Z", "+00:00"))
    assert abs(modified.timestamp() - time.time()) < 600

    link = sandbox.files.stat("/workspace/link")
    assert (link["type"], link["symlinkTarget"]) == ("symlink", "file")
    assert sandbox.files.stat("/workspace")["type"] == "directory"
    assert sandbox.files.stat("/workspace/fifo")["type"] == "other"
    assert sandbox.files.stat("/workspace/absent") == {"exists": False}
    assert not sandbox.files.exists("/workspace/file/below")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [".hidden", "a.py", "b.txt", "src"]),
        ({"hidden": False}, ["a.py", "b.txt", "src"]),
        ({"depth": 2}, [".hidden", "a.py", "b.txt", "src", "src/c.py", "src/deep"]),
        ({"limit": 2}, [".hidden", "a.py"]),
        ({"glob": "*.py"}, ["a.py"]),
        ({"glob": "**/*.py"}, ["a.py", "src/c.py", "src/deep/d.py"]),
        ({"glob": "src/*/?.py"}, ["src/deep/d.py"]),
        ({"glob": "*.{py,txt}"}, ["a.py", "b.txt"]),
    ],
    ids=str,
)
def test_list(sandbox, tree, options, expected):
    assert relative(sandbox.files.list(tree, **options)) == expected


def test_list_does_not_follow_a_loop_of_links(sandbox, tree):
    output(sandbox, "ln -s .. tree/src/up")
    assert relative(sandbox.files.glob("**/c.py", tree)) == ["src/c.py"]


def test_list_of_a_large_directory_stops_at_the_default_limit(sandbox):
    output(sandbox, "mkdir many && cd many && touch $(seq -w 2500)")
    assert [entry["name"] for entry in sandbox.files.list("/workspace/many")] == [f"{n:04}" for n in range(1, 2001)]


def test_mkdir(sandbox):
    with refused(404, "file_not_found"):
        sandbox.files.mkdir("/workspace/a/b", parents=False)
    sandbox.files.mkdir("/workspace/a/b")
    sandbox.files.mkdir("/workspace/a/b")
    sandbox.files.mkdir("/workspace/a/b/c", parents=False)
    with refused(409, "already_exists"):
        sandbox.files.mkdir("/workspace/a/b/c", parents=False)
    output(sandbox, "test -d a/b/c")


def test_remove(sandbox, tree):
    output(sandbox, "mkdir kept && touch kept/file && ln -s /workspace/kept tree/link")
    assert sandbox.files.remove(f"{tree}/a.py")
    assert not sandbox.files.remove(f"{tree}/a.py")
    with refused(409, "directory_not_empty"):
        sandbox.files.remove(tree)
    assert sandbox.files.remove(tree, recursive=True)
    output(sandbox, "test ! -e tree && test -e kept/file")


def test_rename(sandbox):
    output(sandbox, "printf one >a && printf two >b")
    with refused(409, "already_exists"):
        sandbox.files.rename("/workspace/a", "/workspace/b")
    sandbox.files.rename("/workspace/a", "/workspace/c")
    sandbox.files.rename("/workspace/c", "/workspace/b", overwrite=True)
    assert output(sandbox, "ls; cat b") == "b\none"
    with refused(404, "file_not_found"):
        sandbox.files.rename("/workspace/a", "/workspace/d")


def test_chmod(sandbox, http):
    sandbox.files.write("/workspace/script", "#!/bin/sh\necho ran\n")
    assert sandbox.exec("./script").exit_code == 126
    http.post(route(sandbox, "/files:chmod"), {"path": "/workspace/script", "mode": "755"}).ok()
    assert output(sandbox, "./script") == "ran"
    http.post(route(sandbox, "/files:chmod"), {"path": "/workspace/script", "mode": "999"}).error(
        400, "invalid_request"
    )


def test_file_routes_have_only_the_sandbox_users_rights(runtime):
    sandbox = runtime.sandboxes.create(user="root")
    output(sandbox, "echo secret >/etc/private && chmod 600 /etc/private && ln -s /etc/private link")
    for attempt in (
        lambda: sandbox.files.read("/etc/private"),
        lambda: sandbox.files.read("/workspace/link"),
        lambda: sandbox.files.write("/etc/new", "x"),
        lambda: sandbox.files.remove("/etc/private"),
        lambda: sandbox.files.list("/root"),
    ):
        with refused(403, "permission_denied"):
            attempt()
    output(sandbox, "chmod 644 /etc/private")
    assert sandbox.files.read_text("/workspace/link") == "secret\n"


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/workspace/absent", 404, "file_not_found"),
        ("/workspace", 409, "is_a_directory"),
        ("/workspace/fifo", 409, "not_a_regular_file"),
        ("/dev/zero", 409, "not_a_regular_file"),
        ("relative", 400, "invalid_path"),
        ("/workspace/nul\0byte", 400, "invalid_path"),
        ("/workspace/" + "x" * 5000, 400, "invalid_path"),
    ],
    ids=["absent", "directory", "fifo", "device", "relative", "nul", "long"],
)
def test_a_read_that_cannot_work_says_why(sandbox, path, status, code):
    output(sandbox, "mkfifo fifo")
    with refused(status, code):
        sandbox.files.read(path)


def test_a_write_that_cannot_work_says_why(sandbox):
    output(sandbox, "mkdir directory && touch file")
    with refused(409, "is_a_directory"):
        sandbox.files.write("/workspace/directory", "x")
    with refused(409, "not_a_directory"):
        sandbox.files.write("/workspace/file/below", "x")


def test_a_write_that_is_cut_short_changes_nothing(sandbox, http):
    sandbox.files.write("/workspace/d/file", "old")

    def half_a_body():
        yield b"new" * 50_000
        raise TimeoutError

    with pytest.raises(TimeoutError):
        http.request("PUT", route(sandbox, "/files/content"), raw=half_a_body(), query={"path": "/workspace/d/file"})
    time.sleep(0.3)
    assert output(sandbox, "ls -A d; cat d/file") == "file\nold"
