"""The list and the overview over a long history, and over one that an earlier release wrote.

That their work does not grow with it is checked in crates/stint-store/tests/scale.rs.
"""

import csv
import hashlib
import io
import json
import re
import time
from pathlib import Path

import pytest

from support.checks import eventually
from support.console import Person
from support.money import assert_balanced
from support.seed import database, is_summed, seed, start_live
from support.server import Server

# More than one page looks at.
ENDED = 11_000


@pytest.fixture(scope="module")
def seeded(server, boundary, tmp_path_factory):
    own = Server(server.binary, tmp_path_factory.mktemp("seeded"), boundary)
    try:
        keys = seed(own.start(), ENDED)
        for number, live in enumerate(start_live(own, keys, 3)):
            # Halted, so that the totals stand still.
            own.http(list(keys.values())[number]).post(f"/v1/sandboxes/{live}:{'stop' if number else 'pause'}").ok()
        yield own
    finally:
        own.purge()


@pytest.fixture(scope="module")
def person(seeded):
    return Person.sign_in(seeded)


def pages(person, **query):
    path, found = f"{person.account()}/sandboxes", []
    while not found or found[-1]["nextCursor"]:
        found.append(person.get(path, **query, **({"cursor": found[-1]["nextCursor"]} if found else {})).ok())
    return [[row["id"] for row in page["data"]] for page in found]


def ids(server, condition):
    with database(server) as db:
        return [row[0] for row in db.execute(f"SELECT id FROM sandboxes s WHERE {condition} ORDER BY seq DESC")]


def label(name, value):
    return f"(SELECT value FROM labels WHERE sandbox_id = s.id AND name = '{name}') = '{value}'"


def test_every_filter_finds_exactly_what_it_should_across_pages(seeded, person):
    [oldest] = ids(seeded, "name LIKE '%-job-0'")
    key = next(it["id"] for it in person.get(f"{person.account()}/keys").ok()["data"] if it["name"] == "support-bot")
    for query, condition in [
        ({}, "gone = 0"),
        ({"show": "paused"}, "state = 'paused'"),
        ({"show": "stopped"}, "state = 'stopped' AND gone = 0"),
        ({"show": "all", "q": "JOB-100"}, "name LIKE '%job-100%'"),
        ({"show": "all", "q": "r-1"}, "name LIKE '%r-1%'"),
        ({"show": "all", "q": oldest}, f"id = '{oldest}'"),
        ({"show": "ended", "q": oldest[:13]}, f"id = '{oldest}'"),
        ({"show": "all", "label": "task:7"}, label("task", "7")),
        (
            {"show": "all", "label": "team:platform", "q": "job-99"},
            f"{label('team', 'platform')} AND name LIKE '%job-99%'",
        ),
        (
            {"show": "ended", "key": key, "label": ["team:platform", "repo:api"]},
            f"key_id = '{key}' AND {label('team', 'platform')} AND {label('repo', 'api')}",
        ),
    ]:
        expected = ids(seeded, condition)
        assert expected, query
        assert [found for page in pages(person, limit=25, **query) for found in page] == expected, query
    for wildcard in ("%", "_"):
        assert pages(person, show="all", q=wildcard) == [[], []]


def test_a_page_is_bounded_and_counts_the_live(person):
    reply = person.get(f"{person.account()}/sandboxes", show="all")
    assert (len(reply.ok()["data"]), reply.ok()["counts"]) == (50, {"running": 0, "paused": 1, "stopped": 2})
    assert len(reply.body) < 100_000
    person.get(f"{person.account()}/sandboxes", limit=201).error(400, "invalid_request")


