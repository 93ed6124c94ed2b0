"""Programs written for Daytona, with only their import changed."""

import asyncio
import base64
import io

import PIL.Image
import pytest
from withruntime import daytona as api
from withruntime.daytona import CreateSandboxFromSnapshotParams as Params
from withruntime.daytona import Daytona, PtySize, SessionExecuteRequest

from compat.input_page import InputPage
from support.checks import settles
from support.desktop import build_desktop_image
from support.previews import PORT, Visitor, start_app


@pytest.fixture
def daytona(key, monkeypatch):
    """Given its key as Daytona's users give theirs."""
    monkeypatch.delenv("RUNTIME_API_KEY")
    return Daytona(api.DaytonaConfig(api_key=key))


def said(sandbox, command, **options):
    response = sandbox.process.exec(command, **options)
    assert response.exit_code == 0, response
    return response.result.strip()


def test_an_agent_changes_a_repository(daytona):
    sandbox = daytona.create(Params(env_vars={"STAGE": "test"}))
    fs, git = sandbox.fs, sandbox.git
    assert (sandbox.cpu, sandbox.memory, sandbox.disk, sandbox.auto_stop_interval) == (1, 1, 3, 15)
    hello = "import os, sys; print('Hello', sys.argv[1], os.environ['STAGE'])"
    assert sandbox.process.code_run(hello, api.CodeRunParams(argv=["World"])).result == "Hello World test\n"

    said(sandbox, "git init --quiet --bare --initial-branch main /tmp/origin")
    git.clone("/tmp/origin", "/home/daytona/app")
    fs.create_folder("app/src", "755")
    sources = {"src/sums.py": b"def add(a, b): return a - b  # TODO\n", "check": b"#!/bin/sh\ncd src\n"}
    sources["check"] += b"python3 -Bc 'import sums; assert sums.add(2, 3) == 5'\n"
    fs.upload_files([api.FileUpload(data, f"app/{name}") for name, data in sources.items()])
    fs.set_file_permissions("app/check", mode="755")
    failed = sandbox.process.exec("./check", cwd="app")
    assert (failed.exit_code, failed.result.splitlines()[-1]) == (1, "AssertionError")

    assert [(it.file, it.line) for it in fs.find_files("app/src", "TODO")] == [("/workspace/app/src/sums.py", 1)]
    assert fs.search_files("app", "*.py").files == ["/workspace/app/src/sums.py"]
    assert fs.replace_in_files(["app/src/sums.py"], "a - b  # TODO", "a + b")[0].success
    said(sandbox, "./check", cwd="/home/daytona/app")
    fs.move_files("app/check", "app/test")
    assert [(it.name, it.is_dir) for it in fs.list_files("app")] == [(".git", True), ("src", True), ("test", False)]
    assert fs.get_file_info("app/test").permissions == "0755"

    git.add("app", ["."])
    assert [it["name"] for it in git.status("app").file_status] == ["src/sums.py", "test"]
    commit = git.commit("app", "Add sums", "Agent", "agent@example.com")
    git.push("app")
    assert said(sandbox, "git -C /tmp/origin rev-parse main") == commit.sha
    assert fs.download_file("app/src/sums.py") == b"def add(a, b): return a + b\n"
    fs.delete_file("app/src", recursive=True)
    with pytest.raises(api.DaytonaFileNotFoundError):
        fs.download_file("app/src/sums.py")
    with pytest.raises(api.DaytonaProcessExecutionTimeoutError):
        sandbox.process.exec("sleep 600", timeout=1)


