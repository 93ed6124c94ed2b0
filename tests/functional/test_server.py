"""The server as its operator meets it: TLS, the OpenAPI document, logs, and sharing a machine."""

import json
import re
import ssl
import subprocess
import sys

import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate

from support.checks import eventually, output, refused
from support.http import Http, route
from support.server import Server

TLS_CLIENT = """
from withruntime import Sandbox
with Sandbox.create() as sandbox:
    print(sandbox.exec("printf exec").stdout, sandbox.terminal(command="printf terminal").recv().decode())
"""


@pytest.fixture
def certificate(tmp_path):
    files = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    request = "openssl req -x509 -days 1 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", files["tls_cert"], "-keyout", files["tls_key"]], check=True)
    return files


def test_tls(make_server, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate["tls_cert"]))
    server = make_server(**certificate)
    assert server.url.startswith("https://")

    # The SDK reads the trust store once per process.
    env = {**server.env, "RUNTIME_API_URL": server.url, "RUNTIME_API_KEY": server.key}
    assert subprocess.check_output([sys.executable, "-c", TLS_CLIENT], env=env, text=True) == "exec terminal\n"

    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ssl.SSLCertVerificationError):
        server.http().get("/v1/sandboxes")


def test_a_bad_certificate_stops_the_start_and_is_named(server, boundary, certificate, tmp_path):
    certificate["tls_cert"].write_text("not a certificate")
    broken = Server(server.binary, tmp_path, boundary, **certificate)
    try:
        with pytest.raises(AssertionError, match="the server exited"):
            broken.start()
        assert "cert.pem" in broken.logs()
    finally:
        broken.purge()


def test_the_openapi_document_is_valid_and_has_the_core_routes(server):
    document = Http(server.url).get("/openapi.json").ok()
    validate(document)
    paths = {re.sub(r"\{\w+\}", "{}", path).removeprefix("/v1/sandboxes") for path in document["paths"]}
    verbs = ("exec", "pause", "wake", "stop", "restart", "update")
    resources = ("processes", "processes/{}/output", "terminal", "files/content", "files/archive", "uploads")
    assert paths >= {"", "/{}", *(f"/{{}}:{verb}" for verb in verbs), *(f"/{{}}/{name}" for name in resources)}


def test_real_replies_match_the_openapi_document(http, sandbox):
    document = http.get("/openapi.json").ok()
    operations = {re.sub(r"\{\w+\}", sandbox.id, path): item for path, item in document["paths"].items()}
    for method, path, body, query in [
        ("post", "/v1/sandboxes", {}, None),
        ("get", "/v1/sandboxes", None, None),
        ("post", route(sandbox, ":exec"), {"command": "true"}, None),
        ("post", route(sandbox, "/processes"), {"command": "true"}, None),
        ("get", route(sandbox, "/processes"), None, None),
        ("get", route(sandbox, "/files/list"), None, {"path": "/"}),
        ("get", route(sandbox, "/files/stat"), None, {"path": "/"}),
        ("post", route(sandbox, ":pause"), {}, None),
        ("delete", route(sandbox), None, None),
    ]:
        reply = http.request(method.upper(), path, body, query=query)
        schema = operations[path][method]["responses"][str(reply.status)]["content"]["application/json"]["schema"]
        OAS31Validator({**schema, "components": document["components"]}).validate(reply.ok())


def test_json_logs_tie_a_request_to_its_id(make_server):
    server = make_server(log_format="json")
    request_id = server.http().get("/v1/sandboxes/absent").headers["x-request-id"]
    eventually(lambda: request_id in server.log_file.read_text(), "the request's log line")
    [line] = [line for line in server.log_file.read_text().splitlines() if request_id in line]
    assert isinstance(json.loads(line), dict)
    assert "404" in line


def test_a_data_directory_takes_one_server(own_server):
    second = own_server.command("serve", "--listen", "127.0.0.1:0", check=False)
    assert second.returncode != 0
    assert str(own_server.pid("server")) in second.stderr
    assert output(own_server.client().sandboxes.create(), "echo served") == "served"


def test_two_servers_share_a_machine(make_server):
    first, second = make_server(), make_server()
    doomed, spared = (server.client().sandboxes.create(name="same") for server in (first, second))
    process = spared.spawn("sleep 300")
    with refused(401, "unauthorized"):
        second.client(first.key).sandboxes.list()
    with refused(404, "not_found"):
        second.client().sandboxes.get(doomed.id)

    first.kill("server", "host")
    first.start()
    assert output(doomed, "echo adopted") == "adopted"
    first.purge()
    assert process.refresh()["state"] == "running"
    assert output(second.client().sandboxes.create(), "echo served") == "served"


def test_a_data_directory_may_have_a_long_and_odd_path(server, boundary, tmp_path):
    directory = tmp_path / ("löng, odd: path " * 10)
    directory.mkdir()
    odd = Server(server.binary, directory, boundary)
    try:
        assert output(odd.start().client().sandboxes.create(), "echo served") == "served"
    finally:
        odd.purge()
