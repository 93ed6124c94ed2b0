"""The image's entrypoint, as PID 1 of a namespace. The server is a single machine, so its drain fails."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import host
from support.checks import eventually, output, until_file
from support.server import CHECKOUT, Server


@pytest.fixture
def node(server, tmp_path):
    made = Server(server.binary, tmp_path, server.boundary)
    yield made
    made.purge()


@contextmanager
def pod(node, *flags):
    """Leaving it kills every process inside, as the end of a grace period does."""
    env = {
        **node.env,
        "PATH": f"{node.binary.parent}:{node.env['PATH']}",
        "STINT_DATA_DIR": str(node.data_dir),
        # This cgroup is not the container's alone.
        "STINT_CGROUP": "",
    }
    command = ["unshare", "--pid", "--mount-proc", "--kill-child", CHECKOUT / "deploy/entrypoint.sh", *flags]
    with node.log_file.open("ab") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as unshare:
        try:
            yield unshare
        finally:
            unshare.kill()


def children(pid):
    return [child for child in host.pids() if host.status(child).get("PPid") == str(pid)]


def test_sandboxes_outlive_a_crash_of_the_server_and_are_saved_at_the_end(node):
    with pod(node, "--listen", "127.0.0.1:0") as unshare:
        url = node.data_dir / "run/url"

        def reach():
            node.url = host.read(url).strip()
            return node.url and node.healthy()

        eventually(reach, "the server to start")
        with node.client() as runtime:
            sandbox = runtime.sandboxes.create()
            process = sandbox.spawn(f"memory=kept; touch ready; {until_file('go')}; echo $memory")
            output(sandbox, until_file("ready"))
        [init] = children(unshare.pid)
        [server] = children(init)
        [keeper] = children(server)

        os.kill(server, signal.SIGKILL)
        eventually(lambda: keeper in children(init), "PID 1 to adopt the host process")
        os.kill(keeper, signal.SIGKILL)
        eventually(lambda: not Path(f"/proc/{keeper}").exists(), "PID 1 to reap the host process")
        eventually(reach, "the server to start again")

        os.kill(init, signal.SIGTERM)
        assert unshare.wait() == 0
    assert "was not drained" in node.logs()

    with node.start().client() as runtime:
        sandbox = runtime.sandboxes.get(sandbox.id)
        output(sandbox, "touch go")
        assert sandbox.process(process.id).wait().stdout == "kept\n"


def test_a_server_that_cannot_start_ends_the_container(node):
    with pod(node, "--listen", "nowhere") as unshare:
        assert unshare.wait() == 1
    assert "listen must be" in node.logs()
