"""Who may call `/mcp`, and how much."""

import re
import subprocess
import sys
import uuid

import pytest

from support.checks import MIB, eventually
from support.http import Http
from support.mcp_client import HEADERS, INITIALIZE, connect, message, open_session, post, result_of
from support.server import CHECKOUT, Server

OPENING = message("initialize", INITIALIZE)
BUDGET = message("tools/call", {"name": "budget"})


def test_the_example_of_the_manual_runs(server, key):
    [example] = re.findall(r"^```python\n(.*?)^```$", (CHECKOUT / "docs/mcp.md").read_text(), re.M | re.S)
    env = {**server.env, "STINT_URL": server.url, "STINT_KEY": key}
    assert subprocess.check_output([sys.executable, "-c", example], env=env, text=True).strip() == "Linux"


def test_every_method_needs_a_good_key(server, http):
    session = open_session(http)
    for key in (None, "rtcloud_wrong"):
        for method in ("POST", "GET", "DELETE"):
            reply = Http(server.url, key).request(method, "/mcp", headers={**HEADERS, "Mcp-Session-Id": session})
            reply.error(401, "unauthorized")
            assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert result_of(post(http, BUDGET, session))["isError"] is False


def test_a_session_belongs_to_its_key_and_ends_with_it(server):
    name = f"agent-{uuid.uuid4().hex[:8]}"
    owner = server.http(server.create_key(name))
    colleague = server.http(server.create_key(None, "--account-wide", account=name))
    session = open_session(owner)
    assert post(colleague, BUDGET, session).status == 404
    for method in ("GET", "DELETE"):
        assert colleague.request(method, "/mcp", headers={**HEADERS, "Mcp-Session-Id": session}).status == 404
    assert result_of(post(owner, BUDGET, session))["isError"] is False

    server.command("key", "revoke", name)
    post(owner, BUDGET, session).error(401, "unauthorized")
    assert session not in server.logs()
    assert owner.key not in server.logs()


def test_sessions_are_bounded_for_each_key(server, http):
    sessions = [post(http, OPENING).headers["Mcp-Session-Id"] for _ in range(256)]
    assert len(set(sessions) - {None}) == 256
    refused = post(http, OPENING)
    assert refused.status == 429
    assert "256 sessions" in refused.json()["error"]["message"]
    assert post(server.http(server.create_key()), OPENING).status == 200
    assert http.request("DELETE", "/mcp", headers={"Mcp-Session-Id": sessions[0]}).status == 202
    assert post(http, OPENING).status == 200


def test_calls_are_bounded_for_each_key(server, key, runtime):
    with connect(server, key, "stdio") as model:
        model.run("mkdir running")
        [sandbox] = runtime.sandboxes.list().to_list()
        waits = [f"touch running/{number}; exec sleep 500" for number in range(64)]
        calls = [model.start("run_command", command=wait, timeout_seconds=600) for wait in waits]
        eventually(lambda: len(sandbox.files.list("/workspace/running")) == 64, "the commands to start", 90)
        assert "64 tool calls in progress" in model.refusal("budget")
        calls[0].cancel()
        eventually(lambda: not model.start("budget").result().is_error, "a free place")
        for call in calls:
            call.cancel()


def test_bad_requests_are_refused_and_the_session_goes_on(http):
    session = open_session(http)

    def padded(size):
        return message("tools/call", {"name": "budget", "_meta": {"padding": "x" * size}})

    assert post(http, padded(2 * MIB), session).status == 413
    assert 400 <= post(http, "not a message", session).status < 500
    assert post(http, BUDGET, "no-such-session").status == 404
    for query in ("?vcpu=16", "?label=task", "?workspace="):
        assert post(http, BUDGET, session, f"/mcp{query}").status == 400
    assert result_of(post(http, padded(2 * MIB - 200), session, "/mcp?workspace=a"))["isError"] is False


def test_behind_tls_calls_work_keep_their_address_and_have_their_origin_checked(make_server, tmp_path, monkeypatch):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -days 1 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.2"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    server = make_server(listen="127.0.0.2:0", tls_cert=certificate, tls_key=key, mcp_origins="https://app.example.com")
    http = server.http()

    assert post(http, OPENING, Origin="https://app.example.com").status == 200
    for origin in ("https://app.example.com:444", "http://app.example.com", "null", server.url):
        refused = post(http, OPENING, Origin=origin)
        assert refused.status == 403
        assert "mcp-origins" in refused.json()["error"]["message"]

    # From an address that is neither the server's nor the one that a connection to it would come from.
    options = {"Authorization": f"Bearer {server.key}", "Mcp-Session-Id": open_session(http), **HEADERS}
    headers = [word for name, value in options.items() for word in ("-H", f"{name}: {value}")]
    share = '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"preview","arguments":{"port":80}}}'
    curl = ["curl", "-fsS", "--noproxy", "*", "--interface", "127.0.0.3", "--cacert", certificate, *headers]
    assert '"text":"https://' in subprocess.check_output([*curl, "--json", share, f"{server.url}/mcp"], text=True)
    [entry] = http.get("/v1/audit", action="preview.created").ok()["events"]
    assert entry["ip"] == "127.0.0.3"


def test_no_origin_is_let_in_by_default(http):
    assert post(http, OPENING, Origin="http://localhost").status == 403
    assert post(http, OPENING).status == 200


@pytest.mark.parametrize(("setting", "value"), [("mcp_vcpu", 17), ("mcp_origins", "example.com")])
def test_a_bad_setting_stops_the_start_and_is_named(server, boundary, tmp_path, setting, value):
    command = Server(server.binary, tmp_path, boundary, **{setting: value}).serve_command()
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"{setting.replace('_', '-')} must " in done.stderr
