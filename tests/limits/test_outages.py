"""What holds while the server, the host process or both are dead or hung."""

import time
from contextlib import contextmanager
from datetime import datetime

import pytest

from support.checks import eventually
from support.money import SPIN, WINDOW_SECONDS, CpuCounter, assert_balanced, dear_cost, dear_settings, halted, usage_of
from support.patience import patience


@pytest.fixture
def short(make_server, tmp_path):
    return make_server(**dear_settings(tmp_path))


@contextmanager
def killed(server, *roles):
    server.kill(*roles)
    yield
    if "server" in roles:
        server.start()
    eventually(server.healthy, "the server to be healthy")


def spinning(owner):
    sandbox = owner.create()
    counter = CpuCounter.of(sandbox)
    sandbox.spawn(SPIN)
    counter.wait_for_more(0.2)
    return sandbox, counter


def accounted_once(owner, sandbox, counter):
    """Checks that charge and write-off together are what the kernel counted, and returns the write-off."""
    counter.wait_for_more(0.5)
    with owner.server.client(owner.key) as runtime:
        runtime.sandboxes.get(sandbox.id).pause()
        usage = usage_of(runtime, sandbox)
        assert (runtime.usage()["spent"], runtime.usage()["held"]) == (usage["chargedMicros"], "0")
    written_off = int(usage["writtenOffMicros"])
    # The counter started a moment after the sandbox did.
    expected = pytest.approx(dear_cost(counter.seconds(), usage["runningSeconds"]), rel=0.02, abs=500)
    assert int(usage["chargedMicros"]) + written_off == expected
    assert_balanced(owner.server)
    return written_off


@pytest.mark.parametrize(
    "outage", [lambda it: killed(it, "server"), lambda it: it.suspended("server")], ids=["kill", "stop"]
)
def test_without_the_server_a_busy_sandbox_is_frozen_by_the_end_of_its_window(agent, short, outage):
    owner = agent(on=short)
    sandbox, counter = spinning(owner)
    with outage(short):
        before = counter.seconds()
        assert counter.wait_until_still() - before <= WINDOW_SECONDS + 0.25
    accounted_once(owner, sandbox, counter)


def test_a_new_host_process_takes_over_the_window(agent, short):
    owner = agent(on=short)
    sandbox, counter = spinning(owner)
    with killed(short, "host"):
        pass
    counter.wait_for_more(0.2)
    with short.suspended("server"):
        before = counter.seconds()
        assert counter.wait_until_still() - before <= WINDOW_SECONDS + 0.25
    accounted_once(owner, sandbox, counter)


def test_with_both_dead_a_sandbox_runs_on_and_the_excess_is_never_charged(agent, short):
    owner = agent(on=short)
    sandbox, counter = spinning(owner)
    with killed(short, "server", "host"):
        counter.wait_for_more(WINDOW_SECONDS + 0.75)
    assert accounted_once(owner, sandbox, counter) >= dear_cost(0.4, 0)


def test_a_restart_within_a_window_interrupts_nothing(agent, own_server):
    _, counter = spinning(agent(on=own_server))
    with killed(own_server, "server"):
        counter.wait_for_more(0.3)
    counter.wait_for_more(0.3)


def test_a_time_limit_is_kept_while_the_server_is_dead(agent, make_server):
    server = make_server(min_seconds=1)
    owner = agent(on=server)
    sandbox, counter = spinning(owner)
    sandbox.update(timeout_seconds=2, on_lease_end="stop")
    with killed(server, "server"):
        before = counter.seconds()
        assert counter.wait_until_still() - before <= 2.25
    with server.client(owner.key) as runtime:
        assert halted(runtime.sandboxes.get(sandbox.id)) == ("stopped", "time_limit")


def test_timers_and_limits_survive_a_restart(agent, make_server):
    server = make_server(min_seconds=1)
    owner = agent(on=server, daily=10**6, policy="max_vcpu = 1")
    owner.set_budget("42", 1000)
    idle = owner.create(idle_pause_seconds=3)
    doomed = owner.create().update(delete_after_stop_seconds=3).stop()
    extended = owner.create(timeout_seconds=round(patience(3)))
    first_end = datetime.fromisoformat(extended.info["endsAt"]).timestamp()
    time.sleep(max(0, first_end - patience(1.5) - time.time()))
    end = extended.extend(3).info["endsAt"]
    assert datetime.fromisoformat(end).timestamp() == pytest.approx(first_end + 3, abs=0.01)
    server.restart()

    with server.client(owner.key) as runtime:
        assert halted(runtime.sandboxes.get(idle.id)) == ("paused", "idle")
        eventually(lambda: owner.http.get(f"/v1/sandboxes/{doomed.id}").status == 404, "the deletion")
        extended = runtime.sandboxes.get(extended.id)
        assert halted(extended) == ("paused", "time_limit")
        assert extended.info["pausedAt"] >= end
        assert runtime.limits.get()["daily"]["limitMicros"] == "1000000"
    owner.http.post("/v1/sandboxes", {"vcpu": 2}).error(403, "forbidden")
    owner.http.post("/v1/budgets", {"label": "task", "value": "42", "limitMicros": 1001}).error(403, "forbidden")
