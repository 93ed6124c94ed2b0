"""Fills a server's database with a history, and its host with live sandboxes."""

import json
import random
import sqlite3
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from support.checks import eventually
from support.server import Server

DAY_MS = 86_400_000
# Each key's share of the sandboxes.
KEYS = {"coding-agent": 8, "nightly-evals": 6, "rl-rollouts": 4, "ci": 2, "support-bot": 1}
TEAMS = ["platform", "research", "search", "billing"]
REPOSITORIES = ["api", "web", "mobile", "etl", "docs", "infra"]
SIZES = [(1, 1024), (2, 4096), (2, 4096), (4, 8192)]
SANDBOXES_PER_COMMIT = 2_000


@contextmanager
def database(server: Server) -> Iterator[sqlite3.Connection]:
    """One transaction on the server's database, which works while it runs."""
    with closing(sqlite3.connect(server.data_dir / "stint.db", timeout=60)) as connection, connection:
        yield connection


def seed(server: Server, ended: int = 100_000, days: int = 30, account: str = "default") -> dict[str, str]:
    """Adds keys with deleted sandboxes and their ledger lines, spread over `days`. Returns the keys by name.

    The records are copies of a real one, and the ledger balances. The server has added it up when this returns.
    """
    suffix = "" if account == "default" else f"@{account}"
    secrets = {name + suffix: server.create_key(name + suffix, account=account) for name in KEYS}
    ids = [server.http(secret).get("/v1/me").ok()["principalId"] for secret in secrets.values()]
    template, chance = _real_record(server, f"setup{suffix}", account), random.Random(1)
    now = int(time.time() * 1000)
    # Some days are busier than others, and today is not over.
    starts = [now // DAY_MS * DAY_MS - day * DAY_MS for day in range(days)]
    spans = [(start, min(now, start + DAY_MS)) for start in starts]
    weights = [(end - start + 1) * chance.uniform(0.4, 1.6) for start, end in spans]
    ends = sorted(chance.randint(*span) for span in chance.choices(spans, weights, k=ended))
    totals = dict.fromkeys(ids, 0)
    for first in range(0, ended, SANDBOXES_PER_COMMIT):
        with database(server) as db:
            for number, end in enumerate(ends[first : first + SANDBOXES_PER_COMMIT], first):
                [key] = chance.choices(ids, list(KEYS.values()))
                _insert(db, _ended_sandbox(template, chance, number, key, end), totals)
    eventually(lambda: is_summed(server), "the server to add up the ledger", 600)
    return secrets


def is_summed(server: Server) -> bool:
    with database(server) as db:
        query = "SELECT through_seq >= (SELECT COALESCE(MAX(seq), 0) FROM ledger) FROM summed_ledger"
        return bool(db.execute(query).fetchone()[0])


def start_live(server: Server, keys: Mapping[str, str], count: int) -> list[str]:
    """Starts real sandboxes that never idle, and returns their ids. The account's limits must have room."""
    secrets = list(keys.values())

    def start(number: int) -> str:
        labels = {"team": TEAMS[number % len(TEAMS)], "task": f"live-{number}"}
        size = {"vcpu": 1, "memoryMiB": 128, "diskMiB": 64}
        body = {"name": f"worker-{number}", "labels": labels, "idlePauseSeconds": 0, **size}
        return str(server.http(secrets[number % len(secrets)]).post("/v1/sandboxes", body).ok()["id"])

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(start, range(count)))


def _real_record(server: Server, key_name: str, account: str) -> str:
    http = server.http(server.create_key(key_name, account=account))
    made = http.post("/v1/sandboxes").ok()["id"]
    http.request("DELETE", f"/v1/sandboxes/{made}").ok()
    server.command("key", "revoke", key_name)
    with database(server) as db:
        return str(db.execute("SELECT record FROM sandboxes WHERE id = ?", [made]).fetchone()[0])


def _ended_sandbox(template: str, chance: random.Random, number: int, key: str, end: int) -> Any:
    record = json.loads(template)
    (vcpu, memory_mib), running_ms = chance.choice(SIZES), int(chance.expovariate(1 / 600_000)) + 1_000
    cpu_us = int(running_ms * 1000 * vcpu * chance.uniform(0.05, 0.9))
    start, repository = end - running_ms, chance.choice(REPOSITORIES)
    labels = {"team": chance.choices(TEAMS, [5, 3, 2, 1])[0], "repo": repository, "task": str(number // 3)}
    record.update(id=str(uuid.uuid4()), key=key, caused_by=key, created_at=start, ready_at=start)
    record.update(last_active_at=end, ended_at=end, deleted_at=end)
    record["size"].update(vcpu=vcpu, memory_mib=memory_mib)
    record["settings"].update(name=f"{repository}-job-{number}", labels=labels)
    meter, rates = record["meter"], record["rates"]
    meter["total"] = meter["this_boot"] = {"running_ms": running_ms, "cpu_us": cpu_us}
    compute = (rates["cpu_used"] * cpu_us / 1000 + rates["memory"] * running_ms * memory_mib / 1024) / 3_600_000
    meter["compute"]["charged"] = int(compute) + 1
    meter["storage"]["charged"] = chance.randint(1, 5_000) if number % 4 == 0 else 0
    meter["traffic"]["cost"]["charged"] = chance.randint(1, 15_000) if number % 20 == 0 else 0
    return record


def _insert(db: sqlite3.Connection, record: Any, totals: dict[str, int]) -> None:
    meter, key, end = record["meter"], record["key"], record["deleted_at"]
    lines = [
        ("compute", meter["compute"]["charged"], meter["total"]["running_ms"], meter["total"]["cpu_us"]),
        ("storage", meter["storage"]["charged"], 0, 0),
        ("traffic", meter["traffic"]["cost"]["charged"], 0, 0),
    ]
    charged = sum(line[1] for line in lines)
    db.execute(
        "INSERT INTO sandboxes (id, account_id, key_id, name, state, active, gone, deleted_at, footprint_bytes,"
        " charged, held, record) VALUES (?, ?, ?, ?, 'stopped', 0, 1, ?, 0, ?, 0, ?)",
        [record["id"], record["account"], key, record["settings"]["name"], end, charged, json.dumps(record)],
    )
    labels = [(record["id"], name, value) for name, value in record["settings"]["labels"].items()]
    db.executemany("INSERT INTO labels (sandbox_id, name, value) VALUES (?, ?, ?)", labels)
    for product, amount, running_ms, cpu_us in (line for line in lines if line[1]):
        totals[key] += amount
        db.execute(
            "INSERT INTO ledger (at, account_id, key_id, resource_id, product, charged, written_off, running_ms,"
            " cpu_us, key_total) VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?, ?)",
            [end, record["account"], key, record["id"], product, amount, running_ms, cpu_us, totals[key]],
        )
    db.execute("UPDATE purses SET spent = spent + ? WHERE id IN (?, ?)", [charged, key, record["account"]])
