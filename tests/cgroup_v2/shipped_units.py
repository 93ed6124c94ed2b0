"""The units in deploy/, as installed. Only the emulated machine collects this file, since it drives systemd."""

import os
import subprocess
from pathlib import Path

import pytest

from support import host
from support.checks import MIB, eventually, output, until_file
from support.server import Server

pytestmark = pytest.mark.core

DELEGATED = Path("/sys/fs/cgroup/system.slice/stint-sandboxes.service")


def systemctl(*arguments):
    return subprocess.run(["systemctl", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="module")
def service(binary, tmp_path_factory):
    server = Server(binary, tmp_path_factory.mktemp("service"), "container")
    server.url = "http://127.0.0.1:7420"
    settings = f"STINT_DATA_DIR={server.data_dir}\nSTINT_CACHE_DIR={os.environ['STINT_CACHE_DIR']}\n"
    Path("/etc/default/stint").write_text(settings)
    yield server
    systemctl("stop", "stint-sandboxes")
    server.command("purge", "--yes")


@pytest.fixture
def sandbox(service):
    systemctl("start", "stint")
    assert service.healthy(), "systemctl returned before the server was ready"
    with service.client(max_retries=4) as runtime, runtime.sandboxes.create(memory_mib=128) as made:
        yield made


@pytest.fixture
def assert_remembers(sandbox):
    process = sandbox.spawn(f"memory=kept; {until_file('go')}; echo $memory")

    def check():
        output(sandbox, "touch go")
        assert process.wait().stdout == "kept\n"

    return check


def test_the_units_are_well_formed():
    checked = subprocess.run(["systemd-analyze", "verify", "stint.service"], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_restart_spares_sandboxes_and_their_limits(service, sandbox, assert_remembers):
    init, server, keeper = host.init_pid(sandbox), service.live_pid("server"), service.live_pid("host")
    cgroup = host.cgroups(init)[""]
    assert DELEGATED in cgroup.parents

    systemctl("daemon-reload")
    systemctl("restart", "stint")
    assert service.live_pid("server") != server
    assert (service.live_pid("host"), host.init_pid(sandbox)) == (keeper, init)
    assert int(host.read(cgroup / "memory.max")) == 128 * MIB
    assert_remembers()

    assert sandbox.exec(["python3", "-c", "b'x' * (256 << 20)"]).out_of_memory
    assert systemctl("is-active", "stint", "stint-sandboxes").split() == ["active", "active"]


def test_both_processes_come_back_after_a_crash(service, assert_remembers):
    service.kill("server", "host")
    eventually(service.healthy, "systemd to start the server again")
    assert_remembers()


def test_stopping_the_server_leaves_sandboxes_to_the_watchdog(service, sandbox, assert_remembers):
    init = host.init_pid(sandbox)
    systemctl("stop", "stint")
    assert service.pid("server") is None
    assert host.is_alive(init)
    assert service.pid("host")
    systemctl("start", "stint")
    assert_remembers()


def test_stopping_the_sandboxes_unit_saves_them_and_ends_everything(service, sandbox, assert_remembers):
    systemctl("stop", "stint-sandboxes")
    assert (service.pid("server"), service.pid("host")) == (None, None)
    assert not DELEGATED.exists()
    assert systemctl("show", "--value", "--property=Result", "stint", "stint-sandboxes").split() == ["success"] * 2

    systemctl("start", "stint")
    assert sandbox.refresh().state == "paused"
    assert_remembers()
