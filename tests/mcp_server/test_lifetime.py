"""Whose sandboxes are whose, and what becomes of them when a client cancels, leaves or is killed."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from support.checks import commands, eventually, settles
from support.mcp_client import INITIALIZE, WAYS, connect, environment, message, open_session, post
from support.money import SPIN, halted
from support.patience import patience

PROBE = "cat note 2>/dev/null || echo none"


def living(runtime):
    return runtime.sandboxes.list(labels={"stint": "mcp"}).to_list()


def call(command, id):
    return message("tools/call", {"name": "run_command", "arguments": {"command": command}}, id)


@contextmanager
def bare_process(server, key, *flags):
    """`stint mcp` after its handshake, and a way to write to it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([server.binary, "mcp", *flags], env=environment(server, key), text=True, **pipes) as process:

        def send(body):
            print(json.dumps(body), file=process.stdin, flush=True)

        try:
            send(message("initialize", INITIALIZE))
            assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "stint"
            send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            yield process, send
        finally:
            process.kill()


@pytest.mark.parametrize("way", WAYS)
def test_cancelling_stops_a_command_and_interrupts_a_cell(server, key, runtime, way):
    with connect(server, key, way) as model:
        kept = model.start("run_command", command="sleep 500", timeout_seconds=600)
        cancelled = model.start("run_command", command="sleep 501 | sleep 502", timeout_seconds=600)
        [sandbox] = eventually(lambda: living(runtime), "the sandbox")

        def sleeping():
            return sorted(line for line in commands(sandbox) if line.startswith("sleep"))

        settles(sleeping, ["sleep 500", "sleep 501", "sleep 502"])
        cancelled.cancel()
        settles(sleeping, ["sleep 500"])
        kept.cancel()
        settles(sleeping, [])

        code = "import time\nx = 1\nopen('began', 'w').close()\ntime.sleep(500)\nx = 2"
        cell = model.start("run_code", code=code, timeout_seconds=600)
        eventually(lambda: sandbox.files.exists("/workspace/began"), "the cell to begin")
        cell.cancel()
        assert model.call("run_code", code="x").texts[0] == "1"
        assert len(living(runtime)) == 1


@pytest.mark.parametrize("way", ["stdio", "http-session"])
def test_a_client_has_its_own_sandboxes_which_go_when_it_leaves(server, key, runtime, way):
    with connect(server, key, way) as staying:
        staying.run("echo staying >note")
        [own] = living(runtime)
        with connect(server, key, way) as leaving:
            assert leaving.run(PROBE) == "none"
            fork = leaving.call("fork").texts[0]
            assert len(living(runtime)) == 3
            for handle in (fork, runtime.sandboxes.create().id):
                assert "There is no sandbox" in staying.refusal("delete_sandbox", sandbox=handle)
        settles(lambda: [sandbox.id for sandbox in living(runtime)], [own.id])
        assert staying.run(PROBE) == "staying"


def test_without_sessions_the_key_and_the_url_choose_the_sandbox(server, key, runtime):
    with connect(server, key, "http") as model:
        model.run("echo plain >note")
    with connect(server, key, "http", query="?workspace=a") as model:
        assert model.run(PROBE) == "none"
        model.run("echo a >note")
    for way in ("stdio", "http-session", "http"):
        with connect(server, key, way, "--workspace", "a", query="?workspace=a") as model:
            assert model.run(PROBE) == "a"
    with connect(server, key, "http") as model:
        assert model.run(PROBE) == "plain"
    with connect(server, server.create_key(), "http") as stranger:
        assert "There is no sandbox yet." in stranger.call("budget").text
    assert len(living(runtime)) == 2


