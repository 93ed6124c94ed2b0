"""What only the microvm boundary has: QEMU's confinement, templates, a kernel to steer, and the trial of KVM."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from withruntime import RuntimeAPIError

from support import host
from support.checks import concurrently, eventually, output, refused
from support.server import Server

pytestmark = pytest.mark.only_on("microvm", reason="They are about QEMU and the guest's kernel")

SMALL = {"vcpu": 1, "memory_mib": 128}
NAMESPACES = ["cgroup", "ipc", "mnt", "net", "pid", "uts"]
CACHE = Path(os.environ.get("STINT_CACHE_DIR", "/var/cache/stint"))

# Stands in for a QEMU whose guest hangs, as it does on some nested KVM.
HANGING_QEMU = """
#include <stdio.h>
#include <unistd.h>
int main(int count, char **arguments) {
    if (count == 2) puts("QEMU emulator version 10.0.0");
    else sleep(100);
}
"""


@pytest.fixture
def cache(server, tmp_path):
    """A cache directory with the image and the kernel, and no template."""
    directory = tmp_path / "cache"
    directory.mkdir()
    for name in ("images", "kernel"):
        (directory / name).symlink_to(CACHE / name)
    return directory


@pytest.fixture
def with_stand_in_for_kvm(binary, cache, tmp_path):
    """Starts a server whose KVM device is a plain file."""
    device, servers = tmp_path / "kvm", []
    device.touch()

    def start(allow_emulation, **env):
        directory = tmp_path / f"server-{len(servers)}"
        directory.mkdir()
        env["STINT_KVM_DEVICE"] = str(device)
        settings = {"cache_dir": cache, "kvm": True, "allow_emulation": allow_emulation}
        servers.append(Server(binary, directory, "container", env, **settings))
        servers[-1].start()
        # Before anything asks for a microVM, so that the machine's own device is never opened.
        assert f"STINT_KVM_DEVICE={device}" in host.read(f"/proc/{servers[-1].live_pid('host')}/environ")
        return servers[-1]

    yield start
    for server in servers:
        server.purge()


def microvm(server):
    return server.client().sandboxes.create(labels={"stint.boundary": "microvm"}, **SMALL)


def owner_of_its_kernel(runtime):
    """A sandbox whose commands run as root, on a kernel that is surely not the host's."""
    sandbox = runtime.sandboxes.create(user="root", **SMALL)
    assert os.uname().version not in output(sandbox, ["cat", "/proc/version"])
    return sandbox


def refusal(server):
    with refused(501, "unsupported") as raised:
        microvm(server)
    return str(raised.value)


def test_qemu_is_confined(server, runtime):
    pids = [host.init_pid(runtime.sandboxes.create(**SMALL)) for _ in range(2)]
    statuses = [host.status(pid) for pid in pids]
    assert statuses[0]["Uid"] != statuses[1]["Uid"]
    for kind in NAMESPACES:
        assert len({host.link(f"/proc/{pid}/ns/{kind}") for pid in [*pids, server.live_pid("host")]}) == 3, kind

    pid, status = pids[0], statuses[0]
    assert (status["Seccomp"], status["NoNewPrivs"], status["Groups"]) == ("2", "1", "")
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    mounts = {it[4]: it[5].split(",") for it in map(str.split, host.read(f"/proc/{pid}/mountinfo").splitlines())}
    assert {"/", "/usr", "/ram"} <= mounts.keys() <= {"/", "/usr", "/lib", "/lib64", "/ram"}
    assert all({"ro", "nosuid", "nodev"} <= set(options) for options in mounts.values()), mounts

    def is_writable(fd):
        return int(host.fields(host.read(f"/proc/{pid}/fdinfo/{fd}"))["flags"], 8) & os.O_ACCMODE != os.O_RDONLY

    files = [fd for fd in host.listing(f"/proc/{pid}/fd") if os.path.isfile(f"/proc/{pid}/fd/{fd}")]
    names = {host.link(f"/proc/{pid}/fd/{fd}") for fd in files if is_writable(fd)}
    assert [Path(name).parent.name for name in names if name.startswith("/")] == ["disks-v1"]


def test_concurrent_first_creates_share_one_template_and_no_random_number(make_server, cache):
    runtime = make_server(cache_dir=cache).client()
    sandboxes = concurrently(16, lambda _: runtime.sandboxes.create(**SMALL))
    [template] = cache.glob("microvm-v1/*/ram")
    assert {os.stat(f"/proc/{host.init_pid(it)}/root/ram").st_ino for it in sandboxes} == {template.stat().st_ino}

    read = ["cat", "/proc/sys/kernel/random/uuid", "/proc/sys/kernel/random/boot_id", "/etc/machine-id"]
    numbers = [number for sandbox in sandboxes for number in output(sandbox, read).split()]
    assert len(set(numbers)) == 3 * len(sandboxes)


