"""The HumanEval runner, on tasks in that format which were written for this test."""

import gzip
import json
from dataclasses import asdict, replace

from humaneval import Task, evaluate, load

TASKS = [
    Task(
        "Own/0",
        'def billed_minutes(seconds):\n    """Seconds, rounded up to whole minutes."""\n',
        "    return -(-seconds // 60)\n",
        "def check(candidate):\n    assert [candidate(s) for s in (0, 1, 60, 61)] == [0, 1, 1, 2]\n",
        "billed_minutes",
    ),
    Task(
        "Own/1",
        'def initials(name):\n    """The capitalised first letter of each word."""\n',
        "    return ''.join(word[0].upper() for word in name.split())\n",
        "def check(candidate):\n    assert candidate('über  études') == 'ÜÉ'\n",
        "initials",
    ),
    Task(
        "Own/2",
        'import os\n\n\ndef claim():\n    """Creates a marker, and says whether it was the first to."""\n',
        "    first = not os.path.exists('marker')\n    open('marker', 'w').close()\n    return first\n",
        "def check(candidate):\n    assert candidate() is True\n    assert candidate() is False\n",
        "claim",
    ),
]


def test_right_solutions_pass_and_a_wrong_one_fails(server, tmp_path, capsys):
    # The last task passes twice only if each run has a fresh sandbox.
    lines = "".join(json.dumps(asdict(task)) + "\r\n" for task in [*TASKS, TASKS[-1]])
    (tmp_path / "tasks.jsonl.gz").write_bytes(gzip.compress(lines.encode("utf-8-sig")))
    assert evaluate(server, load(tmp_path / "tasks.jsonl.gz"))
    assert capsys.readouterr().out.splitlines() == [
        f"{mode}: 4 of 4 passed; the wrong solution failed with AssertionError" for mode in ("sync", "async")
    ]


def test_a_failing_solution_fails_the_run(server, capsys):
    assert not evaluate(server, [TASKS[0], TASKS[1].spoiled()])
    assert "async: Own/1 failed" in capsys.readouterr().out


def test_a_check_that_cannot_fail_fails_the_run(server):
    assert not evaluate(server, [replace(TASKS[0], test="def check(candidate):\n    pass\n")])
