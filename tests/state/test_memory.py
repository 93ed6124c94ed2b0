"""Memory that goes to disk and comes back: in a wake, a snapshot and a fork. FULL_SIZE=1 uses the sizes in the docs."""

import fcntl
import os
import struct
from pathlib import Path

import pytest

from support import host
from support.checks import MIB, concurrently, eventually, output, python, refused, settles, until_file
from support.pool import pool_of
from support.server import Server

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
COPIES, SNAPSHOTS, HEAP_MIB = (100, 50, 256) if FULL_SIZE else (12, 6, 32)
# Among the files of saved memory.
FILES = {
    "container": {"pages": "pages-1.img", "state": "pstree.img", "manifest": "manifest"},
    "gvisor": {"pages": "pages-1", "state": "checkpoint.img", "manifest": "manifest"},
    "microvm": {"pages": "pages-ram", "state": "devices", "manifest": "manifest"},
}
needs_criu = pytest.mark.only_on("container", reason="Only a container's memory is saved by CRIU.")

# Each part sets something up, and gives a check that is run once the file `go` exists.
HOLDER = """
import contextlib, ctypes, fcntl, multiprocessing, os, select, socket, subprocess, sys, time
libc = ctypes.CDLL(None)

def tcp_with_full_queues():
    listener = socket.create_server(("127.0.0.1", 0))
    sender = socket.create_connection(listener.getsockname())
    receiver, sent = listener.accept()[0], 0
    with contextlib.suppress(BlockingIOError):
        while True:
            sent += sender.send(b"x" * 65536, socket.MSG_DONTWAIT)
    yield
    yield len(receiver.makefile("rb").read(sent)) == sent > 0

def unix_socket():
    listener = socket.create_server("/tmp/socket", family=socket.AF_UNIX)
    yield
    yield socket.socket(socket.AF_UNIX).connect_ex("/tmp/socket") == 0

def pipe():
    reader, writer = os.pipe()
    os.write(writer, b"queued")
    yield
    yield os.read(reader, 9) == b"queued"

def file_lock():
    file = open("lock", "w")
    fcntl.flock(file, fcntl.LOCK_EX)
    yield
    yield subprocess.call(["flock", "--nonblock", "lock", "true"]) == 1

def deleted_files():
    files = [open(name, "w+b", buffering=0) for name in ("deleted", "renamed")]
    os.link("renamed", "other")
    for file in files:
        file.write(b"kept")
        os.unlink(file.name)
    yield
    yield [os.pread(file.fileno(), 9, 0) for file in files] == [b"kept"] * 2 and len(os.listdir()) == 4

def shared_memory():
    pool = multiprocessing.Pool(2)
    with open("/dev/shm/sparse", "w") as file:
        file.seek(1 << 30)
        file.write("end")
    yield
    found = os.stat("/dev/shm/sparse")
    yield pool.map(abs, [-1, -2]) == [1, 2] and (found.st_uid, found.st_size) == (1000, (1 << 30) + 3)

def root_process():
    cat = subprocess.Popen(["sudo", "sh", "-c", "echo; read -r line; id -u"], stdin=-1, stdout=-1, bufsize=0)
    cat.stdout.readline()
    yield
    yield cat.communicate(b"\\n")[0] == b"0\\n"

def daemon():
    pid = int(subprocess.check_output(["setsid", "sh", "-c", "sleep 300 >/dev/null & echo $!"]))
    yield
    yield os.getsid(pid) not in (pid, os.getsid(0))

def inotify():
    watcher = libc.inotify_init()
    libc.inotify_add_watch(watcher, b"/tmp", 0x100)
    yield
    open("/tmp/new", "w")
    yield select.select([watcher], [], [], 20)[0] == [watcher]

def clock():
    before = time.monotonic()
    yield
    yield 0 < time.monotonic() - before < 600

parts = [tcp_with_full_queues, unix_socket, pipe, file_lock, deleted_files, shared_memory, root_process, daemon]
parts = {part.__name__: part() for part in [*parts, inotify, clock] if part.__name__ not in sys.argv}
for part in parts.values():
    next(part)
open("ready", "w")
while not os.path.exists("go"):
    time.sleep(0.02)
print("lost:", [name for name, part in parts.items() if not next(part)], flush=True)
os._exit(0)
"""

