"""Idleness and time limits."""

import time

import pytest

from support.checks import eventually, output, refused
from support.http import route
from support.money import SPIN, halted


@pytest.fixture
def owner(agent):
    return agent()


def test_reading_a_sandbox_is_not_activity_and_a_command_wakes_it(owner):
    sandbox, control = owner.create(idle_pause_seconds=1), owner.create(idle_pause_seconds=0)

    def read_everything():
        sandbox.metrics()
        for path in "/v1/usage", "/v1/usage/live", "/v1/limits", "/metrics":
            assert owner.http.get(path).status == 200
        return sandbox.refresh().state == "paused"

    eventually(read_everything, "the pause")
    assert read_everything()
    assert (sandbox.info["stopReason"], sandbox.info["heldMicros"]) == ("idle", 0)
    assert control.refresh().state == "running"
    assert output(sandbox, "echo awake") == "awake"


def test_each_idle_mode_has_its_own_idea_of_work(owner):
    activity, requests, used, unused = (owner.create() for _ in range(4))
    activity.update(idle_pause_seconds=2)
    # Three times the idle time, in the background, so that only its CPU speaks for it.
    output(activity, "(timeout 6 sh -c 'while :; do :; done'; touch finished) >/dev/null 2>&1 &")
    requests.spawn(SPIN)
    requests.update(idle_mode="requests", idle_pause_seconds=1)
    output(used, "true")
    for sandbox in used, unused:
        assert sandbox.update(idle_mode="unused", idle_pause_seconds=1).info["idlePauseUnusedOnly"]

    assert halted(requests) == halted(unused) == halted(activity) == ("paused", "idle")
    assert activity.files.exists("/workspace/finished")
    assert used.refresh().state == "running"


def test_a_quiet_command_keeps_a_sandbox_awake(owner):
    sandbox = owner.create(idle_pause_seconds=1)
    assert output(sandbox, "sleep 2.5; echo done") == "done"
    assert halted(sandbox) == ("paused", "idle")


def test_the_switches_of_an_agents_home(owner):
    home, strict, brief = owner.create(), owner.create(), owner.create()
    lasting = owner.create(idle_pause_seconds=1).update(persistent=True)
    home.files.write("/workspace/notes", "kept")
    home.update(idle_pause_seconds=1, on_idle="stop")
    strict.update(idle_pause_seconds=1, auto_wake=False)
    brief.update(idle_pause_seconds=1, on_idle="stop", delete_after_stop_seconds=1)

    assert halted(home) == ("stopped", "idle")
    assert output(home, "cat notes") == "kept"
    assert halted(home) == ("stopped", "idle")
    owner.http.post(route(home, ":stop")).ok()
    with refused(409, "sandbox_stopped"):
        home.exec("true")
    assert halted(strict) == ("paused", "idle")
    with refused(409, "sandbox_paused"):
        strict.exec("true")
    eventually(lambda: owner.http.get(route(brief)).status == 404, "the deletion")
    assert lasting.refresh().state == "running"


def test_a_time_limit_pauses_stops_or_deletes(owner):
    paused, stopped, deleted = (owner.create(on_lease_end=it, labels={"a": it}) for it in ("pause", "stop", "delete"))
    digest = output(paused, "head -c 1000000 /dev/urandom > unsynced; sha256sum unsynced")
    for sandbox in paused, stopped, deleted:
        sandbox.update(timeout_seconds=2)
    with refused(409, "sandbox_paused"):
        paused.exec("sleep 30")
    assert (halted(paused), halted(stopped)) == (("paused", "time_limit"), ("stopped", "time_limit"))
    eventually(lambda: owner.http.get(route(deleted)).status == 404, "the deletion")
    [record] = owner.runtime.sandboxes.list(labels={"a": "delete"}, include_stopped=True).to_list()
    assert (record.info["status"], record.info["stopReason"]) == ("deleted", "time_limit")

    assert paused.wake(timeout_seconds=60).info["endsAt"] > paused.info["lastActiveAt"]
    assert output(paused, "sha256sum unsynced") == digest


def test_a_pause_voids_the_time_limit_and_a_wake_starts_it_afresh(owner):
    sandbox = owner.create(timeout_seconds=2, on_lease_end="delete")
    first_end = sandbox.info["endsAt"]
    sandbox.pause()
    time.sleep(2.5)
    assert sandbox.wake().info["endsAt"] > first_end
    eventually(lambda: owner.http.get(route(sandbox)).status == 404, "the deletion")
