"""A sandbox that takes all it can gets a clear error, and harms neither a neighbour nor the server.

Every hog stops by itself at a small multiple of the limit that it tests.
"""

import time

import pytest

from support import host
from support.checks import MIB, concurrently, eventually, output, python, refused
from support.patience import patience

TASKS = 128

FORK_BOMB = """
import os, sys, time
for children in range(int(sys.argv[1])):
    try:
        if os.fork() == 0:
            break
    except BlockingIOError:
        print("refused after", children, flush=True)
        break
else:
    print("never refused", flush=True)
time.sleep(60)
"""


def hog(mib, hold_seconds=0):
    return ["python3", "-c", f"import time; held = b'x' * ({mib} << 20); time.sleep({hold_seconds})"]


class Neighbour:
    """A sandbox with a process and a file to lose."""

    def __init__(self, server, runtime):
        self.server, self.pids = server, (server.pid("server"), server.pid("host"))
        self.sandbox = runtime.sandboxes.create(memory_mib=128)
        self.process = self.sandbox.spawn(["sleep", "300"])
        self.sandbox.files.write("/workspace/canary", "intact")

    def assert_unharmed(self):
        assert output(self.sandbox, "head -c 8M /dev/zero >more && sync more && cat canary") == "intact"
        assert self.process.refresh()["state"] == "running"
        assert (self.server.pid("server"), self.server.pid("host")) == self.pids


@pytest.fixture
def neighbour(server, runtime):
    return Neighbour(server, runtime)


def test_a_fork_bomb(make_server, boundary):
    server = make_server(tasks_per_sandbox=TASKS)
    runtime = server.client()
    neighbour, sandbox = Neighbour(server, runtime), runtime.sandboxes.create()

    bomb = sandbox.spawn(["python3", "-c", FORK_BOMB, str(4 * TASKS)])
    eventually(lambda: bomb.refresh()["outputBytes"], "the bomb to stop growing")
    if boundary == "gvisor":
        # The limit is each user's, and root starts commands.
        assert python(sandbox, FORK_BOMB.replace("60", "0"), 1) == "refused after 0"
    else:
        with refused(429, "process_limit"):
            sandbox.exec("true")
    neighbour.assert_unharmed()

    bomb.kill("SIGKILL")
    *words, children = bomb.wait().stdout.split()
    assert words == ["refused", "after"]
    assert TASKS // 2 < int(children) <= TASKS - (boundary != "gvisor")
    assert output(server.client(max_retries=4).sandboxes.get(sandbox.id), "echo recovered") == "recovered"


@pytest.mark.parametrize("options", [{}, {"user": "root"}, {"timeout_ms": 100_000}], ids=["user", "root", "streamed"])
def test_a_memory_hog(runtime, neighbour, options):
    sandbox = runtime.sandboxes.create(memory_mib=256)
    bystander = sandbox.spawn(["sleep", "300"])
    sandbox.exec(hog(128), check=True, **options)

    result = sandbox.exec(hog(512), **options)
    assert result.exit_code == -9
    assert result.out_of_memory == result.out_of_memory | {"code": "out_of_memory", "memoryMiB": 256}
    assert result.out_of_memory["processesKilled"] >= 1

    assert sandbox.exec("false").out_of_memory is None
    assert bystander.refresh()["state"] == "running"
    neighbour.assert_unharmed()


def test_memory_held_by_files_counts_and_can_be_freed(runtime, neighbour):
    sandbox = runtime.sandboxes.create(memory_mib=128)
    assert sandbox.exec("head -c 256M /dev/zero >/dev/shm/hog").exit_code != 0
    assert 0 < sandbox.files.stat("/dev/shm/hog")["size"] <= 128 * MIB
    neighbour.assert_unharmed()
    assert sandbox.files.remove("/dev/shm/hog")
    sandbox.exec(hog(64), check=True)


def test_writing_more_than_its_memory_to_disk_is_no_hogging(runtime):
    sandbox = runtime.sandboxes.create(memory_mib=128)
    command = "head -c 400M /dev/zero >big && cat big | wc -c"
    assert output(sandbox, command, timeout_ms=int(patience(60_000))) == str(400 * MIB)