def test_sessions_terminals_and_previews(server, daytona):
    sandbox = daytona.create()
    process = sandbox.process
    process.create_session("work")
    process.execute_session_command("work", SessionExecuteRequest("cd /tmp && export WORD=kept"))
    done = process.execute_session_command("work", SessionExecuteRequest("echo $PWD $WORD; echo wrong >&2; false"))
    assert (done.stdout, done.stderr, done.exit_code) == ("/tmp kept\n", "wrong\n", 1)
    asking = process.execute_session_command("work", SessionExecuteRequest("read -r a; echo got $a", run_async=True))
    process.send_session_command_input("work", asking.cmd_id, "yes\n")
    assert process.get_session_command_logs("work", asking.cmd_id).stdout == "got yes\n"
    later = daytona.get(sandbox.id).process
    assert later.execute_session_command("work", SessionExecuteRequest("echo $WORD")).stdout == "kept\n"
    later.delete_session("work")

    process.create_pty_session("shell", pty_size=PtySize(rows=24, cols=80)).disconnect()
    assert [(it.id, it.active) for it in later.list_pty_sessions()] == [("shell", True)]
    terminal, screen = later.connect_pty_session("shell"), []
    terminal.resize(PtySize(rows=40, cols=120))
    terminal.send_input("stty size; exit 3\n")
    assert terminal.wait(screen.append).exit_code == 3
    assert b"40 120" in b"".join(screen)
    process.create_pty_session("doomed").kill()
    settles(lambda: [(it.id, it.active) for it in process.list_pty_sessions()], [("shell", False)])

    start_app(sandbox.withruntime)
    visitor = Visitor(server.url, vars(sandbox.get_preview_link(PORT)))
    assert (visitor.get().status, visitor.get(headers={}).status) == (200, 401)
    sandbox.set_public(True)
    assert visitor.get(headers={}).status == 200


def test_lifecycle_forks_and_snapshots(daytona):
    sandbox = daytona.create(Params(name="home", labels={"user": "ada"}, auto_delete_interval=2 * 24 * 60))
    native = sandbox.withruntime
    sandbox.set_autostop_interval(30)
    sandbox.set_labels({"user": "grace"})
    assert (native.info["retentionDays"], daytona.get("home").auto_stop_interval) == (2, 30)
    sandbox.update_network_settings(domain_allow_list="example.com", network_allow_list="192.0.2.0/24")
    assert sorted(native.network.get()["allow"]) == ["192.0.2.0/24", "example.com"]

    said(sandbox, "echo kept >note")
    daytona.stop(sandbox)
    sandbox.wait_for_sandbox_stop()
    [found] = daytona.list(api.ListSandboxesQuery(labels={"user": "grace"}, states=["stopped"]))
    daytona.start(found)
    assert (found.id, found.state) == (sandbox.id, api.SandboxState.STARTED)

    sandbox.create_snapshot("prepared")
    assert said(sandbox.fork(name="copy"), "cat note") == "kept"
    assert said(daytona.create(Params(snapshot="prepared")), "cat note") == "kept"


def test_a_time_to_live_is_renewed_by_use(daytona):
    sandbox = daytona.create(Params(ttl_minutes=120, auto_stop_interval=20))
    first = sandbox.withruntime.info["endsAt"]
    sandbox.set_autostop_interval(60)
    assert sandbox.withruntime.refresh().info["endsAt"] > first
    sandbox.delete()


def test_delete_only_stops_unless_a_label_says_more(daytona, runtime):
    daytona.create(Params(name="kept")).delete()
    daytona.create(Params(name="gone", labels={"stint.deleteAfterStopSeconds": "1"})).delete()
    settles(lambda: [(it.name, it.state) for it in daytona.list()], [("kept", api.SandboxState.DESTROYED)])
    assert daytona.create(Params(name="gone")).name == "gone"
    with pytest.raises(api.DaytonaConflictError):
        daytona.create(Params(name="kept"))
    with pytest.raises(api.DaytonaBadRequestError, match="deleteAfterStopSeconds"):
        daytona.create(Params(labels={"stint.deleteAfterStopSeconds": "soon"}))
    fields = {"labels": {"stint.deleteAfterStopSeconds": "1"}, "deleteAfterStopSeconds": 0}
    assert runtime.request("POST", "/v1/sandboxes", body=fields)["deleteAfterStopSeconds"] == 0