def test_a_sandbox_that_halted_or_went_comes_back_and_the_model_is_told(server, key, runtime):
    with connect(server, key, "http") as model:
        model.run("echo kept >note")
        [sandbox] = living(runtime)
        sandbox.pause()
        assert "Sandbox main: paused" in model.call("budget").text
        assert sandbox.refresh().state == "paused"
        assert model.call("read_file", path="note").texts == ["kept\n"]
        sandbox.stop()
        content, note = model.call("read_file", path="note").texts
        assert content == "kept\n"
        assert "had been stopped" in note
        sandbox.stop()
        racing = [model.start("read_file", path="note") for _ in range(4)]
        assert [read.result().content[0].text for read in racing] == ["kept\n"] * 4
        sandbox.delete()
        assert "There is no main sandbox" in model.call("delete_sandbox", sandbox="main").text
        assert "This is a new sandbox" in model.refusal("read_file", path="note")


def test_the_end_of_input_deletes_the_sandbox_and_only_protocol_was_printed(server, key, runtime):
    with bare_process(server, key) as (process, send):
        send(call("echo out; echo error >&2", 2))
        assert json.loads(process.stdout.readline())["id"] == 2
        assert len(living(runtime)) == 1
        assert process.communicate(timeout=patience(60)) == ("", "")
        assert (process.returncode, living(runtime)) == (0, [])


def test_a_signal_deletes_a_sandbox_that_is_in_use(server, key, runtime):
    with bare_process(server, key) as (process, send):
        send(call("sleep 50", 2))
        eventually(lambda: living(runtime), "the sandbox")
        process.send_signal(signal.SIGTERM)
        assert (process.wait(patience(60)), living(runtime)) == (0, [])


def assert_left_to_expire(runtime):
    """Every sandbox pauses although it is busy, and has a day on which it goes."""
    sandboxes = living(runtime)
    assert len(sandboxes) == 2
    for sandbox in sandboxes:
        assert halted(sandbox) == ("paused", "idle")
        assert sandbox.info["retentionDays"] == 1
        assert sandbox.info["pausedExpiresAt"]


def test_the_busy_sandboxes_of_a_killed_process_pause_and_expire(server, key, runtime):
    with bare_process(server, key, "--idle", "2s", "--vcpu", "1") as (process, send):
        # A call in progress keeps its sandbox awake, however long it takes.
        busy = f"sleep 3; nice {SPIN} >/dev/null 2>&1 &"
        for request in (call(busy, 2), message("tools/call", {"name": "fork"}, 3)):
            send(request)
            assert json.loads(process.stdout.readline())["result"]["isError"] is False
    assert_left_to_expire(runtime)


def test_those_of_http_clients_that_vanish_do_too(make_server):
    server = make_server(min_seconds=1, mcp_idle_seconds=2, mcp_vcpu=1)
    busy = f"nice {SPIN} >/dev/null 2>&1 &"
    assert b"Exit code 0" in post(server.http(), call(busy, 2), open_session(server.http())).body
    with connect(server, server.key, "http") as model:
        model.run(busy)
    with server.client() as runtime:
        assert_left_to_expire(runtime)


def test_the_operators_flags_shape_the_sandbox(server, key, runtime):
    flags = ["--memory", "512", "--env", "A=b", "--no-internet", "--keep-days", "3", "--output-kib", "1"]
    with connect(server, key, "stdio", *flags) as model:
        assert model.run("echo $A") == "b"
        assert "Output cut here" in model.run("seq 1000")
        [sandbox] = living(runtime)
        assert (sandbox.info["memoryMiB"], sandbox.info["retentionDays"]) == (512, 3)
        assert sandbox.network.get()["internet"] is False


def test_a_bad_set_up_is_named(server, key):
    def start(env, *flags):
        return subprocess.run([server.binary, "mcp", *flags], env=env, input="", capture_output=True, text=True)

    good = environment(server, key)
    assert start(good).returncode == 0
    for env, flags, named in [
        ({"RUNTIME_API_URL": server.url}, [], "STINT_KEY is not set"),
        (good, ["--idle", "0"], "--idle (in seconds) must be from 1"),
        (good, ["--output-kib", "129"], "--output-kib must be from 1 to 128"),
    ]:
        done = start(env, *flags)
        assert (done.returncode, done.stdout) == (1, "")
        assert named in done.stderr
    with connect(server, "rtcloud_wrong", "stdio") as model:
        assert "the API key is wrong or revoked" in model.refusal("budget")
