"""What a person sets and reads about money: keys, policies, budgets, credit, warnings and the usage file."""

import csv
import io
import json
import uuid

import pytest

from support.checks import eventually, refused
from support.console import Person
from support.money import halted
from support.receivers import receiving


@pytest.fixture(scope="module")
def person(server):
    return Person.sign_in(server)


@pytest.fixture
def account(person):
    return f"/accounts/{person.post('/accounts', {'name': f'account-{uuid.uuid4().hex[:8]}'}).ok()['id']}"


def make_key(person, account, **fields):
    made = person.post(f"{account}/keys", {"name": f"key-{uuid.uuid4().hex[:8]}", **fields}).ok()
    return f"{account}/keys/{made['id']}", made


def warnings(person, account):
    return [(it["kind"], it["key"]["name"]) for it in person.get(f"{account}/overview").ok()["warnings"]]


def test_a_key_runs_into_its_limit_and_goes_on_once_it_is_raised(server, person, account):
    key, made = make_key(person, account, dailyLimitMicros=40)
    assert "secret" not in person.get(key).ok()
    assert warnings(person, account) == []
    with server.client(made["secret"]) as runtime, runtime.sandboxes.create() as sandbox:
        assert halted(sandbox) == ("paused", "spending_limit")
        with refused(402, "spending_limit_reached"):
            sandbox.exec("true")
        assert warnings(person, account) == [("at_limit", made["name"])]
        assert "daily limit" in person.get(f"{account}/sandboxes/{sandbox.id}").ok()["halt"]["message"]

        for wrong in ({}, {"dailyLimitMicros": -1}, {"dailyLimitMicros": 10**16}):
            person.put(f"{key}/limit", wrong).error(400, "invalid_request")
        assert person.put(f"{key}/limit", {"dailyLimitMicros": 10**6}).ok()["dailyLimitMicros"] == 10**6
        assert sandbox.exec("true").exit_code == 0
        assert warnings(person, account) == []

        # Its first settlement is minutes away, and the overview does not wait for that.
        settled = int(runtime.usage()["spent"])
        eventually(lambda: person.get(f"{account}/overview").ok()["totalMicros"] > settled, "unsettled spending")
        now = person.get(f"{account}/overview").ok()["now"]
        assert (now["running"], now["vcpu"], now["memoryMiB"]) == (1, 2, 4096)
        assert 31_250 <= now["hourlyMicros"] <= 80_000


def test_a_key_that_loops_is_pointed_out(make_server):
    server = make_server(burst_creates=3)
    person = Person.sign_in(server)
    _, made = make_key(person, person.account())
    with server.client(made["secret"]) as runtime:
        for _ in range(3):
            assert warnings(person, person.account()) == []
            runtime.sandboxes.create().delete()
    assert warnings(person, person.account()) == [("looping", made["name"])]


def test_a_person_manages_any_keys_webhooks_which_go_on_while_it_is_blocked(make_server):
    server = make_server(network_reachable="127.0.0.1")
    person = Person.sign_in(server)
    account = person.account()
    key, made = make_key(person, account)
    http = server.http(made["secret"])
    with receiving() as receiver:
        hook = http.post("/v1/webhooks", {"url": receiver.url, "events": ["sandbox.paused"]}).ok()["id"]
        assert [(it["id"], it["key"]["id"]) for it in person.get(f"{account}/webhooks").ok()["data"]] == [
            (hook, made["id"])
        ]
        http.post("/v1/sandboxes").ok()
        person.post(f"{key}/block").ok()
        assert json.loads(receiver.wait(1)[0].body)["data"]["sandbox"]["stopReason"] == "key_blocked"
        [delivery] = person.get(f"{account}/v1/webhooks/{hook}/deliveries").ok()["data"]
        assert person.post(f"{account}/v1/webhook-deliveries/{delivery['id']}:retry").ok()["id"] == delivery["id"]

    person.post(f"{key}/revoke", {"deleteSandboxes": True}).ok()
    person.post(f"{account}/v1/webhooks/{hook}:delete").ok()
    assert person.get(f"{account}/webhooks").ok()["data"] == []


