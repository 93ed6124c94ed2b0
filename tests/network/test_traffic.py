"""An upload loop meets each of its limits, on a card where every byte sent is paid for."""

import pytest

from support.checks import eventually, output, settles
from support.internet import SINK_PORT
from support.money import usage_of

# No allowance, and one microdollar for every 1,000 bytes sent.
SETTINGS = 'rate-card = "metered"\n[rate-cards.metered]\ntraffic-out = 1\nmemory = 0.0075\n'
MIB = 1 << 20
BYTES_PER_MICRO = 1_000
# Ten connections of 8 MiB, each tried whatever became of the one before.
UPLOAD_LOOP = f"for i in $(seq 10); do head -c {8 * MIB} /dev/zero > /dev/tcp/a.test/{SINK_PORT}; done"


def verdicts(runtime, sandbox):
    return {entry["refused"] for entry in runtime.request("GET", f"/v1/sandboxes/{sandbox.id}/network/log")["data"]}


def test_metered_bytes_agree_with_the_test_host(runtime, sandbox, internet):
    (internet.files / "large").write_bytes(bytes(16 * MIB))
    output(sandbox, f"{UPLOAD_LOOP}; curl -fsS -o /dev/null http://a.test/large")
    settles(lambda: internet.a.received_bytes, 80 * MIB)
    assert runtime.usage()["outbound"]["sentBytes"] == pytest.approx(80 * MIB, rel=0.01)
    sandbox.stop()
    assert sandbox.info["traffic"] == pytest.approx({"sentBytes": 80 * MIB, "receivedBytes": 16 * MIB}, rel=0.01)
    outbound = runtime.usage()["outbound"]
    assert int(outbound["chargedMicros"]) == -(-outbound["sentBytes"] // BYTES_PER_MICRO)
    assert sandbox.info["chargedMicros"] >= int(outbound["chargedMicros"])


def test_the_allow_list_stops_it(runtime, internet):
    sandbox = runtime.sandboxes.create(network={"internet": True, "allow": ["b.test"]})
    assert sandbox.exec(UPLOAD_LOOP).exit_code != 0
    assert internet.a.connections == 0
    assert runtime.usage()["outbound"]["sentBytes"] == 0


def test_the_daily_cap_stops_it_and_a_restart_does_not_reset_that(connect, internet):
    runtime = connect(policy="max_traffic_mib_per_day = 20")
    sandbox = runtime.sandboxes.create()
    assert sandbox.exec(UPLOAD_LOOP).exit_code != 0
    sandbox.stop()
    sandbox.restart()
    assert sandbox.exec(UPLOAD_LOOP).exit_code != 0
    assert 15 * MIB < internet.a.received_bytes <= 20 * MIB
    assert "quota-exhausted" in verdicts(runtime, sandbox)


def test_the_spending_limit_stops_it(connect, internet):
    limit = 20_000
    runtime = connect("--daily-limit", f"{limit / 1e6:.6f}")
    sandbox = runtime.sandboxes.create()
    assert sandbox.exec(UPLOAD_LOOP).exit_code != 0
    assert "spending-limit-reached" in verdicts(runtime, sandbox)
    sandbox.stop()
    assert sandbox.info["chargedMicros"] <= limit
    assert int(usage_of(runtime, sandbox)["writtenOffMicros"]) == 0
    assert 0.7 * limit < internet.a.received_bytes / BYTES_PER_MICRO <= limit


def test_nothing_passes_its_grant_while_the_server_is_hung(sandbox, gateway, internet):
    sandbox.spawn(f"sleep 1; {UPLOAD_LOOP}")
    with gateway.suspended("server"), pytest.raises(AssertionError):
        eventually(lambda: internet.a.received_bytes, "unfunded bytes", 3)
    settles(lambda: internet.a.received_bytes, 80 * MIB)


def test_traffic_is_activity(runtime, internet):
    sandbox = runtime.sandboxes.create(idle_pause_seconds=3)
    quiet = "import socket, time\nout = socket.create_connection(('a.test', 7001))\n"
    sandbox.spawn(["python3", "-c", f"{quiet}for _ in range(20): out.send(b'x'); time.sleep(.4)"])
    eventually(lambda: sandbox.refresh().state == "paused", "the idle pause", 60)
    assert internet.a.received_bytes == 20
