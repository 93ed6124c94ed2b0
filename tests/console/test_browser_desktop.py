"""A sandbox's desktop, in its page."""

import pytest
from playwright.sync_api import expect

from support.checks import eventually
from support.desktop import build_desktop_image, create_desktop


@pytest.fixture(scope="module")
def site(server):
    """The shared server, which can reach the mirror that the image is built from."""
    with server.client() as runtime:
        build_desktop_image(runtime)
    return server


def test_the_desktop_shows_on_a_click_and_takes_the_mouse_when_asked(console, agent):
    sandbox = create_desktop(agent)
    console.open(f"/sandboxes/{sandbox.id}/desktop")
    expect(console.main).to_contain_text("The desktop is not running")
    console.press("Start the desktop")
    screen = console.page.frame_locator("iframe[title=Desktop]").locator("canvas")
    expect(screen).to_have_attribute("width", "1280")

    console.field("Use its mouse and keyboard").check()
    expect(screen).to_have_attribute("width", "1280")

    def pointer_follows():
        screen.hover(position={"x": 12, "y": 12})
        screen.hover(position={"x": 10, "y": 10})
        return max(sandbox.desktop.cursor()[axis] for axis in "xy") < 50

    eventually(pointer_follows, "the pointer in the corner")

    # A view keeps the sandbox awake, so it ends when the tab is hidden.
    console.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(console.page.locator("iframe")).to_have_count(0)
    sandbox.update(idle_mode="requests", idle_pause_seconds=1)
    expect(console.button("Wake to see its desktop")).to_be_visible()
