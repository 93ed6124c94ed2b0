"""`kill -9` of the server, of the host process, or of both."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support import host
from support.census import Census
from support.checks import MIB, eventually, output, refused, until_file

VICTIMS = [("server",), ("host",), ("server", "host")]


@pytest.fixture(params=VICTIMS, ids="+".join)
def crash(request, own_server):
    """Kills, and returns once both run again. The server restarts a host process by itself."""

    def kill_and_recover():
        own_server.kill(*request.param)
        if "server" in request.param:
            own_server.start()
        own_server.live_pid("host")
        eventually(own_server.healthy, "the server to be healthy")

    return kill_and_recover


@pytest.fixture
def runtime(own_server):
    """The SDK with retries, as its users have it."""
    with own_server.client(max_retries=8) as client:
        yield client


def test_sandboxes_in_every_state_are_adopted(own_server, runtime, crash):
    census = Census(own_server)
    running, paused, stopped, deleted = sandboxes = [runtime.sandboxes.create() for _ in range(4)]
    for sandbox in sandboxes:
        output(sandbox, f"echo {sandbox.id} >note")
    processes = [sandbox.spawn(f"memory=kept; {until_file('go')}; echo $memory") for sandbox in (running, paused)]
    paused.pause()
    stopped.stop()
    deleted.delete()

    crash()

    listed = [(sandbox.id, sandbox.state) for sandbox in runtime.sandboxes.list()]
    assert listed == [(running.id, "running"), (paused.id, "paused"), (stopped.id, "stopped")]
    for sandbox in (running, paused, stopped.restart()):
        assert output(sandbox, "touch go; cat note") == sandbox.id
    assert [process.wait().stdout for process in processes] == ["kept\n"] * 2
    assert output(running.pause().stop().restart(), "cat note") == running.id

    for sandbox in sandboxes:
        sandbox.delete()
    census.assert_empty()


def test_a_command_runs_once_across_a_crash(runtime, sandbox, crash):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.exec, f"echo before; echo >>runs; {until_file('go')}; echo after; exit 3")
        eventually(lambda: sandbox.files.exists("/workspace/runs"), "the command")
        crash()
        output(sandbox, "touch go")
        assert (running.result().stdout, running.result().exit_code) == ("before\nafter\n", 3)
    assert output(sandbox, "wc -l <runs") == "1"


def test_a_stream_resumes_across_a_crash(sandbox, crash):
    seen = ""
    for event in sandbox.exec_stream("for i in $(seq 100); do echo $i; sleep .01; done"):
        assert event["type"] != "truncated"
        if event["type"] == "stdout" and not seen:
            crash()
        seen += event.get("data", "")
    assert seen.split() == [str(n) for n in range(1, 101)]
    assert event["exitCode"] == 0


def test_finished_writes_are_replayed_after_a_crash(runtime, crash):
    sandbox = runtime.sandboxes.create(idempotency_key="create")
    first = sandbox.exec("echo >>runs; echo $RANDOM", idempotency_key="exec")
    crash()
    assert runtime.sandboxes.create(idempotency_key="create").id == sandbox.id
    again = sandbox.exec("echo >>runs; echo $RANDOM", idempotency_key="exec")
    assert (again.replayed, again.stdout) == (True, first.stdout)
    with refused(422, "idempotency_key_reused"):
        sandbox.exec("true", idempotency_key="exec")
    assert output(sandbox, "wc -l <runs") == "1"


def test_a_large_upload_continues_across_a_crash(sandbox, crash):
    data = random.Random(7).randbytes(48 * MIB)
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(sandbox.files.write, "/workspace/big", data)
        eventually(lambda: writing.done() or int(output(sandbox, "df --output=used . | tail -1")) > 4096, "chunks")
        crash()
        writing.result()
    assert sandbox.files.read("/workspace/big") == data


def test_crashes_during_a_burst_of_creates_lose_nothing_and_leave_nothing(own_server, runtime, crash):
    census, made, finished = Census(own_server), [], False

    def client():
        # The SDK retries with one idempotency key, so each call is one sandbox whatever happens to it.
        while not finished and len(made) < 80:
            made.append(runtime.sandboxes.create().id)
            runtime.sandboxes.create().delete()

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            for _ in range(3):
                goal = len(made) + 4
                eventually(lambda goal=goal: len(made) >= goal or all(c.done() for c in clients), "more creates")
                crash()
        finally:
            finished = True
    for done in clients:
        done.result()

    listed = runtime.sandboxes.list(include_stopped=True).to_list()
    assert sorted(sandbox.id for sandbox in listed) == sorted(made)
    for sandbox in listed:
        assert output(sandbox, "echo alive") == "alive"
        sandbox.delete()
    census.assert_empty()


@pytest.mark.parametrize("victims", [("server",), ("server", "host")], ids="+".join)
def test_a_half_made_sandbox_is_finished_or_cleared(own_server, runtime, victims, boundary):
    census = Census(own_server)

    def starting():
        return runtime.sandboxes.list(state=["starting"]).data

    def kill_during_a_create():
        with ThreadPoolExecutor() as pool, ExitStack() as held:
            # With the host process held, the intent is on disk and its effect cannot follow. Other boundaries
            # ask the host before they record an intent, and take long enough to be caught as they boot.
            if boundary == "container":
                held.enter_context(own_server.suspended("host"))
            create = pool.submit(own_server.http().post, "/v1/sandboxes")
            eventually(lambda: create.done() or starting(), "the intent")
            held.enter_context(own_server.suspended("host"))
            caught = bool(starting())
            if caught:
                own_server.kill(*victims)
            return caught

    assert any(kill_during_a_create() for _ in range(10))
    own_server.start()

    eventually(lambda: not starting(), "the create to settle")
    for sandbox in runtime.sandboxes.list(state=["running"]):
        assert output(sandbox, "echo alive") == "alive"
        sandbox.delete()
    census.assert_empty()


@pytest.mark.only_on("container", reason="calls to the other boundaries pass through the host process")
def test_commands_run_while_the_host_process_is_held(own_server, sandbox):
    with own_server.suspended("host"):
        assert output(sandbox, "echo served") == "served"


@pytest.mark.parametrize("watched", [True, False], ids=["server up", "server down"])
def test_a_sandbox_that_dies_is_reported_and_can_restart(own_server, sandbox, watched, boundary):
    # To a microVM this is a power cut.
    output(sandbox, "echo kept >note" + ("; sync" if boundary == "microvm" else ""))
    init = host.init_pid(sandbox)
    if not watched:
        own_server.kill("server", "host")
    os.kill(init, signal.SIGKILL)
    eventually(lambda: not host.is_alive(init), "the sandbox to die")
    if not watched:
        own_server.start()

    info = sandbox.wait_for("stopped").info
    assert (info["state"], info["stopReason"]) == ("stopped", "host_stopped")
    assert output(sandbox.restart(), "cat note") == "kept"


def test_the_host_process_restarts_a_supervised_server_only(make_server):
    supervised, plain = make_server(), make_server()
    supervised.stop()
    sandbox = supervised.start("--supervised").client().sandboxes.create()

    plain.kill("server")
    supervised.kill("server")
    eventually(supervised.healthy, "the server to come back")
    assert output(supervised.client().sandboxes.get(sandbox.id), "echo served") == "served"

    supervised.stop()
    time.sleep(2)
    assert (supervised.pid("server"), plain.pid("server")) == (None, None)