# Adds each request's number to a total that only its memory holds.
COUNTER = """
import hashlib, http.server, os, sys
total, heap = 0, os.urandom(int(sys.argv[1]) << 20)
class Counter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global total
        total += int(self.path[1:])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{total} {hashlib.sha1(heap).hexdigest()}".encode())
http.server.HTTPServer(("127.0.0.1", 8000), Counter).serve_forever()
"""

TRACER = """
import ctypes, subprocess, time
assert ctypes.CDLL(None).ptrace(0x4206, subprocess.Popen(["sleep", "300"]).pid, 0, 0) == 0  # PTRACE_SEIZE
open("ready", "w")
time.sleep(300)
"""
# CRIU finds this one only after it has put its own code into the processes before it.
MESSAGE_QUEUE = """
import ctypes, os, time
assert ctypes.CDLL(None).mq_open(b"/queue", os.O_CREAT | os.O_RDWR, 0o600, None) >= 0
open("ready", "w")
time.sleep(300)
"""
DELETED_FILE = """
import os, time
file = open("file", "w")
os.unlink("file")
open("ready", "w")
time.sleep(300)
"""

# What a sandbox's root sees of its own confinement, less what names a host id.
CONFINEMENT = r"""
for pid in 1 self; do grep -E '^(Cap|Seccomp|NoNewPrivs|Uid|Gid|Groups|Sig[BIC])' /proc/$pid/status; done
cat /proc/1/limits /proc/{1,self}/oom_score_adj /proc/self/cgroup /proc/net/dev_mcast /proc/sys/kernel/hostname
cut -d' ' -f4-6 /proc/self/mountinfo | sort
stat -c '%n %A %U %G %t:%T' /dev/* /proc/1/mem
ps -o ni= -p 1
for attempt in 'unshare -U true' 'mount -t tmpfs none /mnt' 'head -c0 /proc/1/mem' 'ls /proc/1/fd' 'hostname x' \
    'mknod /dev/shm/null c 1 3' 'renice 19 -p 1' 'prlimit --pid 1 --nofile=4' 'cat /proc/1/exe'; do
    $attempt &>/dev/null && echo "allowed: $attempt"
done
kill -STOP 1; kill -KILL 1
"""


@pytest.fixture(scope="module")
def saver(server, boundary, tmp_path_factory):
    """A server that saves a sandbox as soon as it may."""
    private = Server(server.binary, tmp_path_factory.mktemp("saver"), boundary, save_after_seconds=1, max_running=200)
    try:
        yield private.start()
    finally:
        private.purge()


@pytest.fixture
def runtime(saver):
    with saver.client(saver.create_key()) as client:
        yield client
        for left in client.sandboxes.list(include_stopped=True).to_list():
            left.delete()


def save(sandbox):
    sandbox.pause()
    eventually(lambda: sandbox.refresh().info["saved"] or sandbox.info["saveError"], "the save", 60)
    assert sandbox.info["saveError"] is None


def start_counter(sandbox, heap_mib=1):
    """Returns the digest of its heap."""
    sandbox.spawn(["python3", "-c", COUNTER, str(heap_mib)])
    return eventually(lambda: sandbox.exec("curl -s localhost:8000/0").stdout, "the counter").split()[1]


def add(sandbox, number):
    total, digest = output(sandbox, f"curl -s localhost:8000/{number}").split()
    return int(total), digest


def flip_a_bit(path):
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        last = file.read(1)[0]
        file.seek(-1, os.SEEK_END)
        file.write(bytes([last ^ 1]))


