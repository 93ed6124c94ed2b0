"""Previews in a real browser."""

import pytest

from support.browser import browsing
from support.checks import settles
from support.previews import PORT, start_app

WEBSOCKET_OPENS = """new Promise((resolve) => {
    const socket = new WebSocket("%ssocket".replace("http", "ws"));
    socket.onopen = () => resolve(true);
    socket.onerror = () => resolve(false);
})"""
FRAME = """new Promise((resolve) => {
    const frame = Object.assign(document.createElement("iframe"), { src: "%s" });
    frame.onload = () => resolve(true);
    document.body.append(frame);
})"""


@pytest.fixture
def tab(tmp_path):
    with browsing(tmp_path) as opened:
        yield opened


def test_a_slow_wake_shows_a_page_that_ends_on_the_app_with_a_working_websocket(own_server, tab):
    with own_server.client() as runtime:
        sandbox = start_app(runtime.sandboxes.create())
        preview = sandbox.previews.create(PORT)
        sandbox.pause()
        with own_server.suspended("host"):
            tab.go(preview["urlWithToken"])
            settles(tab.title, "Waking up")
        settles(tab.title, "echo: hello")
        assert tab.value("[location.href, document.cookie]") == [preview["url"], ""]

        sandbox.previews.rotate(PORT)
        tab.go(preview["url"])
        settles(tab.title, "This preview is private")


def test_one_preview_can_neither_use_the_cookie_of_another_nor_frame_it_unasked(make_server, tab):
    # Under this domain, unlike under `localhost`, a browser takes the two for one site.
    with make_server(preview_domain="stint.localhost").client() as runtime:
        own, other = (start_app(runtime.sandboxes.create()) for _ in range(2))
        preview, sibling = own.previews.create(PORT), other.previews.create(PORT)
        for visited in preview, sibling:
            tab.go(visited["urlWithToken"])
            settles(lambda: tab.value("[location.href, document.title]"), [visited["url"], "echo: hello"])
            assert tab.value(WEBSOCKET_OPENS % preview["url"]) is (visited is preview)

        def shows_in_frame(*origins):
            own.previews.create(PORT, embed_origins=list(origins))
            assert tab.value(FRAME % preview["urlWithToken"])
            frames = tab.call("Page.getFrameTree")["frameTree"]["childFrames"]
            tab.value("document.querySelector('iframe').remove()")
            return frames[0]["frame"]["url"] == preview["url"]

        assert shows_in_frame(sibling["url"].rstrip("/"))
        assert not shows_in_frame("https://example.com")
