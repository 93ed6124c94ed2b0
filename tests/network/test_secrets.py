"""A secret reaches its test host, and nothing else."""

import json
import uuid

import pytest

from support.checks import eventually, output, refused


@pytest.fixture
def value():
    return f"canary-{uuid.uuid4().hex}"


def sent_by(sandbox, seen, url):
    """The credential that the test host gets when the sandbox uses its placeholder."""
    seen.requests.clear()
    sandbox.exec(f'curl -sk -H "Authorization: Bearer $TOKEN" {url}')
    return seen.requests[0][1]["authorization"].removeprefix("Bearer").strip() if seen.requests else None


def test_it_is_swapped_on_https_to_its_hosts_only(runtime, internet, value):
    placeholder = runtime.secrets.set("TOKEN", value=value, hosts=["a.test"])["placeholder"]
    sandbox = runtime.sandboxes.create()
    assert output(sandbox, "printenv TOKEN").strip() == placeholder
    assert output(sandbox, "curl -fsS https://a.test/hello").strip() == "hello", "the guest trusts the gateway"
    assert sent_by(sandbox, internet.a, "https://a.test/hello") == value
    assert sent_by(sandbox, internet.a, "http://a.test/hello") == placeholder
    assert sent_by(sandbox, internet.a, "https://api.a.test/hello") == placeholder
    assert sent_by(sandbox, internet.b, "https://b.test/hello") == placeholder


def test_it_appears_nowhere_in_the_guest_the_logs_or_the_api(runtime, gateway, internet, value):
    answers = [runtime.secrets.set("TOKEN", value=value, hosts=["a.test"])]
    sandbox = runtime.sandboxes.create(user="root")
    reflected = output(sandbox, 'curl -fsS -H "Authorization: Bearer $TOKEN" https://a.test/reflect | tee /tmp/kept')
    assert internet.a.requests[-1][1]["authorization"] == f"Bearer {value}"
    assert reflected.startswith("Bearer ")
    everything = "env; cat /proc/[0-9]*/environ /dev/stint/* /etc/* /tmp/* 2>/dev/null"
    inside = output(sandbox, f"({everything}) | grep -aoE '(canary-|rtsec_)[0-9a-f]+'")
    assert "rtsec_" in inside
    paths = ["egress-secrets", "events", "audit", f"sandboxes/{sandbox.id}", f"sandboxes/{sandbox.id}/network/log"]
    answers += [runtime.request("GET", f"/v1/{path}") for path in paths]
    assert value not in reflected + inside + json.dumps(answers) + gateway.logs()
    stored = [file for file in gateway.data_dir.rglob("*") if file.is_file() and file.stat().st_size < 50 << 20]
    assert any(b"rtsec_" in file.read_bytes() for file in stored)
    assert not [file for file in stored if value.encode() in file.read_bytes()]


def test_changes_reach_running_sandboxes_and_survive_a_host_crash(runtime, sandbox, gateway, internet, value):
    runtime.secrets.set("TOKEN", value="the first value", hosts=["a.test"])
    assert sent_by(sandbox, internet.a, "https://a.test/") == "the first value"
    assert runtime.secrets.set("TOKEN", value=value, hosts=["a.test"])["enforced"]
    assert sent_by(sandbox, internet.a, "https://a.test/") == value
    gateway.kill("host")
    eventually(lambda: sent_by(sandbox, internet.a, "https://a.test/") == value, "the secret again")
    placeholder = output(sandbox, "printenv TOKEN").strip()
    runtime.secrets.delete("TOKEN")
    sandbox.update(env={"TOKEN": placeholder})
    assert sent_by(sandbox, internet.a, "https://a.test/") == placeholder


def test_a_header_is_set_only_where_the_rules_allow(runtime, internet, value):
    rules = [{"methods": ["GET"], "paths": ["/v1/*"]}]
    runtime.secrets.set("KEY", value=value, hosts=["*.a.test"], header="X-Key", format="k={value}", rules=rules)
    output(runtime.sandboxes.create(), "curl -s https://api.a.test/v1/x; curl -s https://api.a.test/v2/x")
    assert [headers.get("x-key") for _, headers in internet.a.requests] == [f"k={value}", None]
    with refused(403, "forbidden"):
        runtime.secrets.narrow("KEY", hosts=["b.test"])
    assert runtime.secrets.narrow("KEY", hosts=["api.a.test"])["hosts"] == ["api.a.test"]


def test_a_placeholder_is_worthless_in_a_sandbox_that_it_is_not_for(connect, internet, value):
    account = uuid.uuid4().hex
    owner, colleague = connect(account=account), connect(account=account)
    secret = owner.secrets.set("TOKEN", value=value, hosts=["a.test"], only={"labels": [{"role": "ci"}]})
    stolen = {"env": {"TOKEN": secret["placeholder"]}}
    assert sent_by(owner.sandboxes.create(labels={"role": "ci"}), internet.a, "https://a.test/") == value
    for outsider in (
        owner.sandboxes.create(**stolen),
        owner.sandboxes.create(labels={"role": "ci"}, secrets=[], **stolen),
        colleague.sandboxes.create(labels={"role": "ci"}, **stolen),
    ):
        assert sent_by(outsider, internet.a, "https://a.test/") == secret["placeholder"]
    assert colleague.secrets.list() == []


def test_an_account_wide_key_lends_a_secret_that_others_cannot_redirect(connect, internet, value):
    account = uuid.uuid4().hex
    owner, agent = connect("--account-wide", account=account), connect(account=account)
    owner.secrets.set("TOKEN", value=value, hosts=["a.test"])
    sandbox = agent.sandboxes.create()
    assert sent_by(sandbox, internet.a, "https://a.test/") == value
    with refused(404, "not_found"):
        agent.secrets.narrow("TOKEN", hosts=["b.test"])
    agent.secrets.set("TOKEN", value="the agent's own", hosts=["b.test"])
    assert sent_by(sandbox, internet.b, "https://b.test/") == "the agent's own"
