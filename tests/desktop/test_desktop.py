"""Starting and stopping, screenshots, windows, programs and the way to the live view. None of it needs Chromium."""

import io
import json
import time
from urllib.parse import urlsplit

import pytest
from PIL import Image

from support.checks import concurrently, eventually, output, refused, settles
from support.desktop import area_of, create_desktop, picture
from support.http import route
from support.money import halted
from support.previews import UPGRADE, Visitor

RED = (255, 0, 0)
SESSION = "pgrep -f '[-]BEsm stint_desktop'"


@pytest.fixture
def api(server, shared, owner_key):
    return server.http(owner_key)


def terminal(sandbox, title, command):
    """Launches a terminal, and returns its window."""
    pid = sandbox.desktop.launch(["st", "-T", title, "-g", "40x8", "-e", "sh", "-c", command])["pid"]
    [window] = eventually(lambda: [it for it in sandbox.desktop.windows() if it["pid"] == pid], "the terminal")
    return window


def read(sandbox, path):
    return output(sandbox, ["sh", "-c", 'cat "$0" 2>/dev/null || true', path])


def state(runtime, sandbox):
    return runtime.request("GET", route(sandbox, "/desktop"))


def test_input_reaches_the_window_with_the_focus_and_a_screenshot_shows_it(shared):
    desktop = shared.desktop
    first = terminal(shared, "first", r"printf '\033[48;2;255;0;0m\033[2J'; cat >/tmp/first")
    second = terminal(shared, "second", "cat >/tmp/second")
    assert (first["title"], first["className"], first["id"].isdigit()) == ("first", "st-256color", True)

    for window, text in (first, "Grüße $(id)\n"), (second, "two\n"), (first, "again\n"):
        desktop.focus(window["id"])
        desktop.type(text)
    settles(lambda: (read(shared, "/tmp/first"), read(shared, "/tmp/second")), ("Grüße $(id)\nagain", "two"))
    x, y, border = first["x"], first["y"], 2
    box = (x + border, y + border, x + first["width"] - border, y + first["height"] - border)
    settles(lambda: area_of(RED, picture(desktop.screenshot())), box)

    for window in first, second:
        desktop.focus(window["id"])
        desktop.press("ctrl+d")
    settles(desktop.windows, [])


def test_screenshots_come_in_two_formats(shared, api):
    for name in "png", "jpeg":
        reply = api.get(route(shared, "/desktop/screenshot"), format=name)
        image = Image.open(io.BytesIO(reply.body))
        assert (reply.headers["Content-Type"], image.format, image.size) == (f"image/{name}", name.upper(), (1280, 800))
    rough, fine = (len(shared.desktop.screenshot(format="jpeg", quality=quality)) for quality in (1, 100))
    assert rough < fine
    for query in {"format": "gif"}, {"quality": 0}, {"quality": 101}:
        api.get(route(shared, "/desktop/screenshot"), **query).error(400, "invalid_request")


def test_a_launch_gets_its_words_and_the_sandboxs_variables_as_they_are(shared):
    words = ["$(id)", "a b", "--", "", "é\n;"]
    shared.update(env={"ADDED": "later"})
    program = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ), os.getuid()], open('argv', 'w'))"
    shared.desktop.launch(["python3", "-c", program, *words])
    argv, env, uid = json.loads(eventually(lambda: read(shared, "/workspace/argv"), "the program"))
    assert (argv, env["DISPLAY"], env["ADDED"], uid) == (words, ":0", "later", 1000)


def test_a_retried_action_happens_once(shared, api):
    def launch(word, key):
        action = {"action": "launch", "argv": ["sh", "-c", f"echo {word} >>/tmp/launched"]}
        return api.post(route(shared, "/desktop:act"), action, once=key).ok()["pid"]

    assert launch("once", "first") == launch("once", "first") != launch("other", "second")
    settles(lambda: sorted(read(shared, "/tmp/launched").split()), ["once", "other"])


def test_a_bad_action_is_refused_with_its_field_and_does_nothing(shared, api):
    shared.desktop.move(1279, 799)
    for field, action in [
        ("x, y", {"action": "move", "x": 1280, "y": 0}),
        ("x, y", {"action": "click", "x": 0, "y": 800}),
        ("body", {"action": "move", "x": -1, "y": 0}),
        ("body", {"action": "move", "x": 1, "y": 1, "z": 1}),
        ("body", {"action": "click", "button": "fourth"}),
        ("action", {"action": "dance"}),
        ("x", {"action": "click", "x": 1}),
        ("to", {"action": "drag", "from": [1, 1], "to": [1, 5000]}),
        ("dy", {"action": "scroll", "dy": 1001}),
        ("text", {"action": "type", "text": "a" * 10_001}),
        ("text", {"action": "type", "text": "\0"}),
        ("delayMs", {"action": "type", "text": "a" * 61, "delayMs": 1000}),
        ("keys", {"action": "key", "keys": " "}),
        ("keys", {"action": "key", "keys": "ctrl+"}),
        ("keys", {"action": "key", "keys": "a mousemove 1 1"}),
        ("windowId", {"action": "focus", "windowId": "1"}),
        ("url", {"action": "open", "url": "--version"}),
        ("url", {"action": "open", "url": "http://localhost/\n"}),
        ("argv", {"action": "launch", "argv": []}),
        ("argv", {"action": "launch", "argv": ["no-such-program"]}),
    ]:
        error = api.post(route(shared, "/desktop:act"), action).error(400, "invalid_request")
        assert error["details"]["issues"][0]["path"] == field, error
    assert shared.desktop.cursor() == {"ok": True, "x": 1279, "y": 799}


