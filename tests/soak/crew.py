"""The workers, and the record of how their turns went."""

import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

import pytest

from soak.features import Feature, rounds
from soak.rig import Rig, Turn

WORKERS = 3


class Record:
    def __init__(self) -> None:
        self.successes: Counter[str] = Counter()
        self.met_a_kill: Counter[str] = Counter()
        self.failures: list[str] = []

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        """A failure fails the soak at its end, so that one run shows them all."""
        try:
            yield
        # That of `pytest.raises` is no `Exception`.
        except (Exception, pytest.fail.Exception) as error:
            self.failures.append(name)
            # Outside pytest, a bare assertion does not show its values.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            values = "".join(f"    {variable} = {value!r:.1000}\n" for variable, value in frame.f_locals.items())
            print(f"{time.strftime('%T')} FAILED {name}\n{traceback.format_exc()}{values}", file=sys.stderr, flush=True)


class Crew:
    """`pace` is the number of turns under way on average. During a rush nobody rests."""

    def __init__(self, rig: Rig, record: Record, seed: int, pace: float) -> None:
        self._rig, self._record, self._pace = rig, record, pace
        self._chance = Random(seed)
        self._features = rounds(self._chance)
        self._lock = threading.Lock()
        self._changed = threading.Condition()
        self._is_rushing = self._is_ending = False

    def play(self, feature: Feature, seed: int = 0) -> None:
        name, began = feature.__name__, time.monotonic()
        with self._record.check(name):
            with Turn(self._rig, Random(seed)) as turn:
                feature(turn)
            with self._lock:
                self._record.successes[name] += 1
                self._record.met_a_kill[name] += self._rig.outages.met_since(began)

    def rush(self, is_rushing: bool) -> None:
        with self._changed:
            self._is_rushing = is_rushing
            self._changed.notify_all()

    @contextmanager
    def at_work(self) -> Iterator[None]:
        self._is_ending = False
        workers = [threading.Thread(target=self._work, daemon=True) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
        try:
            yield
        finally:
            with self._changed:
                self._is_ending = True
                self._changed.notify_all()
            for worker in workers:
                worker.join()

    def _work(self) -> None:
        while not self._is_ending:
            with self._lock:
                feature, seed = next(self._features), self._chance.getrandbits(32)
            began = time.monotonic()
            self.play(feature, seed)
            rest = (time.monotonic() - began) * max(WORKERS / self._pace - 1, 0)
            with self._changed:
                self._changed.wait_for(lambda: self._is_rushing or self._is_ending, rest)
