"""For each row of working methods, a script that calls them all and checks what they did.

A script takes fixtures by name. Only calls that are written in this file count, so none here may expect an error.
"""

import io
import socket
import tarfile
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from PIL import Image
from withruntime import Sandbox

from compat.input_page import InputPage
from support.checks import eventually, output, read_until, settles, until_file
from support.desktop import create_desktop
from support.http import Http
from support.previews import PORT, Visitor, rest, start_app
from support.receivers import receiving

SCRIPTS = {}


def covers(*rows):
    def register(script):
        SCRIPTS[rows] = script
        return script

    return register


def ids(items):
    return [item["id"] if isinstance(item, dict) else item.id for item in items]


def moment(text):
    return datetime.fromisoformat(text)


@covers("runtime", "runtime.limits", "runtime.events", "runtime.audit")
def account(runtime, sandbox):
    assert runtime.request("GET", "/v1/me")["orgId"] == runtime.me()["orgId"]
    assert runtime.limits.get()["access"] == "full"
    assert [it["resourceId"] for it in runtime.usage()["resources"]] == [sandbox.id]
    eventually(lambda: sandbox.refresh().info["chargedMicros"], "a charge")
    charged = sandbox.delete()["chargedMicros"]
    span = [f"{datetime.now(UTC) + timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}" for days in (-1, 1)]
    assert sum(int(line["chargedMicros"]) for line in runtime.usage_export(*span)["data"]) == charged
    assert runtime.events.list(resource_id=sandbox.id)["data"][-1]["type"] == "sandbox.created"
    assert [it["action"] for it in runtime.audit.list(action="key.")["events"]] == ["key.created"]
    runtime.close()


@covers("runtime.sandboxes", "Sandbox", "Page")
def collection(runtime):
    labels = {"task": "listing"}
    first = runtime.sandboxes.create(name="first", labels=labels)
    second = Sandbox.create(name="second", labels=labels)
    other = runtime.sandboxes.get_or_create("other")
    assert Sandbox.get_or_create("other").id == other.id
    assert (runtime.sandboxes.get(first.id).info["name"], Sandbox.connect(second.id).state) == ("first", "running")
    page = runtime.sandboxes.list(labels=labels, limit=1)
    assert (ids(page.data), ids(page.next_page().data)) == ([first.id], [second.id])
    assert ids(page.to_list()) == [first.id, second.id]
    assert runtime.sandboxes.stop_all(labels=labels) == {"stopped": [first.id, second.id], "failed": []}
    assert runtime.sandboxes.delete_all(labels=labels) == {"deleted": [first.id, second.id], "failed": []}
    assert runtime.sandboxes.delete(other.id)["status"] == "deleted"
    assert not runtime.sandboxes.list().data


