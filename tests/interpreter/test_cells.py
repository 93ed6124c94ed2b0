"""What holds for cells in every language."""

import hashlib
import json
import uuid
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from support.cells import CELLS, LANGUAGES, Context, execution_of, until_printed
from support.checks import KIB, MIB, concurrently, eventually, output, refused, settles
from support.http import route
from support.patience import patience

each_language = pytest.mark.parametrize("language", LANGUAGES)


def waiting(language):
    """A cell, and the file whose creation ends it."""
    file = f"/tmp/{uuid.uuid4()}"
    return CELLS[language]["wait"].replace("FILE", file), file


@each_language
def test_a_default_context_starts_on_first_use_and_keeps_its_variables(shared, language):
    count, fail = CELLS[language]["count"], CELLS[language]["fail"]
    first, failed, third = (shared.interpreter.run(code, language=language) for code in (count, fail, count))
    assert first == {
        **{"contextId": language, "language": language, "executionCount": 1, "status": "ok", "contextStarted": True},
        **{"stdout": "1\n", "stderr": "", "results": [], "error": None, "overflow": [], "lostBytes": 0},
        **{"id": first["id"], "durationMs": first["durationMs"]},
    }
    assert (failed["status"], sorted(failed["error"])) == ("error", ["name", "traceback", "value"])
    assert (third["stdout"], third["executionCount"], third["contextStarted"]) == ("2\n", 3, False)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import ctypes, os, sys\n"
            "print(1, end=''); os.system('printf 2; echo é >&2'); ctypes.CDLL(None).printf(b'3')\n"
            "display('/tmp/note.txt'); os.write(1, b'4\\x1e\\xff'); print('e', file=sys.stderr)",
        ),
        (
            "javascript",
            "process.stdout.write('1'); child_process.execSync('printf 2; echo é >&2', {stdio: 'inherit'});"
            "fs.writeSync(1, '3'); display('/tmp/note.txt');"
            "process.stdout.write(Buffer.from('4\\x1e\\xff', 'latin1')); console.error('e')",
        ),
        (
            "bash",
            r"printf 1; sh -c 'printf 2; echo é >&2'; printf 3; display /tmp/note.txt; printf '4\36\377'; echo e >&2",
        ),
    ],
    ids=LANGUAGES,
)
def test_output_of_children_and_native_code_is_in_order_with_results(server, shared, make_context, language, code):
    shared.files.write("/tmp/note.txt", "noted")
    with make_context(language).stream(server.http(), code) as stream:
        events = [event for event in stream if event["k"] != "queued"]
    assert events[0] == {"k": "start", "n": 1}
    assert events[-2] == {"k": "end", "status": "ok"}
    told = [event.get("text", "<result>") for event in events if event["k"] in ("stdout", "result")]
    assert "".join(told) == "123<result>4\x1e\ufffd"
    assert execution_of(events)["stdout"] == "123" + "4\x1e\ufffd"
    assert execution_of(events)["stderr"] == "é\ne\n"


@each_language
def test_an_interrupt_or_a_timeout_ends_the_cell_and_keeps_the_variables(server, shared, make_context, language):
    context, cells = make_context(language), CELLS[language]
    assert context.printed(cells["count"]) == "1"
    assert shared.interpreter.contexts.interrupt(context.id) is False
    for code in (cells["spin"], waiting(language)[0]):
        with context.stream(server.http(), code) as stream:
            until_printed(stream)
            assert context.state() == "busy"
            assert shared.interpreter.contexts.interrupt(context.id) is True
            execution = execution_of(stream)
        assert (execution["status"], execution["stdout"]) == ("interrupted", "begun\n")
    # So short a time can be up before the cell has begun.
    for timeout_ms in (1, 300):
        execution = context.run(cells["spin"], timeout_ms=timeout_ms)
        assert (execution["status"], execution["error"]["name"]) == ("timeout", "Timeout")
    assert context.printed(cells["count"]) == "2"
    assert context.state() == "idle"


def test_a_cell_that_ignores_its_timeout_costs_the_context(make_context):
    context = make_context("python")
    context.ok("import signal, time\nn = 5\ndef stubborn():\n    signal.signal(2, signal.SIG_IGN); time.sleep(600)")
    execution = context.run("stubborn()", timeout_ms=int(patience(1000)))
    assert execution["status"] == "timeout"
    assert "variables are gone" in execution["error"]["value"]
    assert context.printed(CELLS["python"]["count"]) == "1"


@each_language
def test_a_runner_that_dies_loses_the_cell_and_the_next_starts_afresh(make_context, language):
    context, cells = make_context(language), CELLS[language]
    context.ok(cells["count"])
    lost = context.run(cells["die"])
    assert (lost["status"], lost["error"]["name"]) == ("lost", "ContextLost")
    assert "signal 9" in lost["error"]["value"]
    assert context.state() == "stopped"
    again = context.ok(cells["count"])
    assert (again["stdout"], again["executionCount"], again["contextStarted"]) == ("1\n", 1, True)


def test_running_out_of_memory_loses_the_cell_and_says_why(runtime):
    context = Context(runtime.sandboxes.create(memory_mib=128), "python")
    hog = "import time; kept = []\nfor _ in range({}): kept.append(b'x' * (8 << 20)); time.sleep(0.02)"
    context.ok(hog.format(2))
    lost = context.run(hog.format(64))
    assert lost["status"] == "lost"
    assert "128 MiB, ran out of memory" in lost["error"]["value"]
    assert context.value("'kept' in globals()") == "False"


