"""Checks of the server's records against what its clients were told. Run them while it has no sandbox."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from soak.rig import Rig, poll
from support.checks import settles
from support.money import assert_balanced

ALL_TIME = ("2000-01-01T00:00:00Z", "2100-01-01T00:00:00Z")


def ledger_lines(runtime: Any) -> Iterator[Any]:
    cursor = None
    while True:
        page = runtime.usage_export(*ALL_TIME, cursor=cursor, limit=1000)
        yield from page["data"]
        if not (cursor := page["nextCursor"]):
            return


def listed(product: Any) -> list[Any]:
    return [getattr(item, "info", item) for item in product.list()]


def assert_nothing_is_left(rig: Rig) -> None:
    """A retry that made a second sandbox, snapshot or volume would leave one that nobody knows of."""
    with rig.client() as runtime:
        for product in (runtime.sandboxes, runtime.snapshots, runtime.volumes, runtime.images):
            settles(partial(listed, product), [])


def assert_ledger_agrees(rig: Rig) -> Counter[str]:
    """Returns the number of lines, and their totals."""
    assert_balanced(rig.server)
    on_host = {group["keyId"]: group for group in json.loads(rig.server.command("usage", "--json").stdout)}
    charged: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for key in [rig.server.key, *rig.keys]:
        with rig.client(key) as runtime:
            lines, usage, own = list(ledger_lines(runtime)), runtime.usage(), runtime.me()["principalId"]
        spent = sum(int(line["chargedMicros"]) for line in lines)
        assert (int(usage["spent"]), usage["held"]) == (spent, "0"), usage
        assert on_host.pop(own, {"chargedMicros": 0})["chargedMicros"] == spent
        assert spent <= rig.limits.get(key, spent), usage
        for line in lines:
            charged[line["resourceId"]] += int(line["chargedMicros"])
            totals.update(lines=1, charged=int(line["chargedMicros"]), written_off=int(line["writtenOffMicros"]))
    assert not on_host, on_host
    differing = {id: (told, charged[id]) for id, told in rig.final_costs.items() if told != charged[id]}
    assert not differing, f"told at deletion, and charged: {differing}"
    return totals


def assert_all_were_announced(rig: Rig) -> None:
    def unannounced() -> set[str]:
        rig.read_webhooks()
        return rig.created - rig.announced

    poll(unannounced, lambda missing: not missing)


def assert_log_is_clean(log: str) -> None:
    faults = [line for line in log.splitlines() if re.search(r"panicked|status=500\b|internal error", line)]
    assert not faults, faults[:10]
