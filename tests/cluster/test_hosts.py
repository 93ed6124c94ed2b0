"""Three hosts behave as one."""

import base64
import json
import os
import ssl
import subprocess
import urllib.request

import pytest

from support.checks import MIB, concurrently, eventually, output, read_until, refused
from support.cluster import PEER_PORT, Member
from support.http import route
from support.money import assert_balanced
from support.previews import PORT, Visitor, echoes, start_app

pytestmark = pytest.mark.timeout(300)


def test_every_kind_of_call_reaches_a_sandbox_on_another_host(cluster, key):
    a, b, c = cluster.hosts
    sandbox = a.client(key).sandboxes.create(labels=b.pin)
    assert (sandbox.info["placement"], b.sandboxes(), a.sandboxes()) == (b.id, {sandbox.id: True}, {})

    content = os.urandom(3 * MIB)
    sandbox.files.write("/workspace/data", content)
    assert c.http(key).post(route(sandbox, ":exec"), {"command": "wc -c <data"}).ok()["stdout"] == f"{3 * MIB}\n"
    link = sandbox.files.download_url("/workspace/data")["url"]
    assert urllib.request.urlopen(link.replace(a.url, c.url)).read() == content
    terminal = sandbox.terminal(command="read -r word; echo got $word")
    terminal.write("it\n")
    read_until(terminal, b"got it")

    start_app(sandbox)
    visitor = Visitor(c.url, sandbox.previews.create(PORT))
    assert visitor.get().status == 200
    with visitor.websocket() as websocket:
        assert echoes(websocket)

    def listed():
        return c.http(key).get("/v1/sandboxes").ok()["data"][0]["chargedMicros"]

    settled = int(cluster.query(f"SELECT charged FROM sandboxes WHERE id = '{sandbox.id}'")[0])
    eventually(lambda: listed() > settled, "the list to show what is not yet settled")
    c.http(a.create_key()).get(route(sandbox)).error(404, "not_found")


def test_new_sandboxes_spread_and_a_volume_draws_its_own(cluster, runtime):
    made = concurrently(24, lambda _: runtime.sandboxes.create())
    assert len({sandbox.info["placement"] for sandbox in made}) > 1
    with refused(400, "invalid_request"):
        runtime.sandboxes.create(labels={"stint.host": "d"})

    c = cluster.hosts[2]
    volumes = [runtime.volumes.create(64, labels=c.pin), runtime.volumes.create(64)]
    mounts = [{"volume_id": volume["id"], "path": f"/v{index}"} for index, volume in enumerate(volumes)]
    assert runtime.sandboxes.create(volumes=mounts).info["placement"] == c.id
    apart = runtime.volumes.create(64, labels=cluster.hosts[1].pin)
    with refused(409, "conflict"):
        runtime.sandboxes.create(
            volumes=[{**mounts[0], "mode": "snapshot"}, {"volume_id": apart["id"], "path": "/apart"}]
        )


def test_limits_names_and_idempotency_hold_across_hosts(cluster, key):
    def race(body, once=None):
        def create(index):
            return cluster.hosts[index % 3].http(key).post("/v1/sandboxes", body, once=once)

        return concurrently(12, create)

    assert len({reply.ok()["id"] for reply in race({}, once="the-same")}) == 1
    assert len({reply.ok()["id"] for reply in race({"name": "home", "getOrCreate": True})}) == 1
    assert sorted(reply.status for reply in race({"name": "one"}))[1:] == [409] * 11
    cluster.hosts[1].http(key).post("/v1/sandboxes", {"name": "other"}, once="the-same").error(
        422, "idempotency_key_reused"
    )

    a = cluster.hosts[0]
    a.command("account", "set", a.http(key).get("/v1/me").ok()["orgName"], "--max-running", "7")
    assert sum(reply.status < 300 for reply in race({})) == 4
    assert_balanced(a)


def test_a_revocation_and_a_secret_reach_every_host(cluster):
    a, b, c = cluster.hosts
    key = a.create_key("passing")
    sandbox = a.client(key).sandboxes.create(labels=b.pin)
    secret = {"value": "hidden-value", "hosts": ["example.com"]}
    assert c.http(key).request("PUT", "/v1/egress-secrets/TOKEN", secret).ok()["enforced"]
    assert output(sandbox, "printenv TOKEN") not in ("", secret["value"])

    c.command("key", "revoke", "passing", "--delete-sandboxes")
    c.http(key).get(route(sandbox)).error(401, "unauthorized")
    eventually(lambda: sandbox.id not in b.sandboxes(), "the sandbox to end")
    a.http(key).post(route(sandbox, ":exec"), {"command": "true"}).error(401, "unauthorized")


def test_only_a_host_is_believed(cluster, key):
    a, b, _ = cluster.hosts
    sandbox = a.client(key).sandboxes.create(labels=b.pin)
    person = {"id": sandbox.id, "name": "nobody", "is_looking": False}
    acting = {"person": person, "key": a.http(key).get("/v1/me").ok()["principalId"], "is_unbarred": True}
    envelope = {"stint-relayed": base64.b64encode(json.dumps({"hops": 1, "acting": acting}).encode()).decode()}
    for member in a, b:
        assert member.http(key).request("GET", route(sandbox), headers=envelope).status == 200
        assert member.http("stint_none").request("GET", route(sandbox), headers=envelope).status == 401
        assert member.http(key).post("/peer/v1", {"sight": [sandbox.id]}).status == 404

    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    line = stranger.wrap_socket(a.network.connect(b.address, PEER_PORT))
    with line, pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        line.recv(1)
    assert cluster.services.postgres.password not in a.logs()


def test_a_host_that_cannot_join_says_why(cluster, tmp_path):
    newcomer = Member(cluster, "newcomer")
    good = cluster.settings_for(newcomer)
    (tmp_path / "key").write_text("v1:" + base64.b64encode(bytes(32)).decode())

    def refusal(newcomer=newcomer, **changes):
        settings = {name: value for name, value in (good | changes).items() if value is not None}
        newcomer.settings = {"listen": "127.0.0.1:0", **settings}
        done = subprocess.run(newcomer.serve_command(), env=newcomer.env, capture_output=True, text=True, timeout=100)
        assert done.returncode == 1
        assert cluster.services.postgres.password not in done.stderr
        return done.stderr

    assert "needs object-store-url" in refusal(object_store_url=None)
    assert "cannot write to the object store" in refusal(object_store_endpoint="http://127.0.0.1:1")
    assert "password authentication failed" in refusal(database_url=good["database_url"].replace("@", "x@"))
    assert "certificate" in refusal(database_url=good["database_url"].partition("&")[0])
    assert "copy secret.key from another host" in refusal(secret_key_file=None)
    assert "not the cluster's" in refusal(secret_key_file=tmp_path / "key")
    mistyped = good["object_store_url"] + "x"
    assert "not the bucket and prefix" in refusal(Member(cluster, "astray"), object_store_url=mistyped)
    newcomer.create_key()
    assert "stint migrate" in refusal()
    assert set(cluster.states()) == {"a", "b", "c"}
