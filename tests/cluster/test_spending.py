"""Clients of three hosts race for one small limit, while a server and the database fail."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from withruntime import RuntimeAPIError

from support.checks import eventually, settles
from support.money import (
    BUSY_SECOND,
    SMALL,
    SPIN,
    WINDOW_SECONDS,
    CpuCounter,
    assert_balanced,
    dear_cost,
    dear_settings,
    dollars,
    halted,
)

CLIENTS = 9
LIMIT = 20 * BUSY_SECOND


@pytest.mark.once
@pytest.mark.timeout(300)
def test_what_all_hosts_consume_stays_within_the_limit(make_cluster, tmp_path):
    with make_cluster() as cluster:
        a, b, _ = (cluster.add(name, **dear_settings(tmp_path)) for name in "abc")
        cgroups = {}
        for member in cluster.hosts:
            with a.client().sandboxes.create(labels=member.pin, **SMALL) as probe:
                cgroups[member.id] = str(CpuCounter.of(probe).cgroup).replace(probe.id, "{}")
        key = a.create_key("race", "--daily-limit", dollars(LIMIT))
        clients = [member.client(key) for member in cluster.hosts]
        counters, homes, deadline = {}, set(), time.monotonic() + 200

        def race(index):
            member, runtime = cluster.hosts[index % 3], clients[index % 3]
            while time.monotonic() < deadline:
                try:
                    sandbox = runtime.sandboxes.create(labels=member.pin, **SMALL)
                    counters[sandbox.id] = CpuCounter(cgroups[member.id].format(sandbox.id))
                    sandbox.spawn(SPIN)
                    homes.add(member.name)
                    sandbox.wait_for("paused", 100)
                except RuntimeAPIError as refusal:
                    if refusal.status == 402:
                        return refusal.code
                    time.sleep(0.5)

        with ThreadPoolExecutor(CLIENTS) as threads:
            refusals = threads.map(race, range(CLIENTS))
            eventually(lambda: len(homes) > 1, "sandboxes to spin on two hosts")
            b.kill("server")
            with cluster.services.postgres.crashed():
                time.sleep(WINDOW_SECONDS + 1)
            b.start()
            assert set(refusals) == {"spending_limit_reached"}

        runtime = clients[0]
        everything = runtime.sandboxes.list().to_list()
        settles(lambda: {halted(sandbox) for sandbox in everything}, {("paused", "spending_limit")}, 100)
        usage = runtime.usage()
        # One whose create met an outage has no counter, and never spun.
        seconds = {made: counter.seconds() for made, counter in counters.items()}
        consumed = sum(dear_cost(seconds.get(it["resourceId"], 0), it["runningSeconds"]) for it in usage["resources"])
        assert 0.8 * LIMIT < consumed <= LIMIT
        assert 0.8 * LIMIT < int(usage["spent"]) <= LIMIT
        assert_balanced(a)
