"""Screenshots, and the actions. Each borrows a connection to the X server, so any thread may call."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import ImageGrab
from Xlib.display import Display
from Xlib.error import ConnectionClosedError, DisplayError

from . import Failed, windows
from .keyboard import Keyboard, unused_keycodes
from .pointer import Pointer


class Screen:
    def __init__(self, display: str, width: int, height: int) -> None:
        self.display, self.width, self.height = display, width, height
        self.spare_keycodes: list[int] = []
        # Making one takes longer than most actions.
        self.idle_connections: deque[Display] = deque()

    @contextmanager
    def _connection(self) -> Iterator[Display]:
        try:
            x = self._borrow()
            try:
                yield x
            finally:
                x.sync()
                while x.pending_events():
                    x.next_event()
                self.idle_connections.append(x)
        except (ConnectionClosedError, DisplayError) as error:
            raise Failed("its X server has ended") from error

    def _borrow(self) -> Display:
        try:
            return self.idle_connections.popleft()
        except IndexError:
            return Display(self.display)

    def prepare(self) -> None:
        with self._connection() as x:
            self.spare_keycodes = unused_keycodes(x)

    def is_managed(self) -> bool:
        with self._connection() as x:
            return windows.has_manager(x)

    def has_window_of(self, pid: int) -> bool:
        with self._connection() as x:
            return any(window["pid"] == pid for window in windows.describe_all(x))

    def capture(self, format: str, quality: int) -> bytes:
        encoded = io.BytesIO()
        ImageGrab.grab(xdisplay=self.display).save(encoded, format, quality=quality, compress_level=3)
        return encoded.getvalue()

    def act(self, action: str, fields: dict[str, Any]) -> dict[str, Any]:
        with self._connection() as x:
            pointer = Pointer(x)
            if fields.get("x") is not None:
                pointer.move(fields["x"], fields["y"])
            match action:
                case "move":
                    pass
                case "click":
                    pointer.click(fields["button"], 2 if fields["double"] else 1)
                case "mouseDown" | "mouseUp":
                    pointer.hold(fields["button"], down=action == "mouseDown")
                case "drag":
                    pointer.drag(fields["from"], fields["to"])
                case "scroll":
                    pointer.scroll(fields["dx"], fields["dy"])
                case "type":
                    Keyboard(x, self.spare_keycodes).type(fields["text"], fields["delayMs"] / 1000)
                case "key":
                    Keyboard(x, self.spare_keycodes).press(fields["keys"])
                case "focus":
                    windows.focus(x, fields["windowId"])
                case "cursor":
                    return pointer.position()
                case "windows":
                    return {"windows": windows.describe_all(x)}
                case _:
                    raise Failed("it was started by an older server, which lacked this action")
            return {}
