"""An agent plays each runaway, tries to lift each ceiling, and is stopped."""

from contextlib import contextmanager, suppress

import pytest
from withruntime import RuntimeAPIError

from support.checks import eventually, output, refused, settles
from support.http import route
from support.money import SHORTEST_HOLD, SPIN, halted, usage_of
from support.patience import patience

CEILINGS = """
max_idle_seconds = 600
max_vcpu = 1
max_memory_mib = 256
max_disk_mib = 128
max_timeout_seconds = 900
max_cost_usd = 5
max_retention_days = 7
"""
SETTINGS = [
    ({"idlePauseSeconds": 0}, "max_idle_seconds"),
    ({"idlePauseSeconds": 601}, "max_idle_seconds"),
    ({"idleMode": "unused"}, "max_idle_seconds"),
    ({"persistent": True}, "allow_persistent"),
    ({"timeoutSeconds": 0}, "max_timeout_seconds"),
    ({"timeoutSeconds": 901}, "max_timeout_seconds"),
    ({"maxTotalCostMicros": 5_000_001}, "max_cost_usd"),
    ({"maxCostMicros": 5_000_001}, "max_cost_usd"),
    ({"retentionDays": 8}, "max_retention_days"),
]
SIZES = [({"vcpu": 2}, "max_vcpu"), ({"memoryMiB": 258}, "max_memory_mib"), ({"diskMiB": 129}, "max_disk_mib")]
CHANGES = [
    *((":update", body, ceiling) for body, ceiling in SETTINGS),
    (":update", {"idlePauseSeconds": None}, "max_idle_seconds"),
    (":update", {"timeoutSeconds": None}, "max_timeout_seconds"),
    (":update", {"maxTotalCostMicros": None}, "max_cost_usd"),
    (":retention", {"days": 8}, "max_retention_days"),
    (":retention", {"days": None}, "max_retention_days"),
    (":extend", {"seconds": 60}, "max_timeout_seconds"),
]


@contextmanager
def ruled_out(ceiling):
    with refused(403, "forbidden") as raised:
        yield
    assert raised.value.details["ceiling"] == ceiling


def test_omitted_fields_take_the_ceilings_and_no_request_passes_them(agent):
    bound, free = agent(policy=CEILINGS), agent()
    sandbox, control = bound.runtime.sandboxes.create(), free.create(timeout_seconds=900)
    names = [
        "vcpu",
        "memoryMiB",
        "diskMiB",
        "idlePauseSeconds",
        "timeoutSeconds",
        "maxTotalCostMicros",
        "retentionDays",
    ]
    defaults = [1, 256, 128, 300, 900, 5_000_000, 7]
    assert [sandbox.info[name] for name in names] == defaults

    for body, ceiling in SETTINGS + SIZES:
        with ruled_out(ceiling):
            bound.runtime.request("POST", "/v1/sandboxes", body=body)
        free.runtime.sandboxes.delete(free.http.post("/v1/sandboxes", body).ok()["id"])
    for verb, body, ceiling in CHANGES:
        with ruled_out(ceiling):
            bound.runtime.request("POST", route(sandbox, verb), body=body)
        free.http.post(route(control, ":update"), {"persistent": False}).ok()
        free.http.post(route(control, verb), body).ok()
    with ruled_out("max_timeout_seconds"):
        sandbox.pause().wake(timeout_seconds=901)
    assert [sandbox.refresh().info[name] for name in names] == defaults
    assert (
        sandbox.wake(timeout_seconds=60).update(idle_pause_seconds=600, max_total_cost_micros=10**6).state == "running"
    )


def test_a_key_reads_its_policy_and_cannot_write_it(agent):
    bound = agent(policy="max_vcpu = 1\nmax_cost_usd = 0.25")
    policy = bound.http.get("/v1/policy").ok()["policy"]
    assert (policy["max_vcpu"], policy["max_cost_usd"], policy["max_memory_mib"]) == (1, "0.25", None)
    assert agent().http.get("/v1/policy").ok() == {"policy": None}
    for method in "POST", "PUT", "DELETE":
        for path in "/v1/policy", "/v1/limits":
            bound.http.request(method, path, {}).error(405, "method_not_allowed")


def test_ceilings_below_the_servers_minimum_give_a_working_key(agent, own_server):
    bound = agent(on=own_server, policy="max_idle_seconds = 2\nmax_timeout_seconds = 30")
    forgotten = bound.create()
    explicit = bound.create(idle_pause_seconds=2, timeout_seconds=30)
    assert halted(forgotten) == halted(explicit) == ("paused", "idle")
    assert output(explicit.wake(timeout_seconds=10), "echo awake") == "awake"
    assert agent(on=own_server).create(idle_pause_seconds=2).info["idlePauseSeconds"] == 60


