"""Background processes: their records, input, signals and output cursors."""

import hashlib
import random

import pytest

from support.checks import MIB, commands, eventually, output, refused, until_file
from support.http import route


def wait_for_output(process, text):
    seen = ""
    for event in process.output(timeout_seconds=30):
        seen += event.get("data", "")
        if text in seen:
            return
    pytest.fail(f"{text!r} is not in {seen!r}")


def wait_for_end(process):
    eventually(lambda: process.refresh()["state"] != "running", "the process to end")


def test_the_record_follows_the_process(sandbox):
    command = f"{until_file('/tmp/go')}; printf $WORD; exit 2"
    process = sandbox.spawn(command, cwd="/tmp", user="root", env={"WORD": "four"})
    expected = {"kind": "process", "state": "running", "exitCode": None, "command": command, "user": "root"}
    expected |= {"cwd": "/tmp", "pty": False, "stdinOpen": False, "endedAt": None, "outputEncoding": "utf8"}
    assert process.info == process.info | expected
    assert process.id in [listed["id"] for listed in sandbox.processes()]

    output(sandbox, "touch /tmp/go")
    assert process.wait().stdout == "four"
    ended = process.refresh()
    assert ended == ended | {"state": "exited", "exitCode": 2, "outputBytes": 4, "firstOffset": 0}
    assert ended["endedAt"] is not None


def test_another_client_can_attach_later(server, key):
    with server.client(key) as first:
        sandbox = first.sandboxes.create()
        process = sandbox.spawn("seq 1000; echo warning >&2; exit 9")
        wait_for_end(process)
    with server.client(key) as second:
        result = second.sandboxes.get(sandbox.id).process(process.id).wait()
    assert result.stdout.split() == [str(n) for n in range(1, 1001)]
    assert (result.stderr, result.exit_code, result.stdout_truncated) == ("warning\n", 9, False)


def test_a_listening_process_survives_a_pause_and_frees_its_port_when_killed(sandbox):
    serve = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "8123"]

    def answers():
        return sandbox.exec("curl -sf http://127.0.0.1:8123/").exit_code == 0

    process = sandbox.spawn(serve)
    eventually(answers, "the listener")
    sandbox.pause().wake()
    assert {"id": process.id, "state": "running"} in [{k: p[k] for k in ("id", "state")} for p in sandbox.processes()]
    assert answers()

    process.kill()
    process.wait()
    assert not answers()
    sandbox.spawn(serve)
    eventually(answers, "a new listener on the same port")


