"""Programs written for E2B, with only their import changed."""

import asyncio
import base64
import io
from datetime import UTC, datetime, timedelta
from urllib.request import Request, urlopen

import pytest
from PIL import Image
from withruntime import e2b
from withruntime.e2b import FilesystemEventType, FileType, PtySize, Sandbox, SandboxQuery, code_interpreter

from support.checks import eventually, settles
from support.patience import patience
from support.previews import PORT, Visitor, start_app

# A PNG needs no plotting library, and the default image has none.
DRAWING = """
import struct, zlib
class Square:
    def _repr_png_(self):
        def chunk(kind, data):
            return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        header, rows = struct.pack(">IIBBBBB", 2, 2, 8, 0, 0, 0, 0), zlib.compress(bytes([0, total, total] * 2))
        return b"\\x89PNG\\r\\n\\x1a\\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
Square()
"""


def said(sandbox, command, **options):
    return sandbox.commands.run(command, timeout=patience(60), **options).stdout.strip()


def test_an_agent_fixes_a_failing_test():
    with Sandbox.create(envs={"STAGE": "test"}, metadata={"task": "fix"}) as sandbox:
        info = sandbox.get_info()
        assert (info.template_id, info.metadata, info.cpu_count, info.memory_mb) == ("base", {"task": "fix"}, 2, 512)
        sandbox.files.write_files(
            [
                {"path": "/home/user/app/sums.py", "data": "def add(a, b): return a - b\n"},
                {"path": "app/check.py", "data": io.BytesIO(b"import sums\nassert sums.add(2, 3) == 5\nprint('ok')\n")},
            ]
        )
        with pytest.raises(e2b.CommandExitException, match="AssertionError") as failure:
            said(sandbox, "python3 -B check.py", cwd="/home/user/app")
        assert failure.value.exit_code == 1
        sandbox.files.write("app/sums.py", sandbox.files.read("app/sums.py").replace("-", "+"))
        printed = []
        said(sandbox, "python3 -B check.py; echo $STAGE $RUN", cwd="app", envs={"RUN": "2"}, on_stdout=printed.append)
        assert "".join(printed) == "ok\ntest 2\n"

        assert sandbox.files.make_dir("app/old")
        moved = sandbox.files.rename("app/check.py", "app/old/check.py")
        assert (moved.path, moved.owner, moved.permissions) == ("/home/user/app/old/check.py", "user", "-rw-r--r--")
        assert [(it.name, it.type) for it in sandbox.files.list("/home/user")] == [("app", FileType.DIR)]
        assert [it.name for it in sandbox.files.list("app", depth=2)] == ["old", "check.py", "sums.py"]
        sandbox.files.remove("app/old")
        assert not sandbox.files.exists("app/old")
        with pytest.raises(e2b.FileNotFoundException):
            sandbox.files.read("app/old/check.py")

        data = bytes(range(256)) * 10_000
        sandbox.files.write("/home/user/data.bin", data)
        assert b"".join(sandbox.files.read("data.bin", format="stream")) == data
        sandbox.files.write("/etc/app.conf", "mode=1", user="root")
        assert sandbox.files.get_info("/etc/app.conf", user="root").owner == "root"
        assert said(sandbox, "whoami; cat /etc/app.conf", user="root") == "root\nmode=1"
    assert not sandbox.is_running()
    assert not Sandbox.kill(sandbox.sandbox_id)


def test_background_commands_a_terminal_and_a_web_app(server):
    sandbox = Sandbox.create()
    echo = sandbox.commands.run("tr a-z A-Z", background=True, stdin=True, timeout=0)
    sleeper = sandbox.commands.run("sleep 600", background=True, timeout=0)
    other = Sandbox.connect(sandbox.sandbox_id)
    assert {it.pid: it.cmd for it in other.commands.list()} == {echo.pid: "tr", sleeper.pid: "sleep"}
    other.commands.send_stdin(echo.pid, "hello")
    echo.close_stdin()
    assert echo.wait().stdout == "HELLO"
    assert other.commands.kill(sleeper.pid)
    with pytest.raises(e2b.CommandExitException):
        sleeper.wait()
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 600", timeout=1)

    terminal, screen = sandbox.pty.create(PtySize(rows=24, cols=80), timeout=0), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=screen.append)
    assert b"40 120" in b"".join(screen)

    start_app(sandbox.runtime)
    visitor = Visitor(server.url, {"url": f"http://{sandbox.get_public_host(PORT)}", "token": None})
    assert b"The app" in visitor.get("/").body
    # The limit that the docs state: only the first label of this host is Stint's.
    assert sandbox.get_host(PORT) == f"{visitor.host.partition('.')[0]}.runtimehost.com"
    assert eventually(sandbox.get_metrics, "a sample")[0].mem_total == 512 << 20


