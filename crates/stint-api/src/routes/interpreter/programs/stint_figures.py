"""Turns matplotlib's figures into results, with whichever backend the cell chose."""

from __future__ import annotations

import io
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

PYPLOT = "matplotlib.pyplot"


def install(display: Callable[[object], None]) -> None:
    """Makes `show` display, once a cell imports pyplot."""

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            vars(module)["show"] = lambda *_, **__: show_open(display)
            module.Figure.show = lambda figure, *_, **__: display(figure)

    class Finder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None, _: object = None, /) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == PYPLOT else None
            if spec and spec.origin and type(spec.loader) is SourceFileLoader:
                spec.loader = Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(0, Finder())


def is_figure(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def render(figure: Any) -> bytes:
    """Also closes it, so that the cell's end does not show it again."""
    if PYPLOT in sys.modules:
        sys.modules[PYPLOT].close(figure)
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    return png.getvalue()


def show_open(display: Callable[[object], None]) -> None:
    pyplot = sys.modules.get(PYPLOT)
    if pyplot and hasattr(pyplot, "get_fignums"):
        for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
            # An empty figure has only its background.
            if len(figure.get_children()) > 1:
                display(figure)
        pyplot.close("all")


def discard_open() -> None:
    with suppress(Exception):
        sys.modules[PYPLOT].close("all")
