"""The keyboard.

X can only press keys, so a character that the layout lacks is first bound to a spare key. A program looks a key up
when it gets round to the press, which may be much later. So a spare key is bound anew only once the program has
caught up. (xdotool does not wait, and loses such characters in a busy browser.)
"""

import ctypes
import time
from collections.abc import Iterator

from Xlib import X
from Xlib.display import Display
from Xlib.ext.xtest import fake_input

from . import PATIENCE_SECONDS, Failed, Invalid, windows

# Names that X lacks, in any case.
ALIASES = {
    **{"ctrl": "Control_L", "control": "Control_L", "alt": "Alt_L", "shift": "Shift_L"},
    **{"super": "Super_L", "meta": "Super_L", "cmd": "Super_L", "win": "Super_L"},
    **{"enter": "Return", "esc": "Escape", "backspace": "BackSpace", "pageup": "Prior", "pagedown": "Next"},
}
UNICODE_KEYSYMS = 0x0100_0000
# Browsers ignore keycode 8.
KEYCODES = range(9, 256)

_libx11 = ctypes.CDLL("libX11.so.6")


def keysym_of_name(name: str) -> int:
    if len(name) == 1:
        return keysym_of_character(name)
    for spelling in ALIASES.get(name.lower(), name), name.capitalize(), name.lower():
        if keysym := int(_libx11.XStringToKeysym(spelling.encode())):
            return keysym
    raise Invalid("keys", f"has {name[:40]!r}, which names no key; try names such as Return, F5, ctrl+l or plus")


def keysym_of_character(character: str) -> int:
    if name := {"\n": "Return", "\r": "Return", "\t": "Tab"}.get(character):
        return keysym_of_name(name)
    return ord(character) if ord(character) < 0x100 else UNICODE_KEYSYMS + ord(character)


def layout(connection: Display) -> dict[int, list[int]]:
    rows = connection.get_keyboard_mapping(KEYCODES.start, len(KEYCODES))
    return {keycode: list(row) for keycode, row in zip(KEYCODES, rows, strict=True)}


def unused_keycodes(connection: Display) -> list[int]:
    return [keycode for keycode, keysyms in layout(connection).items() if not any(keysyms)]


class Keyboard:
    def __init__(self, connection: Display, spare: list[int]) -> None:
        self.connection, self.spare = connection, spare
        # For each keysym, its keycode and whether it needs Shift.
        self.keys: dict[int, tuple[int, bool]] = {}
        for keycode, keysyms in layout(connection).items():
            if keycode not in spare:
                for keysym, shifted in zip(keysyms, [False, True], strict=False):
                    self.keys.setdefault(keysym, (keycode, shifted))

    def type(self, text: str, delay: float) -> None:
        chords = [[keysym_of_character(character)] for character in text.replace("\r\n", "\n")]
        locked = self.connection.screen().root.query_pointer().mask & X.LockMask
        caps_lock = [[keysym_of_name("Caps_Lock")]] if locked else []
        self._play(caps_lock + chords + caps_lock, delay)

    def press(self, keys: str) -> None:
        chords = [[chord] if chord == "+" else chord.split("+") for chord in keys.split()]
        if max(map(len, chords), default=0) > len(self.spare):
            raise Invalid("keys", f"may hold {len(self.spare)} keys down at once")
        self._play([[keysym_of_name(name) for name in chord] for chord in chords], 0)

    def _play(self, chords: list[list[int]], delay: float) -> None:
        deadline, is_read = time.monotonic() + PATIENCE_SECONDS, False
        used: set[int] = set()
        for batch, missing in self._batches(chords):
            bound = dict(zip(missing, self.spare, strict=False))
            used.update(bound.values())
            for keysym, keycode in bound.items():
                self._bind(keycode, keysym)
            if bound:
                # Chromium would otherwise look the first key up in the old layout.
                windows.catch_up(self.connection)
            for chord in batch:
                if time.monotonic() > deadline:
                    raise Failed(f"only some of the keys were sent in {PATIENCE_SECONDS} s; send fewer at a time")
                self._tap([(bound[keysym], False) if keysym in bound else self.keys[keysym] for keysym in chord])
                # Also keeps a release from waiting in a buffer while its key repeats.
                self.connection.sync()
                time.sleep(delay)
            if bound:
                is_read = windows.catch_up(self.connection)
        if is_read:
            # The live view's keyboard needs spare keys too.
            for keycode in used:
                self._bind(keycode, X.NoSymbol)

    def _batches(self, chords: list[list[int]]) -> Iterator[tuple[list[list[int]], set[int]]]:
        """Runs of chords, each with the keysyms that it needs bound. The spare keys are enough for those."""
        batch: list[list[int]] = []
        missing: set[int] = set()
        for chord in chords:
            lacking = {keysym for keysym in chord if keysym not in self.keys}
            if len(missing | lacking) > len(self.spare):
                yield batch, missing
                batch, missing = [], set()
            batch.append(chord)
            missing |= lacking
        yield batch, missing

    def _bind(self, keycode: int, keysym: int) -> None:
        self.connection.change_keyboard_mapping(keycode, [(keysym, keysym)])

    def _tap(self, keys: list[tuple[int, bool]]) -> None:
        shift = self.keys[keysym_of_name("Shift_L")][0]
        needed = (code for keycode, shifted in keys for code in ([shift, keycode] if shifted else [keycode]))
        keycodes = list(dict.fromkeys(needed))
        for keycode in keycodes:
            fake_input(self.connection, X.KeyPress, keycode)
        for keycode in reversed(keycodes):
            fake_input(self.connection, X.KeyRelease, keycode)