def test_cells_that_come_together_run_one_at_a_time_even_while_the_context_starts(sandbox):
    code = "import time; seen = globals().get('n', 0); time.sleep(0.05); n = seen + 1; print(n)"
    executions = concurrently(6, lambda _: Context(sandbox, "python").ok(code))
    assert sorted((one["executionCount"], one["stdout"]) for one in executions) == [(n, f"{n}\n") for n in range(1, 7)]


def test_a_queued_cell_that_is_given_up_never_runs_and_leaves_the_running_one_alone(server, shared, make_context):
    context, http, count = make_context("python"), server.http(), CELLS["python"]["count"]
    code, file = waiting("python")

    def processes():
        return http.get(route(shared, "/processes")).ok()["data"]

    with context.stream(http, code) as running:
        until_printed(running)
        late = context.run(count, timeout_ms=100)
        assert (late["status"], late["executionCount"]) == ("timeout", None)
        with context.stream(http, count) as abandoned:
            assert next(abandoned) == {"k": "queued"}
        # The context's own, and the running cell's.
        settles(lambda: sum(one["state"] == "running" and context.id in one["command"] for one in processes()), 2)
        with context.stream(http, count) as queued:
            assert next(queued) == {"k": "queued"}
            shared.files.write(file, "")
            assert execution_of(running)["stdout"] == "begun\nover\n"
            assert execution_of(queued)["stdout"] == "1\n"


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("interrupts", [True, False])
def test_hanging_up_interrupts_the_cell_unless_told_not_to(server, shared, make_context, streams, interrupts):
    context, (code, file) = make_context("python"), waiting("python")
    body = {"code": f"{code}\nfinished = True", "context": context.id, "stream": streams, "timeoutMs": 0}
    if not interrupts:
        body["interruptOnDisconnect"] = False
    with closing(HTTPConnection(urlsplit(server.url).netloc)) as connection:
        headers = {"Authorization": f"Bearer {server.key}"}
        connection.request("POST", route(shared, "/interpreter:run"), json.dumps(body), headers)
        settles(context.state, "busy")
    if interrupts:
        settles(context.state, "idle")
    else:
        assert context.run("1", timeout_ms=500)["status"] == "timeout"
        shared.files.write(file, "")
    assert context.value("'finished' in globals()") == str(not interrupts)


def test_long_output_goes_on_in_a_file_and_a_stream_gets_it_all(shared, make_context):
    context, heard = make_context("python"), []
    text = "".join(f"{number} é\n" for number in range(200_000)).encode()
    execution = context.ok("print(''.join(f'{n} é\\n' for n in range(200_000)), end='')", on_stdout=heard.append)
    [overflow] = execution["overflow"]
    kept, rest = execution["stdout"].encode(), shared.interpreter.result(overflow["path"])
    assert 256 * KIB - 1 <= len(kept) <= 256 * KIB
    assert kept + rest == text == "".join(heard).encode()
    assert (overflow["stream"], overflow["bytes"], overflow["dropped"]) == ("stdout", len(rest), 0)

    [overflow] = context.ok("import os; os.system('head -c 17M /dev/zero >&2');")["overflow"]
    assert (overflow["stream"], overflow["bytes"], overflow["dropped"]) == ("stderr", 16 * MIB, MIB - 256 * KIB)
    assert output(shared, ["stat", "-c%s", overflow["path"]]) == str(16 * MIB)


def test_results_beyond_the_limit_are_counted_and_the_final_value_is_kept(make_context):
    execution = make_context("python").ok("for n in range(1010): display(n)\n'last'")
    assert [result["data"]["text/plain"] for result in execution["results"]] == [*map(str, range(1000)), "'last'"]
    assert [(one["stream"], one["dropped"] > 0) for one in execution["overflow"]] == [("results", True)]


@each_language
def test_a_displayed_file_comes_inline_or_as_a_ref(server, shared, make_context, language):
    context = make_context(language)
    output(shared, "head -c 9000 /dev/urandom >small.png; head -c 1100000 /dev/urandom >large.png")
    call = "display {}" if language == "bash" else "display('{}')"
    small, large = context.ok(f"{call.format('small.png')}; {call.format('large.png')}")["results"]
    inline = {"text/plain": "small.png", "image/png": output(shared, "base64 -w0 small.png")}
    assert small == {"main": False, "data": inline, "refs": {}}
    ref, content = large["refs"]["image/png"], shared.files.read("/workspace/large.png")
    assert "image/png" not in large["data"]
    assert (ref["bytes"], ref["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    assert shared.interpreter.result(ref) == content

    results = route(shared, f"/interpreter/contexts/{context.id}/results")
    server.http().get(f"{results}/..%2F..%2F..%2F..%2Fsmall.png").error(400, "invalid_request")
    shared.interpreter.contexts.remove(context.id)
    with refused(404, "file_not_found"):
        shared.interpreter.result(ref)


def test_what_a_context_prints_between_cells_is_in_its_process(server, shared):
    made, file = shared.interpreter.contexts.create(), f"/tmp/{uuid.uuid4()}"
    later = f"import os, threading, time\ndef later():\n    while not os.path.exists('{file}'): time.sleep(0.02)\n"
    assert (
        Context(shared, made["id"]).printed(f"{later}    print('late')\nthreading.Thread(target=later).start()") == ""
    )
    shared.files.write(file, "")
    page = route(shared, f"/processes/{made['processId']}/output")
    eventually(lambda: "late" in "".join(one["text"] for one in server.http().get(page).ok()["chunks"]), "the output")
