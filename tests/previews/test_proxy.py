"""What crosses a preview, in both directions."""

import hashlib
from contextlib import ExitStack

from support import host
from support.checks import MIB, output, settles, until_file
from support.previews import AS_BROWSER, PORT, TOKEN_HEADER, Visitor, echoes, start_app


def test_the_guest_gets_the_request_without_credentials_or_hop_headers(visitor, key):
    sent = {
        TOKEN_HEADER: visitor.token,
        "Authorization": f"Bearer {key}",
        "Cookie": f"a=1; stint_preview_token={visitor.token}; b=2",
        "Referer": f"http://{visitor.host}/?runtime_preview_token={visitor.token}",
        "Connection": "x-hop",
        "X-Hop": "1",
        "X-Forwarded-For": "192.0.2.1",
        "X-Own": "kept",
    }
    seen = visitor.get(f"/v1/a:b?x=%2F+&runtime_preview_token={visitor.token}", sent).json()
    assert seen["line"] == "GET /v1/a:b?x=%2F+ HTTP/1.1"
    assert sorted(map(tuple, seen["headers"])) == [
        ("accept-encoding", "identity"),
        ("connection", "close"),
        ("cookie", "a=1; b=2"),
        ("host", visitor.host),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-host", visitor.host),
        ("x-forwarded-proto", "http"),
        ("x-own", "kept"),
    ]
    own = visitor.get(headers={TOKEN_HEADER: visitor.token, "Authorization": "Bearer of-the-app"})
    assert ["authorization", "Bearer of-the-app"] in own.json()["headers"]


def test_a_previews_host_never_reaches_the_api(visitor, http):
    assert http.get("/v1/sandboxes").status == 200
    for name, status in [
        (visitor.host.upper(), 401),
        (visitor.host.replace("localhost", "localhost."), 401),
        (visitor.host.replace("localhost", "example.com"), 404),
        (f"1{visitor.host}", 404),
    ]:
        reply = http.request("GET", "/v1/sandboxes", headers={"Host": name})
        assert (reply.status, reply.headers.get_content_type()) == (status, "text/plain"), name


def test_the_guests_response_acts_on_its_own_origin_only(app, visitor):
    app.previews.create(PORT, embed_origins=["https://app.example.com"])
    asked = [
        ("Set-Cookie", "a=1; dOmain =localhost; Path=/"),
        ("Set-Cookie", "stint_preview_token=x"),
        ("Set-Cookie", "=__Host-stint_preview_token=x"),
        ("Clear-Site-Data", '"cookies"'),
        ("Content-Security-Policy", "frame-ancestors *"),
    ]
    headers = visitor.http.request("GET", "/headers", query=asked, headers=visitor.headers()).headers
    assert headers.get_all("Set-Cookie") == ["a=1; Path=/"]
    assert "Clear-Site-Data" not in headers
    assert headers.get_all("Content-Security-Policy")[1] == "frame-ancestors 'self' https://app.example.com"
    assert headers["Cache-Control"] == "private"


def test_large_bodies_pass_both_ways_without_being_held(own_server):
    with own_server.client() as runtime:
        visitor = Visitor(own_server.url, start_app(runtime.sandboxes.create()).previews.create(PORT))
    assert visitor.get().status == 200
    before = host.peak_memory(own_server.live_pid("server"))
    with visitor.http.open("GET", "/zeros?mib=128", headers=visitor.headers()) as reply:
        assert sum(map(len, iter(lambda: reply.read(MIB), b""))) == 128 * MIB
    for body in bytes(MIB), [bytes(MIB)] * 128:
        seen = visitor.http.request("PUT", "/echo", raw=body, headers=visitor.headers()).json()
        assert seen["sha256"] == hashlib.sha256(body if isinstance(body, bytes) else b"".join(body)).hexdigest()
    assert host.peak_memory(own_server.live_pid("server")) - before < 32 * MIB


def test_a_stream_arrives_as_it_is_written_and_the_guest_sees_the_visitor_leave(app, visitor):
    with visitor.stream():
        output(app, "test ! -e /tmp/left")
    output(app, until_file("/tmp/left"))


def test_a_port_that_serves_no_http_gets_a_page_that_says_so(server, app, visitor):
    silent = Visitor(server.url, app.previews.create(PORT + 1))
    page = silent.get("/", {TOKEN_HEADER: silent.token, **AS_BROWSER})
    assert (page.status, page.headers.get_content_type()) == (502, "text/html")
    assert b"Nothing listens on this port" in page.body
    assert "Refresh" not in page.headers, "reloading would keep the sandbox running for good"
    assert visitor.get("/garbage").status == 502


def test_a_sandbox_takes_a_bounded_number_of_connections(server, runtime, visitor):
    neighbour = Visitor(server.url, start_app(runtime.sandboxes.create()).previews.create(PORT))
    with ExitStack() as held:
        sockets = [held.enter_context(visitor.websocket()) for _ in range(256)]
        full = visitor.get()
        assert (full.status, full.headers["Retry-After"]) == (503, "1")
        assert all(map(echoes, sockets))
        assert neighbour.get().status == 200
    settles(lambda: visitor.get().status, 200)