def test_a_repl_and_a_web_server_outlive_everything_on_the_host(make_server):
    server = make_server(save_after_seconds=1)
    with server.client(max_retries=4) as runtime:
        sandbox = runtime.sandboxes.create()
        digest = start_counter(sandbox)
        add(sandbox, 40)
        repl = sandbox.spawn(["python3", "-i"], pty={"cols": 80, "rows": 24})
        repl.write("secret = 6 * 7; print('before', secret + 1); _ = open('typed', 'w')\n")
        output(sandbox, until_file("typed"))
        init = host.init_pid(sandbox)
        namespace = host.link(f"/proc/{init}/ns/pid")
        cgroups = {path.parent for path in host.cgroups(init).values() if path.name.startswith("sandbox-")}
        label = next(iter(cgroups)).name

        def has_processes():
            # Only a container's first process is sure to have a PID namespace of its own.
            candidates = host.pids() if server.boundary == "container" else []
            inside = [pid for pid in candidates if host.link(f"/proc/{pid}/ns/pid") == namespace]
            # Orphans wait for the machine's init to reap them.
            return any(map(host.is_alive, [*inside, *host.members(sandbox)]))

        assert has_processes()
        assert label in host.loop_device_labels()
        save(sandbox)
        assert not has_processes()
        server.kill("server", "host")
        eventually(lambda: label not in host.loop_device_labels(), "every mount to go")
        for cgroup in cgroups:
            cgroup.rmdir()

        server.start()
        assert (sandbox.refresh().state, sandbox.info["saved"]) == ("paused", True)
        assert add(sandbox, 2) == (42, digest)
        assert (sandbox.refresh().state, sandbox.info["saved"]) == ("running", False)
        repl.write("print('after', secret + 2); exit()\n")
        said = repl.wait().stdout
        assert "before 43" in said
        assert "after 44" in said


def test_what_processes_hold_survives_two_saves_and_a_fork(runtime, sandbox, boundary):
    # gVisor refuses to save these, which is tested below.
    left_out = ["deleted_files"] if boundary == "gvisor" else []
    holder = sandbox.spawn(["python3", "-c", HOLDER, *left_out])
    output(sandbox, until_file("ready"))
    for _ in range(2):
        save(sandbox)
        sandbox.wake()
    for each in (sandbox.fork(1)[0], sandbox):
        output(each, "touch go")
        result = each.process(holder.id).wait()
        assert (result.stdout, result.stderr) == ("lost: []\n", "")


def test_standard_streams_can_be_reopened_after_a_save(sandbox):
    script = "touch ready; read -r; head -1 /dev/stdin >/dev/stdout; echo err >/dev/stderr"
    process = sandbox.spawn(script, stdin="pipe")
    output(sandbox, f"{until_file('ready')}; ({until_file('go')}; echo >/dev/stdout; echo $? >s; mv s status) &")
    save(sandbox)
    process.write("\nin\n")
    result = process.wait()
    assert (result.stdout, result.stderr) == ("in\n", "err\n")
    assert output(sandbox, f"touch go; {until_file('status')}; cat status") == "0"


def test_a_counter_forks_into_copies_that_continue_and_diverge(sandbox, boundary):
    # Other kernels use CPU while idle, and a dozen would starve each other on a busy machine.
    count = COPIES if FULL_SIZE or boundary == "container" else 4
    digest = start_counter(sandbox)
    add(sandbox, 1000)
    copies = sandbox.fork(count)
    totals = concurrently(count, lambda index: add(copies[index], index))
    assert totals == [(1000 + index, digest) for index in range(count)]
    assert add(sandbox, 0) == (1000, digest)
    assert len({output(each, "cat /etc/machine-id") for each in [sandbox, *copies]}) == count + 1


def test_a_snapshot_interrupts_no_call_and_a_saved_sandbox_forks_without_waking(sandbox):
    digest = start_counter(sandbox)
    stream = sandbox.exec_stream(f"echo first; {until_file('go')}; echo second")
    next(event for event in stream if event.get("data"))
    sandbox.snapshot()
    output(sandbox, "touch go")
    assert "".join(event.get("data", "") for event in stream) == "second\n"

    save(sandbox)
    assert add(sandbox.fork(1)[0], 5) == (5, digest)
    assert sandbox.refresh().info["saved"]


