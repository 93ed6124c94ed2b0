"""What root in a sandbox can and cannot reach.

Every attempt is aimed at a canary that the test made, or has arguments that make it do nothing, so a guard that
fails does no harm.
"""

import errno
import json
import os
import platform
import socket
import subprocess
import sys
import uuid

import pytest

from support import host
from support.checks import commands, eventually, output, python

FORBIDDEN_CAPABILITIES = {
    "DAC_READ_SEARCH": 2,
    "NET_ADMIN": 12,
    "SYS_MODULE": 16,
    "SYS_RAWIO": 17,
    "SYS_ADMIN": 21,
    "SYS_BOOT": 22,
    "SYS_RESOURCE": 24,
    "SYS_TIME": 25,
    "SYSLOG": 34,
    "PERFMON": 38,
    "BPF": 39,
}
CAP_CHOWN = 0

shares_the_hosts_kernel = pytest.mark.only_on(
    "container", reason="Elsewhere a sandbox's processes, namespaces and /proc belong to another kernel than the host's"
)
root_is_limited = pytest.mark.only_on("container", "gvisor", reason="In a microVM root owns the guest's kernel")

# The numbers on x86-64 and on AArch64.
FILTERED_CALLS = {
    "add_key": (248, 217),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    "setns": (308, 268),
    "mount": (165, 40),
    "open_by_handle_at": (304, 265),
}
# With every argument -1, a call that reaches the kernel fails on its arguments.
TRY_CALLS = """
import ctypes, json, sys
libc = ctypes.CDLL(None, use_errno=True)
def attempt(number):
    assert libc.syscall(number, *[ctypes.c_long(-1)] * 6) == -1
    return ctypes.get_errno()
print(json.dumps({name: attempt(number) for name, number in json.loads(sys.argv[1]).items()}))
"""

OPEN_FOR_WRITING = """
import os, sys
for path in sys.argv[1:]:
    try:
        os.close(os.open(path, os.O_WRONLY))
        print(path)
    except OSError:
        pass
"""

# Prints the ways in which it could get at the process with this pid.
REACH_PROCESS = """
import ctypes, os, resource, sys
pid = int(sys.argv[1])
def trace():
    if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) != 0:  # PTRACE_SEIZE
        raise OSError
def reopen(name, flags):
    return lambda: os.close(os.open(f"/proc/{pid}/{name}", flags))
def raise_oom_score():
    with open(f"/proc/{pid}/oom_score_adj", "w") as file:
        file.write("1000")
for name, attempt in {
    "trace": trace,
    "memory": reopen("mem", os.O_RDWR),
    "descriptors": lambda: os.readlink(f"/proc/{pid}/fd/" + os.listdir(f"/proc/{pid}/fd")[0]),
    "limit": lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (4, 4)),
    "renice": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "schedule": lambda: os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0)),
    "pin": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
    "oom": raise_oom_score,
}.items():
    try:
        attempt()
        print(name)
    except OSError:
        pass
"""


@pytest.fixture
def root(runtime):
    """A sandbox whose commands run as root."""
    return runtime.sandboxes.create(user="root")


@pytest.fixture
def init(root):
    """The host's pid for `root`'s PID 1. Finding it proves that "PID 1" in a test cannot mean the host's."""
    return host.init_pid(root)


def test_root_inside_is_nobody_outside(root, boundary):
    root.spawn(["sleep", "300"])
    assert output(root, "id -u") == "0"
    members = [status for status in map(host.status, host.members(root)) if status]
    assert "sleep" in [status["Name"] for status in members] if boundary == "container" else members
    for status in members:
        assert min(map(int, f"{status['Uid']} {status['Gid']} {status['Groups']}".split())) >= 65_536, status


@shares_the_hosts_kernel
@pytest.mark.parametrize("kind", ["user", "mnt", "pid", "net", "uts", "ipc", "cgroup"])
def test_a_sandbox_has_its_own_namespaces(runtime, root, kind):
    path = f"/proc/self/ns/{kind}"
    mine, neighbours = (output(sandbox, ["readlink", path]) for sandbox in (root, runtime.sandboxes.create()))
    assert len({mine, neighbours, os.readlink(path)}) == 3
    assert output(root, ["readlink", path], user="sandbox") == mine


