"""Daily limits, budgets and prepaid credit."""

import time

import pytest

from support.checks import eventually, refused, settles
from support.money import SHORTEST_HOLD, SMALL, SPIN, CpuCounter, dollars, halted, usage_of

# Waiting at this size costs 64,500 microdollars a second, and its shortest hold is 92,500.
HEAVY = {"memory_mib": 65536}
HEAVY_HOLD = 92_500


def test_a_daily_limit_halts_refuses_at_no_cost_and_only_a_person_raises_it(agent, dear):
    limit = 150_000
    owner = agent(daily=limit)
    sandbox = owner.create(**HEAVY)
    daily = owner.runtime.limits.get()["daily"]
    assert HEAVY_HOLD <= int(daily["usedMicros"]) == limit - int(daily["remainingMicros"])

    assert halted(sandbox) == ("paused", "spending_limit")
    spent = sandbox.info["chargedMicros"]
    assert limit - HEAVY_HOLD < spent <= limit
    for attempt in sandbox.wake, lambda: sandbox.exec("true"), lambda: owner.create(**HEAVY):
        with refused(402, "spending_limit_reached"):
            attempt()
    assert owner.runtime.limits.get()["daily"] == {
        "limitMicros": str(limit),
        "usedMicros": str(spent),
        "remainingMicros": str(limit - spent),
        "window": "24h",
    }
    sandbox.delete()
    with refused(402, "spending_limit_reached"):
        owner.create(**HEAVY)

    dear.command("key", "set", owner.name, "--no-daily-limit")
    assert owner.create(**HEAVY).state == "running"
    assert owner.runtime.limits.get()["daily"]["remainingMicros"] is None


def test_lowering_a_limit_takes_back_a_long_window(agent, server):
    owner = agent(on=server)
    with owner.create() as sandbox:
        counter = CpuCounter.of(sandbox)
        sandbox.spawn(SPIN)
        server.command("key", "set", owner.name, "--daily-limit", "0")
        assert halted(sandbox) == ("paused", "spending_limit")
        assert counter.wait_until_still() > 0


def test_a_key_creates_and_lowers_a_budget_and_only_a_person_raises_or_removes_it(agent, dear):
    owner = agent()
    budget = owner.set_budget("42", 10**6)
    assert (budget["source"], budget["limitMicros"], budget["spentMicros"]) == ("key", "1000000", "0")
    sandbox, other = owner.create(labels={"task": "42"}), owner.create(labels={"task": "43"})
    assert owner.set_budget("42", 1)["id"] == budget["id"]
    assert halted(sandbox) == ("paused", "budget")
    assert other.refresh().state == "running"
    with refused(403, "forbidden"):
        owner.set_budget("42", 2)
    assert "person" in owner.http.request("DELETE", f"/v1/budgets/{budget['id']}").error(403, "forbidden")["hint"]

    dear.command("budget", "set", "task=42", "1", "--key", owner.name)
    assert sandbox.wake().state == "running"
    dear.command("budget", "rm", "task=42", "--key", owner.name)
    assert owner.budgets() == []


def test_relabelling_and_deleting_escape_nothing(agent):
    owner = agent()
    owner.set_budget("42", 150_000)
    sandbox = owner.create(labels={"task": "42"}, **HEAVY).update(labels={"task": "other"})
    assert halted(sandbox) == ("paused", "budget")
    with refused(402, "budget_reached"):
        sandbox.update(labels={}).wake()
    spent = sandbox.refresh().info["chargedMicros"]
    sandbox.delete()
    assert [budget["spentMicros"] for budget in owner.budgets()] == [str(spent)]
    with refused(402, "budget_reached"):
        owner.create(labels={"task": "42"}, **HEAVY)
    assert owner.create(labels={"task": "other"}, **HEAVY).state == "running"


def test_a_persons_budget_covers_the_account_and_a_keys_covers_only_itself(agent):
    first = agent()
    second, stranger = agent(account=first.account), agent()
    first.on_host("budget", "set", "task=shared", dollars(SHORTEST_HOLD - 1))
    first.set_budget("shared", 10**6)
    first.set_budget("own", 0)
    for owner, task in (first, "shared"), (second, "shared"), (first, "own"):
        with refused(402, "budget_reached"):
            owner.create(labels={"task": task})
    assert second.create(labels={"task": "own"}).state == stranger.create(labels={"task": "shared"}).state == "running"
    assert [budget["source"] for budget in second.budgets()] == ["person"]
    assert [(it["value"], it["key"]) for it in first.on_host("budget", "ls")] == [
        ("shared", None),
        ("shared", first.name),
        ("own", first.name),
    ]
    page = first.http.get("/v1/budgets", label="task:shared", limit=1).ok()
    rest = first.http.get("/v1/budgets", label="task:shared", cursor=page["nextCursor"]).ok()
    assert [budget["source"] for budget in page["data"] + rest["data"]] == ["person", "key"]


