"""Windows, by the conventions that window managers and programs share (EWMH)."""

import select
import time
from contextlib import suppress
from typing import Any

from Xlib import X
from Xlib.display import Display
from Xlib.error import XError
from Xlib.protocol.event import ClientMessage
from Xlib.xobject.drawable import Window

from . import Failed, Invalid

MAX_WINDOWS = 500
MAX_TEXT_BYTES = 1024
PATIENCE_SECONDS = 30
# What a program gets that cannot say when it has caught up.
GUESS_SECONDS = 0.25
POLL_SECONDS = 0.01
# As from a task bar, which the window manager obeys.
FROM_PAGER = 2


def has_manager(x: Display) -> bool:
    return bool(_numbers(x, x.screen().root, "_NET_SUPPORTING_WM_CHECK"))


def describe_all(x: Display) -> list[dict[str, Any]]:
    described = []
    for number in _managed(x)[:MAX_WINDOWS]:
        # It may have closed meanwhile.
        with suppress(XError):
            described.append(_describe(x, x.create_resource_object("window", number)))
    return described


def focus(x: Display, window_id: str) -> None:
    if window_id not in map(str, _managed(x)):
        raise Invalid("windowId", "names no window; the action `windows` lists them")
    request = _message(x, int(window_id), "_NET_ACTIVE_WINDOW", [FROM_PAGER, X.CurrentTime, 0])
    x.screen().root.send_event(request, X.SubstructureRedirectMask | X.SubstructureNotifyMask)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _active(x) != int(window_id):
        if time.monotonic() > deadline:
            raise Failed("the window did not take the focus")
        time.sleep(POLL_SECONDS)


def catch_up(x: Display) -> bool:
    """Waits until the active window's program has handled the input so far. False if that is only a guess."""
    ping, number = x.get_atom("_NET_WM_PING"), _active(x)
    window = x.create_resource_object("window", number)
    try:
        if not number or ping not in _numbers(x, window, "WM_PROTOCOLS"):
            x.sync()
            time.sleep(GUESS_SECONDS)
            return False
        x.screen().root.change_attributes(event_mask=X.SubstructureNotifyMask)
        question = [ping, time.monotonic_ns() // 1000 % 2**31, number]
        window.send_event(_message(x, number, "WM_PROTOCOLS", question))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while number in _managed(x):
            while x.pending_events():
                event = x.next_event()
                if event.type == X.ClientMessage and list(event.data[1][:3]) == question:
                    return True
            if time.monotonic() > deadline:
                raise Failed("the window stopped answering, and may get only some of the keys")
            select.select([x], [], [], GUESS_SECONDS)
    except XError:
        pass
    finally:
        x.screen().root.change_attributes(event_mask=X.NoEventMask)
    # The window has closed, and another may have got the rest.
    return False


def _managed(x: Display) -> list[int]:
    return _numbers(x, x.screen().root, "_NET_CLIENT_LIST")


def _active(x: Display) -> int:
    return next(iter(_numbers(x, x.screen().root, "_NET_ACTIVE_WINDOW")), X.NONE)


def _describe(x: Display, window: Window) -> dict[str, Any]:
    size, corner = window.get_geometry(), x.screen().root.translate_coords(window, 0, 0)
    return {
        "id": str(window.id),
        # The session has one desktop.
        "desktop": 0,
        "pid": next(iter(_numbers(x, window, "_NET_WM_PID")), 0),
        "x": corner.x,
        "y": corner.y,
        "width": size.width,
        "height": size.height,
        "className": _text(x, window, "WM_CLASS").rstrip("\0").rpartition("\0")[2],
        "title": _text(x, window, "_NET_WM_NAME") or _text(x, window, "WM_NAME"),
    }


def _numbers(x: Display, window: Window, name: str) -> list[int]:
    found = window.get_full_property(x.get_atom(name), X.AnyPropertyType)
    return list(found.value) if found and found.format == 32 else []


def _text(x: Display, window: Window, name: str) -> str:
    found = window.get_property(x.get_atom(name), X.AnyPropertyType, 0, MAX_TEXT_BYTES // 4)
    if not found or found.format != 8:
        return ""
    return bytes(found.value).decode("latin-1" if found.property_type == x.get_atom("STRING") else "utf-8", "replace")


def _message(x: Display, window: int, kind: str, data: list[int]) -> ClientMessage:
    return ClientMessage(window=window, client_type=x.get_atom(kind), data=(32, [*data, 0, 0]))