def test_a_loop_on_create_ends_at_the_ceiling_and_waking_is_no_way_round(agent):
    bound = agent(policy="max_sandboxes = 2")
    paused, stopped = bound.create().pause(), bound.create().stop()
    first, _ = bound.create(), bound.create()
    for attempt in bound.create, paused.wake, stopped.restart, lambda: paused.exec("true"):
        with ruled_out("max_sandboxes"):
            attempt()
    first.delete()
    assert paused.wake().state == "running"


def test_a_process_that_never_ends_gets_one_allowance_of_time(agent):
    allowance = round(patience(2))
    bound = agent(policy=f"max_timeout_seconds = {allowance}")
    sandbox = bound.create()
    sandbox.spawn(SPIN)
    assert halted(sandbox) == ("paused", "time_limit")
    # A slow boot takes from the first lease and not from the allowance, so a wake may get the rest.
    if usage_of(bound.runtime, sandbox)["runningSeconds"] < allowance - 0.5:
        with suppress(RuntimeAPIError):
            sandbox.wake()
        assert halted(sandbox) == ("paused", "time_limit")
    assert allowance - 1 <= usage_of(bound.runtime, sandbox)["runningSeconds"] <= allowance + 0.25
    for attempt in sandbox.wake, lambda: sandbox.exec("true"), lambda: sandbox.stop().restart():
        with ruled_out("max_timeout_seconds"):
            attempt()


def test_a_process_that_never_ends_halts_at_its_cost_cap(agent):
    cap = 20_000
    sandbox = agent(policy="max_cost_usd = 0.03").create(max_cost_micros=cap)
    with refused(402, "budget_exceeded"):
        sandbox.exec(SPIN)
    assert halted(sandbox) == ("paused", "lifetime_cap")
    assert cap - SHORTEST_HOLD < sandbox.info["chargedMicros"] <= cap
    with refused(402, "budget_exceeded"):
        sandbox.wake()
    with ruled_out("max_cost_usd"):
        sandbox.update(max_total_cost_micros=30_001)


def test_storage_stops_piling_up_and_nothing_is_deleted(agent):
    bound = agent(policy="max_stored_mib = 80")
    full = bound.create()
    output(full, "head -c 30000000 /dev/urandom > data")
    with ruled_out("max_stored_mib"):
        bound.create()
    full.stop()
    with ruled_out("max_stored_mib"):
        bound.create()
    assert output(full.restart(), "stat -c %s data") == "30000000"
    full.delete()
    assert bound.create().state == "running"


def test_a_new_policy_binds_what_is_already_running(agent, dear, policy_file):
    owner = agent()
    home = owner.create().update(persistent=True)
    dear.command("key", "set", owner.name, "--policy", policy_file("max_idle_seconds = 1"))
    assert halted(home) == ("paused", "idle")
    with ruled_out("allow_persistent"):
        home.update(persistent=True)
    dear.command("key", "set", owner.name, "--no-policy")
    assert home.update(persistent=True).info["persistent"]


def test_a_read_only_key_sees_the_account_and_changes_nothing(agent):
    owner = agent()
    reader, sandbox = agent("--read-only", account=owner.account), owner.create()
    seen = reader.runtime.sandboxes.get(sandbox.id)
    assert (reader.runtime.limits.get()["access"], owner.runtime.limits.get()["access"]) == ("read", "full")
    assert seen.metrics()["sandboxId"] == sandbox.id
    attempts = [reader.create, seen.pause, seen.delete, lambda: seen.exec("true"), lambda: reader.set_budget("1", 1)]
    for attempt in [*attempts, lambda: seen.files.read("/etc/hostname")]:
        with refused(403, "forbidden"):
            attempt()
    assert output(sandbox, "echo mine") == "mine"


@pytest.mark.parametrize("delete", [False, True])
def test_revoking_a_key_ends_its_sandboxes_and_its_spending(agent, dear, delete):
    owner = agent()
    colleague = agent("--account-wide", account=owner.account)
    sandbox, spared = owner.create(), colleague.create()
    dear.command("key", "revoke", owner.name, *["--delete-sandboxes"] * delete)
    with refused(401, "unauthorized"):
        sandbox.refresh()
    if delete:
        eventually(lambda: colleague.http.get(route(sandbox)).status == 404, "the deletion")
    else:
        assert halted(colleague.runtime.sandboxes.get(sandbox.id)) == ("stopped", "authority_revoked")
    settles(lambda: [it["id"] for it in colleague.http.get("/v1/usage/live").ok()["data"]], [spared.id])
