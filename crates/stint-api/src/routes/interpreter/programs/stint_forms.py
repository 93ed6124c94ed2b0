"""A value in each MIME type that it has. Libraries are looked up, never imported."""

from __future__ import annotations

import binascii
import json
import math
import os
import sys
from contextlib import suppress

import stint_figures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TABLE = "application/vnd.runtime.table+json"
TABLE_ROWS, TABLE_COLUMNS = 1000, 100
FILE_TYPES = {
    ".csv": "text/csv",
    ".gif": "image/gif",
    ".html": "text/html",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".json": "application/json",
    ".md": "text/markdown",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
    ".webp": "image/webp",
}
# How an object offers a form to notebooks.
METHODS = {
    "_repr_html_": "text/html",
    "_repr_jpeg_": "image/jpeg",
    "_repr_json_": "application/json",
    "_repr_latex_": "text/latex",
    "_repr_markdown_": "text/markdown",
    "_repr_png_": "image/png",
    "_repr_svg_": "image/svg+xml",
}


def is_json(mime: str) -> bool:
    return mime.endswith(("/json", "+json"))


def is_text(mime: str) -> bool:
    return mime.startswith("text/") or mime.endswith(("+xml", "/javascript"))


def extension_of(mime: str) -> str:
    known = (extension for extension, its_mime in FILE_TYPES.items() if its_mime == mime)
    return next(known, ".json" if is_json(mime) else ".bin")


def content_of(mime: str, form: object) -> bytes:
    """A form as a file would hold it."""
    if isinstance(form, bytes):
        return form
    if is_json(mime):
        return json.dumps(form, allow_nan=False).encode()
    return str(form).encode(errors="replace") if is_text(mime) else binascii.a2b_base64(str(form))


def forms_of_file(value: object) -> dict[str, object] | None:
    """For a path to a file, or a string that names one of a known type."""
    if not isinstance(value, (str, os.PathLike)):
        return None
    path = os.fsdecode(value)
    mime = FILE_TYPES.get(os.path.splitext(path)[1].lower())
    if not os.path.isfile(path) or (mime is None and isinstance(value, str)):
        return None
    with open(path, "rb") as file:
        return {"text/plain": path, mime or "application/octet-stream": file.read()}


def forms_of(value: object) -> dict[str, object]:
    forms: dict[str, object] = {"text/plain": repr(value)}
    if stint_figures.is_figure(value):
        return {**forms, "image/png": stint_figures.render(value)}
    offered = {mime: ask(value, method) for method, mime in METHODS.items()}
    if isinstance(value, (dict, list)):
        offered["application/json"] = value
    bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    for mime, form in {**offered, **(bundle if isinstance(bundle, dict) else {})}.items():
        if form is not None:
            with suppress(TypeError, ValueError, RecursionError):
                forms[mime] = content_of(mime, form)
    pandas = sys.modules.get("pandas")
    if isinstance(value, (getattr(pandas, "DataFrame", ()), getattr(pandas, "Series", ()))):
        forms[TABLE] = table_of(pandas, value)
    return forms


def ask(value: object, method: str, **arguments: object) -> object:
    """A form that fails is left out. The method is looked up on the type, since some objects have every attribute."""
    with suppress(Exception):
        form = getattr(type(value), method)(value, **arguments)
        return form[0] if isinstance(form, tuple) else form
    return None


def table_of(pandas: Any, value: Any) -> dict[str, object]:
    def plain(item: Any) -> object:
        if pandas.isna(item) is True:
            return None
        if hasattr(item, "isoformat"):
            return str(item.isoformat())
        if isinstance(item, sys.modules["numpy"].generic):
            item = item.item()
        if isinstance(item, (tuple, list)):
            return [plain(part) for part in item]
        return item if isinstance(item, (int, str)) or (isinstance(item, float) and math.isfinite(item)) else str(item)

    frame = value.to_frame() if value.ndim == 1 else value
    shown = frame.iloc[:TABLE_ROWS, :TABLE_COLUMNS]
    return {
        "columns": [{"name": str(name), "type": str(dtype)} for name, dtype in shown.dtypes.items()],
        "rows": [plain(row) for row in shown.itertuples(index=False, name=None)],
        "index": [plain(label) for label in shown.index],
        "totalRows": frame.shape[0],
        "totalColumns": frame.shape[1],
        "truncated": shown.shape != frame.shape,
    }
