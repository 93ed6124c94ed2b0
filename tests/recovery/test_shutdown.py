"""Ending a server on purpose: a signal, `stint down` and `stint purge`."""

import signal

import pytest

from support import host
from support.census import Census
from support.checks import output, until_file


@pytest.fixture
def runtime(own_server):
    with own_server.client(max_retries=4) as client:
        yield client


@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGINT], ids=lambda sig: sig.name)
def test_an_interrupted_server_spares_its_sandboxes_and_says_so(own_server, sandbox, sig):
    process = sandbox.spawn("sleep 300")
    stream = sandbox.exec_stream("sleep 300")
    next(stream)
    said_before = len(own_server.log_file.read_text())

    own_server.kill("server", sig=sig)
    assert "stint down" in own_server.log_file.read_text()[said_before:]
    stream.close()

    own_server.start()
    assert (sandbox.refresh().state, process.refresh()["state"]) == ("running", "running")


@pytest.mark.parametrize("server_up", [True, False], ids=["server up", "server down"])
def test_down_saves_everything_and_ends_both_processes(own_server, sandbox, server_up):
    process = sandbox.spawn(f"memory=kept; {until_file('go')}; echo $memory")
    init = host.init_pid(sandbox)
    if not server_up:
        own_server.kill("server")

    own_server.command("down")
    assert (own_server.pid("server"), own_server.pid("host")) == (None, None)
    assert not host.is_alive(init)
    own_server.command("down")

    own_server.start()
    assert sandbox.refresh().state == "paused"
    output(sandbox, "touch go")
    assert process.wait().stdout == "kept\n"


@pytest.mark.parametrize("victims", [("server",), ("server", "host")], ids="+".join)
def test_purge_leaves_nothing(own_server, runtime, victims):
    census = Census(own_server)
    running, paused, stopped = (runtime.sandboxes.create() for _ in range(3))
    pids = [own_server.live_pid("host"), host.init_pid(running), host.init_pid(paused)]
    paused.pause()
    stopped.stop()
    own_server.kill(*victims)

    own_server.command("purge", "--yes")
    assert not any(map(host.is_alive, pids))
    census.assert_gone()


def test_purge_needs_consent_and_a_server_that_is_down(own_server, sandbox):
    assert own_server.command("purge", "--yes", check=False).returncode != 0
    own_server.stop()
    assert own_server.command("purge", check=False).returncode != 0
    own_server.start()
    assert output(sandbox, "echo spared") == "spared"


def test_purge_spares_files_that_are_not_stints(own_server):
    own_server.stop()
    (own_server.data_dir / "notes.txt").write_text("mine")
    own_server.command("purge", "--yes")
    assert [path.name for path in own_server.data_dir.iterdir()] == ["notes.txt"]
