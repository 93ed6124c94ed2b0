"""Running a command and getting its result, buffered or streamed."""

import base64
import hashlib
import random

import pytest
from withruntime import CommandError

from support.checks import KIB, MIB, commands, concurrently, eventually, output, refused
from support.http import route

OUTPUT_LIMIT = 64 * KIB


@pytest.fixture(params=["buffered", "streamed"])
def run(request, sandbox):
    """`sandbox.exec` in both of its forms: a callback makes the SDK stream."""
    mode = {"on_stdout": lambda _: None} if request.param == "streamed" else {}
    return lambda command, **options: sandbox.exec(command, **mode, **options)


def test_streams_and_exit_code_are_kept_apart(run):
    result = run("echo out; echo err >&2; exit 7")
    assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 7)
    assert not any([result.timed_out, result.stdout_truncated, result.stderr_truncated, result.out_of_memory])
    assert result.process_id
    assert result.duration_ms >= 0


def test_output_gains_no_newline(run):
    assert run("printf hello").stdout == "hello"


def test_a_string_runs_in_bash(run):
    assert run("a=(x y); [[ ${a[1]} == y ]] && echo {1..3}").stdout == "1 2 3\n"


def test_a_list_runs_without_a_shell(run):
    words = ["$HOME", "a b", "", "*", "'; exit 1", "ü\n"]
    assert run(["printf", "[%s]", *words]).stdout == "".join(f"[{word}]" for word in words)


def test_a_program_that_cannot_start_exits_as_in_a_shell(run):
    missing = run(["no-such-program"])
    assert missing.exit_code == 127
    assert "no-such-program" in missing.stderr
    assert run(["/etc/passwd"]).exit_code == 126


def test_death_by_signal_is_a_negative_exit_code(run):
    result = run("kill -9 $$")
    assert (result.exit_code, result.timed_out, result.out_of_memory) == (-9, False, None)


def test_check_raises_on_failure_only(run):
    run("true", check=True)
    with pytest.raises(CommandError, match="it broke"):
        run("echo it broke >&2; false", check=True)


def test_cwd(run):
    assert run("pwd").stdout == "/workspace\n"
    assert run("pwd", cwd="/tmp").stdout == "/tmp\n"
    with refused(422, "cwd_not_found"):
        run("pwd", cwd="/no/such/place")


def test_user(run):
    assert run("id -un; echo $HOME").stdout == "runtime\n/workspace\n"
    assert run("id -u; echo $HOME; pwd", user="root").stdout == "0\n/root\n/workspace\n"
    assert run("echo $HOME", user="root", env={"HOME": "/tmp"}).stdout == "/tmp\n"


def test_a_sandbox_can_default_to_root(runtime):
    sandbox = runtime.sandboxes.create(user="root")
    assert output(sandbox, "id -u") == "0"
    assert output(sandbox, "id -u", user="sandbox") == "1000"


def test_env_is_laid_over_the_sandboxs_own(runtime):
    sandbox = runtime.sandboxes.create(env={"A": "sandbox", "B": "sandbox"})
    assert output(sandbox, 'echo "$A|$B|$C"', env={"B": "$(x) =\nü", "C": ""}) == "sandbox|$(x) =\nü|"
    assert output(sandbox, "echo $B") == "sandbox"


def test_without_input_stdin_is_at_its_end(run):
    result = run("cat", timeout_ms=30_000)
    assert (result.exit_code, result.stdout) == (0, "")


def test_text_input(run):
    assert run("cat", stdin="línea\r\nno newline").stdout == "línea\r\nno newline"


def test_binary_input_larger_than_a_pipe(run):
    data = random.Random(1).randbytes(700 * KIB)
    assert run("sha256sum", stdin=data).stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_input_that_is_never_read_does_not_block(run):
    assert run("echo done", stdin=bytes(700 * KIB)).stdout == "done\n"


def test_a_character_split_across_writes_stays_whole(run):
    assert run(r"printf '\303'; sleep .2; printf '\251'").stdout == "é"


def test_a_split_character_survives_output_on_the_other_stream(run):
    result = run(r"printf '\303'; sleep .1; printf x >&2; sleep .1; printf '\251'")
    assert (result.stdout, result.stderr, result.stdout_truncated) == ("é", "x", False)


def test_invalid_utf8_is_replaced_in_text(run):
    result = run(r"printf 'a\377\376b\303'")
    assert (result.exit_code, result.stdout, result.stdout_truncated) == (0, "a\ufffd\ufffdb\ufffd", False)


