"""Sandboxes that live through many kills, and must keep all that was acknowledged."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from soak.rig import Turn
from soak.state import assert_files, assert_memory, marked, wait_until_saved
from support.checks import output


class Diary:
    """A running sandbox in which a command is under way at every kill."""

    def __init__(self, turn: Turn) -> None:
        self.sandbox = marked(turn, idle_pause_seconds=0)
        self.entries = 0

    def write_until(self, enough: threading.Event) -> None:
        while not enough.is_set():
            number = self.entries + 1
            self.sandbox.files.write(f"/workspace/pages/{number:06}", f"{number}\n")
            # Each run would add a line, whether or not its reply arrived.
            output(self.sandbox, f"echo {number} >>runs; sleep 0.3")
            self.entries = number

    def assert_whole(self) -> None:
        expected = [str(number) for number in range(1, self.entries + 1)]
        assert output(self.sandbox, "cat runs").split() == expected
        assert output(self.sandbox, "cat pages/*").split() == expected


class Witnesses:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.diaries = []
        for turn.boundary in ("gvisor", "container"):
            self.diaries.append(Diary(turn))
        self._saved = marked(turn)
        self._snapshot = turn.snapshot(self._saved, "disk")
        self._stopped: Any = marked(turn, volumes=turn.volume())
        output(self._stopped, "cp note /data")
        self._halt()

    @contextmanager
    def writing(self) -> Iterator[None]:
        enough = threading.Event()
        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(diary.write_until, enough) for diary in self.diaries]
            try:
                yield
            finally:
                enough.set()
        for writer in writers:
            writer.result()

    def assert_whole(self) -> None:
        for diary in self.diaries:
            diary.assert_whole()
            assert_memory(self._turn, diary.sandbox)
        assert_memory(self._turn, self._saved)
        assert output(self._stopped.restart(), "cat note /data/note").split() == [self._turn.word] * 2
        with Turn(self._turn.rig, self._turn.chance) as brief:
            assert_files(self._turn, brief.sandbox(snapshot=self._snapshot))
        self._halt()

    def _halt(self) -> None:
        self._saved.pause()
        self._stopped.stop()
        wait_until_saved(self._saved)