def test_a_sandbox_that_starts_programs_all_the_time_can_be_forked(sandbox):
    loop = sandbox.spawn(["sh", "-c", "while :; do /bin/true; done"])
    for _ in range(8):
        [copy] = sandbox.fork(1)
        assert copy.process(loop.id).state == "running"
        copy.delete()


@pytest.mark.timeout(900 if FULL_SIZE else 120)
def test_snapshots_of_an_unchanged_heap_share_its_pages(saver, runtime, boundary):
    sandbox = runtime.sandboxes.create(memory_mib=512)
    digest = start_counter(sandbox, HEAP_MIB)

    def used():
        space = os.statvfs(pool_of(saver))
        return (space.f_blocks - space.f_bfree) * space.f_frsize

    before = used()
    taken = [(sandbox.snapshot()["id"], add(sandbox, 1))[0] for _ in range(SNAPSHOTS)]
    settles(lambda: [it for it in runtime.snapshots.list().to_list() if it["compressionPending"]], [], 300)
    listed = runtime.snapshots.list().to_list()
    assert min(it["storedBytes"] for it in listed) > HEAP_MIB * MIB
    # A guest kernel is saved too, once. There is still no room for the heap twice.
    once = max(it["storedBytes"] for it in listed) if boundary == "microvm" else HEAP_MIB * MIB
    assert HEAP_MIB * MIB < sum(it["meteredBytes"] for it in listed) < once + HEAP_MIB * MIB
    eventually(lambda: used() - before < once + HEAP_MIB * MIB, "the pool to hold the heap once")
    print("billed", sum(it["meteredBytes"] for it in listed) // MIB, "MiB; held", (used() - before) // MIB, "MiB")

    for gone in (0, 2):
        runtime.snapshots.delete(taken[gone])
    for index in (1, SNAPSHOTS - 1):
        assert add(runtime.sandboxes.create(snapshot=taken[index]), 0) == (index, digest)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        pytest.param(TRACER, "traced", id="traced", marks=needs_criu),
        pytest.param(MESSAGE_QUEUE, "/queue", id="queue", marks=needs_criu),
        pytest.param(
            DELETED_FILE,
            "deleted",
            id="deleted",
            marks=pytest.mark.only_on("gvisor", reason="gVisor cannot save a process that holds a deleted file."),
        ),
    ],
)
def test_a_failed_save_says_why_and_leaves_the_sandbox_frozen_and_whole(saver, sandbox, program, cause):
    digest = start_counter(sandbox)
    obstacle = sandbox.spawn(["python3", "-c", program])
    output(sandbox, until_file("ready"))
    cgroup = host.cgroups(host.init_pid(sandbox))[""]
    sandbox.pause()
    assert cause in eventually(lambda: sandbox.refresh().info["saveError"], "the save to fail")
    assert (sandbox.state, sandbox.info["saved"]) == ("paused", False)
    assert host.read(cgroup / "cgroup.freeze") == "1\n"
    settles(lambda: host.listing(pool_of(saver) / "drafts"), [])

    assert add(sandbox, 1) == (1, digest)
    obstacle.kill("SIGKILL")
    obstacle.wait()
    save(sandbox)
    assert add(sandbox, 1) == (2, digest)


@pytest.mark.parametrize("part", ["pages", "state", "manifest"])
def test_corrupt_memory_is_refused_and_the_files_are_kept(saver, sandbox, boundary, part):
    damaged = FILES[boundary][part]
    output(sandbox, "echo written >note")
    save(sandbox)
    flip_a_bit(pool_of(saver) / "saved-v1" / sandbox.id / "memory" / damaged)
    with refused(409, "state_corrupt") as refusal:
        sandbox.wake()
    assert damaged in str(refusal.value)
    assert sandbox.refresh().state == "stopped"
    assert not (pool_of(saver) / "saved-v1" / sandbox.id).exists()
    assert output(sandbox.restart(), "cat note") == "written"


