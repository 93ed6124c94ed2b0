"""Which key sees which events, audit entries and webhooks."""

import json
import uuid
from contextlib import ExitStack

import pytest

from support.checks import eventually, refused, settles


@pytest.fixture
def team(server):
    """Makes clients whose keys share an account."""
    account = f"team-{uuid.uuid4().hex[:8]}"
    with ExitStack() as cleanup:

        def member(name, *flags):
            name = f"{account}-{name}"
            client = cleanup.enter_context(server.client(server.create_key(name, *flags, account=account)))
            return name, client

        member.account = account
        yield member


def resources(runtime):
    return {event["resourceId"] for event in runtime.events.list()["data"]}


def test_a_key_and_its_webhooks_see_its_own_events_and_an_account_wide_key_sees_all(team, runtime, receiver):
    (ann_name, ann), (_, bob), (_, wide) = team("ann"), team("bob"), team("wide", "--account-wide")
    clients = [ann, bob, wide, runtime]
    hooks = [client.webhooks.create(url=receiver.url) for client in clients]
    anns, bobs = ann.sandboxes.create(), bob.sandboxes.create()

    for client, hook, expected in zip(clients, hooks, [{anns.id}, {bobs.id}, {anns.id, bobs.id}, set()], strict=True):
        assert resources(client) == expected
        assert {one["resourceId"] for one in client.webhooks.deliveries(hook["id"])["data"]} == expected
    assert bob.events.list(resource_id=anns.id)["data"] == []
    [created] = wide.events.list(resource_id=anns.id, type="sandbox.created")["data"]
    assert created["causedBy"]["name"] == created["owner"]["name"] == ann_name
    assert created["data"]["sandbox"]["id"] == anns.id

    audited = [
        {entry["target"]["id"] for entry in client.audit.list(action="webhook.")["events"]} for client in clients
    ]
    ids = [hook["id"] for hook in hooks]
    assert audited == [{ids[0]}, {ids[1]}, set(ids[:3]), {ids[3]}]


def test_only_its_own_key_reaches_a_webhook(team, receiver):
    (_, ann), (_, wide), (_, reader) = team("ann"), team("wide", "--account-wide"), team("reader", "--read-only")
    hook = ann.webhooks.create(url=receiver.url)
    delivery = ann.webhooks.test(hook["id"])
    assert wide.webhooks.list()["data"] == []
    for verb in ["get", "deliveries", "update", "rotate_secret", "test", "retry", "delete"]:
        subject = (delivery if verb == "retry" else hook)["id"]
        with refused(404, "not_found"):
            getattr(wide.webhooks, verb)(subject)
        getattr(ann.webhooks, verb)(subject)
    with refused(403, "forbidden"):
        reader.webhooks.create(url=receiver.url)


def test_a_policy_must_allow_webhooks_and_stops_them_when_it_no_longer_does(server, team, receiver, tmp_path):
    allowing, forbidding = tmp_path / "allowing.toml", tmp_path / "forbidding.toml"
    allowing.write_text("allow_webhooks = true")
    forbidding.write_text("allow_webhooks = false")
    name, agent = team("agent", "--policy", str(allowing))
    receiver.status = 500
    receiver.answering.clear()
    hook = agent.webhooks.create(url=receiver.url, events=["sandbox.created"])
    agent.sandboxes.create()
    receiver.wait(1)

    server.command("key", "set", name, "--policy", str(forbidding))
    receiver.answering.set()
    agent.sandboxes.create()
    settles(lambda: [one["state"] for one in agent.webhooks.deliveries(hook["id"])["data"]], ["cancelled"])
    for attempt in [lambda: agent.webhooks.create(url=receiver.url), lambda: agent.webhooks.test(hook["id"])]:
        with refused(403, "forbidden") as raised:
            attempt()
        assert "allow_webhooks" in str(raised.value)


