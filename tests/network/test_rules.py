"""Rules, judged by what the test hosts saw."""

import json
import socket
import subprocess
import zipfile
from urllib.parse import urlsplit

import pytest

from support.checks import eventually, output, refused
from support.internet import ECHO_PORT, HOST_A, HOST_B, MACHINE, RANGE
from support.patience import patience

USERS = pytest.mark.parametrize("user", ["sandbox", "root"])
TOOLS = {
    "curl": "curl -fsS http://a.test/hello | grep hello",
    "curl with TLS": "curl -fsS --cacert /tmp/ca.pem https://a.test/hello | grep hello",
    "git": "git -c http.sslCAInfo=/tmp/ca.pem clone -q https://a.test/project.git && test -f project/README",
    "pip": "pip install -q --retries 0 --cert /tmp/ca.pem -i https://a.test/simple tiny && python3 -c 'import tiny'",
}
ONLY_A = {"internet": True, "allow": ["a.test"]}


@pytest.fixture(scope="module")
def published(internet, tmp_path_factory):
    """A git repository and a package index on the test hosts."""
    source = tmp_path_factory.mktemp("source")
    (source / "README").write_text("A project.\n")
    bare = internet.files / "project.git"
    script = f"""git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm One &&
                 git clone -q --bare . {bare} && git -C {bare} update-server-info"""
    subprocess.run(script, shell=True, cwd=source, check=True)
    (internet.files / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(internet.files / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def reaches(sandbox, url, *flags):
    result = sandbox.exec(["curl", "-fsS", *flags, url], timeout_ms=round(patience(20_000)))
    assert not result.timed_out, "a refusal must not hang"
    return result.exit_code == 0


def echoes(sandbox, host, port=ECHO_PORT):
    result = sandbox.exec(
        f"exec 3<>/dev/tcp/{host}/{port} && echo ping >&3 && head -n1 <&3", timeout_ms=round(patience(20_000))
    )
    assert not result.timed_out, "a refusal must not hang"
    return result.stdout == "ping\n"


@USERS
@pytest.mark.parametrize("tool", TOOLS)
def test_ordinary_programs_work_only_when_allowed(runtime, internet, published, tool, user):
    sandbox = runtime.sandboxes.create(user=user, network={"internet": True, "allow": ["b.test"]})
    sandbox.files.write("/tmp/ca.pem", internet.authority.read_text())
    result = sandbox.exec(TOOLS[tool])
    assert result.exit_code != 0
    assert not result.timed_out
    assert (internet.queries, internet.a.connections) == ([], 0)

    sandbox.network.set(**ONLY_A)
    output(sandbox, TOOLS[tool])
    assert internet.a.requests


def test_the_default_is_open_and_off_closes_everything(sandbox, internet):
    assert reaches(sandbox, "http://a.test/hello")
    assert echoes(sandbox, HOST_B)
    internet.forget()
    assert sandbox.network.set(internet=False)["enforced"]
    assert not reaches(sandbox, "http://b.test/hello")
    assert not echoes(sandbox, HOST_B)
    assert (internet.queries, internet.b.connections) == ([], 0)


def test_a_name_that_is_not_allowed_is_never_looked_up(runtime, internet):
    sandbox = runtime.sandboxes.create(network=ONLY_A)
    assert sandbox.exec("getent hosts x.b.test").exit_code != 0
    assert internet.queries == []
    assert output(sandbox, "curl -s -o /dev/null -w '%{http_code}' http://a.test/hello") == "200"
    assert set(internet.queries) == {"a.test"}


@pytest.mark.parametrize("url", ["http://a.test/hello", "https://a.test/hello"])
def test_an_allowed_name_opens_no_other_address(runtime, internet, url):
    sandbox = runtime.sandboxes.create(network=ONLY_A)
    assert reaches(sandbox, url, "-k")
    assert not reaches(sandbox, url, "-k", "--connect-to", f"::{HOST_B}:")
    assert not echoes(sandbox, HOST_B)
    assert internet.b.connections == 0


@pytest.mark.parametrize(
    ("rules", "opened", "closed"),
    [
        ({"allow": ["*.b.test"]}, "x.b.test", "b.test"),
        ({"allow": [HOST_A]}, HOST_A, HOST_B),
        ({"allow": [RANGE], "deny": [HOST_B]}, HOST_A, HOST_B),
        ({"deny": ["*.b.test"]}, "a.test", "x.b.test"),
        ({"deny": [f"{HOST_B}/32"]}, "a.test", "b.test"),
        ({"allow": ["x.b.test"], "connect": [f"a.test:{ECHO_PORT}"]}, "a.test", "b.test"),
    ],
)
def test_each_kind_of_entry(runtime, internet, rules, opened, closed):
    sandbox = runtime.sandboxes.create(network={"internet": True, **rules})
    assert not echoes(sandbox, closed)
    assert internet.b.connections == 0
    assert echoes(sandbox, opened)


def test_mail_is_closed_whatever_the_rules_say(sandbox, internet):
    assert not echoes(sandbox, "a.test", 25)
    assert internet.a.connections == 0
    assert echoes(sandbox, "a.test")


def test_the_api_is_closed_even_in_an_opened_range(sandbox, gateway):
    assert not reaches(sandbox, f"http://{MACHINE}:{urlsplit(gateway.url).port}/healthz")
    with socket.create_server((MACHINE, 0)) as canary:
        sandbox.spawn(f"echo hello > /dev/tcp/{MACHINE}/{canary.getsockname()[1]}")
        canary.settimeout(30)
        canary.accept()[0].close()


def test_a_change_cuts_only_the_connections_that_it_forbids(sandbox, internet):
    talk = "exec 3<>/dev/tcp/%s/7000; for i in $(seq 600); do echo x >&3 && read <&3 || exit 1; sleep .1; done"
    kept, cut = (sandbox.spawn(talk % name) for name in ("a.test", "b.test"))
    eventually(lambda: internet.a.received_bytes and internet.b.received_bytes, "both connections")
    sandbox.network.set(**ONLY_A)
    assert cut.wait().exit_code != 0
    heard = internet.a.received_bytes
    eventually(lambda: internet.a.received_bytes > heard, "more on the allowed connection")
    assert internet.a.connections == 1
    kept.kill()


def test_rules_outlast_a_pause_a_restart_and_crashes(runtime, gateway, internet):
    sandbox = runtime.sandboxes.create()
    sandbox.pause()
    sandbox.network.set(**ONLY_A)
    for disturb in (sandbox.wake, lambda: (sandbox.stop(), sandbox.restart()), lambda: gateway.kill("host")):
        disturb()
        eventually(lambda: echoes(sandbox, "a.test"), "the allowed host")
        assert not echoes(sandbox, HOST_B)
    assert internet.b.connections == 0


def test_a_policy_caps_the_rules_and_binds_older_sandboxes(connect, gateway, internet, tmp_path):
    runtime = connect(policy='[network]\nallow = ["a.test", "*.b.test"]\n')
    sandbox = runtime.sandboxes.create()
    assert echoes(sandbox, "x.b.test")
    for wider in ({"internet": True}, {"internet": True, "allow": ["b.test"]}):
        with refused(403, "forbidden") as refusal:
            sandbox.network.set(**wider)
        assert refusal.value.details["ceiling"] == "network"
        with refused(403, "forbidden"):
            runtime.sandboxes.create(network=wider)
    sandbox.network.set(internet=True, allow=["x.b.test"])

    (tmp_path / "narrower").write_text('[network]\nallow = ["a.test"]\n')
    gateway.command("key", "set", runtime.key_name, "--policy", str(tmp_path / "narrower"))
    eventually(lambda: not echoes(sandbox, "x.b.test"), "the narrower ceiling")
    assert not echoes(sandbox, "a.test"), "a ceiling must not open what the sandbox's own rules close"


def test_refusals_explain_themselves(runtime, gateway):
    sandbox = runtime.sandboxes.create(network=ONLY_A)
    assert reaches(sandbox, "http://a.test/hello")
    assert "x-runtime-egress: rule-not-allowed" in output(sandbox, f"curl -si http://{HOST_B}/").lower()

    def net(*arguments):
        env = {**gateway.env, "STINT_URL": gateway.url, "STINT_KEY": runtime.key_secret}
        command = [gateway.binary, "net", *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    log = {(entry["host"], entry["port"]): entry for entry in json.loads(net("log", sandbox.id, "--json"))}
    assert log["a.test", 80]["refused"] is None
    assert log["a.test", 80]["receivedBytes"] > len("hello\n")
    assert log[HOST_B, 80]["refused"] == "rule-not-allowed"
    assert f"{HOST_B}:80" in net("log", sandbox.id)
    assert "b.test" in net("set", sandbox.id, "--allow", "b.test")
    assert reaches(sandbox, "http://b.test/hello")


def test_a_bad_rule_is_named_and_changes_nothing(sandbox):
    with refused(400, "invalid_request") as refusal:
        sandbox.network.set(internet=True, allow=["a.test", "https://b.test/"])
    assert refusal.value.details["issues"][0]["path"] == "allow.1"
    assert sandbox.network.get()["allow"] == []
