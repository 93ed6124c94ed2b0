"""Bad requests get the right status in the protocol's envelope, and change nothing."""

import socket
from urllib.parse import urlsplit

import pytest
from withruntime import RuntimeAPIError

from support.checks import MIB, output, refused
from support.http import route

JSON = {"Content-Type": "application/json"}


def test_every_reply_has_a_request_id_of_its_own(http):
    replies = [http.get(path) for path in ("/healthz", "/v1/sandboxes", "/v1/sandboxes", "/nowhere")]
    assert len({reply.headers["x-request-id"] for reply in replies} - {None}) == len(replies)


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"null",
        b'"text"',
        b"{} {}",
        b'{"name": "\xff"}',
        b'{"name": "\\ud800"}',
        b'{"labels":' + b"[" * 100_000,
    ],
    ids=["cut", "array", "null", "string", "two", "not utf-8", "surrogate", "deep"],
)
def test_malformed_json(http, body):
    http.request("POST", "/v1/sandboxes", raw=body, headers=JSON).error(400, "invalid_request")
    assert http.get("/v1/sandboxes").ok()["data"] == []


def test_json_with_a_byte_order_mark_and_crlf_is_read(http):
    body = b'\xef\xbb\xbf{\r\n  "name": "saved"\r\n}\r\n'
    assert http.request("POST", "/v1/sandboxes", raw=body, headers=JSON).ok()["name"] == "saved"


def test_every_unknown_field_is_named(http, sandbox):
    for path, known in [
        ("/v1/sandboxes", {}),
        (route(sandbox, ":update"), {}),
        (route(sandbox, ":exec"), {"command": ":"}),
    ]:
        error = http.post(path, {**known, "memoryMb": 1, "colour": "red"}).error(400, "invalid_request")
        assert all(name in str(error["details"]["issues"]) for name in ("memoryMb", "colour"))
        http.post(path, known).ok()


@pytest.mark.parametrize(
    ("field", "bad", "good"),
    [
        ("vcpu", [0, 17, -1, 1.5, "2", 2**64], 16),
        ("memoryMiB", [127, 65_537], 128),
        ("diskMiB", [63, 409_601], 64),
        ("timeoutSeconds", [-1, 86_401], 86_400),
        ("onLeaseEnd", ["explode"], "stop"),
        ("user", ["nobody"], "root"),
        ("autoWake", ["yes"], False),
        ("name", ["", "x" * 10_000, "nul\0", 5], "a name"),
        ("labels", [{str(n): "" for n in range(33)}, {"a": 1}, ["a"]], {str(n): "" for n in range(32)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_create_field_out_of_range_is_named(http, field, bad, good):
    for value in bad:
        error = http.post("/v1/sandboxes", {field: value}).error(400, "invalid_request")
        assert field.rstrip("s") in error["message"], error
    assert http.get("/v1/sandboxes").ok()["data"] == []
    assert http.post("/v1/sandboxes", {field: good}).ok()["state"] == "running"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"env": {"1ST": "x"}}, "invalid_env"),
        ({"env": {"A=B": "x"}}, "invalid_env"),
        ({"env": {"A": "nul\0"}}, "invalid_env"),
        ({"env": {f"V{n}": "" for n in range(33)}}, "env_too_large"),
        ({"env": {"A": "x" * 40_000}}, "env_too_large"),
        ({"getOrCreate": True}, "invalid_request"),
        ({"region": "moon"}, "invalid_region"),
    ],
    ids=["digit", "equals", "nul", "many", "large", "nameless", "region"],
)
def test_other_bad_creates(http, body, code):
    http.post("/v1/sandboxes", body).error(400, code)


def test_bad_execs(http, sandbox):
    path, touch = route(sandbox, ":exec"), {"command": "touch ran"}
    for body in [
        {},
        {"argv": []},
        {"argv": ["touch", "ran\0"]},
        {**touch, "argv": ["true"]},
        {**touch, "stdin": "a", "stdinBase64": "YQ=="},
        {**touch, "stdinBase64": "not base64!"},
        {**touch, "timeoutMs": -1},
        {**touch, "timeoutMs": 86_400_001},
        {**touch, "user": "daemon"},
    ]:
        http.post(path, body).error(400, "invalid_request")
    http.post(path, {**touch, "env": {"A=B": ""}}).error(400, "invalid_env")
    assert not sandbox.files.exists("/workspace/ran")
    http.post(path, touch).ok()
    assert sandbox.files.exists("/workspace/ran")


