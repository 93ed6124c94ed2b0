"""Usage, metrics and the commands that show them."""

import csv
import io
import json
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from support.checks import MIB, eventually, refused
from support.http import Http, route
from support.money import SPIN, assert_balanced

EVER = ("2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z")
FORMULA = '=HYPERLINK("http://example.com","a,b")'


def spend(owner, **fields):
    with owner.create(memory_mib=4096, **fields) as sandbox:
        time.sleep(0.05)
        return sandbox.stop().info["chargedMicros"]


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_usage_adds_up_the_same_by_every_grouping_and_each_key_sees_its_own(agent, dear):
    first = agent()
    second, wide = agent(account=first.account), agent("--read-only", account=first.account)
    a, b, c = spend(first, labels={"task": FORMULA}), spend(first), spend(second, labels={"task": FORMULA})
    spend(agent(), labels={"task": FORMULA})

    def over_http(viewer, by, **query):
        groups = viewer.http.get("/v1/usage/summary", by=by, **query).ok()["data"]
        return {group["group"]: int(group["chargedMicros"]) for group in groups}

    assert [int(viewer.runtime.usage()["spent"]) for viewer in (first, second, wide)] == [a + b, c, a + b + c]
    assert [int(it["chargedMicros"]) for it in wide.runtime.usage()["resources"]] == [c, b, a]
    assert over_http(first, "label:task") == {FORMULA: a, None: b}
    for by, expected in [
        ("key", {first.name: a + b, second.name: c}),
        ("label:task", {FORMULA: a + c, None: b}),
        ("product", {"compute": a + b + c}),
    ]:
        assert over_http(wide, by) == expected
        assert {it["group"]: it["chargedMicros"] for it in first.on_host("usage", "--by", by)} == expected
    days = over_http(wide, "day")
    assert sum(days.values()) == a + b + c
    assert over_http(wide, "day", since=min(days)) == days
    assert over_http(wide, "day", until=min(days)) == {}

    sheet = rows(dear.command("usage", "--by", "label:task", "--key", second.name, "--csv").stdout)
    assert [(row["group"], int(row["chargedMicros"])) for row in sheet] == [("'" + FORMULA, c)]
    for query in {"by": "colour"}, {"by": "key", "since": "monday"}, {"by": "key", "since": EVER[1], "until": EVER[0]}:
        wide.http.get("/v1/usage/summary", **query).error(400, "invalid_request")


def test_the_export_pages_through_every_line_once(agent):
    owner = agent()
    charged = [spend(owner, name=FORMULA) for _ in range(3)]
    spend(agent(account=owner.account))
    pages = [owner.runtime.usage_export(*EVER, limit=2)]
    while cursor := pages[-1]["nextCursor"]:
        pages.append(owner.runtime.usage_export(*EVER, limit=2, cursor=cursor))
    lines = [line for page in pages for line in page["data"]]
    assert len(pages) > 1
    assert sum(int(line["chargedMicros"]) for line in lines) == sum(charged)
    assert all(line["final"] and line["name"] == FORMULA for line in lines)
    assert lines[-1]["settledAt"] <= pages[-1]["finalThrough"]
    sheet = rows("".join(page["csv"] for page in pages))
    assert [(row["id"], row["name"]) for row in sheet] == [(line["id"], "'" + FORMULA) for line in lines]

    last = lines[-1]["settledAt"]
    assert (
        owner.runtime.usage_export(EVER[0], last)["data"] + owner.runtime.usage_export(last, EVER[1])["data"] == lines
    )


def test_metrics_tell_a_busy_sandbox_from_a_waiting_one(agent, dear):
    owner = agent(name='a "quoted" \\ name', daily=10**8)
    busy, waiting = owner.create(name="busy", memory_mib=256), owner.create()
    busy.spawn(["python3", "-c", f"held = b'x' * {64 * MIB}\nwhile True: pass"], timeout_ms=60_000)

    def peak(sandbox, field, span="15m"):
        return max((point[field] or 0 for point in sandbox.metrics(range=span)["points"]), default=0)

    eventually(lambda: peak(busy, "memoryPeakBytes") > 64 * MIB and peak(busy, "cpuPeakPercent") > 5, "a sample")
    assert 0 < peak(waiting, "memoryBytes") < 64 * MIB
    assert waiting.metrics()["latest"]["cpuCores"] < busy.metrics()["latest"]["cpuCores"]
    steps = {"15m": 10, "1h": 20, "6h": 120, "24h": 480, "7d": 3600, "30d": 3600}
    assert {span: busy.metrics(range=span)["stepSeconds"] for span in steps} == steps
    assert peak(busy, "memoryPeakBytes", "30d") > 64 * MIB
    with refused(400, "invalid_request"):
        busy.metrics(range="2h")
    agent(account=owner.account).http.get(route(busy, "/metrics")).error(404, "not_found")

    env = {"STINT_URL": dear.url, "STINT_KEY": owner.key}
    screen = subprocess.run([dear.binary, "top", "--once"], env=env, capture_output=True, text=True, check=True).stdout
    summary, _, _, first, second = screen.splitlines()
    assert summary.startswith("2 running")
    assert summary.endswith("of $100.00.")
    assert (first.split()[:2], second.split()[0]) == ([busy.id[:8], "busy"], waiting.id[:8])

    assert busy.pause().metrics()["latest"] is None
    waiting.stop()
    text = owner.http.get("/metrics").body.decode()
    series = {line.partition("{")[0]: int(line.split()[-1]) for line in text.splitlines() if line[0] != "#"}
    assert [series[f"stint_sandboxes_{state}"] for state in ("running", "paused", "stopped")] == [0, 1, 1]
    assert series["stint_charged_microdollars_total"] == int(owner.runtime.usage()["spent"]) > 0
    assert r'key="a \"quoted\" \\ name"' in text
    assert r'key="a ' not in agent(account="elsewhere").http.get("/metrics").body.decode()
    Http(dear.url).get("/metrics").error(401, "unauthorized")


