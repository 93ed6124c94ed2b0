"""Turns that run into a limit, each with a key of its own."""

import tempfile
from pathlib import Path
from typing import Any

from withruntime import RuntimeAPIError

from soak.rig import Turn, poll
from support.checks import refused
from support.money import BUSY_SECOND, SMALL, SPIN, dollars

LIMIT = 2 * BUSY_SECOND


def spend(turn: Turn, reason: str, code: str, **fields: Any) -> None:
    turn.rig.limits[turn.key] = LIMIT
    sandbox = turn.sandbox(**SMALL, **fields)
    try:
        sandbox.spawn(SPIN)
    except RuntimeAPIError as refusal:
        # Waiting costs too, so an outage can use the money up first.
        if refusal.code != code:
            raise
    info = poll(lambda: sandbox.refresh().info, lambda info: info["state"] == "paused")
    assert info["stopReason"] == reason, info
    assert 0 < info["chargedMicros"] <= LIMIT, info
    with refused(402, code):
        sandbox.wake()


def daily_limit(turn: Turn) -> None:
    turn.use_new_key("--daily-limit", dollars(LIMIT))
    spend(turn, "spending_limit", "spending_limit_reached")


def budget(turn: Turn) -> None:
    turn.use_new_key()
    turn.runtime.request("POST", "/v1/budgets", body={"label": "task", "value": "spin", "limitMicros": LIMIT})
    spend(turn, "budget", "budget_reached", labels={"task": "spin"})


def credit(turn: Turn) -> None:
    turn.use_new_key()
    turn.rig.server.command("credit", "add", dollars(LIMIT), "--account", turn.word)
    spend(turn, "insufficient_funds", "insufficient_funds")


def cost_cap(turn: Turn) -> None:
    turn.use_new_key()
    spend(turn, "lifetime_cap", "budget_exceeded", max_total_cost_micros=LIMIT)


def policy(turn: Turn) -> None:
    file = Path(turn.enter_context(tempfile.TemporaryDirectory()), "policy.toml")
    file.write_text("max_sandboxes = 2\n")
    turn.use_new_key("--policy", str(file))
    for _ in range(2):
        turn.sandbox()
    with refused(403, "forbidden"):
        turn.sandbox()