def test_a_policy_gives_each_value_of_a_label_a_budget(agent):
    owner = agent(policy="[budget_per_label_usd]\ntask = 0.15")
    with refused(403, "forbidden"):
        owner.create()
    sandbox = owner.create(labels={"task": "a"}, **HEAVY)
    with refused(403, "forbidden"):
        sandbox.update(labels={})
    owner.set_budget("a", 10**9)
    assert halted(sandbox) == ("paused", "budget")
    with refused(402, "budget_reached"):
        sandbox.update(labels={"task": "b"}).wake()
    assert owner.create(labels={"task": "c"}, **HEAVY).state == "running"


def test_a_program_that_sums_its_charges_sees_every_sandbox_and_stops(agent):
    runtime, labels, budget = agent().runtime, {"task": "sum"}, 40_000

    def total():
        return sum(it.info["chargedMicros"] for it in runtime.sandboxes.list(labels=labels, include_stopped=True))

    totals = [total()]
    while totals[-1] < budget:
        assert len(totals) < 20
        with runtime.sandboxes.create(labels=labels, **{**SMALL, **HEAVY}):
            time.sleep(0.1)
        totals.append(total())
    assert totals == sorted(set(totals))
    assert totals[-1] == int(runtime.usage()["spent"])
    assert runtime.sandboxes.list().to_list() == []


def test_prepaid_credit_warns_once_ends_above_zero_and_can_be_topped_up(agent):
    owner = agent()

    def warnings():
        events = owner.http.get("/v1/events").ok()["data"]
        return [event for event in reversed(events) if event["type"].startswith("credit.")]

    assert owner.runtime.limits.get()["credit"] is owner.runtime.usage()["available"] is None
    owner.on_host("credit", "add", "0.15")
    credit = owner.runtime.limits.get()["credit"]
    assert (credit["availableMicros"], credit["runwayDays"], credit["state"]) == ("150000", None, "ok")

    sandbox = owner.create(**HEAVY)
    usage = owner.runtime.usage()
    assert usage["credited"] == "150000"
    assert int(usage["held"]) > 0
    assert halted(sandbox) == ("paused", "insufficient_funds")
    with refused(402, "insufficient_funds"):
        sandbox.wake()
    spent = sandbox.refresh().info["chargedMicros"]
    left = {"availableMicros": str(150_000 - spent), "dailyPaceMicros": str(spent), "runwayDays": 0}
    assert owner.runtime.limits.get()["credit"] == {**left, "lowBelowDays": 5, "state": "empty", "addedBy": "owner"}
    assert [event["type"] for event in warnings()] == ["credit.low", "credit.empty"]
    assert warnings()[1]["data"] == {"credit": {"account": owner.account, **left}}

    # Four days at the present pace.
    topped_up = owner.on_host("credit", "add", dollars(5 * spent - 150_000))
    assert (topped_up["state"], topped_up["runwayDays"]) == ("low", 4)
    settles(lambda: [event["type"] for event in warnings()], ["credit.low", "credit.empty", "credit.low"])
    assert owner.on_host("credit", "add", "100")["state"] == "ok"
    assert sandbox.wake().state == "running"
    assert owner.on_host("credit", "unlimited")["state"] == "unlimited"
    eventually(lambda: owner.runtime.limits.get()["credit"] is None, "prepayment to end")
    assert len(warnings()) == 3


@pytest.mark.parametrize("trick", ["cap", "budget", "relabel"])
def test_a_key_cannot_shed_what_it_has_used_by_tightening_a_limit(agent, server, trick):
    owner = agent(on=server, daily=10**7)
    owner.on_host("budget", "set", "task=full", "0")
    with owner.create(labels={"task": "42"}, **HEAVY) as sandbox:
        used = eventually(lambda: (charged := sandbox.refresh().info["chargedMicros"]) > 20 and charged, "some use")
        assert owner.runtime.usage()["spent"] == "0"
        if trick == "cap":
            sandbox.update(max_total_cost_micros=0)
        elif trick == "budget":
            owner.set_budget("42", 0)
        else:
            with refused(402, "budget_reached"):
                sandbox.update(labels={"task": "full"})
    assert int(owner.runtime.limits.get()["daily"]["usedMicros"]) >= used
    assert usage_of(owner.runtime, sandbox)["writtenOffMicros"] == "0"