def test_explain_prices_each_runaway_with_the_servers_own_settings(agent, dear):
    policy = "max_vcpu = 1\nmax_memory_mib = 1024\nmax_idle_seconds = 100\nmax_timeout_seconds = 1000"
    owner = agent(policy=policy)

    def explain():
        explained = json.loads(dear.command("key", "explain", owner.name, "--json").stdout)
        return [(row["worstMicros"], row["stoppedBy"]) for row in explained["runaways"][:3]]

    dear.command("account", "set", owner.account, "--max-running", "3")
    second = 11_000
    assert explain() == [
        (100 * second, "max_idle_seconds"),
        (3 * 86_400 * second, "the account's max-running"),
        (1000 * second, "max_timeout_seconds"),
    ]
    assert "Nothing bounds" in dear.command("key", "explain", owner.name).stdout
    dear.command("key", "set", owner.name, "--daily-limit", "5")
    assert explain() == [(100 * second, "max_idle_seconds"), *[(5_000_000, "the daily limit")] * 2]


def test_a_person_sets_an_accounts_counts(agent, dear):
    owner = agent()

    def rows():
        return {row["limit"]: (row["used"], row["max"]) for row in owner.runtime.limits.get()["account"]}

    dear.command("account", "set", owner.account, "--max-running", "1")
    dear.command("account", "set", owner.account, "--max-kept", "5")
    owner.create().pause()
    owner.create()
    assert rows() == {"sandbox.count": (1, 1), "sandbox.kept": (2, 5)}
    with refused(429, "quota_exceeded"):
        owner.create()
    dear.command("account", "set", owner.account, "--max-running", "default")
    owner.create()
    [listed] = [it for it in json.loads(dear.command("account", "ls", "--json").stdout) if it["name"] == owner.account]
    assert (listed["running"], listed["maxRunning"], listed["maxKept"]) == (2, 100, 5)


@pytest.mark.parametrize("command", ["create", "set"])
def test_a_bad_policy_file_changes_nothing(agent, dear, tmp_path, command):
    owner, path = agent(policy="max_vcpu = 3"), tmp_path / "policy.toml"
    arguments = ["key", command, owner.name + "-new" * (command == "create"), "--policy", str(path)]

    def policies():
        return {key["name"]: key["policy"] for key in json.loads(dear.command("key", "ls", "--json").stdout)}

    before = policies()
    for content, message in [
        (b"\n\nmax_cpu = 1", "line 3, `max_cpu = 1`"),
        (b"#" * 70_000, "64 KiB"),
        (b"\xe9", "UTF-8"),
        (b"", "sets nothing"),
    ]:
        path.write_bytes(content)
        done = dear.command(*arguments, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert message in done.stderr
    assert policies() == before
    path.write_bytes(b"\xef\xbb\xbf# Saved on Windows\r\nmax_vcpu = 1\r\n")
    dear.command(*arguments)
    assert policies()[arguments[2]]["max_vcpu"] == 1


def test_history_survives_a_restart_and_the_check_finds_a_damaged_ledger(agent, own_server):
    owner = agent(on=own_server)
    sandbox = owner.create()
    sandbox.spawn(SPIN)
    eventually(lambda: sandbox.metrics()["points"], "a sample")
    sandbox.pause()

    def history():
        return [owner.http.get(route(sandbox, "/metrics"), range=span).ok()["points"] for span in ("15m", "6h", "7d")]

    before = history()
    own_server.stop()
    own_server.start()
    assert history() == before

    assert_balanced(own_server)
    with closing(sqlite3.connect(own_server.data_dir / "stint.db")) as database, database:
        database.execute("UPDATE ledger SET charged = charged + 1")
    done = own_server.command("ledger", "check", check=False)
    assert done.returncode == 1
    assert sandbox.id in done.stdout
