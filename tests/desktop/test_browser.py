"""Chromium on the desktop: a page served in the sandbox is driven, and its server sees the input."""

import shutil
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from support.browser import FLAGS
from support.checks import eventually, output, settles
from support.desktop import GREEN, Form, area_of, create_desktop, picture
from support.patience import patience

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def opened(shared):
    return Form.open(shared, "?a=1&b=$(id);c=--flag")


@pytest.fixture
def form(opened):
    """The form, emptied."""
    opened.sandbox.desktop.click(*opened.field)
    opened.sandbox.desktop.press("ctrl+a BackSpace")
    return opened


def test_the_pages_server_sees_what_is_clicked_and_typed(form):
    text = "Hello, World! --delay 1 $(id) `id` \"'\\ <b>~|{}\nGrüße, ÉTÉ, Привет, 世界 🙂"
    form.type(text)
    assert form.send() == text


def test_a_text_may_have_more_characters_than_the_keyboard_has_keys(form):
    text = "".join(chr(0x4E00 + 7 * index) + "a" * (index % 2) for index in range(300))
    form.type(text)
    assert form.send() == text


def test_keys_and_chords(form):
    desktop = form.sandbox.desktop
    form.type("bcd\r\nx", delay_ms=5)
    desktop.press("BackSpace backspace Home a End shift+e plus / U20AC eacute Enter shift+Left ctrl+x Caps_Lock")
    desktop.type("Case")
    desktop.press("x Caps_Lock x")
    assert form.send() == "abcdE+/€éCaseXx"


def test_the_mouse(form):
    desktop, (x, y) = form.sandbox.desktop, form.pad

    def heard(act, expected):
        before = len(form.seen("mousedown", "mouseup", "dblclick"))
        act()
        events = lambda: form.seen("mousedown", "mouseup", "dblclick")[before:]  # noqa: E731
        settles(lambda: [(it["type"], it["button"], *it["at"]) for it in events()], expected)

    def click(button, *at):
        return [("mousedown", button, *at), ("mouseup", button, *at)]

    heard(lambda: desktop.right_click(x, y), click(2, x, y))
    heard(lambda: desktop.click(button="middle"), click(1, x, y))
    heard(lambda: desktop.double_click(x + 50, y), [*click(0, x + 50, y) * 2, ("dblclick", 0, x + 50, y)])
    there_and_back = [("mousedown", 0, x - 90, y), ("mouseup", 0, x + 90, y + 9)]
    heard(lambda: desktop.drag((x - 90, y), (x + 90, y + 9)), there_and_back)
    heard(lambda: (desktop.move(x, y + 30), desktop.mouse_down()), [("mousedown", 0, x, y + 30)])
    heard(lambda: (desktop.move(x + 20, y), desktop.mouse_up()), [("mouseup", 0, x + 20, y)])

    for dx, dy in (0, 1), (0, -1), (1, 0), (-1, 0):
        desktop.scroll(dy, dx=dx, x=x, y=y)
        settles(lambda: [it["turn"] for it in form.seen("wheel")[-1:]], [[dx, dy]])


def test_the_window_has_the_pages_title(form):
    [window] = form.sandbox.desktop.windows()
    assert (window["title"], window["className"].lower()) == ("Grüße 世界 - Chromium", "chromium")
    assert window["width"] > 1200


def test_the_live_view_shows_the_screen_and_takes_input(form):
    link = form.sandbox.desktop.start()["streamUrl"]
    options = {"executable_path": shutil.which("chromium"), "args": [flag for flag in FLAGS if "debugging" not in flag]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(patience(60_000))
        notice = page.locator("#notice")

        def watch(address):
            page.goto("about:blank")
            page.goto(address)
            left, top = form.corner
            # The picture may be lossy.
            inside = lambda: picture(page.screenshot()).getpixel((left + 20, top + 20))  # noqa: E731
            eventually(lambda: all(abs(a - b) < 12 for a, b in zip(inside(), GREEN, strict=True)), "the pad", 60)

        def type_there(text):
            page.mouse.click(*form.field)
            page.keyboard.type(text)

        watch(f"{link}&view-only")
        type_there("unheard ")
        watch(link)
        assert "token" not in urlsplit(page.url).query
        type_there("Typed live")
        page.mouse.click(*form.button)
        settles(lambda: [it["text"] for it in form.seen("sent")[-1:]], ["Typed live"])

        page.goto(link.partition("#")[0] + "#key=wrong")
        expect(notice).to_contain_text("not for the desktop that is running", timeout=patience(60_000))


def test_chromium_calls_nobody_by_itself(form, owner):
    """The sandbox has no internet, and its log shows every look-up that was refused."""

    def asked_for():
        return {entry["host"] for entry in owner.request("GET", f"/v1/sandboxes/{form.sandbox.id}/network/log")["data"]}

    def titles():
        return [window["title"] for window in form.sandbox.desktop.windows()]

    form.sandbox.desktop.open("http://control.test/")
    eventually(lambda: "control.test" in asked_for(), "the look-up of the page")
    # By default, the error page has Chromium try Google's name servers.
    settles(titles, ["control.test - Chromium"])
    time.sleep(2)
    form.sandbox.desktop.press("ctrl+w")
    settles(titles, ["Grüße 世界 - Chromium"])
    assert asked_for() == {"control.test"}


def test_a_page_lives_on_through_a_pause_a_crash_a_save_and_a_fork(owner, make_server):
    server = make_server(save_after_seconds=1)
    sandbox = create_desktop(server.client(max_retries=4), vcpu=2, idle_pause_seconds=0)
    sandbox.desktop.start()
    form = Form.open(sandbox)
    form.type("one")
    sandbox.pause()
    form.type(" two")
    server.restart()
    form.type(" three")

    sandbox.pause()
    eventually(lambda: sandbox.refresh().info["saved"] or sandbox.info.get("saveError"), "the save", 120)
    assert not sandbox.info.get("saveError")
    form.type(" four")

    [copy] = sandbox.fork(1)
    copied = form.copied_to(copy)
    copied.type(" copy é")
    form.type(" source")
    assert (form.send(), copied.send()) == ("one two three four source", "one two three four copy é")
    assert area_of(GREEN, picture(copy.desktop.screenshot()))[:2] == form.corner

    copy.desktop.stop()
    assert output(copy, "pgrep -c 'chromium|Xtigervnc|jwm' || true") == "0"