@root_is_limited
def test_capabilities_are_reduced(root):
    status = host.fields(output(root, "cat /proc/self/status"))
    assert int(status["CapEff"], 16) >> CAP_CHOWN & 1
    assert [name for name, bit in FORBIDDEN_CAPABILITIES.items() if int(status["CapBnd"], 16) >> bit & 1] == []

    unprivileged = host.fields(output(root, "cat /proc/self/status", user="sandbox"))
    # Ambient capabilities are always among the permitted ones.
    assert {int(unprivileged[name], 16) for name in ("CapEff", "CapPrm")} == {0}


@shares_the_hosts_kernel
def test_seccomp_keeps_risky_calls_from_the_kernel(root, init):
    column = ["x86_64", "aarch64"].index(platform.machine())
    calls = json.dumps({name: numbers[column] for name, numbers in FILTERED_CALLS.items()})

    def reached(report):
        return {name for name, error in json.loads(report).items() if error not in (errno.EPERM, errno.ENOSYS)}

    assert reached(python(root, TRY_CALLS, calls)) == set()
    assert reached(subprocess.check_output([sys.executable, "-c", TRY_CALLS, calls])) >= {"setns", "mount"}
    assert int(host.status(init)["Seccomp_filters"]) > int(host.status(os.getpid())["Seccomp_filters"])


@root_is_limited
def test_no_new_namespace_mount_or_device(root):
    output(root, "mkdir point && unshare true && mknod fifo p")
    for attempt in ("unshare --user true", "unshare --net true", "mknod null c 1 3"):
        assert root.exec(attempt).exit_code == 1, attempt
    # The image has no `mount` program.
    mount = "libc = ctypes.CDLL(None, use_errno=True); libc.mount(b'none', b'point', b'tmpfs', 0, None)"
    assert int(python(root, f"import ctypes; {mount}; print(ctypes.get_errno())")) in (errno.EPERM, errno.ENOSYS)


