"""Settings, a detached server, kinds of key, and the routes that only a few clients use."""

import base64
import json
from contextlib import closing

import pytest

from support.checks import commands, eventually, output, refused
from support.http import route


def test_flags_win_over_variables_and_variables_over_the_file(make_server, tmp_path):
    config = tmp_path / "stint.toml"
    config.write_bytes(b"\xef\xbb\xbfmin-seconds = 30\r\nmax-running = 5\r\nmax-kept = 1\r\n")
    env = {"STINT_CONFIG": str(config), "STINT_MIN_SECONDS": "20", "STINT_MAX_KEPT": "2"}
    http = make_server(env=env, min_seconds=10).http()
    for _ in range(2):
        assert http.post("/v1/sandboxes", {"idlePauseSeconds": 1}).ok()["idlePauseSeconds"] == 10
    assert http.post("/v1/sandboxes").error(409, "quota_exceeded")["details"]["max"] == 2


def test_an_unknown_setting_stops_the_start_and_is_named(server, tmp_path):
    config = tmp_path / "stint.toml"
    config.write_text("max-runing = 5\n")
    done = server.command("serve", "--config", str(config), check=False)
    assert (done.returncode, "max-runing" in done.stderr) == (1, True)


def test_a_detached_server_comes_back_on_its_port_until_it_is_brought_down(own_server):
    own_server.stop()
    own_server.url = own_server.command("serve", "--detach", "--listen", "127.0.0.1:0").stdout.strip()
    sandbox = own_server.client(max_retries=4).sandboxes.create()
    own_server.kill("server")
    eventually(own_server.healthy, "the server to come back")
    assert output(sandbox, "echo served") == "served"
    own_server.command("down")
    assert (own_server.pid("server"), own_server.pid("host")) == (None, None)


def test_a_read_only_key_sees_its_account_and_changes_nothing(server):
    owner = server.client(server.create_key(account="watched"))
    watcher = server.http(server.create_key("watcher", "--read-only", "--daily-limit", "0.25", account="watched"))
    me = watcher.get("/v1/me").ok()
    assert (me["orgName"], me["keyName"], me["readOnly"]) == ("watched", "watcher", True)
    [listed] = [key for key in json.loads(server.command("key", "ls", "--json").stdout) if key["name"] == "watcher"]
    assert (listed["id"], listed["dailyLimitMicros"]) == (me["credentialId"], 250_000)
    with owner.sandboxes.create() as sandbox:
        assert watcher.get(route(sandbox)).ok()["state"] == "running"
        watcher.post("/v1/sandboxes").error(403, "forbidden")
        watcher.post(route(sandbox, ":stop")).error(403, "forbidden")


def test_null_clears_a_setting_in_an_update(http):
    given = {"name": "a", "maxTotalCostMicros": 10**6, "retentionDays": 3, "timeoutSeconds": 600}
    made = http.post("/v1/sandboxes", given | {"idleMode": "unused", "onIdle": "stop"}).ok()
    assert made == made | given | {"idlePauseUnusedOnly": True, "onIdle": "stop"}
    cleared = http.post(f"/v1/sandboxes/{made['id']}:update", dict.fromkeys(given)).ok()
    assert cleared == cleared | dict.fromkeys(given) | {"timeoutSeconds": 0, "endsAt": None, "onIdle": "stop"}


def test_retention_must_be_stated(http, sandbox):
    path = route(sandbox, ":retention")
    assert http.post(path, {"days": 7}).ok()["retentionDays"] == 7
    http.post(path, {}).error(400, "invalid_request")
    assert http.post(path, {"days": None}).ok()["retentionDays"] is None


def test_a_timeout_must_fit_in_the_time_limit_which_can_be_extended(runtime):
    sandbox = runtime.sandboxes.create(timeout_seconds=600)
    assert list(sandbox.exec_stream("true"))[-1]["exitCode"] == 0
    with refused(409, "time_limit_too_short"):
        sandbox.exec("true", timeout_ms=700_000)
    sandbox.extend(600)
    assert sandbox.exec("true", timeout_ms=700_000).exit_code == 0


def test_a_buffered_exec_adds_the_bytes_of_invalid_text(http, sandbox):
    result = http.post(route(sandbox, ":exec"), {"command": r"printf '\377'; printf é >&2"}).ok()
    assert (base64.b64decode(result["stdoutBase64"]), "stderrBase64" in result) == (b"\xff", False)


def test_a_poll_waits_for_a_whole_character(http, sandbox):
    process = sandbox.spawn(r"printf '\303'; sleep .5; printf '\251'; sleep 300")
    page = http.get(route(sandbox, f"/processes/{process.id}/output"), waitMs=30_000).ok()
    assert (page["chunks"], page["nextCursor"]) == ([{"offset": 0, "stream": "stdout", "text": "é"}], 2)


@pytest.mark.parametrize("leave", ["running", "paused"])
def test_a_terminal_outlasts_a_pause_and_ends_when_its_client_leaves(sandbox, leave):
    with closing(sandbox.terminal(command="read -r word; printf got-$word; sleep 300")) as terminal:
        sandbox.pause()
        terminal.write("it\n")
        seen = b""
        while b"got-it" not in seen:
            seen += terminal.recv()
        eventually(lambda: "sleep 300" in commands(sandbox), "the job")
        if leave == "paused":
            sandbox.pause()
    eventually(lambda: "sleep 300" not in commands(sandbox), "the job to be hung up on")
