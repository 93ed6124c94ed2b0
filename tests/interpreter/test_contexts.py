"""Making, restarting and deleting contexts, and what is refused."""

import time

import pytest

from support.cells import CELLS, Context, execution_of, until_printed
from support.checks import commands, output, refused, settles
from support.http import route

COUNT = CELLS["python"]["count"]


def test_a_context_has_its_own_variables_directory_and_environment(runtime):
    sandbox = runtime.sandboxes.create(env={"A": "sandbox", "B": "sandbox"})
    contexts, began = sandbox.interpreter.contexts, int(time.time() * 1000)
    assert contexts.list() == []
    made = contexts.create(id="mine", cwd="/tmp", env={"B": 'it\'s "$B"\n'})
    assert contexts.list() == [made]
    assert [made[field] for field in ("id", "language", "cwd", "state")] == ["mine", "python", "/tmp", "idle"]
    assert began <= made["startedAt"] <= time.time() * 1000
    mine, default = Context(sandbox, "mine"), Context(sandbox, "python")
    where = "import os; [os.getcwd(), os.getuid(), *map(os.getenv, ['A', 'B', 'STINT_SCRIPT'])]"
    assert default.value(where) == repr(["/workspace", 1000, "sandbox", "sandbox", None])
    assert [context.printed(COUNT) for context in (mine, mine, default)] == ["1", "2", "1"]

    restarted = contexts.restart("mine")
    assert restarted["processId"] != made["processId"]
    assert mine.printed(COUNT) == "1"
    assert mine.value(where) == repr(["/tmp", 1000, "sandbox", 'it\'s "$B"\n', None])

    mine.ok("import subprocess; subprocess.Popen(['sleep', '777'])")
    assert "sleep 777" in commands(sandbox)
    assert [contexts.remove("mine"), contexts.remove("mine"), contexts.remove("python")] == [True, False, True]
    assert contexts.list() == []
    settles(lambda: [it for it in commands(sandbox) if "stint-interpreter" in it or "sleep 777" in it], [])
    assert output(sandbox, "ls -A") == ""


def test_a_root_sandboxs_cells_run_as_root(runtime):
    assert Context(runtime.sandboxes.create(user="root"), "bash").printed("id -u") == "0"


def test_a_restart_ends_the_running_cell_and_a_queued_one_runs_afresh(server, shared, make_context):
    context = make_context("python")
    context.ok(COUNT)
    with context.stream(server.http(), CELLS["python"]["spin"]) as running:
        until_printed(running)
        with context.stream(server.http(), COUNT) as queued:
            assert next(queued) == {"k": "queued"}
            shared.interpreter.contexts.restart(context.id)
            assert execution_of(running)["status"] == "lost"
            assert execution_of(queued)["stdout"] == "1\n"


def test_bad_requests_are_refused(server, shared, make_context):
    interpreter, taken = shared.interpreter, make_context("bash").id
    assert interpreter.run("true", language="bash", context=taken)["status"] == "ok"
    for status, code, call in [
        (409, "language_unavailable", lambda: interpreter.run("1", language="typescript")),
        (409, "language_unavailable", lambda: interpreter.run("1", language="r", on_stdout=print)),
        (409, "language_unavailable", lambda: interpreter.contexts.create(language="go")),
        (409, "language_unavailable", lambda: interpreter.contexts.create(env={"PATH": "/nowhere"})),
        (400, "invalid_request", lambda: interpreter.run("1", language="cobol")),
        (400, "invalid_request", lambda: interpreter.run("1", language="python", context=taken)),
        (400, "invalid_request", lambda: interpreter.run("1", context="../python")),
        (400, "invalid_request", lambda: interpreter.run("1", timeout_ms=86_400_001)),
        (400, "invalid_request", lambda: interpreter.contexts.create(id="python", language="bash")),
        (400, "invalid_request", lambda: interpreter.contexts.create(cwd="/tmp\0")),
        (400, "invalid_env", lambda: interpreter.contexts.create(env={"1": ""})),
        (422, "cwd_not_found", lambda: interpreter.contexts.create(cwd="/nowhere")),
        (409, "already_exists", lambda: interpreter.contexts.create(id=taken)),
        (404, "context_not_found", lambda: interpreter.run("1", context="unknown")),
        (404, "context_not_found", lambda: interpreter.contexts.restart("unknown")),
        (404, "context_not_found", lambda: interpreter.contexts.interrupt("unknown")),
    ]:
        with refused(status, code):
            call()
    with refused(502, "interpreter_failed") as raised:
        interpreter.contexts.create(env={"PYTHONHOME": "/nowhere"})
    assert "encodings" in str(raised.value) or "PYTHONHOME" in str(raised.value)
    assert [context["id"] for context in interpreter.contexts.list()] == [taken]
    server.http(server.create_key()).post(route(shared, "/interpreter:run"), {"code": "1"}).error(404, "not_found")


@pytest.mark.once
def test_a_sandbox_has_room_for_64_contexts(sandbox):
    contexts = sandbox.interpreter.contexts
    for number in range(64):
        contexts.create(id=f"c{number}", language="bash")
    with refused(409, "quota_exceeded"):
        sandbox.interpreter.run("true", language="bash")
    contexts.remove("c0")
    assert sandbox.interpreter.run("true", language="bash")["status"] == "ok"


def test_a_request_that_is_sent_again_happens_once(sandbox, http):
    run, contexts = route(sandbox, "/interpreter:run"), route(sandbox, "/interpreter/contexts")
    context, long = Context(sandbox, "python"), f"{COUNT}; print('x' * 100_000)"
    for once, code in [("short", COUNT), ("too-long-to-store", long)]:
        first, again = (http.post(run, {"code": code}, once=once).ok() for _ in range(2))
        assert again == {**first, "replayed": True}
    # The sandbox keeps only the last MiB of this one's output, and the status is right all the same.
    first, again = (http.post(run, {"code": f"{COUNT}; print('x' * 2**21); 1 / 0"}, once="gap").ok() for _ in range(2))
    assert (first["lostBytes"], again["lostBytes"] > 0, again["error"]) == (0, True, first["error"])
    assert context.printed(COUNT) == "4"
    assert len({http.post(contexts, {"language": "bash"}, once="create").ok()["id"] for _ in range(2)}) == 1
    assert len(sandbox.interpreter.contexts.list()) == 2