def test_the_live_view_needs_the_token_and_the_key(server, shared):
    shared.previews.create(6080, visibility="public")
    started = shared.desktop.start()
    assert started["preview"]["visibility"] == "private"
    visitor, key = Visitor(server.url, started["preview"]), urlsplit(started["streamUrl"]).fragment
    assert (visitor.get("/", {}).status, visitor.get("/").status) == (401, 200)

    def greeting(query):
        headers = {**UPGRADE, "Sec-WebSocket-Key": "A" * 22 + "==", "Sec-WebSocket-Version": "13"}
        with visitor.connection(f"/socket?{query}", headers, b"\r\n\r\n") as socket:
            return socket.makefile("rb").read(4)

    closed_for_the_key = b"\x88\x02" + (4001).to_bytes(2)
    assert [greeting(query) for query in (key, "", key + "x")] == [b"\x82\x0cRF", *[closed_for_the_key] * 2]

    listening = output(shared, "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == \"0A\" { print $2 }'").split()
    # Port 1 is the guest's own, where it has a wire.
    assert [address for address in listening if not address.endswith(":0001")] == [f"0100007F:{6080:04X}"]


def test_only_the_sandboxs_own_key_reaches_its_desktop(server, shared, api, http):
    for path in "/desktop", "/desktop/screenshot":
        assert (api.get(route(shared, path)).status, http.get(route(shared, path)).status) == (200, 404)
    for path, body in ("/desktop:start", {}), ("/desktop:act", {"action": "cursor"}):
        assert [who.post(route(shared, path), body).status for who in (api, http)] == [200, 404]


def test_an_image_without_a_desktop_says_what_to_do(runtime, sandbox):
    for call in sandbox.desktop.start, sandbox.desktop.cursor, sandbox.desktop.screenshot, sandbox.desktop.stop:
        with refused(409, "desktop_not_installed") as error:
            call()
        assert "`desktop`" in error.value.hint
    assert state(runtime, sandbox) == {"state": "not_installed"}
    assert sandbox.previews.list() == []


@pytest.mark.timeout(240)
def test_starting_and_stopping(owner):
    sandbox = create_desktop(owner, idle_pause_seconds=0)
    desktop = sandbox.desktop
    with refused(409, "desktop_not_running"):
        desktop.screenshot()
    for size in {"width": 319}, {"height": 2161}:
        with refused(400, "invalid_request"):
            desktop.start(**size)

    starts = concurrently(3, lambda _: desktop.start(width=640, height=480))
    again = desktop.start()
    assert {(it["size"], it["display"]) for it in [*starts, again]} == {("640x480", ":0")}
    assert len(output(sandbox, "pgrep Xtigervnc").split()) == 1
    assert state(owner, sandbox) == {"state": "running", "width": 640, "height": 480}

    desktop.launch(["sh", "-c", "setsid sleep 1001 & sleep 1002"])
    eventually(lambda: output(sandbox, "pgrep -c sleep || true") == "2", "the programs")
    assert desktop.stop()["ok"]
    assert output(sandbox, "pgrep -c 'sleep|Xtigervnc|jwm' || true") == "0"
    assert (state(owner, sandbox), sandbox.previews.list()) == ({"state": "stopped"}, [])
    assert desktop.stop()["ok"]

    assert urlsplit(desktop.start(width=800)["streamUrl"]).fragment != urlsplit(again["streamUrl"]).fragment
    assert picture(desktop.screenshot()).size == (800, 800)

    # Whatever ends it, it can be started again.
    for end in f"kill -9 $({SESSION})", "kill -9 $(pgrep Xtigervnc)", None:
        if end:
            output(sandbox, end)
        else:
            sandbox.stop()
            sandbox.restart()
        settles(lambda: output(sandbox, "pgrep -c 'Xtigervnc|jwm' || true"), "0")
        settles(lambda: state(owner, sandbox), {"state": "stopped"})
        desktop.start()
        assert desktop.windows() == []


def test_a_start_says_that_the_live_views_port_is_taken(owner):
    sandbox = create_desktop(owner)
    other = sandbox.spawn("exec python3 -m http.server 6080")
    eventually(lambda: sandbox.exec("curl -s localhost:6080").exit_code == 0, "the other server")
    with refused(502, "desktop_failed") as error:
        sandbox.desktop.start()
    assert "port 6080" in error.value.message
    assert sandbox.previews.list() == []
    other.kill()
    other.wait()
    assert sandbox.desktop.start()["ok"]


def test_an_unused_desktop_pauses_and_asking_after_it_wakes_nothing(owner):
    sandbox, idle = create_desktop(owner), 3
    sandbox.desktop.start()
    # Without a wake, a pause between two actions would fail the second.
    sandbox.update(idle_pause_seconds=idle, auto_wake=False)
    until = time.monotonic() + 2 * idle
    while time.monotonic() < until:
        time.sleep(0.5)
        sandbox.desktop.cursor()
    assert halted(sandbox) == ("paused", "idle")

    # Asking takes some CPU, which only this mode never counts.
    sandbox.update(auto_wake=True, idle_mode="requests")
    assert picture(sandbox.desktop.screenshot()).size == (1280, 800)
    settles(lambda: state(owner, sandbox), {"state": "unknown"})
    assert halted(sandbox) == ("paused", "idle")


@pytest.mark.only_on("container", reason="Which image a name stands for is the server's choice alone.")
def test_an_image_can_be_built_on_the_desktop_and_can_take_its_name(owner, runtime):
    runtime.images.build(name="desktop", dockerfile="FROM desktop\nRUN echo own >/etc/mark\n", cache=False)
    own = create_desktop(runtime)
    assert (output(own, "cat /etc/mark"), own.desktop.start()["ok"]) == ("own", True)
    assert create_desktop(owner).exec("cat /etc/mark").exit_code == 1
