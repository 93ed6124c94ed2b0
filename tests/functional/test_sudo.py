"""`sudo` as scripts and people use it. On gVisor it is the guest's own, and elsewhere the image's."""

import signal
from contextlib import closing

import pytest

from support.checks import commands, eventually, output, read_until


def test_streams_status_and_directory_are_the_commands(sandbox):
    result = sandbox.exec("cd /tmp; sudo sh -c 'cat; pwd; echo wrong >&2; exit 7'", stdin="fed\n")
    assert (result.stdout, result.stderr, result.exit_code) == ("fed\n/tmp\n", "wrong\n", 7)
    assert sandbox.exec(["sudo", "sh", "-c", "kill -TERM $$"]).exit_code == -signal.SIGTERM
    missing = sandbox.exec("sudo no-such-program")
    assert (missing.exit_code, missing.stderr) == (1, "sudo: no-such-program: command not found\n")


def test_flags_and_environment(sandbox):
    cases = {
        "sudo sh -c 'echo ${WORD-unset} $HOME $USER $SUDO_USER $SUDO_UID'": "unset /root root runtime 1000",
        "sudo -E printenv WORD": "kept",
        "sudo --preserve-env=WORD printenv WORD": "kept",
        "sudo WORD='a b' printenv WORD": "a b",
        "sudo -u nobody -g adm sh -c 'echo $(id -un) $(id -gn)'": "nobody adm",
        "sudo -i pwd": "/root",
        "sudo -s echo 'a;b' '$USER'": "a;b root",
        "sudo -v && sudo -k && sudo -nS -- sudo id -u": "0",
    }
    assert output(sandbox, "\n".join(cases), env={"WORD": "kept"}).splitlines() == list(cases.values())


def test_another_user_is_refused(sandbox):
    assert sandbox.exec("sudo -u nobody sudo -n touch /made").exit_code == 1
    assert output(sandbox, "test ! -e /made && sudo -u runtime sudo -n touch /made && stat -c %u /made") == "0"


def test_a_signal_to_sudo_reaches_the_command(sandbox):
    trap = "trap 'echo caught; exit 5' TERM; touch ready; while :; do sleep 0.05; done"
    process = sandbox.spawn(["sudo", "sh", "-c", trap])
    eventually(lambda: sandbox.files.exists("/workspace/ready"), "the trap")
    process.kill("SIGTERM")
    result = process.wait()
    assert (result.exit_code, result.stdout) == (5, "caught\n")


def test_a_daemon_outlives_the_sudo_that_started_it(sandbox):
    output(sandbox, "sudo sh -c 'setsid sleep 301 >/dev/null 2>&1 &'")
    assert sandbox.exec("sudo sleep 302", timeout_ms=500).timed_out
    eventually(lambda: "sleep 301" in commands(sandbox), "the daemon")
    assert "sleep 302" not in commands(sandbox)


def test_a_root_shell_has_a_terminal_of_the_right_size_and_job_control(sandbox):
    with closing(sandbox.terminal(command="sudo -i; echo left with $?", cols=101, rows=31)) as terminal:
        read_until(terminal, b"# ")
        terminal.write("stty size; sleep 300\n")
        read_until(terminal, b"31 101")
        eventually(lambda: "sleep 300" in commands(sandbox), "the job")
        terminal.write(b"\x03")
        eventually(lambda: "sleep 300" not in commands(sandbox), "the job to end")
        terminal.write("exit $((40 + $(id -u)))\n")
        read_until(terminal, b"left with 40")


@pytest.mark.only_on("gvisor", "microvm", reason="a container has only its image's sudo")
def test_an_image_without_sudo_gets_one(sandbox):
    output(sandbox, "rm /usr/bin/sudo", user="root")
    sandbox.stop()
    sandbox.restart()
    assert output(sandbox, "sudo id -u") == "0"
