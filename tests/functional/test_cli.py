"""The command line, as a person or a script uses it."""

import fcntl
import hashlib
import json
import os
import pty
import random
import select
import signal
import socket
import struct
import subprocess
import termios
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support import host
from support.checks import MIB, commands, eventually, output

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
WAIT = "echo ready; while :; do sleep 0.05; done"


class Cli:
    def __init__(self, binary, **env):
        self.binary = binary
        self.env = {**os.environ, **{name: str(value) for name, value in env.items()}}

    def __call__(self, *arguments, stdin=b"", status=0, **options):
        argv = [self.binary, *arguments]
        done = subprocess.run(argv, env=self.env, input=stdin, capture_output=True, timeout=100, **options)
        assert done.returncode == status, done.stderr
        return done

    def text(self, *arguments, **options):
        return self(*arguments, **options).stdout.decode().strip()

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def complaint(self, *arguments, status=1):
        return self(*arguments, status=status).stderr.decode()

    @contextmanager
    def started(self, *arguments, **streams):
        with subprocess.Popen([self.binary, *arguments], env=self.env, **(streams or PIPES)) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def stint(server, key):
    return Cli(server.binary, STINT_URL=server.url, STINT_KEY=key)


@pytest.fixture
def serverless(server, tmp_path):
    """No server is configured. The shared one has filled the image cache."""
    cli = Cli(server.binary, TMPDIR=tmp_path, STINT_BOUNDARY=server.boundary)
    yield cli
    if os.listdir(tmp_path):
        cli("run", "true")


@pytest.fixture
def warning(runtime):
    """What the commands say on standard error about an emulated sandbox."""
    with runtime.sandboxes.create() as sandbox:
        return f"stint: warning: {sandbox.info['boundaryWarning']}\n".encode() if sandbox.info["emulated"] else b""


def noise(size):
    return random.Random(size).randbytes(size)


def digest(data):
    return hashlib.sha256(data).hexdigest()


def processes_using(directory):
    return [pid for pid in host.pids() if str(directory) in host.read(f"/proc/{pid}/cmdline")]


def test_run_passes_on_streams_and_status_and_deletes_its_sandbox(stint, warning):
    data = noise(3 * MIB)
    done = stint("run", "--", "sh", "-c", r"cat; printf '\377err' >&2; exit 7", stdin=data, status=7)
    assert (digest(done.stdout), done.stderr) == (digest(data), warning + b"\xfferr")
    assert stint.json("ls", "--all") == []


def test_output_that_starts_at_full_speed_is_whole(stint, sandbox):
    for _ in range(5):
        assert len(stint("exec", sandbox.id, "head", "-c", "4M", "/dev/zero").stdout) == 4 * MIB


def test_run_takes_options(stint):
    stint.env["MINE"] = "passed on"
    options = ["-e", "A=b=c", "-e", "MINE", "-u", "root", "-w", "/tmp"]
    assert stint.text("run", *options, "--", "sh", "-c", "echo $A $MINE $(id -u) $PWD") == "b=c passed on 0 /tmp"
    assert stint.text("run", "-n", "cat", stdin=b"unread") == ""
    hog = ["python3", "-c", "b'x' * (300 << 20)"]
    assert "memory" in stint.complaint("run", "-m", "128M", *hog, status=137)
    stint("run", "-m", "1G", *hog)


def test_run_tells_the_kinds_of_failure_apart(stint):
    assert "timed out" in stint.complaint("run", "-t", "1s", "sleep", "60", status=124)
    assert "no-such-program" in stint.complaint("run", "no-such-program", status=127)
    assert "cwd_not_found" in stint.complaint("run", "-w", "/missing", "true", status=125)
    stint("run", "sh", "-c", "kill -TERM $$", status=143)
    assert stint.json("ls", "--all") == []


def test_a_command_may_leave_its_input_unread(stint):
    assert stint.text("run", "head", "-c", "2", stdin=b"ab" * (4 * MIB)) == "ab"


@pytest.mark.parametrize("sig", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1], ids=lambda sig: sig.name)
def test_signals_reach_the_command(stint, sig):
    with stint.started("run", "bash", "-c", f"trap 'echo caught; exit 9' {sig.name}; {WAIT}") as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(sig)
        assert (run.stdout.read(), run.wait()) == (b"caught\n", 9)
    assert stint.json("ls", "--all") == []


def test_repeated_interrupts_end_a_command_that_ignores_them(stint):
    with stint.started("run", "bash", "-c", f"trap '' INT; {WAIT}") as run:
        assert run.stdout.readline() == b"ready\n"
        eventually(lambda: run.send_signal(signal.SIGINT) or run.poll() is not None, "the run to end")
        assert run.returncode == 130
    assert stint.json("ls", "--all") == []


def test_a_closed_pipe_is_no_error(stint, sandbox, warning):
    with stint.started("exec", sandbox.id, "yes") as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
    eventually(lambda: "yes" not in commands(sandbox), "the command to end")

    reader, writer = os.pipe()
    os.close(reader)
    for arguments in (["ls"], ["ls", "--json"], ["completions", "bash"]):
        with stint.started(*arguments, stdout=writer, stderr=subprocess.PIPE) as process:
            assert (process.wait(), process.stderr.read().removeprefix(warning)) == (0, b"")
    os.close(writer)