@pytest.mark.only_on("container", reason="Elsewhere the host can end only a whole sandbox")
def test_many_hogs_under_a_small_total(make_server):
    server = make_server(total_memory_mib=512)
    runtime = server.client()
    neighbour = Neighbour(server, runtime)
    sandboxes = [runtime.sandboxes.create(memory_mib=512) for _ in range(8)]
    sandboxes[0].exec(hog(256), check=True)

    results = concurrently(8, lambda n: sandboxes[n].exec(hog(256, hold_seconds=5)))
    killed = [result for result in results if result.exit_code != 0]
    assert killed
    assert all(result.out_of_memory for result in killed), killed

    neighbour.assert_unharmed()
    for sandbox in [*sandboxes, runtime.sandboxes.create()]:
        assert output(sandbox, "echo recovered") == "recovered"


def test_without_overcommit_sizes_are_reserved(make_server):
    runtime = make_server(total_memory_mib=1024, overcommit=False).client()
    first = runtime.sandboxes.create(memory_mib=768)
    with refused(503, "no_capacity"):
        runtime.sandboxes.create(memory_mib=768)
    assert [listed.id for listed in runtime.sandboxes.list()] == [first.id]
    first.stop()
    runtime.sandboxes.create(memory_mib=768)


def test_a_full_disk(runtime, neighbour):
    sandbox = runtime.sandboxes.create(disk_mib=3072)
    # Reserving most of the disk spares the host gigabytes of writes.
    free = int(python(sandbox, "import shutil; print(shutil.disk_usage('/workspace').free)"))
    assert 2048 * MIB < free <= 3072 * MIB
    output(sandbox, f"fallocate -l {free - 32 * MIB} reserved")

    for user in ("sandbox", "root"):
        assert "No space left on device" in sandbox.exec("head -c 256M /dev/zero >>filler", user=user).stderr
    for size in (MIB, 4 * MIB):
        with refused(409, "no_space"):
            sandbox.files.write("/workspace/more", bytes(size))
    neighbour.assert_unharmed()

    assert output(sandbox.stop().restart(), "ls -A; rm reserved").split() == ["filler", "reserved"]
    sandbox.files.write("/workspace/more", bytes(4 * MIB))


def test_a_writer_is_paused_before_the_hosts_pool_fills(make_server, boundary):
    server = make_server(total_disk_mib=1024)
    runtime = server.client()
    neighbour, writer = Neighbour(server, runtime), runtime.sandboxes.create()
    # An emulated guest would take minutes to fill its own cache first.
    direct = "dd if=/dev/zero of=big bs=4M count=512 oflag=direct"
    writer.spawn(direct if boundary == "microvm" else "head -c 2G /dev/zero >big && sync big")
    eventually(lambda: writer.refresh().state == "paused", "the writer to be paused", seconds=60)
    assert output(neighbour.sandbox, "cat canary") == "intact"

    writer.delete()
    eventually(lambda: server.http().post("/v1/sandboxes").status < 300, "room for a new sandbox")
    neighbour.assert_unharmed()


def test_cpu_is_capped(own_server):
    sandbox = own_server.client().sandboxes.create(vcpu=1)
    init = host.init_pid(sandbox)
    # On a busy machine, competition would otherwise hold the sandbox below its cap.
    host.favour_server_of(init)
    quota, period = host.cpu_quota(init)
    assert quota == period

    start, before = time.monotonic(), host.cpu_counters(init)
    sandbox.spawn("for i in 1 2 3 4; do while :; do :; done & done; wait", timeout_ms=100_000)
    eventually(lambda: host.cpu_counters(init)["nr_throttled"] >= before["nr_throttled"] + 10, "throttling", seconds=90)
    used = (host.cpu_counters(init)["usage_usec"] - before["usage_usec"]) / 1e6
    # The span may begin and end partway through a period.
    assert used <= time.monotonic() - start + 2 * period / 1e6
