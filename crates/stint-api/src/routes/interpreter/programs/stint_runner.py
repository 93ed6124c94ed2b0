"""Runs a Python context's cells. programs.rs explains the messages. Python 3.8 is enough for it."""

from __future__ import annotations

import ast
import builtins
import importlib
import linecache
import os
import signal
import site
import sys
import traceback
from contextlib import suppress
from importlib import machinery
from types import CodeType, ModuleType

import stint_figures
from stint_cell import Cell
from stint_forms import forms_of, forms_of_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Coroutine
    from typing import Any

PROGRAMS = os.path.dirname(__file__)
CO_COROUTINE = 0x80


class Runner:
    def __init__(self, directory: str, results: str) -> None:
        self.directory, self.results = directory, results
        self.main = ModuleType("__main__")
        self.cell: Cell | None = None
        self.interruptible = False
        self.loop: AbstractEventLoop | None = None

    def serve(self) -> None:
        self.main.__dict__["__builtins__"] = builtins
        sys.modules["__stint__"], sys.modules["__main__"] = sys.modules["__main__"], self.main
        vars(builtins)["display"] = self.display
        stint_figures.install(self.display)
        own = os.getpid()
        signal.signal(signal.SIGINT, self.on_interrupt)
        with open(f"{self.directory}/requests") as requests:
            print("stint: ready")
            for request in requests:
                word, *fields = request.split()
                if word == "run":
                    passed = False
                    # Its process may have been killed, or its streams may be closed to this user.
                    with suppress(OSError), Cell(fields[0], fields[1], self.results) as self.cell:
                        passed = self.run(self.cell, int(fields[2]))
                    self.cell = None
                    if os.getpid() != own:
                        # A child that the cell forked has run off the cell's end.
                        os._exit(0 if passed else 1)
                    self.reply("passed" if passed else "failed", fields[0])

    def reply(self, word: str, cell_id: str) -> None:
        replies = os.open(f"{self.directory}/replies", os.O_RDWR)
        os.write(replies, f"{word} {cell_id}\n".encode())
        os.close(replies)

    def on_interrupt(self, *_: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def display(self, *values: object, raw: bool = False) -> None:
        """Adds values, or the files that they name, to the cell's results. With `raw`, each maps MIME types to data."""
        for value in values:
            if self.cell:
                forms = dict(value) if raw and isinstance(value, dict) else forms_of_file(value) or forms_of(value)
                self.cell.show(forms, main=False)

    def run(self, cell: Cell, count: int) -> bool:
        source = cell.read_code()
        signal.signal(signal.SIGINT, self.on_interrupt)
        cell.report("start", count)
        try:
            try:
                self.interruptible = True
                self.reply("began", cell.id)
                self.execute(cell, source, f"<cell {count}>")
            finally:
                self.interruptible = False
        except BaseException as error:
            self.interruptible = False
            stint_figures.discard_open()
            cell.fail(type(error).__name__, message_of(error), traceback_of(error))
            return False
        return True

    def execute(self, cell: Cell, source: str, name: str) -> None:
        linecache.cache[name] = (len(source), None, [f"{line}\n" for line in source.split("\n")], name)
        importlib.invalidate_caches()
        tree = parse(source, name)
        last = tree.body[-1] if tree.body else None
        codes = []
        if isinstance(last, ast.Expr) and not source.rstrip().endswith(";"):
            tree.body.pop()
            codes.append(compile_cell(ast.Expression(last.value), name, "eval"))
        try:
            for code in [compile_cell(tree, name, "exec"), *codes]:
                value = eval(code, self.main.__dict__)
                if code.co_flags & CO_COROUTINE:
                    value = self.wait_for(value)
        except Exception:
            with suppress(Exception):
                stint_figures.show_open(self.display)
            raise
        forms = None if value is None else forms_of(value)
        stint_figures.show_open(self.display)
        if forms:
            self.main.__dict__["_"] = value
            cell.show(forms, main=True)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """One loop serves every cell, so that tasks and connections outlast the cell that made them."""
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():
                with suppress(BaseException):
                    self.loop.run_until_complete(task)


def compile_cell(tree: ast.Module | ast.Expression, name: str, mode: str) -> CodeType:
    code: CodeType = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def parse(source: str, name: str) -> ast.Module:
    """Takes the lines that notebooks add to Python, but only where the parser has refused them."""
    lines = source.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            line = lines[index] if 0 <= index < len(lines) else ""
            text = line.lstrip()
            if text.startswith(("!", "%pip ")):
                command = text[1:] if text[0] == "!" else f"{sys.executable} -m {text[1:]}"
                statement = f"_exit_code = __import__('subprocess').call({command!r}, shell=True)"
            elif text.startswith("%matplotlib"):
                statement = "pass"
            else:
                raise
            lines[index] = line[: len(line) - len(text)] + statement


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<str() failed>"


def traceback_of(error: BaseException) -> str:
    """Starts at the cell, and leaves out the runner."""
    top = traceback.TracebackException.from_exception(error)
    in_cell = [index for index, frame in enumerate(top.stack) if frame.filename.startswith("<cell ")]
    if in_cell or isinstance(error, (SyntaxError, KeyboardInterrupt)):
        del top.stack[: in_cell[0] if in_cell else None]
    reports = [top]
    while reports:
        report = reports.pop()
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(PROGRAMS)]
        reports += filter(None, [report.__cause__, report.__context__])
    return "".join(top.format())


def prepare_imports() -> None:
    """Modules come from the working directory, and from where `pip install` will put them, even if it has yet to."""
    sys.path[:] = ["", *(entry for entry in sys.path if entry != PROGRAMS)]
    user_site = site.getusersitepackages()
    if site.ENABLE_USER_SITE and user_site not in sys.path:
        system_sites = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(system_sites, default=len(sys.path)), user_site)
        sys.path_importer_cache[user_site] = machinery.FileFinder(
            user_site,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        )


if __name__ == "__main__":
    runner = Runner(*sys.argv[1:])
    sys.argv = [""]
    prepare_imports()
    runner.serve()