@covers("sandbox", "Process", "Terminal", "PortForward")
def machine(runtime, sandbox):
    assert sandbox.exec("echo kept | tee note").stdout == "kept\n"
    assert [event["type"] for event in sandbox.exec_stream("echo one")] == ["start", "stdout", "exit"]

    process = sandbox.spawn("read -r word; stty size; echo $word; sleep 600", pty={}, output_encoding="base64")
    assert process.id in ids(sandbox.processes())
    process.resize(100, 30)
    sandbox.process(process.id).write("heard\n")
    eventually(lambda: process.refresh()["outputBytes"] == len(b"heard\r\n30 100\r\nheard\r\n"), "output")
    process.kill()
    assert process.wait().exit_code == -15
    assert "".join(event.get("data", "") for event in process.output()) == "heard\r\n30 100\r\nheard\r\n"
    assert b"".join(event.get("data", b"") for event in process.output_bytes()) == b"heard\r\n30 100\r\nheard\r\n"

    terminal = sandbox.terminal(command="read -r; stty size")
    terminal.resize(90, 20)
    terminal.write("\n")
    read_until(terminal, b"20 90")
    while terminal.recv() is not None:
        pass
    assert terminal.exit_code == 0
    terminal.close()

    forward = start_app(sandbox).forward_port(PORT, local_port=0)
    with socket.create_connection(("127.0.0.1", forward.local_port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert b"The app" in rest(connection)
    forward.close()

    assert output(sandbox.fork(), "cat note") == "kept"
    assert sandbox.snapshot(mode="disk")["state"] == "ready"
    assert sandbox.pause().wait_for("paused").state == "paused"
    assert sandbox.wake().state == "running"
    assert sandbox.stop().state == "stopped"
    assert sandbox.restart().state == "running"
    assert sandbox.resize(vcpu=1).info["vcpu"] == 1
    assert sandbox.set_retention(3).info["retentionDays"] == 3

    end = moment(sandbox.update(timeout_seconds=900).info["endsAt"])
    assert moment(sandbox.extend(60).info["endsAt"]) == end + timedelta(seconds=60)
    sandbox.keep_alive(margin_seconds=3600)
    later = end + timedelta(seconds=2000)
    eventually(lambda: moment(runtime.sandboxes.get(sandbox.id).info["endsAt"]) > later, "the extension")
    sandbox.stop_keep_alive()
    assert sandbox.refresh().state == "running"
    assert sandbox.delete()["status"] == "deleted"


@covers("sandbox.files", "sandbox.files.watches", "WatchHandle")
def files(sandbox, tmp_path):
    files = sandbox.files
    files.mkdir("/workspace/a/b")
    files.write("/workspace/a/b/one.txt", "één")
    assert files.read_text("/workspace/a/b/one.txt") == "één"
    files.rename("/workspace/a/b/one.txt", "/workspace/a/two.txt")
    assert files.read("/workspace/a/two.txt") == b"".join(files.read_stream("/workspace/a/two.txt")) == "één".encode()
    assert files.stat("/workspace/a/two.txt")["size"] == 5
    assert [entry["name"] for entry in files.list("/workspace/a")] == ["b", "two.txt"]
    assert [entry["path"] for entry in files.glob("**/*.txt")] == ["/workspace/a/two.txt"]

    archive = files.archive("/workspace/a")
    with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
        assert "two.txt" in packed.getnames()
    files.unarchive("/workspace/copy", archive)
    files.download("/workspace/copy", str(tmp_path / "copy"))
    files.upload(str(tmp_path / "copy"), "/workspace/back")
    assert output(sandbox, "cat back/two.txt") == "één"
    assert files.remove("/workspace/back", recursive=True)
    assert not files.exists("/workspace/back")

    urlopen(Request(files.upload_url("/workspace/linked")["url"], b"by link", method="PUT")).close()
    link = files.download_url("/workspace/linked")["url"]
    assert urlopen(link).read() == b"by link"
    files.revoke_links()
    assert Http(link).get(urlsplit(link).path).status == 410

    polled, followed = files.watch("/workspace/a"), files.watches.start("/workspace/a")
    assert set(ids(files.watches.list())) == {polled.id, followed.id}
    output(sandbox, "mkdir a/new")
    for event in [eventually(lambda: polled.get_new_events(1000), "an event")[0], next(followed.events())]:
        assert (event["type"], event["path"], event["isDir"]) == ("create", "/workspace/a/new", True)
    assert polled.stop()
    assert files.watches.stop(followed.id)


@covers("sandbox.interpreter", "sandbox.interpreter.contexts")
def interpreter(sandbox):
    interpreter, contexts = sandbox.interpreter, sandbox.interpreter.contexts
    own = contexts.create(language="python", cwd="/tmp")["id"]
    assert own in ids(contexts.list())
    assert interpreter.run("x = 6 * 7\nx", context=own)["results"][0]["data"]["text/plain"] == "42"

    large = "class Page:\n def _repr_html_(self): return 'x' * 2_000_000\nPage()"
    assert (
        interpreter.result(interpreter.run(large, context=own)["results"][0]["refs"]["text/html"]) == b"x" * 2_000_000
    )

    interrupted = []
    endless = "import time\nprint('begun', flush=True)\ntime.sleep(600)"
    cell = interpreter.run(endless, context=own, on_stdout=lambda _: interrupted.append(contexts.interrupt(own)))
    assert (interrupted[0], cell["status"]) == (True, "interrupted")
    contexts.restart(own)
    assert interpreter.run("x", context=own)["error"]["name"] == "NameError"
    assert contexts.remove(own)
    assert own not in ids(contexts.list())


@covers("sandbox.desktop")
def desktop(runtime):
    sandbox = create_desktop(runtime)
    desktop = sandbox.desktop
    assert desktop.start(width=1024, height=768)["streamUrl"]
    assert Image.open(io.BytesIO(desktop.screenshot())).size == (1024, 768)
    desktop.launch(["sh", "-c", "echo $DISPLAY >/tmp/part && mv /tmp/part /tmp/launched"])
    assert output(sandbox, f"{until_file('/tmp/launched')}; cat /tmp/launched").startswith(":")

    page = InputPage(sandbox)
    desktop.open(page.URL)
    desktop.focus(page.window()["id"])
    assert any("Listening" in window["title"] for window in desktop.windows())
    desktop.move(300, 400)
    assert (desktop.cursor()["x"], desktop.cursor()["y"]) == (300, 400)
    desktop.click(500, 400)
    page.saw("click 0")
    desktop.type("hi")
    desktop.press("Return")
    page.saw("keydown h", "keydown i", "keydown Enter")
    desktop.double_click(400, 500)
    page.saw("dblclick 0")
    desktop.right_click(600, 500)
    page.saw("contextmenu 2")
    desktop.mouse_down("middle")
    page.saw("mousedown 1")
    desktop.mouse_up("middle")
    page.saw("mouseup 1")
    desktop.drag((300, 400), (700, 600))
    page.saw("mousedown 0", "mouseup 0")
    assert (desktop.cursor()["x"], desktop.cursor()["y"]) == (700, 600)
    desktop.scroll(1)
    page.saw("wheel down")
    assert desktop.stop()["ok"]


@covers("sandbox.previews", "sandbox.network", "sandbox.metrics")
def reach(server, sandbox):
    previews, network = start_app(sandbox).previews, sandbox.network
    first = Visitor(server.url, previews.create(PORT))
    assert first.get().status == Visitor(server.url, previews.get(PORT)).get().status == 200
    assert [preview["port"] for preview in previews.list()] == [PORT]
    second = Visitor(server.url, previews.rotate(PORT))
    assert (first.get().status, second.get().status) == (401, 200)
    previews.delete(PORT)
    assert second.get().status == 404

    network.set(internet=True, allow=["example.com"])
    assert (network.get()["allow"], network.get()["enforced"]) == (["example.com"], True)
    assert network.off()["internet"] is False
    assert network.on()["internet"] is True

    assert eventually(lambda: sandbox.metrics("15m")["points"], "a sample")[0]["memoryBytes"] > 0


@covers("runtime.snapshots", "runtime.volumes")
def storage(runtime, sandbox):
    snapshots, volumes = runtime.snapshots, runtime.volumes
    output(sandbox, "echo kept >note")
    snapshot = snapshots.create(sandbox.id, mode="disk")["id"]
    snapshots.update(snapshot, name="named")
    assert ids(snapshots.list(name="named")) == [snapshot]
    assert snapshots.extend(snapshot, 9)["retentionDays"] == 9

    volume = volumes.create(64, name="data")["id"]
    assert ids(volumes.list(name="data")) == [volume]
    copy = runtime.sandboxes.create(snapshot=snapshot, volumes=[{"volume_id": volume, "path": "/data"}])
    assert output(copy, "cp note /data && cat /data/note") == "kept"
    assert volumes.get(volume)["attachments"][0]["sandboxId"] == copy.id
    copy.delete()
    volumes.delete(volume)
    snapshots.delete(snapshot)
    settles(lambda: (volumes.get(volume)["state"], snapshots.get(snapshot)["state"]), ("deleted", "deleted"))


@covers("runtime.images", "runtime.images.registries")
def images(runtime, tmp_path):
    images, lines = runtime.images, []
    assert images.registries.set("registry.example.com", username="robot", password="secret")["username"] == "robot"
    assert [login["registry"] for login in images.registries.list()] == ["registry.example.com"]
    assert images.registries.delete("registry.example.com")["deleted"]

    (tmp_path / "app").mkdir()
    (tmp_path / "app/note").write_text("copied")
    context = images.upload_context(str(tmp_path / "app"))["context"]
    first = images.create(name="app", dockerfile="FROM small\nCOPY note /\nRUN echo building", context=context)["id"]
    assert images.follow_logs(first, lines.append)["state"] == images.get(first)["state"] == "ready"
    assert "building" in [line["text"].strip() for line in lines]
    assert [line["text"] for line in images.logs(first)["lines"]] == [line["text"] for line in lines]
    second = images.build(name="app", image="small", poll_seconds=0.05)["id"]
    assert ids(images.versions("app")) == ids(images.list()) == [second, first]
    images.tag(first, "stable")
    assert images.resolve("app:stable")["id"] == first
    assert output(runtime.sandboxes.create(image="app:stable"), "cat /note") == "copied"
    assert images.untag(first, "stable")["tags"] == []
    images.delete("app")
    assert ids(images.list()) == [first]


@covers("runtime.secrets")
def secrets(runtime):
    secrets = runtime.secrets
    placeholder = secrets.set("TOKEN", value="hidden", hosts=["a.example.com", "b.example.com"])["placeholder"]
    assert output(runtime.sandboxes.create(), "echo $TOKEN") == placeholder
    secrets.narrow("TOKEN", hosts=["a.example.com"])
    secrets.scope("TOKEN", {"labels": [{"team": "a"}]})
    [stored] = secrets.list()
    assert (stored["hosts"], stored["only"]) == (["a.example.com"], {"labels": [{"team": "a"}]})
    assert secrets.all() == [secrets.get("TOKEN")] == [{"name": "TOKEN", "sandboxes": stored, "jobs": None}]
    assert secrets.delete("TOKEN")["deleted"]
    assert secrets.list() == []


@covers("runtime.webhooks")
def webhooks(runtime):
    webhooks = runtime.webhooks
    with receiving() as receiver:
        hook = webhooks.create(url=receiver.url, events=["sandbox.stopped"])["id"]
        webhooks.update(hook, description="alerts")
        assert webhooks.get(hook)["description"] == "alerts"
        secret = webhooks.rotate_secret(hook, keep_previous_seconds=0)["secret"]
        delivery = webhooks.test(hook)["id"]
        assert ids(webhooks.deliveries(hook)["data"]) == [delivery]
        assert webhooks.retry(delivery)["attempts"] == 2
        assert [post.event(secret)["type"] for post in receiver.wait(2)] == ["webhook.test"] * 2
        assert ids(webhooks.list()["data"]) == [hook]
        webhooks.delete(hook)
        assert webhooks.list()["data"] == []
