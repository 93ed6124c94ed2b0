"""A model works a page with only the tools."""

import json
from pathlib import Path

import pytest

from support import desktop_page
from support.checks import eventually
from support.desktop import GREEN, PAGE_ORIGIN, area_of, build_desktop_image, picture
from support.mcp_client import connect


@pytest.fixture
def model(server, key, runtime):
    build_desktop_image(runtime)
    with connect(server, key, "stdio", "--image", "desktop", "--memory", "2G", "--no-internet") as connected:
        yield connected


@pytest.mark.timeout(300)
def test_a_model_opens_a_page_and_clicks_types_and_scrolls(model):
    def seen(kind):
        reports = json.loads(model.run(f"curl -fs {PAGE_ORIGIN}/seen"))
        return [report for report in reports if report["type"] == kind]

    def pad():
        [(_, image)] = model.call("screenshot").images
        box = area_of(GREEN, picture(image))
        return box and (box[2] - box[0], box[3] - box[1]) == (600, 160) and box[:2]

    first = model.call("screenshot")
    assert [(kind, picture(image).size) for kind, image in first.images] == [("image/png", (1280, 800))]
    assert "The screen is 1280 by 800 pixels." in first.text
    assert "The user can watch it" in first.text

    model.call("write_file", path="page.py", content=Path(desktop_page.__file__).read_text())
    model.run(f"python3 page.py 3000 >/dev/null 2>&1 & until curl -fso /dev/null {PAGE_ORIGIN}; do sleep 0.1; done")
    assert model.call("open_url", url=PAGE_ORIGIN).images
    left, top = eventually(pad, "the page on the screen", 90)

    def clicked():
        model.call("click", x=left + 10, y=top + 20, button="right")
        return seen("mousedown")

    # Chromium drops input for a moment after it has drawn a page.
    press = eventually(clicked, "a click to arrive", 90)[0]
    assert (press["button"], press["at"]) == (2, [left + 10, top + 20])

    assert model.call("click", x=left + 300, y=top - 160).images
    model.call("type_text", text="wrong", keys="ctrl+a BackSpace")
    assert model.call("type_text", text="Grüße", keys="Tab Return").images
    assert eventually(lambda: seen("sent"), "the form")[0]["text"] == "Grüße"

    model.call("click", x=left + 50, y=top + 50, double=True)
    eventually(lambda: seen("dblclick"), "the double click")
    assert model.call("scroll", x=left + 50, y=top + 50, down=-1).images
    assert eventually(lambda: seen("wheel"), "the wheel")[0]["turn"] == [0, -1]

    assert "(invalid_request)" in model.refusal("click", x=5000, y=0)
    assert "(invalid_request)" in model.refusal("type_text", keys="NoSuchKey")
