"""A running cell's streams, and the records that go out among its output."""

from __future__ import annotations

import binascii
import json
import os
import sys
from _thread import RLock
from contextlib import ExitStack, suppress

from stint_forms import content_of, extension_of, is_json, is_text

# A pipe takes 4096 bytes in one piece, whatever else is writing to it.
PIECE_BYTES = 4000
INLINE_VALUE_BYTES = 1 << 20
INLINE_CELL_BYTES = 4 << 20
SMALL_VALUE_BYTES = 1 << 10
ERROR_CHARS = 64 << 10


class Cell:
    """While entered, descriptors 1 and 2 lead to the cell's process, for children and C code too."""

    def __init__(self, cell_id: str, pid: str, results: str) -> None:
        self.id, self.streams, self.results = cell_id, f"/proc/{pid}/fd", results
        self.inline_bytes = self.files = 0
        self.lock = RLock()
        self.records: int | None = None

    def __enter__(self) -> Cell:
        with ExitStack() as undo:
            for own, lent in ((1, 6), (2, 7)):
                stream = os.open(f"{self.streams}/{lent}", os.O_WRONLY)
                undo.callback(os.close, stream)
                saved = os.dup(own)
                undo.callback(os.close, saved)
                undo.callback(os.dup2, saved, own)
                os.dup2(stream, own)
                self.records = self.records or stream
            self.undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        with self.lock:
            self.records = None
            self.undo.close()

    def read_code(self) -> str:
        with open(f"{self.streams}/5", encoding="utf-8") as code:
            return code.read()

    def report(self, kind: str, value: object) -> None:
        body = encode(value)
        data = [b"data " + body[start : start + PIECE_BYTES] for start in range(0, len(body), PIECE_BYTES)]
        with self.lock:
            for piece in [f"open {kind}".encode(), *data, b"close"]:
                if self.records:
                    os.write(self.records, b"\x1e%s %s\n" % (self.id.encode(), piece))

    def fail(self, name: str, value: str, traceback: str) -> None:
        self.report("error", {"name": name, "value": shorten(value), "traceback": shorten(traceback)})

    def show(self, forms: dict[str, object], main: bool) -> None:
        data, refs = {}, {}
        with self.lock:
            for mime, form in forms.items():
                content = content_of(mime, form)
                room = min(INLINE_VALUE_BYTES, max(INLINE_CELL_BYTES - self.inline_bytes, SMALL_VALUE_BYTES))
                inline = inline_form(mime, content) if len(content) <= room else None
                size = len(encode(inline))
                if len(content) <= room and size <= room:
                    data[mime] = inline
                    self.inline_bytes += size
                else:
                    refs[mime] = self.store(content, extension_of(mime))
            self.report("result", {"main": main, "data": data, "refs": refs})

    def store(self, content: bytes, extension: str) -> dict[str, object]:
        import hashlib

        self.files += 1
        path = f"{self.results}/{self.id}-{self.files}{extension}"
        os.makedirs(self.results, exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
        return {"path": path, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def inline_form(mime: str, content: bytes) -> object:
    if is_json(mime):
        return json.loads(content)
    return content.decode(errors="replace") if is_text(mime) else binascii.b2a_base64(content, newline=False).decode()


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(errors="replace")


def shorten(text: str) -> str:
    half = ERROR_CHARS // 2
    return text if len(text) <= ERROR_CHARS else f"{text[:half]}\n...\n{text[-half:]}"