def test_watching_a_directory_and_signed_links():
    sandbox = Sandbox.create()
    sandbox.files.make_dir("/home/user/inbox")
    with pytest.raises(e2b.InvalidArgumentException, match="not a directory"):
        sandbox.files.watch_dir("/home/user")
    watch, seen = sandbox.files.watch_dir("/home/user/inbox", recursive=True), []
    sandbox.files.write("/home/user/inbox/note.txt", "hello")
    sandbox.files.remove("/home/user/inbox/note.txt")

    def changes():
        seen.extend((event.name, event.type) for event in watch.get_new_events())
        return seen

    settles(changes, [("note.txt", FilesystemEventType[kind]) for kind in ["CREATE", "WRITE", "REMOVE"]])
    watch.stop()

    urlopen(Request(sandbox.upload_url("/home/user/in.csv"), b"1\n2\n", method="PUT")).close()
    said(sandbox, "tac in.csv >out.csv")
    assert urlopen(sandbox.download_url("out.csv", use_signature_expiration=600)).read() == b"2\n1\n"


def test_timeouts_pauses_forks_and_snapshots():
    sandbox = Sandbox.create(timeout=600, metadata={"user": "ada"})
    assert sandbox.get_info().lifecycle.on_timeout == "kill"
    for change, seconds in [(sandbox.set_timeout, 1200), (sandbox.connect, 3000)]:
        asked = datetime.now(UTC) + timedelta(seconds=seconds)
        change(seconds)
        assert abs(sandbox.get_info().end_at - asked) < timedelta(seconds=patience(30))

    waiting = sandbox.commands.run("read -r word; echo $word >heard", background=True, stdin=True)
    assert sandbox.pause()
    paused = Sandbox.list(SandboxQuery(metadata={"user": "ada"}, state=["paused"]))
    assert [info.sandbox_id for info in paused.next_items()] == [sandbox.sandbox_id]
    sandbox = Sandbox.connect(sandbox.sandbox_id, timeout=600)
    assert sandbox.is_running()

    snapshot = sandbox.create_snapshot()
    for word, copy in [("fork", *sandbox.fork()), ("restored", Sandbox.create(snapshot.snapshot_id))]:
        copy.commands.send_stdin(waiting.pid, f"{word}\n")
        assert said(copy, "until [ -s heard ]; do sleep 0.02; done; cat heard") == word
        assert copy.kill()
    assert not sandbox.files.exists("heard")
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_a_template_is_an_image(runtime):
    with pytest.raises(e2b.TemplateException, match="my-app"):
        Sandbox.create("my-app")
    image = runtime.images.build(name="my-app", image="small", env={"FROM": "image"}, poll_seconds=0.05)
    for template in ["team/my-app", image["id"]]:
        with Sandbox.create(template, allow_internet_access=False) as sandbox:
            assert (sandbox.get_info().template_id, said(sandbox, "echo $FROM")) == (template, "image")
            assert not sandbox.runtime.network.get()["internet"]


def test_the_code_interpreter():
    with code_interpreter.Sandbox.create(envs={"UNIT": "kg"}) as sandbox:
        sandbox.files.write("/home/user/weights.csv", "item,weight\na,40\nb,2\n")
        sandbox.run_code("import csv, os\nrows = list(csv.DictReader(open('/home/user/weights.csv')))")
        lines = []
        cell = "total = sum(int(row['weight']) for row in rows)\nprint(len(rows), os.environ['UNIT'])\ntotal"
        execution = sandbox.run_code(cell, on_stdout=lambda message: lines.append(message.line))
        assert (execution.text, execution.logs.stdout, execution.execution_count) == ("42", ["2 kg\n"], 2)
        assert "".join(lines) == "2 kg\n"
        [drawn] = sandbox.run_code(DRAWING).results
        assert Image.open(io.BytesIO(base64.b64decode(drawn.png))).getpixel((1, 1)) == 42
        error = sandbox.run_code("total / 0").error
        assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
        assert "total / 0" in error.traceback
        assert sandbox.run_code("echo $UNIT", language="bash").logs.stdout == ["kg\n"]

        context = sandbox.create_code_context(cwd="/tmp")
        assert context in sandbox.list_code_contexts()
        assert sandbox.run_code("import os\nos.getcwd(), 'total' in dir()", context=context).text == "('/tmp', False)"
        sandbox.restart_code_context(context)
        assert sandbox.run_code("os", context=context).error.name == "NameError"
        sandbox.remove_code_context(context)
        assert context not in sandbox.list_code_contexts()

        # A caller that stops waiting leaves the cell running, and the next one waits for it.
        with pytest.raises(e2b.TimeoutException):
            sandbox.run_code("import time\nwhile not os.path.exists('go'): time.sleep(0.02)\ntotal += 1", timeout=2)
        sandbox.files.write("go", "")
        assert sandbox.run_code("total").text == "43"


def test_the_async_client():
    async def program():
        async with await code_interpreter.AsyncSandbox.create() as sandbox:
            events = asyncio.Queue()
            watch = await sandbox.files.watch_dir("/tmp", events.put_nowait, timeout=0)
            results = await asyncio.gather(*(sandbox.commands.run(f"echo {n} | tee -a /tmp/log") for n in range(4)))
            assert [result.stdout for result in results] == ["0\n", "1\n", "2\n", "3\n"]
            assert (await events.get()).name == "log"
            await watch.stop()
            assert (await sandbox.run_code("sum(map(int, open('/tmp/log')))")).text == "6"

    asyncio.run(program())
