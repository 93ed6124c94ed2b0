"""Sandboxes of the `desktop` image."""

import io
import json
import time
import uuid
from pathlib import Path
from typing import Any

from PIL import Image, ImageChops
from withruntime import Runtime, RuntimeAPIError

from support.checks import eventually, output

# The first server on a machine to be asked for the image builds it.
BUILD_SECONDS = 900
PAGE_ORIGIN = "http://localhost:3000"
# Of the page's pad.
GREEN = (0, 160, 80)

Point = tuple[int, int]


def create_desktop(runtime: Runtime, **options: Any) -> Any:
    """A sandbox whose desktop is not started yet. It has no internet unless `network` says so."""
    options = {"image": "desktop", "memory_mib": 2048, "network": {"internet": False}, **options}
    deadline = time.monotonic() + BUILD_SECONDS
    while True:
        try:
            return runtime.sandboxes.create(**options)
        except RuntimeAPIError as error:
            if error.code != "image_building" or time.monotonic() > deadline:
                raise


def build_desktop_image(runtime: Runtime) -> None:
    """For a fixture, so that the build counts towards no test's time-out."""
    create_desktop(runtime).delete()


def picture(encoded: bytes) -> Image.Image:
    return Image.open(io.BytesIO(encoded)).convert("RGB")


def area_of(colour: tuple[int, int, int], image: Image.Image) -> tuple[int, int, int, int] | None:
    """The box around all pixels of this colour."""
    red, green, blue = ImageChops.difference(image, Image.new("RGB", image.size, colour)).split()
    distance = ImageChops.lighter(red, ImageChops.lighter(green, blue))
    return distance.point([255] + [0] * 255).getbbox()


class Form:
    """The page of `desktop_page.py`, open in a sandbox's Chromium. It is found on the screen as an agent would."""

    def __init__(self, sandbox: Any, load: str, corner: Point) -> None:
        self.sandbox, self.load, self.corner = sandbox, load, corner
        left, top = corner
        self.field, self.button, self.pad = (left + 300, top - 160), (left + 300, top - 50), (left + 300, top + 80)

    @classmethod
    def open(cls, sandbox: Any, query: str = "") -> "Form":
        if _reports(sandbox) is None:
            sandbox.files.write("/tmp/desktop_page.py", Path(__file__).with_name("desktop_page.py").read_text())
            sandbox.spawn("python3 /tmp/desktop_page.py 3000")
            eventually(lambda: _reports(sandbox) is not None, "the page's server")
        address = f"{PAGE_ORIGIN}/{uuid.uuid4().hex}{query}"
        sandbox.desktop.open(address)
        loaded = eventually(lambda: [it for it in _reports(sandbox) if it.get("address") == address], address, 90)

        def corner() -> Point | None:
            box = area_of(GREEN, picture(sandbox.desktop.screenshot()))
            return box[:2] if box and (box[2] - box[0], box[3] - box[1]) == (600, 160) else None

        found = eventually(corner, "the page on the screen", 90)
        assert found
        return cls(sandbox, loaded[0]["load"], found)

    def copied_to(self, sandbox: Any) -> "Form":
        return Form(sandbox, self.load, self.corner)

    def seen(self, *types: str) -> list[Any]:
        """What the page's server has heard from this load of the page."""
        return [it for it in _reports(self.sandbox) if it["load"] == self.load and it["type"] in types]

    def type(self, text: str, **options: Any) -> None:
        self.sandbox.desktop.click(*self.field)
        self.sandbox.desktop.press("ctrl+End")
        self.sandbox.desktop.type(text, **options)

    def send(self) -> str:
        """Clicks the button, and returns the text that the page's server gets."""
        before = len(self.seen("sent"))
        self.sandbox.desktop.click(*self.button)
        return str(eventually(lambda: self.seen("sent")[before:], "the form to arrive", 60)[0]["text"])


def _reports(sandbox: Any) -> Any:
    return json.loads(output(sandbox, f"curl -fs {PAGE_ORIGIN}/seen || echo null"))
