"""A single machine becomes a cluster's first host."""

import subprocess

import pytest

from support.checks import output, settles
from support.cluster import Member
from support.http import route
from support.money import assert_balanced
from support.witness import recalled, start_witness

pytestmark = [pytest.mark.timeout(400), pytest.mark.once]


def test_a_machine_keeps_everything_and_its_sandboxes_run_through_it(make_cluster):
    with make_cluster() as cluster:
        first = Member(cluster, "first")
        key = first.start().create_key("agent", "--daily-limit", "5")
        runtime, url = first.client(key, max_retries=8), cluster.services.postgres.url(cluster.name)
        sandbox = runtime.sandboxes.create(name="home", vcpu=1, memory_mib=256, disk_mib=128)
        token, snapshot = start_witness(sandbox), sandbox.snapshot()
        made = first.http(key).post("/v1/sandboxes", {}, once="before").ok()["id"]
        runtime.sandboxes.get(made).delete()
        secret = {"value": "hidden", "hosts": ["example.com"]}
        first.http(key).request("PUT", "/v1/egress-secrets/TOKEN", secret).ok()
        events, charged = first.http(key).get("/v1/events").ok()["data"], sandbox.refresh().info["chargedMicros"]

        assert "end the server first" in first.command("migrate", "--database-url", url, check=False).stderr
        first.stop()
        assert "copied" in first.command("migrate", "--database-url", url).stderr
        assert "in a cluster already" in first.command("migrate", "--database-url", url, check=False).stderr
        alone = subprocess.run(first.serve_command(), env=first.env, capture_output=True, text=True, timeout=60)
        assert "belongs to a cluster" in alone.stderr
        assert first.sandboxes() == {sandbox.id: True}

        cluster.key_file = first.data_dir / "secret.key"
        first.settings |= cluster.settings_for(first)
        cluster.hosts.append(first.start())
        second = cluster.add("second")
        assert (recalled(sandbox), cluster.home_of(sandbox)) == (token, first)
        assert sandbox.info["chargedMicros"] >= charged
        assert second.http(key).get("/v1/events").ok()["data"][-len(events) :] == events
        assert second.http(key).post("/v1/sandboxes", {}, once="before").ok()["id"] == made
        bundle = output(sandbox, "sha256sum <$SSL_CERT_FILE")

        first.command("host", "drain")
        settles(lambda: second.sandboxes(), {sandbox.id: True}, 120)
        assert (recalled(sandbox), output(sandbox, "sha256sum <$SSL_CERT_FILE")) == (token, bundle)
        assert recalled(runtime.sandboxes.create(snapshot=snapshot["id"])) == token
        assert_balanced(second)

        other = Member(cluster, "other")
        other.create_key()
        assert "in use" in other.command("migrate", "--database-url", url, check=False).stderr
        assert other.start().http().get(route(sandbox)).status == 404