def test_a_sandbox_outlives_its_template(make_server, cache):
    runtime = make_server(cache_dir=cache).client()
    sandbox = runtime.sandboxes.create(**SMALL)
    process = sandbox.spawn(["sleep", "300"])
    subprocess.run(["rm", "-r", cache / "microvm-v1"], check=True)
    assert output(sandbox.fork(), ["pgrep", "-c", "sleep"]) == "1"
    assert process.refresh()["state"] == "running"
    assert not (cache / "microvm-v1").exists()


def test_the_clock_is_set_at_a_start_a_wake_and_a_fork(runtime):
    def assert_right(sandbox):
        before, inside, after = time.time(), float(output(sandbox, ["date", "+%s.%N"])), time.time()
        # The time is old by as long as it took to arrive.
        assert before - 10 < inside < after + 1

    sandbox = owner_of_its_kernel(runtime)
    assert_right(sandbox)
    for wrong, wake in (("2001-01-01", lambda: sandbox.pause().wake()), ("2099-01-01", sandbox.fork)):
        assert output(sandbox, ["date", "-u", "+%F", "-s", wrong]) == wrong
        assert_right(wake())


def test_root_has_the_kernel_and_a_stop_keeps_what_it_never_wrote_back(runtime):
    sandbox = owner_of_its_kernel(runtime)
    output(sandbox, "unshare --mount --net --pid --fork --mount-proc true")
    output(sandbox, "echo 0 >/proc/sys/vm/dirty_writeback_centisecs && echo unsynced >note")
    assert output(sandbox.stop().restart(), ["cat", "note"]) == "unsynced"


def test_a_sandbox_ends_with_qemu_or_its_kernel_and_keeps_what_it_synced(runtime):
    sandbox = owner_of_its_kernel(runtime)

    def panic():
        with suppress(RuntimeAPIError):
            sandbox.exec("echo c >/proc/sysrq-trigger")

    for word, end in (("killed", lambda: os.kill(host.init_pid(sandbox), signal.SIGKILL)), ("panicked", panic)):
        output(sandbox, f"echo {word} >note && sync")
        end()
        eventually(lambda: sandbox.refresh().state == "stopped", "the sandbox to stop")
        assert not any(map(host.is_alive, host.members(sandbox)))
        assert output(sandbox.restart(), ["cat", "note"]) == word


def test_a_paused_guest_is_thawed_for_one_flush_only(runtime):
    sandbox = runtime.sandboxes.create(**SMALL)
    pid = host.init_pid(sandbox)
    output(sandbox, "echo unsynced >note")

    def cpu_of_a_disk_snapshot():
        before = host.cpu_counters(pid)["usage_usec"]
        snapshot = sandbox.snapshot(mode="disk")["id"]
        return host.cpu_counters(pid)["usage_usec"] - before, snapshot

    sandbox.pause()
    (first, _), (second, snapshot) = cpu_of_a_disk_snapshot(), cpu_of_a_disk_snapshot()
    assert (first > 0, second) == (True, 0)
    assert output(runtime.sandboxes.create(snapshot=snapshot), ["cat", "note"]) == "unsynced"
    assert output(sandbox.wake(), ["cat", "note"]) == "unsynced"


def test_a_kvm_that_fails_its_trial_is_tried_once_and_never_emulated_unasked(with_stand_in_for_kvm, cache):
    strict = with_stand_in_for_kvm(allow_emulation=False)
    message = refusal(strict)
    assert "a trial boot failed" in message
    assert "STINT_ALLOW_EMULATION=1" in message
    assert "kvm" in message.partition("qemu-system-x86_64:")[2]

    [verdict] = cache.glob("microvm-v1/*/verdict")
    verdict.write_text("as was found before")
    assert "as was found before" in refusal(strict)
    verdict.unlink()
    assert "qemu-system-x86_64:" in refusal(strict)

    assert microvm(with_stand_in_for_kvm(allow_emulation=True)).info["emulated"]
    (cache / "no-kvm").touch()
    assert "no-kvm switches it off" in refusal(strict)


def test_a_trial_of_kvm_that_hangs_is_ended(with_stand_in_for_kvm, tmp_path):
    program = tmp_path / "qemu-system-x86_64"
    subprocess.run(["cc", "-x", "c", "-", "-o", program], input=HANGING_QEMU, text=True, check=True)
    server = with_stand_in_for_kvm(allow_emulation=False, PATH=f"{tmp_path}:{os.environ['PATH']}")

    def stand_ins():
        return [pid for pid in host.pids() if host.link(f"/proc/{pid}/exe") == str(program)]

    def watch():
        return eventually(
            lambda: [it for it in stand_ins() if "-accel" in host.read(f"/proc/{it}/cmdline")], "the trial"
        )

    message, _ = concurrently(2, lambda number: watch() if number else refusal(server))
    assert "a trial boot failed: cannot hear from QEMU: timed out" in message
    assert stand_ins() == []
