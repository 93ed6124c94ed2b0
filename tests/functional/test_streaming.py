"""Streamed output: order, offsets, resuming and backpressure."""

import hashlib
import time

from support import host
from support.checks import MIB, eventually, output, until_file
from support.http import events, route


def numbers(count):
    return "".join(f"{n}\n" for n in range(1, count + 1))


def test_output_arrives_while_the_command_runs(sandbox):
    seen = []
    for event in sandbox.exec_stream(f"echo first; {until_file('go')}; echo second >&2; exit 4", timeout_ms=30_000):
        seen.append(event)
        if event["type"] == "stdout":
            output(sandbox, "touch go")
    assert [event["type"] for event in seen] == ["start", "stdout", "stderr", "exit"]
    assert [(event["offset"], event["data"]) for event in seen[1:3]] == [(0, "first\n"), (6, "second\n")]
    assert (seen[-1]["exitCode"], seen[-1]["state"], seen[-1]["timedOut"]) == (4, "exited", False)


def test_both_streams_share_one_sequence_of_offsets(sandbox):
    position = 0
    for event in sandbox.exec_stream("for i in $(seq 500); do echo ünï $i; echo 日本 $i >&2; done"):
        if event["type"] in ("stdout", "stderr"):
            assert event["offset"] == position
            position += len(event["data"].encode())
    assert position == sum(len(f"ünï {i}\n日本 {i}\n".encode()) for i in range(1, 501))


def test_a_stream_has_no_size_limit_and_splits_no_character(sandbox):
    result = sandbox.exec(["python3", "-c", "print('é日😀' * 600_000)"], timeout_ms=100_000)
    assert (result.exit_code, result.stdout_truncated) == (0, False)
    assert result.stdout == "é日😀" * 600_000 + "\n"


def test_a_command_outlives_its_connection_and_resumes_at_the_cursor(sandbox, http):
    body = {"command": f"printf before; {until_file('go')}; printf after; exit 5", "stream": True}
    with http.open("POST", route(sandbox, ":exec"), body) as reply:
        assert reply.headers.get_content_type() == "application/x-ndjson"
        stream = events(reply)
        process_id = next(stream)["processId"]
        assert next(stream)["data"] == "before"
    output(sandbox, "touch go")

    rest = list(sandbox.process(process_id).output(cursor=3))
    assert "".join(event.get("data", "") for event in rest) == "oreafter"
    assert rest[-1]["exitCode"] == 5


def test_a_reader_that_stalls_holds_the_command_back_and_loses_nothing(sandbox, http):
    # Far more than the retained output and every socket buffer on the way.
    count = 6_000_000
    with http.open("POST", route(sandbox, ":exec"), {"command": f"seq {count}; touch done", "stream": True}) as reply:
        stream = events(reply)
        assert next(stream)["type"] == "start"
        time.sleep(2)
        assert not sandbox.files.exists("/workspace/done")
        *chunks, last = stream
    assert {chunk["type"] for chunk in chunks} == {"stdout"}
    assert digest("".join(chunk["data"] for chunk in chunks)) == digest(numbers(count))
    assert last["exitCode"] == 0


def test_a_reader_that_leaves_does_not_hold_the_command_for_good(sandbox, http):
    with http.open("POST", route(sandbox, ":exec"), {"command": "seq 6000000; touch done", "stream": True}) as reply:
        assert next(events(reply))["type"] == "start"
    eventually(lambda: sandbox.files.exists("/workspace/done"), "the command to finish", seconds=60)


def test_large_transfers_do_not_pile_up_in_the_server(own_server):
    size = 96 * MIB
    with own_server.client() as runtime, runtime.sandboxes.create() as sandbox:
        server_pid = own_server.live_pid("server")
        output(sandbox, "true")
        before = host.peak_memory(server_pid)

        sandbox.files.write("/workspace/big", b"x" * size)
        assert sum(map(len, sandbox.files.read_stream("/workspace/big"))) == size
        assert sum(len(event.get("data", "")) for event in sandbox.exec_stream("cat big")) == size

        assert host.peak_memory(server_pid) - before < size / 2


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()
