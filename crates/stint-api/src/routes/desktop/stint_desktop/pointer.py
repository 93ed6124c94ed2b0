"""The mouse."""

import time

from Xlib import X
from Xlib.display import Display
from Xlib.ext.xtest import fake_input

from . import Invalid

BUTTONS = {"left": 1, "middle": 2, "right": 3, "wheel up": 4, "wheel down": 5, "wheel left": 6, "wheel right": 7}
# Programs take a jump for no drag at all.
DRAG_STEPS = 12
DRAG_STEP_SECONDS = 0.015
# Chromium takes two clicks with the same time for one.
CLICK_GAP_SECONDS = 0.005


class Pointer:
    def __init__(self, connection: Display) -> None:
        self.connection = connection

    def position(self) -> dict[str, int]:
        found = self.connection.screen().root.query_pointer()
        return {"x": found.root_x, "y": found.root_y}

    def move(self, x: int, y: int) -> None:
        self._check("x, y", x, y)
        fake_input(self.connection, X.MotionNotify, x=x, y=y)

    def hold(self, button: str, *, down: bool) -> None:
        fake_input(self.connection, X.ButtonPress if down else X.ButtonRelease, BUTTONS[button])

    def click(self, button: str, times: int) -> None:
        for _ in range(times):
            self.hold(button, down=True)
            self.hold(button, down=False)
            self._wait(CLICK_GAP_SECONDS)

    def scroll(self, dx: int, dy: int) -> None:
        self.click("wheel down" if dy > 0 else "wheel up", abs(dy))
        self.click("wheel right" if dx > 0 else "wheel left", abs(dx))

    def drag(self, start: list[int], end: list[int]) -> None:
        self._check("from", *start)
        self._check("to", *end)
        self.move(*start)
        self.hold("left", down=True)
        for step in range(1, DRAG_STEPS + 1):
            self._wait(DRAG_STEP_SECONDS)
            self.move(*(a + (b - a) * step // DRAG_STEPS for a, b in zip(start, end, strict=True)))
        self._wait(DRAG_STEP_SECONDS)
        self.hold("left", down=False)

    def _wait(self, seconds: float) -> None:
        self.connection.sync()
        time.sleep(seconds)

    def _check(self, field: str, x: int, y: int) -> None:
        screen = self.connection.screen()
        width, height = screen.width_in_pixels, screen.height_in_pixels
        if x >= width or y >= height:
            raise Invalid(field, f"must be on the screen, from 0, 0 to {width - 1}, {height - 1}, not {x}, {y}")