@contextmanager
def lossy_relay(url, marker):
    """Relays to the server, but hangs up in place of the first reply that holds `marker`."""
    target, lost = urlsplit(url), threading.Event()

    def relay(client):
        with client, socket.create_connection((target.hostname, target.port)) as upstream, suppress(OSError):
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(MIB):
                if source is upstream and marker in data and not lost.is_set():
                    return lost.set()
                (client if source is upstream else upstream).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
    assert lost.is_set()


def test_a_create_whose_reply_is_lost_makes_one_sandbox(stint, server, key):
    with lossy_relay(server.url, b"createdAt") as url:
        made = Cli(server.binary, STINT_URL=url, STINT_KEY=key).text("create")
    assert stint.text("ls", "-q") == made


def test_broken_output_resumes_where_it_ended(server, key, sandbox):
    with lossy_relay(server.url, b"second") as url:
        stint = Cli(server.binary, STINT_URL=url, STINT_KEY=key)
        with stint.started("exec", sandbox.id, "sh", "-c", "echo first; read x; echo sec$x") as process:
            assert process.stdout.readline() == b"first\n"
            assert process.communicate(b"ond\n") == (b"second\n", b"")


def test_run_needs_no_server_and_leaves_nothing(serverless, tmp_path, warning):
    done = serverless("run", "--", "python3", "-c", "print(int(input()) * 7)", stdin=b"6\n")
    assert (done.stdout, done.stderr) == (b"42\n", warning)
    assert (os.listdir(tmp_path), processes_using(tmp_path)) == ([], [])


def test_ctrl_c_purges_the_private_server(serverless, tmp_path, warning):
    with serverless.started("run", "sh", "-c", WAIT, start_new_session=True, **PIPES) as run:
        assert run.stdout.readline() == b"ready\n"
        assert processes_using(tmp_path)
        os.killpg(run.pid, signal.SIGINT)
        assert (run.wait(), run.stderr.read()) == (130, warning)
    assert (os.listdir(tmp_path), processes_using(tmp_path)) == ([], [])


def test_a_run_purges_what_a_killed_one_left_and_spares_a_live_one(serverless, tmp_path):
    with serverless.started("run", "sh", "-c", WAIT) as run:
        assert run.stdout.readline() == b"ready\n"
        live = set(processes_using(tmp_path))
        serverless("run", "true")
        assert live
        assert live == set(processes_using(tmp_path))
    assert len(os.listdir(tmp_path)) == 1
    serverless("run", "true")
    assert (os.listdir(tmp_path), processes_using(tmp_path)) == ([], [])


def test_a_sandbox_through_its_life(stint):
    made = stint.json("create", "--name", "home", "--vcpu", "1", "-m", "1G", "-e", "A=b", "-u", "root", "--idle", "0")
    assert [made[field] for field in ("vcpu", "memoryMiB", "idlePauseSeconds")] == [1, 1024, 0]
    stint("exec", "home", "sh", "-c", "echo $A $USER > kept")
    for command, state in [("pause", "paused"), ("wake", "running"), ("stop", "stopped"), ("restart", "running")]:
        assert [record["state"] for record in stint.json(command, "home")] == [state]
        assert stint.text("ls", "-q", "--state", state) == made["id"]
    for reference in (made["id"], made["id"][:8], "home"):
        assert stint.text("exec", reference, "--", "cat", "kept") == "b root"
    assert "no sandbox" in stint.complaint("rm", made["id"][:2])
    assert "missing" in stint.complaint("rm", "missing", "home")
    assert stint.json("ls", "--all") == []


def test_a_table_keeps_labels_harmless_and_json_keeps_them_exact(stint):
    label = "a\x1b[2J\nb"
    made = stint.text("create", "-l", f"note={label}")
    stint("create")
    header, row = stint.text("ls", "-l", f"note={label}").split("\n")
    assert header.split()[:3] == ["ID", "NAME", "STATE"]
    assert row.startswith(made[:8])
    assert row.endswith(r"note=a\u{1b}[2J\nb")
    assert [record["labels"] for record in stint.json("ls")] == [{"note": label}, {}]


def test_the_server_and_key_come_from_the_environment(server, key):
    sdk = {"RUNTIME_API_URL": server.url, "RUNTIME_API_KEY": key}
    Cli(server.binary, **sdk)("ls")
    refusal = Cli(server.binary, **sdk, STINT_KEY="rtcloud_wrong").complaint("ls")
    assert "unauthorized" in refusal
    assert "rtcloud_wrong" not in refusal
    assert "STINT_KEY" in Cli(server.binary, STINT_URL=server.url).complaint("run", "true", status=125)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert dead in Cli(server.binary, **sdk, STINT_URL=dead).complaint("ls")
        Cli(server.binary, **sdk, http_proxy=dead, HTTP_PROXY=dead, no_proxy="", NO_PROXY="")("ls")


