"""Runs HumanEval's reference solutions through the SDK, sync and async, each in a fresh sandbox.

Usage: humaneval.py FILE, where FILE is HumanEval.jsonl or HumanEval.jsonl.gz. It starts a server of its own from
STINT_BIN, so it needs root: `make humaneval FILE=...` does the set-up.
"""

import argparse
import asyncio
import gzip
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from support.server import Server, binary_under_test

CLIENTS = 4
SCRIPT = "/workspace/task.py"


class Result(Protocol):
    """The sync and async clients each have a result class of their own."""

    exit_code: int | None
    stderr: str


@dataclass(frozen=True)
class Task:
    task_id: str
    prompt: str
    canonical_solution: str
    test: str
    entry_point: str

    def program(self) -> str:
        return f"{self.prompt}{self.canonical_solution}\n{self.test}\ncheck({self.entry_point})\n"

    def spoiled(self) -> "Task":
        return replace(self, canonical_solution="    return 'a wrong answer'\n")


def load(path: Path) -> list[Task]:
    data = path.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    records = [json.loads(line) for line in text.split("\n") if line.strip()]
    if not records:
        raise ValueError("it has no tasks")
    return [Task(**{name: record[name] for name in Task.__annotations__}) for record in records]


def run_sync(server: Server, tasks: list[Task]) -> list[Result]:
    with server.client() as runtime, ThreadPoolExecutor(CLIENTS) as pool:

        def run(task: Task) -> Result:
            with runtime.sandboxes.create() as sandbox:
                sandbox.files.write(SCRIPT, task.program())
                return sandbox.exec(["python3", SCRIPT])

        return list(pool.map(run, tasks))


async def run_async(server: Server, tasks: list[Task]) -> list[Result]:
    slots = asyncio.Semaphore(CLIENTS)
    async with server.async_client() as runtime:

        async def run(task: Task) -> Result:
            async with slots, await runtime.sandboxes.create() as sandbox:
                await sandbox.files.write(SCRIPT, task.program())
                return await sandbox.exec(["python3", SCRIPT])

        return await asyncio.gather(*map(run, tasks))


def evaluate(server: Server, tasks: list[Task]) -> bool:
    """Prints a report, and says whether every solution passed and a wrong one failed."""
    batch = [tasks[0].spoiled(), *tasks]
    all_well = True
    for mode, (wrong, *results) in [
        ("sync", run_sync(server, batch)),
        ("async", asyncio.run(run_async(server, batch))),
    ]:
        failures = [(task, result) for task, result in zip(tasks, results, strict=True) if result.exit_code != 0]
        for task, result in failures:
            print(f"{mode}: {task.task_id} failed: {result}")
        caught = wrong.exit_code == 1 and wrong.stderr.splitlines()[-1].startswith("AssertionError")
        verdict = "failed with AssertionError" if caught else f"was not caught: {wrong}"
        print(f"{mode}: {len(tasks) - len(failures)} of {len(tasks)} passed; the wrong solution {verdict}")
        all_well = all_well and caught and not failures
    return all_well


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--boundary", default="container")
    arguments = parser.parse_args()
    try:
        tasks = load(arguments.file)
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read {arguments.file} as HumanEval: {error!r}")
    directory = Path(tempfile.mkdtemp(prefix="stint-humaneval-"))
    server = Server(binary_under_test(), directory, arguments.boundary)
    try:
        return 0 if evaluate(server.start(), tasks) else 1
    finally:
        server.purge()
        shutil.rmtree(directory)


if __name__ == "__main__":
    sys.exit(main())