def test_invalid_utf8_can_be_recovered_from_a_stream(sandbox):
    chunks = [event for event in sandbox.exec_stream(r"printf '\377\376'") if event["type"] == "stdout"]
    assert b"".join(base64.b64decode(chunk["base64"]) for chunk in chunks) == b"\xff\xfe"


def test_invalid_utf8_can_be_recovered_after_a_buffered_exec(sandbox):
    result = sandbox.exec(r"printf '\377\376'")
    chunks = [event for event in sandbox.process(result.process_id).output() if event["type"] == "stdout"]
    assert b"".join(base64.b64decode(chunk["base64"]) for chunk in chunks) == b"\xff\xfe"


@pytest.mark.parametrize(("stream", "other", "fd"), [("stdout", "stderr", 1), ("stderr", "stdout", 2)])
@pytest.mark.parametrize("size", [OUTPUT_LIMIT, OUTPUT_LIMIT + 1, 20 * MIB])
def test_buffered_output_is_cut_at_the_limit(sandbox, stream, other, fd, size):
    result = sandbox.exec(f"{{ printf a; yes | head -c {size - 1}; }} >&{fd}; exit 3")
    assert getattr(result, stream) == ("a" + "y\n" * OUTPUT_LIMIT)[:OUTPUT_LIMIT]
    assert getattr(result, f"{stream}_truncated") is (size > OUTPUT_LIMIT)
    assert not getattr(result, f"{other}_truncated")
    assert result.exit_code == 3


def test_a_long_timeout_raises_the_buffered_limit(sandbox, http):
    result = http.post(route(sandbox, ":exec"), {"command": f"yes | head -c {MIB + 1}", "timeoutMs": 60_001}).ok()
    assert (len(result["stdout"]), result["stdoutTruncated"]) == (MIB, True)


def test_a_background_child_does_not_hold_the_reply_and_lives_on(run, sandbox):
    result = run("sleep 60 & echo hi", timeout_ms=30_000)
    assert (result.stdout, result.exit_code, result.timed_out) == ("hi\n", 0, False)
    eventually(lambda: "sleep 60" in commands(sandbox), "the child")


def test_a_background_child_can_still_write_to_its_output(run, sandbox):
    run("(until [ -e go ]; do sleep .02; done; seq 200000 && touch survived) &")
    output(sandbox, "touch go")
    eventually(lambda: sandbox.files.exists("/workspace/survived"), "the child to finish")


@pytest.mark.parametrize(
    "command",
    [
        "sleep 300 & setsid sleep 300 & wait",
        "(setsid env -i sleep 300 >/dev/null 2>&1 &); sleep 300",
        "trap '' TERM INT HUP; sudo setsid sleep 300 & sleep 300",
    ],
    ids=["setsid", "daemon", "sudo"],
)
def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(run, sandbox, command):
    output(sandbox, "sleep 301 &")
    result = run(f"echo so far; {command}", timeout_ms=1000)
    assert (result.timed_out, result.exit_code, result.stdout) == (True, None, "so far\n")
    eventually(lambda: not any("sleep 300" in line for line in commands(sandbox)), "the children to go", seconds=10)
    assert "sleep 301" in commands(sandbox)


def test_orphans_are_reaped(sandbox):
    output(sandbox, "for i in $(seq 50); do (true &); done")
    eventually(lambda: sandbox.exec("grep -l '^State:.Z' /proc/[0-9]*/status").stdout == "", "no zombies")


def test_a_command_starts_with_default_signals_and_three_descriptors(sandbox, boundary):
    if boundary == "gvisor":
        # Its /proc does not show signals.
        listing = ["env", "--list-signal-handling"]
        assert "BLOCK" in sandbox.exec([*listing, "--block-signal=INT", "true"], check=True).stderr
        assert sandbox.exec([*listing, "true"], check=True).stderr == ""
    else:
        assert output(sandbox, ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).split()[1::2] == ["0" * 16] * 2
    # The fourth is the directory that `ls` is reading.
    assert output(sandbox, ["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]


def test_output_can_be_opened_by_name(run):
    result = run("cat /dev/stdin >/dev/stdout; echo err >/dev/stderr", stdin="in")
    assert (result.stdout, result.stderr) == ("in", "err\n")


def test_commands_run_at_the_same_time(sandbox):
    # Each waits for all the others, so running them in turn would time out.
    command = "touch arrived.$N; until [ $(ls arrived.* | wc -l) = 16 ]; do sleep .05; done; echo $N"
    assert concurrently(16, lambda n: output(sandbox, command, env={"N": str(n)})) == [str(n) for n in range(16)]