def test_a_revoked_keys_webhooks_stop_and_give_up_their_places(server, team, receiver):
    (name, leaver), (_, stayer) = team("leaver", "--account-wide"), team("stayer")
    for _ in range(15):
        leaver.webhooks.create(url=f"{receiver.url}/leaver", events=["sandbox.created"])
    stayer.webhooks.create(url=f"{receiver.url}/stayer", events=["sandbox.created", "sandbox.paused"])
    stayer.sandboxes.create()
    receiver.wait(16)

    server.command("key", "revoke", name)
    stayer.sandboxes.create().pause()
    assert [post.path for post in receiver.wait(18)[16:]] == ["/stayer"] * 2
    stayer.webhooks.create(url=receiver.url)


def test_a_burst_of_creates_raises_one_event_that_names_the_key(team, receiver):
    name, agent = team("agent")
    hook = agent.webhooks.create(url=receiver.url, events=["key.burst"])
    bursts = []
    for _ in range(4):
        agent.sandboxes.create()
        bursts.append(len(agent.events.list(type="key.burst")["data"]))
    assert bursts == [0, 0, 1, 1]
    event = receiver.wait(1)[0].event(hook["secret"])
    assert (event["causedBy"]["name"], event["data"]["creates"]) == (name, 3)


def test_events_and_the_audit_log_page_newest_first(server, team, receiver):
    name, agent = team("agent")
    hook = agent.webhooks.create(url=receiver.url)["id"]
    agent.webhooks.update(hook, enabled=False)
    agent.webhooks.rotate_secret(hook)
    agent.webhooks.delete(hook)
    agent.sandboxes.create().pause()

    first = agent.audit.list(limit=3)
    second = agent.audit.list(limit=3, before=first["next"])
    entries = first["events"] + second["events"]
    actions = ["webhook.deleted", "webhook.secret_rotated", "webhook.updated", "webhook.created", "key.created"]
    assert ([entry["action"] for entry in entries], second["next"]) == (actions, None)
    assert (entries[0]["actor"]["name"], entries[0]["via"], entries[0]["ip"]) == (name, "api", "127.0.0.1")
    assert entries[0]["target"] == {"type": "webhook", "id": hook}
    assert entries[-1]["actor"]["kind"] == "person"
    for action, found in [("webhook.", entries[:4]), ("key.created", entries[4:]), ("webhook", []), ("%.", [])]:
        assert agent.audit.list(action=action)["events"] == found
    for bad in [{"limit": 201}, {"before": "yesterday"}]:
        with refused(400, "invalid_request"):
            agent.audit.list(**bad)

    first = agent.events.list(limit=2)
    events = first["data"] + agent.events.list(cursor=first["nextCursor"])["data"]
    assert [event["type"] for event in events] == ["sandbox.paused", "sandbox.running", "sandbox.created"]

    assert json.loads(server.command("audit", "--key", name, "--json").stdout)["events"] == entries
    assert json.loads(server.command("events", "--account", team.account, "--json").stdout)["data"] == events
    table = server.command("events", "--key", name, "--type", "sandbox.", "--limit", "1")
    assert table.stdout.splitlines()[1].split()[1:5] == ["sandbox.paused", events[0]["resourceId"], name, name]
    assert "--before" in table.stderr
    assert "webhook.deleted" in server.command("audit").stdout
    assert "no key" in server.command("audit", "--key", "nobody", check=False).stderr


def test_every_key_sees_the_accounts_own_events(server, team, runtime, receiver):
    _, agent = team("agent")
    hook = agent.webhooks.create(url=receiver.url, events=["credit.empty"])
    server.command("credit", "add", "0.000001", "--account", team.account)
    [event] = eventually(lambda: agent.events.list(type="credit.empty")["data"], "the warning", 90)
    assert (event["owner"], event["causedBy"]) == (None, None)
    assert receiver.wait(1)[0].event(hook["secret"]) == event
    assert runtime.events.list()["data"] == []