def test_the_overview_agrees_with_the_ledger(seeded, person):
    account = person.account()
    reply = person.get(f"{account}/overview", days=31)
    overview = reply.ok()
    assert len(reply.body) < 10_000
    assert (len(overview["days"]), overview["catchingUp"]) == (31, False)

    def summary(by, **period):
        groups = person.get(f"{account}/v1/usage/summary", by=by, **period).ok()["data"]
        return {it["group"]: int(it["chargedMicros"]) for it in groups if it["group"] and it["chargedMicros"] != "0"}

    products = ("compute", "storage", "traffic")
    by_day = {day["day"]: sum(day[f"{product}Micros"] for product in products) for day in overview["days"]}
    assert {day: micros for day, micros in by_day.items() if micros} == summary("day")
    assert {it: sum(day[f"{it}Micros"] for day in overview["days"]) for it in products} == summary("product")
    assert [(it["name"], it["micros"]) for it in overview["topKeys"]] == list(summary("key").items())
    labels = [(micros, name, value) for name in ("team", "repo") for value, micros in summary(f"label:{name}").items()]
    assert [(it["micros"], it["name"], it["value"]) for it in overview["topLabels"]] == sorted(labels, reverse=True)
    week = person.get(f"{account}/overview", days=7).ok()
    assert week["totalMicros"] == sum(summary("day", since=week["days"][0]["day"]).values()) < overview["totalMicros"]
    assert_balanced(seeded)


def test_a_key_is_pointed_out_once_it_nears_its_limit(person):
    account = person.account()
    key = max(person.get(f"{account}/keys").ok()["data"], key=lambda it: it["spentMicros"])
    for share, expected in [(0.75, []), (0.85, [("near_limit", key["name"])])]:
        person.put(f"{account}/keys/{key['id']}/limit", {"dailyLimitMicros": int(key["spentMicros"] / share)}).ok()
        warnings = person.get(f"{account}/overview").ok()["warnings"]
        assert [(it["kind"], it["key"]["name"]) for it in warnings] == expected
    assert re.fullmatch(r"It has spent 8\d% of its \$[\d.]+ in 24 hours\.", warnings[0]["message"])


def test_the_usage_file_has_every_line_once(seeded, person):
    since = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 5 * 86_400))
    lines = list(csv.DictReader(io.StringIO(person.get(f"{person.account()}/usage.csv", since=since).body.decode())))
    with database(seeded) as db:
        query = "SELECT seq FROM ledger WHERE at >= strftime('%s', ?) * 1000 ORDER BY at, seq"
        expected = [str(seq) for (seq,) in db.execute(query, [since])]
    assert len(expected) > 1_000
    assert [line["id"] for line in lines] == expected


def test_a_database_of_the_first_release_opens_whole(server, boundary, tmp_path):
    old, secret = Server(server.binary, tmp_path, boundary), "rtcloud_of_the_first_release"
    old.data_dir.mkdir()
    with database(old) as db:
        db.executescript(Path(__file__).with_name("first_release.sql").read_text())
        db.execute("UPDATE keys SET digest = ?", [hashlib.sha256(secret.encode()).hexdigest()])
        db.execute("UPDATE ledger SET at = ?", [int(time.time() * 1000)])
        [(charged,)] = db.execute("SELECT SUM(charged) FROM ledger")
    try:
        person = Person.sign_in(old.start())
        account = person.account()
        [key] = person.get(f"{account}/keys").ok()["data"]
        assert (key["name"], key["dailyLimitMicros"], key["blocked"]) == ("agent", 5_000_000, None)
        [sandbox] = person.get(f"{account}/sandboxes", show="all", label="task:42").ok()["data"]
        assert (sandbox["name"], sandbox["chargedMicros"]) == ("old", charged)
        eventually(lambda: is_summed(old), "the old ledger to be added up")
        overview = person.get(f"{account}/overview").ok()
        assert overview["topLabels"] == [{"name": "task", "value": "42", "micros": charged}]
        assert overview["totalMicros"] == charged > 0
        log = json.loads(old.command("audit", "--account", "default", "--json").stdout)["events"]
        assert [(it["action"], it["via"]) for it in log] == [("sandbox.deleted", "api"), ("key.created", "cli")]
        old.http(secret).post("/v1/sandboxes").ok()
        assert_balanced(old)
    finally:
        old.purge()
