"""Trying several fixes at once: prepare one sandbox, fork it for each fix, and keep the fix that passes."""

import os
from concurrent.futures import ThreadPoolExecutor

from withruntime import Runtime, Sandbox

# Without a URL, this SDK would send the key to its vendor.
runtime = Runtime(base_url=os.environ["RUNTIME_API_URL"])

FILE = "/workspace/stats.py"
BROKEN = "def median(values):\n    return values[len(values) // 2]\n"
TEST = ["python3", "-B", "-c", "from stats import median; assert median([9, 1, 4]) == 4"]
FIXES = ["values[0]", "sorted(values)[len(values) // 2]", "sum(values) / len(values)"]


def attempt(copy: Sandbox, fix: str) -> str | None:
    """The fixed source, if it passes."""
    try:
        source: str = copy.files.read_text(FILE).replace("values[len(values) // 2]", fix)
        copy.files.write(FILE, source)
        return source if copy.exec(TEST).exit_code == 0 else None
    finally:
        # `with` would only stop a fork, and keep its disk.
        copy.delete()


with runtime.sandboxes.create() as base, ThreadPoolExecutor() as pool:
    base.files.write(FILE, BROKEN)

    sources = list(pool.map(attempt, base.fork(len(FIXES)), FIXES))
    for fix, source in zip(FIXES, sources, strict=True):
        print(f"{'pass' if source else 'fail'}: {fix}")

    if winner := next(filter(None, sources), None):
        base.files.write(FILE, winner)
    print(f"The original now {'passes' if base.exec(TEST).exit_code == 0 else 'fails'}.")
