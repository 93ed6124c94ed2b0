"""Creating, pausing, waking, stopping, restarting and deleting."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import host
from support.checks import commands, concurrently, eventually, output, refused, until_file
from support.http import route


def test_a_new_sandbox_has_the_protocols_defaults(sandbox):
    expected = {"kind": "sandbox", "state": "running", "status": "active", "name": None, "labels": {}}
    expected |= {"vcpu": 2, "memoryMiB": 4096, "diskMiB": 4096, "cpu": "shared", "cpuFloorMillis": 50}
    expected |= {"timeoutSeconds": 0, "onLeaseEnd": "pause", "onTimeout": "pause", "endsAt": None}
    expected |= {"autoWake": True, "persistent": False, "stopReason": None, "endedAt": None, "pausedAt": None}
    assert sandbox.info == sandbox.info | expected
    assert all(sandbox.info[field].endswith("Z") for field in ("createdAt", "readyAt", "expiresAt"))
    assert type(sandbox.info["chargedMicros"]) is int
    assert not {"reused", "replayed"} & sandbox.info.keys()


def test_a_sandbox_has_what_it_asked_for(runtime):
    made = runtime.sandboxes.create(
        name="sized", labels={"team": "a"}, vcpu=1, memory_mib=257, disk_mib=3072, env={"TOKEN": "hidden-value"}
    )
    info = runtime.sandboxes.get(made.id).info
    assert info == info | {"name": "sized", "labels": {"team": "a"}, "vcpu": 1, "memoryMiB": 258, "diskMiB": 3072}
    assert info["envNames"] == ["TOKEN"]
    assert "hidden-value" not in f"{made.info}{info}"


def test_a_command_waits_for_a_sandbox_that_is_starting(runtime):
    assert output(runtime.sandboxes.create(wait=False), "echo up") == "up"


def test_wait_for_returns_when_the_state_arrives(runtime, sandbox):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(runtime.sandboxes.get(sandbox.id).wait_for, "paused")
        time.sleep(0.3)
        assert not waiting.done()
        sandbox.pause()
        assert waiting.result(timeout=30).state == "paused"


def test_wait_for_gives_the_present_state_when_its_time_is_up(sandbox):
    assert sandbox.wait_for("stopped", timeout_seconds=1).state == "running"


def test_a_paused_sandbox_uses_no_cpu_and_carries_on_when_woken(sandbox):
    init = host.init_pid(sandbox)
    process = sandbox.spawn("memory=kept; until [ -e go ]; do :; done; echo $memory")
    assert sandbox.pause().state == "paused"
    assert sandbox.info["pausedAt"] is not None

    time.sleep(0.1)
    used = host.cpu_counters(init)["usage_usec"]
    time.sleep(0.5)
    assert host.cpu_counters(init)["usage_usec"] == used
    assert sandbox.refresh().state == "paused"

    assert sandbox.wake().state == "running"
    eventually(lambda: host.cpu_counters(init)["usage_usec"] > used + 50_000, "the loop to run again")
    output(sandbox, "touch go")
    assert process.wait().stdout == "kept\n"


def test_a_command_in_flight_survives_a_pause(sandbox):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(output, sandbox, f"touch started; {until_file('go')}; echo finished")
        eventually(lambda: sandbox.files.exists("/workspace/started"), "the command")
        output(sandbox.pause().wake(), "touch go")
        assert running.result() == "finished"


ACCESSES = {
    "exec": lambda sandbox: sandbox.exec("true", check=True),
    "stream": lambda sandbox: list(sandbox.exec_stream("true")),
    "spawn": lambda sandbox: sandbox.spawn("true"),
    "read": lambda sandbox: sandbox.files.read("/etc/passwd"),
    "write": lambda sandbox: sandbox.files.write("/workspace/a", "a"),
}


@pytest.mark.parametrize("access", ACCESSES.values(), ids=ACCESSES)
def test_access_wakes_a_paused_sandbox_unless_that_is_off(sandbox, access):
    access(sandbox.pause())
    assert sandbox.refresh().state == "running"

    sandbox.update(auto_wake=False).pause()
    with refused(409, "sandbox_paused"):
        access(sandbox)
    assert sandbox.refresh().state == "paused"
    access(sandbox.wake())


def test_pausing_twice_is_fine_and_waking_twice_is_a_conflict_that_the_sdk_forgives(sandbox, http):
    assert sandbox.pause().pause().state == "paused"
    assert sandbox.wake().wake().state == "running"
    http.post(route(sandbox, ":wake")).error(409, "not_paused")


@pytest.mark.parametrize("paused", [False, True])
def test_a_stop_keeps_files_and_ends_processes(runtime, paused):
    sandbox = runtime.sandboxes.create(env={"WORD": "kept"})
    output(sandbox, "echo home >file && echo system | sudo tee /etc/added && sudo rm /usr/bin/curl")
    sandbox.spawn("sleep 300")
    init = host.init_pid(sandbox)
    if paused:
        sandbox.pause()

    info = sandbox.stop().stop().info
    assert info == info | {"state": "stopped", "stopReason": "requested", "diskKept": True}
    eventually(lambda: not host.is_alive(init), "the sandbox's processes to end")
    with refused(409, "sandbox_stopped"):
        sandbox.exec("true")

    assert sandbox.restart().info["stopReason"] is None
    assert output(sandbox, "cat file /etc/added; echo $WORD; test ! -e /usr/bin/curl") == "home\nsystem\nkept"
    assert "sleep 300" not in commands(sandbox)


@pytest.mark.parametrize("before", ["refresh", "pause", "stop"])
def test_delete_works_in_any_state_and_can_be_repeated(sandbox, http, before):
    deleted = getattr(sandbox, before)().delete()
    assert (deleted["id"], deleted["status"]) == (sandbox.id, "deleted")
    assert sandbox.delete() == deleted

    http.get(route(sandbox)).error(404, "not_found")
    http.get(route(sandbox, "/processes")).error(404, "not_found")
    http.post(route(sandbox, ":exec"), {"command": "true"}).error(404, "not_found")
    for verb in ("pause", "wake", "stop", "restart", "update"):
        http.post(route(sandbox, f":{verb}")).error(404, "not_found")


@pytest.mark.parametrize(("verb", "status", "code"), [("stop", 409, "sandbox_stopped"), ("delete", 404, "not_found")])
def test_a_command_in_flight_learns_that_its_sandbox_ended(sandbox, verb, status, code):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.exec, "touch started; sleep 300")
        eventually(lambda: sandbox.files.exists("/workspace/started"), "the command")
        getattr(sandbox, verb)()
        with refused(status, code):
            running.result(timeout=30)


def test_with_deletes_what_it_made_and_stops_what_it_keeps(runtime):
    with runtime.sandboxes.create() as made, runtime.sandboxes.create(keep=True) as kept:
        pass
    with refused(404, "not_found"):
        made.refresh()
    assert kept.wait_for("stopped").state == "stopped"


def test_racing_pauses_wakes_and_commands(server, key, sandbox):
    def client(seed):
        choices, http, ran = random.Random(seed), server.http(key), 0
        for _ in range(25):
            verb = choices.choice(["pause", "wake", "exec"])
            reply = http.post(route(sandbox, f":{verb}"), {"command": "echo >>ran"} if verb == "exec" else {})
            if verb == "wake" and reply.status == 409:
                reply.error(409, "not_paused")
            else:
                assert reply.ok().get("exitCode", 0) == 0
                ran += verb == "exec"
        return ran

    ran = sum(concurrently(8, client))
    assert output(sandbox, "wc -l <ran") == str(ran)
    assert sandbox.delete()["status"] == "deleted"


def test_racing_stops_restarts_and_a_delete(server, key, sandbox):
    def client(seed):
        choices, http = random.Random(seed), server.http(key)
        for turn in range(12):
            if (seed, turn) == (0, 8):
                http.request("DELETE", route(sandbox)).ok()
            reply = http.post(route(sandbox, ":" + choices.choice(["stop", "restart", "pause", "wake"])))
            assert reply.status in (200, 404, 409), reply.body

    concurrently(6, client)
    with refused(404, "not_found"):
        sandbox.refresh()


def test_an_account_has_limits_on_what_it_runs_and_keeps(make_server):
    with make_server(max_running=2, max_kept=3).client() as runtime:
        first, second = runtime.sandboxes.create(), runtime.sandboxes.create()
        with refused(429, "quota_exceeded") as raised:
            runtime.sandboxes.create()
        assert raised.value.details == raised.value.details | {"limit": "sandbox.count", "max": 2}

        first.pause()
        runtime.sandboxes.create()
        with refused(429, "quota_exceeded"):
            first.wake()

        second.stop()
        with refused(409, "quota_exceeded"):
            runtime.sandboxes.create()
        second.delete()
        runtime.sandboxes.create()