def test_a_corrupt_snapshot_starts_nothing(saver, runtime, sandbox, boundary):
    snapshot = sandbox.snapshot()["id"]
    runtime.sandboxes.create(snapshot=snapshot).delete()
    flip_a_bit(pool_of(saver) / "snapshots-v1" / snapshot / "memory" / FILES[boundary]["pages"])
    with refused(409, "state_corrupt"):
        runtime.sandboxes.create(snapshot=snapshot)
    assert [it.id for it in runtime.sandboxes.list().to_list()] == [sandbox.id]


def test_a_stop_drops_the_saved_memory(saver, sandbox):
    process = sandbox.spawn("sleep 300")
    save(sandbox)
    assert (pool_of(saver) / "saved-v1" / sandbox.id).exists()
    sandbox.stop()
    assert not (pool_of(saver) / "saved-v1" / sandbox.id).exists()
    assert process.id not in [it["id"] for it in sandbox.restart().processes()]


def seen_from_the_host(sandbox):
    """The first host id, and what must be the same for any sandbox of one size."""
    init = host.init_pid(sandbox)
    first_id = int(host.read(f"/proc/{init}/uid_map").split()[1])
    with open(f"/proc/{init}/ns/user") as users:
        [owner] = struct.unpack("I", fcntl.ioctl(users, 0xB704, bytes(4)))  # NS_GET_OWNER_UID
    limits = ("memory.limit_in_bytes", "memory.max", "pids.max", "cpu.cfs_quota_us", "cpu.max")
    own = {name: path for name, path in host.cgroups(init).items() if path.name == f"sandbox-{sandbox.id}"}
    kinds = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
    return first_id, {
        "owns its user namespace": owner == first_id,
        "limits": {(name, limit): host.read(path / limit) for name, path in own.items() for limit in limits},
        "shares": [it for it in kinds if host.link(f"/proc/{init}/ns/{it}") == host.link(f"/proc/self/ns/{it}")],
        "scheduler": os.sched_getscheduler(init),
    }


@pytest.mark.only_on("container", reason="Only CRIU rebuilds a confinement; runsc and QEMU start as for a boot.")
def test_a_restored_sandbox_is_as_confined_as_a_fresh_one(runtime):
    fresh, woken = (runtime.sandboxes.create(user="root", memory_mib=128) for _ in range(2))
    save(woken)
    woken.wake()
    [copy] = woken.fork(1)
    inside, (first_id, outside) = output(fresh, CONFINEMENT), seen_from_the_host(fresh)
    assert "Seccomp:\t2" in inside
    assert "allowed" not in inside
    assert (outside["owns its user namespace"], outside["shares"]) == (True, [])
    first_ids = {first_id}
    for restored in (woken, copy):
        assert output(restored, CONFINEMENT).splitlines() == inside.splitlines()
        first_id, seen = seen_from_the_host(restored)
        assert seen == outside
        first_ids.add(first_id)
        hog = restored.exec(["python3", "-c", "hoard = [bytearray(b'x' * (64 << 20)) for _ in range(4)]"])
        assert hog.out_of_memory
        assert python(restored, "print('served')") == "served"
    assert len(first_ids) == 3


@needs_criu
def test_without_criu_a_pause_freezes_and_the_rest_names_the_remedy(make_server, tmp_path):
    (tmp_path / "images").symlink_to(Path(os.environ.get("STINT_CACHE_DIR", "/var/cache/stint"), "images"))
    (tmp_path / "criu").mkdir()
    # One that is too old hides any that the machine has.
    (tmp_path / "criu/criu").write_text("#!/bin/sh\necho Version: 3.17.1\n")
    (tmp_path / "criu/criu").chmod(0o755)
    path = f"{tmp_path}/criu:{os.environ['PATH']}"
    with make_server(env={"PATH": path}, cache_dir=tmp_path, save_after_seconds=1).client() as runtime:
        sandbox = runtime.sandboxes.create()
        digest = start_counter(sandbox)
        sandbox.pause()
        assert "scripts/criu.sh" in eventually(lambda: sandbox.refresh().info["saveError"], "the remedy")
        assert add(sandbox, 1) == (1, digest)
        with refused(501, "unsupported") as refusal:
            sandbox.fork(1)
        assert "scripts/criu.sh" in str(refusal.value)
