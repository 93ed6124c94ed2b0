"""A person among an account's sandboxes: looking, acting in a key's name, and blocking a key."""

import json
import time
from datetime import datetime

import pytest

from support.checks import eventually, output, refused, settles, until_file
from support.console import Person
from support.money import halted
from support.previews import PORT, Visitor
from support.seed import database


@pytest.fixture(scope="module")
def person(server):
    return Person.sign_in(server)


@pytest.fixture
def account(server, person, key):
    return person.place_of(server, key)[0]


@pytest.fixture
def own_key(server, person, key):
    return person.place_of(server, key)[1]


def look_at(person, account, sandbox):
    """All that a sandbox's page reads, and the status of reading its files."""
    for path in ("/overview", "/sandboxes", "/keys", "/storage"):
        person.get(account + path).ok()
    for part in ("", "/timeline", "/commands"):
        person.get(f"{account}/sandboxes/{sandbox.id}{part}").ok()
    for part in ("", "/metrics", "/network", "/network/log", "/previews"):
        person.get(f"{account}/v1/sandboxes/{sandbox.id}{part}").ok()
    return person.get(f"{account}/v1/sandboxes/{sandbox.id}/files/list", path="/workspace").status


def test_looking_is_no_activity_and_wakes_nothing(person, account, sandbox):
    sandbox.spawn("sleep 1000")
    assert look_at(person, account, sandbox) == 200
    sandbox.update(idle_pause_seconds=2, idle_mode="requests")
    eventually(lambda: look_at(person, account, sandbox) == 409, "it to go idle while it is looked at", 60)
    assert halted(sandbox) == ("paused", "idle")
    assert look_at(person, account, sandbox) == 409
    detail = person.get(f"{account}/sandboxes/{sandbox.id}").ok()
    assert (detail["state"], detail["halt"]["reason"]) == ("paused", "idle")

    # What it saves is counted while it sleeps, and kept once it wakes: 31,250 microdollars an hour, less its disk.
    def saved():
        return person.get(f"{account}/overview").ok()["idleSavedMicros"]

    asleep = eventually(lambda: (amount := saved()) > 5 and amount, "savings")
    person.post(f"{account}/v1/sandboxes/{sandbox.id}:update", {"idlePauseSeconds": 0}).ok()
    person.post(f"{account}/v1/sandboxes/{sandbox.id}:exec", {"command": "true"}).ok()
    assert sandbox.refresh().state == "running"
    assert asleep <= saved() <= (time.time() - instant(detail["pausedAt"])) * 31_250 / 3600
    timeline = person.get(f"{account}/sandboxes/{sandbox.id}/timeline").ok()["data"]
    assert [(it["type"], it["stopReason"], bool(it["causedBy"])) for it in reversed(timeline)] == [
        ("sandbox.created", None, True),
        ("sandbox.running", None, True),
        ("sandbox.paused", "idle", False),
        ("sandbox.woken", None, False),
    ]


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_person_acts_within_the_keys_limits_and_the_audit_log_names_them(server, person, account, own_key, runtime):
    create, chosen = f"{account}/v1/sandboxes", {"X-Stint-Key": own_key.rpartition("/")[2]}
    person.put(f"{own_key}/policy", {"policy": {"max_vcpu": 1}}).ok()
    assert (
        person.request("POST", create, {"vcpu": 2}, chosen).error(403, "forbidden")["details"]["ceiling"] == "max_vcpu"
    )
    theirs = person.request("POST", create, {"vcpu": 1}, chosen).ok()["id"]
    own = person.post(create, {"vcpu": 2}).ok()["id"]
    assert [it.id for it in runtime.sandboxes.list()] == [theirs]
    owners = [it["key"]["name"].startswith("console@") for it in person.get(f"{account}/sandboxes").ok()["data"]]
    assert owners == [True, False]

    person.put(f"{account}/limits", {"maxRunning": 2, "maxKept": None}).ok()
    person.post(create).error(429, "quota_exceeded")
    elsewhere, _ = person.place_of(server, server.create_key())
    for path in (f"/sandboxes/{theirs}", f"/v1/sandboxes/{theirs}", f"/keys/{chosen['X-Stint-Key']}"):
        person.get(elsewhere + path).error(404, "not_found")
    person.request("POST", f"{elsewhere}/v1/sandboxes", {}, chosen).error(404, "not_found")

    for made in (own, theirs):
        person.delete(f"{create}/{made}").ok()
    deleted, asked = person.get(f"{account}/v1/audit", limit=2).ok()["events"]
    assert (deleted["action"], deleted["actor"]["name"], deleted["via"]) == ("sandbox.deleted", person.name, "console")
    assert (asked["actor"]["name"], asked["ip"]) == (person.name, "127.0.0.1")
    assert asked["detail"] == {"method": "DELETE", "route": f"/v1/sandboxes/{theirs}"}
    assert person.get(f"{account}/sandboxes/{theirs}").ok()["status"] == "deleted"
    person.get(f"{create}/{theirs}/metrics").ok()


def test_a_guests_file_is_only_ever_a_download(person, account, sandbox, http):
    page = "<script>alert(1)</script>"
    sandbox.files.write("/workspace/page.html", page)
    route = f"/v1/sandboxes/{sandbox.id}/files/content"
    download = person.get(account + route, path="/workspace/page.html")
    assert download.headers["Content-Disposition"] == "attachment"
    for reply in (download, http.get(route, path="/workspace/page.html")):
        assert (reply.body.decode(), reply.headers.get_content_type()) == (page, "application/octet-stream")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert "sandbox" in reply.headers["Content-Security-Policy"].split("; ")


