"""Interactive terminals over a WebSocket."""

from contextlib import ExitStack, closing

import pytest
from withruntime import RuntimeAPIError

from support.checks import commands, eventually, read_until

MAX_TERMINALS = 12


def read_to_end(terminal):
    with closing(terminal):
        return b"".join(iter(terminal.recv, None))


def test_the_default_is_a_login_shell(sandbox):
    terminal = sandbox.terminal()
    terminal.write("shopt -q login_shell && echo $((6 * 7)) $(id -un) $PWD; exit 3\n")
    assert b"42 runtime /workspace" in read_to_end(terminal)
    assert terminal.exit_code == 3


def test_command_cwd_user_and_size(sandbox):
    terminal = sandbox.terminal(command="pwd; id -u; stty size; tty", cwd="/tmp", user="root", cols=132, rows=50)
    assert read_to_end(terminal).startswith(b"/tmp\r\n0\r\n50 132\r\n/dev/pts/")
    assert terminal.exit_code == 0


def test_resize(sandbox):
    terminal = sandbox.terminal(command="stty size; read -r; stty size")
    read_until(terminal, b"24 80")
    terminal.resize(90, 33)
    terminal.write("\n")
    assert b"33 90" in read_to_end(terminal)


@pytest.mark.parametrize("prefix", ["", "sudo "], ids=["user", "sudo"])
def test_a_resize_is_signalled_to_the_job(sandbox, prefix):
    with closing(sandbox.terminal()) as terminal:
        terminal.write(prefix + """bash -c 'trap "stty size" WINCH; stty size; while sleep .1; do :; done'\n""")
        read_until(terminal, b"24 80")
        terminal.resize(90, 33)
        read_until(terminal, b"33 90")


def test_control_c_interrupts_the_job_and_not_the_shell(sandbox):
    terminal = sandbox.terminal()
    terminal.write("sleep 300\n")
    eventually(lambda: "sleep 300" in commands(sandbox), "the job")
    terminal.write(b"\x03")
    eventually(lambda: "sleep 300" not in commands(sandbox), "the job to end")
    terminal.write("echo status $?; exit\n")
    assert b"status 130" in read_to_end(terminal)


def test_bytes_pass_unchanged_in_both_directions(sandbox, boundary):
    data = bytes(range(256)) * 8
    if boundary == "gvisor":
        # Its terminals send the signals of these keys even in raw mode.
        data = data.translate(None, b"\x03\x1a\x1c")
    terminal = sandbox.terminal(command=f"stty raw -echo; printf ready; head -c {len(data)}")
    read_until(terminal, b"ready")
    terminal.write(data)
    assert read_to_end(terminal) == data


def test_all_output_arrives_before_the_exit(sandbox):
    assert read_to_end(sandbox.terminal(command="seq 200000")).split() == [b"%d" % n for n in range(1, 200_001)]


def test_sudo_works_in_a_terminal(sandbox):
    assert read_to_end(sandbox.terminal(command="sudo id -un")).split() == [b"root"]


def test_a_pty_process_can_be_attached_left_and_attached_again(sandbox):
    process = sandbox.spawn("while read -r word; do echo got-$word; done", pty={}, stdin="pipe")
    for word in (b"one", b"two"):
        with closing(sandbox.terminal(process_id=process.id)) as terminal:
            assert terminal.process_id == process.id
            terminal.write(word + b"\n")
            read_until(terminal, b"got-" + word)


def test_a_terminal_wakes_a_paused_sandbox(sandbox):
    sandbox.pause()
    assert read_to_end(sandbox.terminal(command="printf awake")) == b"awake"


def test_a_refusal_says_why(sandbox):
    with pytest.raises(RuntimeAPIError, match="/no/such/place"):
        sandbox.terminal(cwd="/no/such/place")


def test_terminals_are_limited_in_number(sandbox):
    with ExitStack() as stack:
        opened = [stack.enter_context(closing(sandbox.terminal(command="read -r"))) for _ in range(MAX_TERMINALS)]
        with pytest.raises(RuntimeAPIError, match=str(MAX_TERMINALS)):
            sandbox.terminal()
        opened[0].write("\n")
        read_to_end(opened[0])
        assert read_to_end(sandbox.terminal(command="printf room")) == b"room"
