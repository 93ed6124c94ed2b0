"""A hundred clients race for one small limit."""

import time

import pytest
from withruntime import RuntimeAPIError

from support.checks import concurrently
from support.money import BUSY_SECOND, SMALL, SPIN, CpuCounter, assert_balanced, dear_cost, halted

CLIENTS = 100
LIMIT = 14 * BUSY_SECOND


@pytest.mark.parametrize(
    ("code", "reason"), [("spending_limit_reached", "spending_limit"), ("budget_reached", "budget")]
)
def test_what_is_really_consumed_stays_within_the_limit_and_nearly_all_is_usable(agent, dear, code, reason):
    owner = agent(daily=LIMIT if reason == "spending_limit" else None)
    if reason == "budget":
        owner.set_budget("race", LIMIT)
    with agent().create() as probe:
        cgroup = str(CpuCounter.of(probe).cgroup)
    counters, deadline = {}, time.monotonic() + 100

    def race(_):
        with dear.client(owner.key) as runtime:
            while time.monotonic() < deadline:
                try:
                    sandbox = runtime.sandboxes.create(labels={"task": "race"}, **SMALL)
                    counters[sandbox.id] = CpuCounter(cgroup.replace(probe.id, sandbox.id))
                    sandbox.spawn(SPIN)
                    sandbox.wait_for("paused", 100)
                except RuntimeAPIError as refusal:
                    if refusal.code != "busy":
                        return refusal.status, refusal.code
                    time.sleep(1)

    assert set(concurrently(CLIENTS, race)) == {(402, code)}
    assert len(counters) > 1
    assert {halted(owner.runtime.sandboxes.get(made)) for made in counters} == {("paused", reason)}

    usage = owner.runtime.usage()
    consumed = sum(dear_cost(counters[it["resourceId"]].seconds(), it["runningSeconds"]) for it in usage["resources"])
    assert 0.9 * LIMIT < consumed <= LIMIT
    assert 0.9 * LIMIT < int(usage["spent"]) <= LIMIT
    assert usage["held"] == "0"
    assert_balanced(dear)
