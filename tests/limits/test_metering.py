"""Charges agree with what the kernel counted."""

import time

import pytest

from support.checks import MIB, concurrently, eventually
from support.money import SPIN, CpuCounter, assert_balanced, dear_cost, dear_settings, usage_of

largest_size = pytest.mark.only_on(
    "container", "gvisor", reason="A microVM's kernel prepares all of its memory at boot, which is too slow for 64 GiB"
)


def timed_run(sandbox, work):
    """Wakes, works and pauses. Returns the charge, and the least and most that it can have run."""
    before = sandbox.pause().info["chargedMicros"]
    asked = time.monotonic()
    sandbox.wake()
    woken = time.monotonic()
    work()
    done = time.monotonic()
    sandbox.pause()
    return sandbox.info["chargedMicros"] - before, done - woken, time.monotonic() - asked


@pytest.mark.parametrize(("busy", "memory_mib"), [(True, 128), (False, 4096)], ids=["busy", "waiting"])
def test_the_charge_is_within_two_percent_of_the_kernels_count(agent, busy, memory_mib):
    sandbox = agent().create(memory_mib=memory_mib)
    cgroup = CpuCounter.of(sandbox).cgroup
    sandbox.pause()
    counter = CpuCounter(cgroup)

    def work():
        if busy:
            sandbox.spawn(SPIN)
            counter.wait_for_more(2)
        else:
            time.sleep(3)

    charged, least, most = timed_run(sandbox, work)
    low, high = (dear_cost(counter.seconds(), seconds, memory_mib) for seconds in (least, most))
    assert 0.98 * low <= charged <= 1.02 * high


@largest_size
def test_the_built_in_cards_charge_their_published_rates(agent, server, make_server):
    size = {"vcpu": 16, "memory_mib": 65536, "disk_mib": 10240}
    per_hour = {
        "active": 0.05 * 25_000 + 64 * 7_500,
        "allocated": 16 * 50_400 + 64 * 14_400 + 10 * 180,
    }
    for card, on in ("active", server), ("allocated", make_server(rate_card="allocated")):
        owner = agent(on=on)
        with owner.create(**size) as sandbox:
            charged, least, most = timed_run(sandbox, lambda: time.sleep(1.5))
            assert 0.98 * least - 0.01 <= charged / per_hour[card] * 3600 <= 1.02 * most + 0.01
            assert usage_of(owner.runtime, sandbox)["rates"]["card"] == card


@largest_size
def test_the_charge_is_current_between_settlements(agent, server):
    owner = agent(on=server)
    with owner.create(memory_mib=65536) as sandbox:
        eventually(lambda: sandbox.refresh().info["chargedMicros"] > 20, "the charge to grow")
        assert owner.runtime.usage()["spent"] == "0"
        assert int(usage_of(owner.runtime, sandbox)["chargedMicros"]) >= sandbox.info["chargedMicros"]


def test_a_halted_sandbox_pays_for_the_bytes_it_holds_as_far_as_its_limit_goes(agent, make_server, tmp_path):
    config = tmp_path / "stint.toml"
    # One microdollar per kilobyte-second.
    config.write_text('rate-card = "disk"\n[rate-cards.disk]\ndisk-stored = 2592000\n')
    server = make_server(config=config)
    free, limited = agent(on=server), agent(on=server, daily=100)
    boxes = [owner.create() for owner in (free, limited)]
    for sandbox in boxes:
        sandbox.exec(f"head -c {32 * MIB} /dev/urandom > data")
    asked = time.monotonic()
    for sandbox in boxes:
        sandbox.stop()
    time.sleep(1)
    charged = boxes[0].refresh().info["chargedMicros"]
    assert 32 * MIB / 1000 <= charged <= 64 * MIB / 1000 * (time.monotonic() - asked)

    assert boxes[1].refresh().info["diskKept"]
    boxes[1].delete()
    usage = usage_of(limited.runtime, boxes[1])
    assert usage["chargedMicros"] == "100"
    assert int(usage["writtenOffMicros"]) > 32 * MIB / 1000 - 100
    assert_balanced(server)


def test_twenty_concurrent_stops_charge_once_also_after_a_restart(agent, make_server, tmp_path):
    server = make_server(**dear_settings(tmp_path))
    owner = agent(on=server)
    sandbox = owner.create(memory_mib=4096)
    time.sleep(0.3)

    def stop_or_read(index):
        with server.client(owner.key) as runtime:
            if index % 3 == 2:
                return runtime.usage()["resources"][0]["chargedMicros"]
            return runtime.sandboxes.get(sandbox.id).stop().info["chargedMicros"]

    seen = concurrently(30, stop_or_read)
    [charged] = {amount for index, amount in enumerate(seen) if index % 3 != 2}
    usage = usage_of(owner.runtime, sandbox)
    expected = dear_cost(usage["activeCpuSeconds"], usage["runningSeconds"], 4096)
    assert charged == pytest.approx(expected, rel=0.02)
    assert max(map(int, seen)) == charged

    server.restart()
    with server.client(owner.key) as runtime:
        assert runtime.sandboxes.get(sandbox.id).info["chargedMicros"] == charged
        assert (runtime.usage()["spent"], runtime.usage()["held"]) == (str(charged), "0")
    assert_balanced(server)