def test_blocking_a_key_pauses_its_sandboxes_and_nothing_wakes_them(server, person, account, own_key, runtime, http):
    running, stopped, doomed = (runtime.sandboxes.create() for _ in range(3))
    running.spawn("sleep 1000")
    stopped.stop()
    visitor = Visitor(server.url, http.post(f"/v1/sandboxes/{running.id}/previews", {"port": PORT}).ok())
    bystander = person.post(f"{account}/v1/sandboxes").ok()["id"]

    blocked = person.post(f"{own_key}/block").ok()
    assert (blocked["paused"], blocked["running"], blocked["blocked"]["by"]) == (2, 0, person.name)
    for attempt in (runtime.sandboxes.create, running.wake, stopped.restart, doomed.delete, lambda: running.exec("id")):
        with refused(403, "forbidden"):
            attempt()
    http.get(f"/v1/sandboxes/{running.id}/files/list", path="/").error(403, "forbidden")
    assert visitor.get().status == 503
    person.post(f"{account}/v1/sandboxes/{running.id}:wake").error(403, "forbidden")
    assert halted(running) == ("paused", "key_blocked")
    assert [it["kind"] for it in person.get(f"{account}/overview").ok()["warnings"]] == ["blocked"]
    assert person.get(f"{account}/sandboxes/{bystander}").ok()["state"] == "running"
    for unwanted in (doomed.id, bystander):
        person.delete(f"{account}/v1/sandboxes/{unwanted}").ok()

    assert person.delete(f"{own_key}/block").ok()["blocked"] is None
    assert running.refresh().state == "paused"
    assert output(running, "cat /proc/[0-9]*/comm | grep -x sleep") == "sleep"
    actions = [it["action"] for it in person.get(f"{account}/v1/audit", action="key.").ok()["events"]]
    assert actions == ["key.unblocked", "key.blocked", "key.created"]

    server.command("key", "block", blocked["name"])
    assert halted(running) == ("paused", "key_blocked")
    server.command("key", "unblock", blocked["name"])


def test_a_person_clears_away_what_a_revoked_key_left(server, person):
    secret = server.create_key()
    (account, key), http = person.place_of(server, secret), server.http(secret)
    sandbox = f"{account}/v1/sandboxes/{http.post('/v1/sandboxes').ok()['id']}"
    volume = http.post("/v1/volumes", {"sizeMiB": 1000, "name": "data"}).ok()["id"]
    assert person.post(f"{key}/revoke").ok()["revokedAt"]
    http.get("/v1/me").error(401, "unauthorized")
    settles(lambda: person.get(sandbox).ok()["state"], "stopped")
    person.post(f"{sandbox}:restart").error(403, "forbidden")

    [item] = person.get(f"{account}/storage/volume").ok()["data"]
    # 1000 MiB at $0.08 a GB.
    assert (item["name"], item["bytes"], item["monthlyMicros"]) == ("data", 1000 << 20, 83_886)
    totals = {it["kind"]: it for it in person.get(f"{account}/storage").ok()["kinds"]}
    assert (totals["volume"]["monthlyMicros"], totals["sandbox"]["count"]) == (83_886, 1)
    person.delete(sandbox).ok()
    person.post(f"{account}/v1/volumes/{volume}:delete").ok()
    assert person.get(f"{account}/storage").ok()["monthlyMicros"] == 0


def test_commands_are_kept_with_their_ends_and_without_secrets(server, person, account, sandbox):
    def history():
        return person.get(f"{account}/sandboxes/{sandbox.id}/commands").ok()["data"][::-1]

    sandbox.exec("API_TOKEN=canary-1 sleep 0.2; exit 3", env={"OTHER": "canary-2"})
    sandbox.exec("cat >/dev/null <<END\ncanary-3\nEND")
    sandbox.spawn(until_file("/tmp/go"))
    slept, written, waiting = history()
    assert (slept["command"], slept["state"], slept["exitCode"]) == ("API_TOKEN=••• sleep 0.2; exit 3", "exited", 3)
    assert slept["durationMs"] >= 200
    assert written["command"] == "cat >/dev/null <<END…"
    assert (waiting["kind"], waiting["state"], waiting["durationMs"]) == ("background", "running", None)
    with database(server) as db:
        assert "canary" not in json.dumps(
            db.execute("SELECT * FROM commands WHERE sandbox_id = ?", [sandbox.id]).fetchall()
        )

    # No client waits for this one, and none ever sees the end of the next.
    sandbox.files.write("/tmp/go", "")
    settles(lambda: history()[2]["state"], "exited")
    sandbox.spawn("sleep 1000")
    sandbox.delete()
    assert [it["state"] for it in history()] == ["exited", "exited", "exited", "unknown"]


def test_only_the_newest_hundred_commands_are_kept(person, account, sandbox):
    for number in range(103):
        sandbox.exec(["true", str(number)])
    kept = person.get(f"{account}/sandboxes/{sandbox.id}/commands").ok()["data"]
    assert [it["command"] for it in kept] == [f"true {number}" for number in range(102, 2, -1)]