def test_only_the_last_mebibyte_is_retained_and_the_gap_is_reported(sandbox):
    process = sandbox.spawn(f"yes | head -c {3 * MIB}; printf end")
    wait_for_end(process)
    first = process.info["firstOffset"]
    assert 0 < first <= process.info["outputBytes"] - MIB

    gap, *rest = process.output()
    assert (gap["type"], gap["droppedBytes"], gap["resumeAt"]) == ("truncated", first, first)
    assert "".join(event.get("data", "") for event in rest) == ("y\n" * (3 * MIB // 2) + "end")[first:]


def test_output_can_be_polled_by_cursor(sandbox, http):
    process = sandbox.spawn(f"printf one; {until_file('go')}; printf two >&2")
    path = route(sandbox, f"/processes/{process.id}/output")

    def poll(cursor, wait_ms):
        page = http.get(path, cursor=cursor, waitMs=wait_ms).ok()
        return [(chunk["offset"], chunk["stream"], chunk["text"]) for chunk in page["chunks"]], page["nextCursor"]

    assert poll(0, 8000) == ([(0, "stdout", "one")], 3)
    assert poll(3, 50) == ([], 3)
    output(sandbox, "touch go")
    assert poll(3, 8000) == ([(3, "stderr", "two")], 6)
    http.get(path, cursor=7).error(400, "cursor_ahead")


def test_base64_output_is_lossless(sandbox):
    data = random.Random(2).randbytes(300_000)
    sandbox.files.write("/workspace/data", data)
    process = sandbox.spawn("cat data", output_encoding="base64")
    assert b"".join(event["data"] for event in process.output_bytes() if event["type"] == "stdout") == data


def test_input_given_at_the_start(sandbox):
    assert sandbox.spawn("tr a-z A-Z", stdin="quiet").wait().stdout == "QUIET"


def test_a_conversation_over_a_pipe(sandbox):
    process = sandbox.spawn("while read -r word; do echo got $word; done; echo closed", stdin="pipe")
    process.write("one\n")
    wait_for_output(process, "got one")
    sandbox.process(process.id).write("two\n", eof=True)
    assert process.wait().stdout == "got one\ngot two\nclosed\n"


def test_much_input_reaches_a_reader_that_starts_late(sandbox):
    data = random.Random(3).randbytes(3 * MIB + 1)
    process = sandbox.spawn("sleep 1; sha256sum", stdin="pipe")
    process.write(data, eof=True)
    assert process.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_input_that_is_sent_again_is_written_once(sandbox, http):
    process = sandbox.spawn(f"cat; {until_file('go')}", stdin="pipe")

    def write(data, offset, **more):
        return http.post(route(sandbox, f"/processes/{process.id}:write"), {"data": data, "offset": offset, **more})

    assert write("abc", 0).ok()["offset"] == 3
    assert write("abc", 0).ok()["offset"] == 3
    assert write("cde", 2).ok()["offset"] == 5
    write("gap", 6).error(409, "offset_mismatch")
    assert write("", 5, eof=True).ok()["offset"] == 5
    write("late", 5).error(409, "stdin_closed")
    output(sandbox, "touch go")
    assert process.wait().stdout == "abcde"


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_a_signal_can_be_caught(sandbox, name):
    process = sandbox.spawn(f"trap 'echo caught; exit 11' {name}; echo ready; while :; do sleep .05; done")
    wait_for_output(process, "ready")
    process.kill(f"SIG{name}")
    result = process.wait()
    assert (result.stdout, result.exit_code) == ("ready\ncaught\n", 11)


def test_a_signal_reaches_the_whole_group_and_is_harmless_afterwards(sandbox):
    process = sandbox.spawn("sleep 300 & sleep 300 & wait")
    eventually(lambda: commands(sandbox).count("sleep 300") == 2, "both children")
    process.kill("SIGKILL")
    assert process.wait().exit_code == -9
    assert process.state == "killed"
    eventually(lambda: "sleep 300" not in commands(sandbox), "the children to go")
    process.kill("SIGKILL")


def test_an_unknown_signal_is_refused(sandbox):
    process = sandbox.spawn("sleep 300")
    with refused(400, "invalid_request"):
        process.kill("SIGNOPE")
    assert process.refresh()["state"] == "running"


def test_a_process_can_time_out(sandbox):
    process = sandbox.spawn("sleep 300", timeout_ms=300)
    assert process.wait().timed_out
    assert (process.state, process.exit_code) == ("timed_out", None)


def test_a_pty_has_a_size_that_can_change(sandbox):
    process = sandbox.spawn("stty size; read -r; stty size", pty={"cols": 120, "rows": 40}, stdin="pipe")
    wait_for_output(process, "40 120")
    process.resize(100, 30)
    process.write("\n")
    assert process.wait().stdout.split() == ["40", "120", "30", "100"]


def test_only_a_pty_can_be_resized(sandbox):
    with refused(409, "not_a_terminal"):
        sandbox.spawn("sleep 300").resize(100, 30)


def test_a_process_belongs_to_its_sandbox(runtime, sandbox):
    process = sandbox.spawn("sleep 300")
    assert sandbox.process(process.id).state == "running"
    with refused(404, "process_not_found"):
        runtime.sandboxes.create().process(process.id)
