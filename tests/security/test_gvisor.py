"""What only the gvisor boundary has: the Sentry's confinement, and the guest's stand-ins for parts of Linux."""

import os
import signal

import pytest

from support import host
from support.checks import MIB, concurrently, eventually, output, python, refused, until_file
from support.server import Server

pytestmark = pytest.mark.only_on("gvisor", reason="They are about gVisor itself")

NAMESPACES = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"]

# Sends SIGKILL to a process in one of the ways that `kill` does not use.
SEND_KILL = """
import ctypes, fcntl, os, platform, signal, struct, sys
way, pid, libc = sys.argv[1], int(sys.argv[2]), ctypes.CDLL(None)
def call(numbers, *arguments):
    libc.syscall(numbers[platform.machine() == "aarch64"], *arguments)
queued = ctypes.create_string_buffer(struct.pack("iii", signal.SIGKILL, 0, -1), 128)
if way == "tkill":
    call((200, 130), pid, signal.SIGKILL)
elif way == "tgkill":
    call((234, 131), pid, pid, signal.SIGKILL)
elif way == "sigqueue":
    call((129, 138), pid, signal.SIGKILL, queued)
elif way == "tgsigqueue":
    call((297, 240), pid, pid, signal.SIGKILL, queued)
elif way == "high-bits":
    call((62, 129), ctypes.c_long(pid + (1 << 32)), signal.SIGKILL)
else:
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETOWN, pid)
    libc.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writer, b"x")
"""

READ_MAPPED = """
import mmap, time
with open("big", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
    total = sum(pages[::4096])
    time.sleep(1)
print(total)
"""

HOLD_DELETED = f"exec 3>$0/held && rm $0/held && touch ready && {until_file('go')}"


def test_the_sentry_and_the_gofer_are_confined(runtime):
    sandboxes = [runtime.sandboxes.create() for _ in range(2)]
    users = []
    for sandbox in sandboxes:
        named = {host.read(f"/proc/{pid}/cmdline").partition("\0")[0]: pid for pid in host.members(sandbox)}
        sentry, gofer = named["runsc-sandbox"], named["runsc-gofer"]
        for pid in (sentry, gofer):
            status = host.status(pid)
            assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
            assert int(status["Seccomp_filters"]) > int(host.status(os.getpid())["Seccomp_filters"])
            shared = [
                it for it in NAMESPACES if os.readlink(f"/proc/{pid}/ns/{it}") == host.link(f"/proc/self/ns/{it}")
            ]
            # gVisor's platform needs the Sentry in the PID namespace of runsc.
            assert shared == (["pid"] if pid == sentry else [])
        assert sorted(os.listdir(f"/proc/{sentry}/root")) == ["etc", "proc"]
        assert os.listdir(f"/proc/{sentry}/root/proc") == []
        output(sandbox, "touch own")
        assert os.listdir(f"/proc/{gofer}/root/workspace") == ["own"]
        users.append(host.status(sentry)["Uid"])
    assert users[0] != users[1]


def test_no_way_of_signalling_reaches_pid_1(runtime):
    root = runtime.sandboxes.create(user="root")
    for way in ("tkill", "tgkill", "sigqueue", "tgsigqueue", "high-bits", "descriptor"):
        control = root.spawn(["sleep", "300"])
        python(root, SEND_KILL, way, output(root, "pgrep -x sleep"))
        assert control.wait().exit_code in (-signal.SIGKILL, -signal.SIGIO), way
        python(root, SEND_KILL, way, 1)
        assert output(root, "echo served") == "served", way


def test_the_sandbox_sees_its_own_size_and_a_mapped_file_is_no_hogging(runtime):
    sandbox = runtime.sandboxes.create(memory_mib=128)
    assert output(sandbox, "grep MemTotal /proc/meminfo").split()[1] == str(128 << 10)
    output(sandbox, "head -c 200M /dev/zero | tr '\\0' '\\1' >big")
    assert python(sandbox, READ_MAPPED) == str(200 * MIB // 4096)


def test_tmp_and_a_shared_mapping_reach_the_disk(sandbox):
    mapping = "import mmap, time; f = open('/tmp/note', 'r+b'); m = mmap.mmap(f.fileno(), 4); m[:] = b'kept'"
    output(sandbox, "echo lost >/tmp/note")
    sandbox.spawn(["python3", "-c", f"{mapping}; open('ready', 'w'); time.sleep(300)"])
    output(sandbox, until_file("ready"))
    assert output(sandbox.stop().restart(), "cat /tmp/note") == "kept"


def test_a_deleted_file_prevents_a_save_unless_it_is_in_memory(sandbox):
    on_disk = sandbox.spawn(["sh", "-c", HOLD_DELETED, "/tmp"])
    output(sandbox, f"{until_file('ready')}; rm ready")
    in_memory = sandbox.spawn(["sh", "-c", HOLD_DELETED, "/dev/shm"])
    output(sandbox, until_file("ready"))
    with pytest.raises(Exception, match="holds a deleted file"):
        sandbox.fork(1)
    assert on_disk.refresh()["state"] == "running"

    on_disk.kill("SIGKILL")
    on_disk.wait()
    [copy] = sandbox.fork(1)
    output(copy, "touch go")
    assert copy.process(in_memory.id).wait().exit_code == 0


def test_a_volume_is_mounted_where_a_link_leads_inside_the_sandbox(runtime):
    volume = runtime.volumes.create(64)
    # /var/run is a link to /run, which means something else on the host.
    sandbox = runtime.sandboxes.create(volumes=[{"volume_id": volume["id"], "path": "/var/run/data"}])
    assert output(sandbox, "touch /var/run/data/note && findmnt -no TARGET -T /run/data/note") == "/run/data"


def test_sixteen_creates_at_once(runtime):
    sandboxes = concurrently(16, lambda _: runtime.sandboxes.create())
    assert len({sandbox.files.read_text("/etc/machine-id") for sandbox in sandboxes}) == 16


def test_the_sentrys_death_stops_the_sandbox_and_keeps_its_files(sandbox):
    output(sandbox, "echo kept >note")
    os.kill(host.init_pid(sandbox), signal.SIGKILL)
    eventually(lambda: sandbox.refresh().state == "stopped", "the stop")
    assert output(sandbox.restart(), "cat note") == "kept"


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo runsc version 0.0~20221219.0", "is 20221219"), ("echo", "does not tell its release")],
    ids=["old", "foreign"],
)
def test_a_runsc_that_will_not_do_is_named_and_can_be_replaced_at_once(server, binary, tmp_path, script, said):
    runsc = tmp_path / "cache/runsc/runsc"
    runsc.parent.mkdir(parents=True)
    runsc.write_text(f"#!/bin/sh\n{script}\n")
    runsc.chmod(0o755)
    (tmp_path / "cache/images").symlink_to(server.data_dir / "images")
    private = Server(binary, tmp_path, "container", cache_dir=tmp_path / "cache")
    try:
        runtime, wanted = private.start().client(), {"stint.boundary": "gvisor"}
        with refused(501, "unsupported") as refusal:
            runtime.sandboxes.create(labels=wanted)
        assert said in str(refusal.value)
        assert "scripts/runsc.sh" in str(refusal.value)

        runsc.unlink()
        runsc.symlink_to(os.environ.get("STINT_CACHE_DIR", "/var/cache/stint") + "/runsc/runsc")
        assert "gVisor" in output(runtime.sandboxes.create(labels=wanted), "dmesg")
    finally:
        private.purge()
