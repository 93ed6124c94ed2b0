"""An agent loop: the model chooses a command, the sandbox runs it, and a step limit ends a model that never stops."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from withruntime import Runtime

# Without a URL, this SDK would send the key to its vendor.
runtime = Runtime(base_url=os.environ["RUNTIME_API_URL"])


@dataclass
class Step:
    command: str
    output: str = ""


# It gets the task and the steps so far, and returns the next step or its answer.
# To use a real model, write one of these that calls it.
Model = Callable[[str, list[Step]], Step | str]


def run_agent(task: str, model: Model, max_steps: int) -> str:
    # The time limit cleans up even if this program is killed.
    with runtime.sandboxes.create(timeout_seconds=900, on_lease_end="delete", network={"internet": False}) as sandbox:
        steps: list[Step] = []
        while len(steps) < max_steps:
            move = model(task, steps)
            if isinstance(move, str):
                return move
            result = sandbox.exec(move.command, timeout_ms=30_000)
            failure = "[timed out]" if result.timed_out else f"[exit {result.exit_code}]" if result.exit_code else ""
            steps.append(Step(move.command, (result.stdout + result.stderr + failure)[-2000:]))
            print("$", move.command)
    return f"Gave up after {max_steps} steps."


def scripted(*commands: str) -> Model:
    """Stands in for a model: runs these commands, then answers with the last one's output."""
    return lambda _task, steps: Step(commands[len(steps)]) if len(steps) < len(commands) else steps[-1].output.strip()


task = "How many primes are there below 1000?"
capable = scripted("seq 2 999 | factor > factors", "grep -c '^[0-9]*: [0-9]*$' factors")
print(run_agent(task, capable, max_steps=10))
print(run_agent(task, lambda _task, _steps: Step("ls"), max_steps=3))
