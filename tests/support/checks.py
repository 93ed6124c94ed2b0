"""Small assertions that most tests need."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from typing import Any, TypeVar

import pytest
from withruntime import RuntimeAPIError

from support.patience import patience

T = TypeVar("T")

KIB = 1 << 10
MIB = 1 << 20


def eventually(probe: Callable[[], T], what: str, seconds: float = 30) -> T:
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + patience(seconds)
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited {patience(seconds)} s for {what}"
        time.sleep(0.02)
    return found


def settles(probe: Callable[[], T], expected: T, seconds: float = 30) -> None:
    """Polls until `probe` returns `expected`, and shows the difference if it never does."""
    deadline = time.monotonic() + patience(seconds)
    while (found := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected


@contextmanager
def refused(status: int, code: str) -> Iterator[pytest.ExceptionInfo[RuntimeAPIError]]:
    """Expects the SDK to raise this API error."""
    with pytest.raises(RuntimeAPIError) as raised:
        yield raised
    assert (raised.value.status, raised.value.code) == (status, code), raised.value


def concurrently(count: int, work: Callable[[int], T]) -> list[T]:
    """Runs `work(0)` to `work(count - 1)` in threads that start together."""
    barrier = Barrier(count)

    def start(index: int) -> T:
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def output(sandbox: Any, command: str | list[str], **options: Any) -> str:
    """The trimmed output of a command that must succeed."""
    result = sandbox.exec(command, **options)
    assert result.exit_code == 0, result
    return str(result.stdout).strip()


def python(sandbox: Any, program: str, *arguments: object, **options: Any) -> str:
    """The trimmed output of a Python program that must succeed."""
    return output(sandbox, ["python3", "-c", program, *map(str, arguments)], **options)


def commands(sandbox: Any) -> list[str]:
    """The command line of every live process in a sandbox."""
    listing = r"for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline; echo; done 2>/dev/null"
    return [line.strip() for line in output(sandbox, listing, user="root").splitlines() if line.strip()]


def until_file(path: str) -> str:
    """A shell command that waits for a test to create `path`."""
    return f"until [ -e {path} ]; do sleep 0.02; done"


def read_until(terminal: Any, text: bytes) -> None:
    seen = b""
    while text not in seen:
        chunk = terminal.recv()
        assert chunk is not None, f"the terminal ended without {text!r}: {seen!r}"
        seen += chunk