def test_tls_trusts_only_the_given_certificate_under_its_name(make_server, tmp_path, monkeypatch):
    request = "openssl req -x509 -days 1 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    for name in ("ours", "other"):
        subprocess.run([*request.split(), "-out", name, "-keyout", f"{name}.key"], cwd=tmp_path, check=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours"))
    server = make_server(tls_cert=tmp_path / "ours", tls_key=tmp_path / "ours.key")
    stint = Cli(server.binary, STINT_URL=server.url, STINT_KEY=server.key)
    assert "secure" in stint.text("shell", stint.text("create"), "-c", "echo secure")
    for change in ({"SSL_CERT_FILE": tmp_path / "other"}, {"STINT_URL": server.url.replace("127.0.0.1", "localhost")}):
        assert "certificate" in Cli(server.binary, **stint.env | change).complaint("ls")


@pytest.mark.parametrize("size", [0, MIB, 5 * MIB + 1])
def test_cp_copies_a_file_both_ways(stint, sandbox, tmp_path, size):
    source = tmp_path / "a b:c"
    source.write_bytes(noise(size))
    source.chmod(0o700)
    stint("cp", source, f"{sandbox.id}:")
    assert output(sandbox, "stat -c %a 'a b:c'; sha256sum < 'a b:c'").split()[:2] == ["700", digest(noise(size))]
    stint("cp", f"{sandbox.id}:/workspace/a b:c", "back", cwd=tmp_path)
    assert digest((tmp_path / "back").read_bytes()) == digest(noise(size))
    assert (tmp_path / "back").stat().st_mode & 0o777 == 0o700


def tree(root):
    def describe(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and digest(path.read_bytes())

    return {path.relative_to(root): describe(path) for path in root.rglob("*")}


def test_cp_copies_a_directory_both_ways(stint, sandbox, tmp_path):
    source = tmp_path / "project"
    (source / "src/empty").mkdir(parents=True)
    (source / "src" / ("é" * 100)).write_bytes(noise(3 * MIB))
    (source / "link").symlink_to("src")
    stint("cp", source, f"{sandbox.id}:")
    for remote, local, result in [("project", "a", "a"), ("project", "a", "a/project"), ("project/.", "b/", "b")]:
        stint("cp", f"{sandbox.id}:{remote}", local, cwd=tmp_path)
        assert tree(tmp_path / result) == tree(source)
    stint("cp", f"{sandbox.id}:project/link", tmp_path / "followed")
    assert tree(tmp_path / "followed") == tree(source / "src")


def test_cp_does_not_write_through_a_link_from_a_sandbox(stint, sandbox, tmp_path):
    outside, target = tmp_path / "outside", tmp_path / "target"
    outside.mkdir()
    output(sandbox, f"mkdir out; ln -s {outside} out/door")
    stint("cp", f"{sandbox.id}:out", target)
    assert (target / "door").resolve() == outside
    output(sandbox, "rm out/door; mkdir out/door; touch out/door/planted")
    for source in ("out/.", "out/door"):
        assert "door" in stint.complaint("cp", f"{sandbox.id}:{source}", target)
    assert os.listdir(outside) == []


def test_a_failed_cp_says_why_and_keeps_the_target(stint, sandbox, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("old")
    output(sandbox, "echo secret > closed; chmod 0 closed")
    assert "permission_denied" in stint.complaint("cp", f"{sandbox.id}:closed", kept)
    assert "/workspace/missing" in stint.complaint("cp", f"{sandbox.id}:missing", kept)
    assert "SANDBOX:PATH" in stint.complaint("cp", kept, tmp_path / "other")
    assert "permission_denied" in stint.complaint("cp", tmp_path, f"{sandbox.id}:/etc")
    assert tree(tmp_path) == {Path("kept"): digest(b"old")}


def test_shell_is_raw_follows_resizes_and_restores_the_terminal(stint, sandbox):
    ours, theirs = pty.openpty()
    modes, screen = termios.tcgetattr(theirs), bytearray()

    def resize(rows, cols):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, MIB))
        return text in screen

    resize(30, 100)
    script = f"trap 'stty size' WINCH; trap 'exit 5' INT; stty size; {WAIT}"
    with stint.started("shell", sandbox.id, "-c", script, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        eventually(lambda: shows(b"30 100"), "the first size")
        resize(40, 120)
        shell.send_signal(signal.SIGWINCH)
        eventually(lambda: shows(b"40 120"), "the new size")
        os.write(ours, b"\x03")
        assert shell.wait() == 5
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)


def test_shell_reads_a_script_from_a_pipe(stint, sandbox):
    assert "42" in stint.text("shell", sandbox.id, stdin=b"echo $((6 * 7)); exit 3\n", status=3)


def test_completions_work_in_bash(binary):
    ask = "COMP_WORDS=(stint pau); COMP_CWORD=1; _stint stint pau stint; echo $COMPREPLY"
    script = Cli(binary).text("completions", "bash")
    assert subprocess.check_output(["bash"], input=f"{script}\n{ask}", text=True) == "pause\n"