@pytest.mark.parametrize(
    "query",
    [{"limit": 0}, {"limit": "many"}, {"limit": 10**9}, {"state": "dreaming"}, {"label": "no-colon"}, {"cursor": "?"}],
    ids=str,
)
def test_bad_list_queries(http, query):
    http.get("/v1/sandboxes", **query).error(400, "invalid_request")


@pytest.mark.parametrize("once", ["-leading", "two words", "x" * 129])
def test_a_malformed_idempotency_key(http, once):
    http.post("/v1/sandboxes", once=once).error(400, "invalid_request")
    http.post("/v1/sandboxes", once="x" * 128).ok()


@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_bodies(http, sandbox, chunked):
    def send(method, path, body, **options):
        return http.request(method, route(sandbox, path), raw=iter([body]) if chunked else body, **options)

    file = {"query": {"path": "/workspace/file"}}
    send("PUT", "/files/content", bytes(MIB + 1), **file).error(413, "body_too_large")
    assert not sandbox.files.exists("/workspace/file")
    send("PUT", "/files/content", bytes(MIB), **file).ok()

    def exec_with_input(size):
        return send("POST", ":exec", b'{"command": "wc -c", "stdin": "%s"}' % (b"x" * size), headers=JSON)

    exec_with_input(40 * MIB).error(413, "body_too_large")
    assert exec_with_input(MIB).ok()["stdout"] == f"{MIB}\n"


def test_unknown_routes_methods_and_ids(http, sandbox):
    http.get("/nowhere").error(404, "route_not_found")
    http.post(route(sandbox, ":explode")).error(404, "route_not_found")
    http.request("PATCH", "/v1/sandboxes").error(405, "method_not_allowed")
    http.get(route(sandbox, ":stop")).error(405, "method_not_allowed")
    for unknown in ("00000000-0000-4000-8000-000000000000", "nonsense", "..%2F..%2Fhost", "x" * 2000):
        http.get(f"/v1/sandboxes/{unknown}").error(404, "not_found")
    assert sandbox.refresh().state == "running"


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x00\x01\x02 nonsense\r\n\r\n",
        b"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: x\r\n" + b"X-Filler: x\r\n" * 1000 + b"\r\n",
    ],
    ids=["binary", "length", "headers"],
)
def test_what_is_not_http_is_refused(server, request_bytes):
    with connect(server) as connection:
        connection.sendall(request_bytes)
        assert connection.recv(100).startswith(b"HTTP/1.1 4")
    assert server.healthy()


def test_connections_that_stall_hold_up_nobody(server, sandbox):
    stalled = [connect(server) for _ in range(200)]
    try:
        for connection in stalled:
            connection.sendall(b"POST /v1/sandboxes HTTP/1.1\r\nHost:")
        assert server.healthy()
        assert output(sandbox, "echo served") == "served"
    finally:
        for connection in stalled:
            connection.close()


@pytest.mark.parametrize(
    "call",
    [
        lambda runtime, _: runtime.feedback.submit("other", "text"),
        lambda runtime, _: runtime.account.emails(),
        lambda runtime, _: runtime.support.read("conversation"),
        lambda runtime, _: runtime.sandboxes.create(tailscale={"authKey": "none"}),
        lambda _, sandbox: sandbox.switch_image("other"),
    ],
    ids=["feedback", "emails", "support", "tailscale", "switch-image"],
)
def test_what_stint_does_not_offer_fails_at_once_in_the_sdk(server, key, sandbox, call, monkeypatch):
    monkeypatch.setattr("withruntime._sync_client.sleep", lambda _: pytest.fail("the SDK waited to try again"))
    with server.client(key, max_retries=4, wait_for_capacity=120) as runtime, pytest.raises(RuntimeAPIError) as raised:
        call(runtime, runtime.sandboxes.get(sandbox.id))
    assert (raised.value.status, raised.value.sent_retryable) == (501, False), raised.value


def test_a_file_trace_is_refused_before_the_command_runs(sandbox):
    with refused(409, "file_trace_unavailable"):
        sandbox.exec("touch ran", trace_files=True)
    assert not sandbox.files.exists("/workspace/ran")


def connect(server):
    origin = urlsplit(server.url)
    return socket.create_connection((origin.hostname, origin.port), timeout=30)