def test_a_drafts_worst_day_is_what_the_saved_key_has(server, person, account):
    draft = {"policy": {"max_vcpu": 2, "max_memory_mib": 4096, "max_sandboxes": 3}, "dailyLimitMicros": 5_000_000}
    exposure = person.post(f"{account}/exposure", draft).ok()
    assert [(it["worstMicros"], it["stoppedBy"]) for it in exposure["runaways"][:2]] == [
        (1_920_000, None),
        (5_000_000, "the daily limit"),
    ]
    assert person.get(f"{account}/keys").ok()["data"] == []
    key, made = make_key(person, account, **draft)
    explained = json.loads(server.command("key", "explain", made["name"], "--json").stdout)
    assert exposure == {"runaways": explained["runaways"], "overall": explained["overall"]}

    for wrong in ({"max_vcpu": 0}, {"max_vcpus": 1}):
        person.post(f"{account}/exposure", {"policy": wrong}).error(400, "invalid_request")
        person.put(f"{key}/policy", {"policy": wrong}).error(400, "invalid_request")
    assert person.put(f"{key}/policy", {"policy": made["policy"]}).ok()["policy"] == made["policy"]
    assert person.put(f"{key}/policy", {"policy": None}).ok()["policy"] is None


def test_the_quote_has_the_published_prices(person, account):
    quote = person.get(f"{account}/quote").ok()
    assert (quote["vcpu"], quote["waitingHourlyMicros"], quote["busyHourlyMicros"]) == (2, 31_250, 80_000)
    assert person.get(f"{account}/quote", vcpu=16, memoryMiB=65_536).ok()["busyHourlyMicros"] * 24 == 21_120_000
    person.get(f"{account}/quote", vcpu=17).error(400, "invalid_request")


def test_budgets_and_credit_bind_the_accounts_keys(server, person, account):
    http = server.http(make_key(person, account)[1]["secret"])

    def create():
        return http.post("/v1/sandboxes", {"labels": {"task": "7"}})

    person.put(f"{account}/budgets", {"label": "task", "value": "7", "limitMicros": 0}).ok()
    assert [it["source"] for it in person.get(f"{account}/v1/budgets").ok()["data"]] == ["person"]
    create().error(402, "budget_reached")
    person.delete(f"{account}/budgets", label="task", value="7").ok()

    assert person.post(f"{account}/credit", {"micros": 1}).ok()["credit"]["state"] == "empty"
    create().error(402, "insufficient_funds")
    assert person.post(f"{account}/credit", {"micros": 10**6}).ok()["credit"]["balanceMicros"] == 10**6 + 1
    http.request("DELETE", f"/v1/sandboxes/{create().ok()['id']}").ok()
    grants = person.get(f"{account}/credit").ok()["data"]
    assert [(it["micros"], it["by"]) for it in grants] == [(10**6, person.name), (1, person.name)]
    assert person.delete(f"{account}/credit").ok()["credit"] is None


def test_formulas_stay_text_in_the_usage_file(server, person, account):
    key_name, name = f"@SUM({uuid.uuid4().hex[:8]})", '=HYPERLINK("http://example.com","<b>x</b>")'
    with server.client(make_key(person, account, name=key_name)[1]["secret"]) as runtime:
        made = runtime.sandboxes.create(name=name, labels={"note": "a;=1+1"})
        made.delete()

    download = person.get(f"{account}/usage.csv")
    assert download.headers.get_content_type() == "text/csv"
    assert download.headers["Content-Disposition"].startswith("attachment")
    [line] = csv.DictReader(io.StringIO(download.body.decode()))
    assert (line["keyName"], line["name"], line["labels"]) == (f"'{key_name}", f"'{name}", """{"note":"a;'=1+1"}""")
    assert int(line["chargedMicros"]) == person.get(f"{account}/sandboxes/{made.id}").ok()["chargedMicros"] > 0
    assert len(person.get(f"{account}/usage.csv", until="2020-01-01").body.splitlines()) == 1
    person.get(f"{account}/usage.csv", since="yesterday").error(400, "invalid_request")