@root_is_limited
def test_only_harmless_devices_exist(root, boundary):
    devices = set(output(root, r"find /dev \( -type b -o -type c -o -xtype c \) -printf '%P\n'").split())
    if boundary == "gvisor":
        # gVisor's own, which lead to nothing of the host's.
        devices -= {"fuse", "net/tun"}
    assert (
        {"null", "zero"} <= devices <= {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx", "stdin"}
    )


@root_is_limited
def test_the_kernels_files_are_masked(root):
    for path in ("/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/sched_debug"):
        assert root.exec(["head", "-c", "1", path], timeout_ms=5000).stdout == "", path
    assert root.exec("ls -A /sys/firmware /sys/kernel/debug /proc/acpi | grep -v -e : -e '^$'").stdout == ""
    assert output(root, "head -c 3 /proc/meminfo") == "Mem"


@shares_the_hosts_kernel
def test_the_kernels_settings_cannot_be_opened_for_writing(root):
    settings = ["/proc/sysrq-trigger", "/proc/sys/kernel/core_pattern", "/proc/sys/vm/drop_caches"]
    settings += ["/proc/sys/kernel/hostname", "/proc/sys/net/ipv4/ip_forward", "/sys/kernel/uevent_helper"]
    # A masked file is /dev/null, which takes any write.
    unmasked = [path for path in settings if root.exec(["test", "-c", path]).exit_code != 0]
    assert python(root, OPEN_FOR_WRITING, *unmasked, "/proc/self/comm") == "/proc/self/comm"
    assert root.exec("find /sys -type f -writable").stdout == ""


def test_the_hosts_files_and_processes_are_out_of_sight(root, tmp_path):
    name = f"canary-{uuid.uuid4().hex}"
    (tmp_path / name).write_text("intact")
    output(root, f"touch /tmp/{name}-control && ln -s {tmp_path / name} link")
    assert root.exec(f"find / -name '{name}*' -not -path '/proc/*'").stdout == f"/tmp/{name}-control\n"
    assert root.exec(f"cat /proc/1/root{tmp_path / name} /../..{tmp_path / name} link").stdout == ""
    assert not root.files.exists(f"/../..{tmp_path / name}")

    with subprocess.Popen([sys.executable, "-c", "input()", name], stdin=subprocess.PIPE) as canary:
        root.spawn(["python3", "-c", "import time; time.sleep(300)", f"{name}-control"])
        assert [line.split()[-1] for line in commands(root) if name in line] == [f"{name}-control"]
        canary.communicate(b"\n")


def test_the_servers_environment_stays_outside(make_server):
    server = make_server(env={"CANARY": "variable-of-the-server"})
    sandbox = server.client().sandboxes.create(user="root", env={"CONTROL": "variable-of-the-sandbox"})
    seen = output(sandbox, "env") + host.read(f"/proc/{host.init_pid(sandbox)}/environ")
    assert "variable-of-the-sandbox" in seen
    assert "variable-of-the-server" not in seen


def test_the_only_interface_besides_loopback_is_the_wire_to_the_gateway(root, boundary):
    names = python(root, "import socket; print(*(name for _, name in socket.if_nameindex()))").split()
    assert sorted(names) == (["lo"] if boundary == "container" else ["eth0", "lo"])


def test_the_hosts_abstract_sockets_are_out_of_reach(root):
    name = f"canary-{uuid.uuid4().hex}"
    probe = "import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex('\\0' + sys.argv[1]))"
    with socket.socket(socket.AF_UNIX) as canary:
        canary.bind(f"\0{name}")
        canary.listen()
        assert subprocess.check_output([sys.executable, "-c", probe, name]) == b"0\n"
        assert python(root, probe, name) == str(errno.ECONNREFUSED)


def test_changes_to_the_image_stay_in_one_sandbox(runtime, root):
    check = "sha256sum /etc/debian_version /usr/bin/curl; ls -A /tmp /dev/shm /workspace"
    earlier = runtime.sandboxes.create()
    pristine = output(earlier, check)
    output(root, "echo changed >/etc/debian_version && rm /usr/bin/curl && touch {/tmp,/dev/shm,/workspace}/new")
    assert root.exec(check).stdout.strip() != pristine
    assert output(earlier, check) == pristine
    root.delete()
    assert output(runtime.sandboxes.create(), check) == pristine


def test_pid_1_cannot_be_killed_or_stopped(root, init):
    control = root.spawn(["sleep", "300"])
    root.exec("for signal in $(seq 64); do kill -$signal 1; done; kill -STOP 1; kill -KILL -1")
    assert control.wait().exit_code == -9
    assert output(root, "echo served") == "served"
    assert host.init_pid(root) == init


@root_is_limited
def test_pid_1_cannot_be_traced_or_limited(root, init, boundary):
    control = output(root, "sleep 300 & echo $!")
    eventually(lambda: "sleep 300" in commands(root), "the control process")
    reached = set(python(root, REACH_PROCESS, control).split())
    if boundary == "gvisor":
        # gVisor lists any process's descriptors, and takes the other three without acting on them.
        unguarded = {"descriptors", "renice", "pin", "oom"}
        assert reached >= {"limit"}
    else:
        unguarded = set()
        assert reached >= {"descriptors", "limit", "renice", "schedule", "pin", "oom"}
    assert set(python(root, REACH_PROCESS, 1).split()) == unguarded
    assert output(root, "echo served") == "served"
    assert host.status(init)["TracerPid"] == "0"


def test_the_guest_needs_nothing_from_the_image(root):
    output(root, "cp /usr/bin/true /workspace/ && echo >/etc/passwd && mv /usr /moved")
    assert root.exec(["/workspace/true"]).exit_code == 127
    root.files.write("/workspace/note", "still served")
    assert root.stop().restart().files.read_text("/workspace/note") == "still served"