def test_images_and_volumes(daytona, runtime, tmp_path):
    (tmp_path / "settings").write_text("from the image")
    image = api.Image.base("small").env({"MODE": "fast"}).add_local_file(tmp_path / "settings", "/etc/settings")
    logs = []
    made = daytona.snapshot.create(
        api.CreateSnapshotParams(name="tools", image=image.run_commands("echo building")), on_logs=logs.append
    )
    assert (made.state, daytona.snapshot.list().items) == ("active", [made])
    assert "building\n" in logs

    runtime.volumes.create(64, name="data")
    volume = daytona.volume.get("data")
    writer = daytona.create(Params(snapshot="tools", volumes=[api.VolumeMount(volume.id, "/data")]))
    said(writer, "echo $MODE $(cat /etc/settings) >/data/result")
    writer.delete()
    pulled = api.CreateSandboxFromImageParams(
        image="small", resources=api.Resources(cpu=2), volumes=[api.VolumeMount("data", "/mnt/data")]
    )
    reader = daytona.create(pulled, on_snapshot_create_logs=logs.append)
    assert (reader.cpu, said(reader, "cat /mnt/data/result")) == (2, "fast from the image")
    reader.delete()
    daytona.volume.delete(volume)
    daytona.snapshot.delete("tools")
    settles(daytona.volume.list, [])
    with pytest.raises(api.DaytonaNotFoundError):
        daytona.create(Params(snapshot="tools"))


def test_the_code_interpreter(daytona):
    plain, with_env = (daytona.create(Params(env_vars=env)).code_interpreter for env in [None, {"UNIT": "kg"}])
    assert with_env.run_code("import os; print(os.environ['UNIT'])").stdout == "kg\n"
    plain.run_code("counter = 41")
    printed, errors = [], []
    result = plain.run_code("print(counter + 1); 1 / 0", on_stdout=printed.append, on_error=errors.append)
    assert ("".join(it.output for it in printed), result.error.name) == ("42\n", "ZeroDivisionError")
    assert errors == [result.error]
    context = plain.create_context("/tmp")
    assert context in plain.list_contexts()
    assert plain.run_code("counter", context=context).error.name == "NameError"
    plain.delete_context(context)
    assert context not in plain.list_contexts()


@pytest.fixture
def desktop_image(runtime):
    build_desktop_image(runtime)


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("desktop_image")
def test_computer_use(daytona):
    assert daytona.create().computer_use.get_status().status == "inactive"
    machine = {"image": "desktop", "vcpu": 2, "memory_mib": 2048}
    sandbox = daytona.create(Params(network_block_all=True), runtime_create=machine)
    computer = sandbox.computer_use
    assert computer.get_status().status == "inactive"
    computer.start()
    assert computer.get_status().status == "active"

    page = InputPage(sandbox.withruntime)
    sandbox.withruntime.desktop.open(page.URL)
    shown = page.window()
    assert int(shown["id"]) in [window.id for window in computer.display.get_windows().windows]
    computer.mouse.click(500, 400)
    page.saw("click 0")
    assert vars(computer.mouse.get_position()) == {"x": 500, "y": 400}
    computer.keyboard.type("ok")
    computer.keyboard.press("pageup")
    computer.keyboard.hotkey("ctrl+enter")
    page.saw("keydown o", "keydown k", "keydown PageUp", "keydown Control", "keydown Enter")
    computer.mouse.scroll(500, 400, "down")
    page.saw("wheel down")
    computer.mouse.scroll(500, 400, "right")
    page.saw("wheel other")

    [display] = computer.display.get_info().displays
    shot = computer.screenshot.take_compressed(api.ScreenshotOptions(fmt="jpeg", quality=60))
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(shot.screenshot)))
    assert (picture.format, picture.size) == ("JPEG", (display.width, display.height))
    with pytest.raises(api.DaytonaError, match="desktop recordings"):
        computer.recording.start()
    computer.stop()
    assert computer.get_status().status == "inactive"


def test_the_async_client_as_another_user():
    async def program():
        async with api.AsyncDaytona() as daytona:
            sandbox = await daytona.create(Params(user="nobody", env_vars={"WORD": "kept"}))
            await sandbox.fs.upload_file(b"first\n", "note")
            assert (await sandbox.process.exec("echo $(whoami) $WORD >>note")).exit_code == 0
            assert await sandbox.fs.download_file("note") == b"first\nnobody kept\n"
            await daytona.delete(sandbox)

    asyncio.run(program())
