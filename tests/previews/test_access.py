"""Who gets into a preview, and what a visit does to the sandbox."""

import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from support.checks import eventually, refused, settles
from support.http import route
from support.previews import AS_BROWSER, PORT, TOKEN_HEADER, Visitor, echoes, rest, start_app


def state(http, sandbox):
    return http.get(route(sandbox)).ok()["state"]


def test_the_routes_keep_one_preview_for_each_port(server, sandbox, http):
    made = sandbox.previews.create(PORT, embed_origins=["https://*.example.com"], ttl_seconds=60)
    port = server.url.rsplit(":", 1)[1]
    assert made["url"] == f"http://{PORT}-{sandbox.id.replace('-', '')}.localhost:{port}/"
    assert made["urlWithToken"] == f"{made['url']}?runtime_preview_token={made['token']}"
    assert datetime.fromisoformat(made["tokenExpiresAt"]) <= datetime.now(UTC) + timedelta(seconds=60)

    public = sandbox.previews.create(PORT, visibility="public")
    assert (public["id"], public["token"], public["embedOrigins"]) == (made["id"], None, ["https://*.example.com"])
    sandbox.previews.create(80)
    assert [(one["port"], one["visibility"]) for one in sandbox.previews.list()] == [(80, "private"), (PORT, "public")]
    sandbox.previews.rotate(PORT)
    assert sandbox.previews.delete(PORT) == {"id": made["id"], "sandboxId": sandbox.id, "port": PORT, "deleted": True}
    for call in sandbox.previews.get, sandbox.previews.rotate, sandbox.previews.delete:
        with refused(404, "not_found"):
            call(PORT)
    audited = [entry["action"] for entry in http.get("/v1/audit").ok()["events"] if "preview" in entry["action"]]
    assert audited[::-1] == [f"preview.{verb}" for verb in ["created", "updated", "created", "rotated", "deleted"]]

    for bad in [{"port": 0}, {"port": 65536}, {"ttlSeconds": 59}, {"expiresAt": "2001-01-01"}, {"embedOrigins": ["*"]}]:
        http.post(route(sandbox, "/previews"), {"port": PORT, **bad}).error(400, "invalid_request")
    for number in range(1, 32):
        sandbox.previews.create(number)
    with refused(409, "quota_exceeded"):
        sandbox.previews.create(PORT)


def test_a_retry_rotates_once_and_no_token_is_stored_or_logged(server, app, visitor, http):
    first, again = (http.post(route(app, f"/previews/{PORT}:rotate"), once="same").ok() for _ in range(2))
    assert again["replayed"]
    for token in first["token"], again["token"]:
        assert visitor.get(f"/echo?runtime_preview_token={token}", {}).status == 200
    assert visitor.get().status == 401
    kept = b"".join(file.read_bytes() for file in server.data_dir.glob("stint.db*")) + server.logs().encode()
    assert first["id"].encode() in kept
    assert not any(token.encode() in kept for token in [visitor.token, first["token"], again["token"]])


def test_only_a_good_token_wakes_the_sandbox(app, visitor, http):
    of_other_port = app.previews.create(PORT + 1)["token"]
    app.pause()
    for headers in [{}, {TOKEN_HEADER: "x"}, {TOKEN_HEADER: of_other_port}, {"Authorization": f"Bearer {http.key}"}]:
        assert visitor.get(headers=headers).status == 401
    assert state(http, app) == "paused"
    settles(lambda: visitor.get().status, 200)
    assert state(http, app) == "running"


def test_a_visitor_learns_the_state_only_with_a_token(app, visitor, http):
    def statuses():
        return visitor.get().status, visitor.get(headers={}).status

    http.post(route(app, ":update"), {"autoWake": False}).ok()
    app.pause()
    assert statuses() == (503, 401)
    assert "Retry-After" not in visitor.get().headers
    assert state(http, app) == "paused"
    app.stop()
    assert statuses() == (404, 401)
    app.delete()
    assert statuses() == (410, 401)


def test_an_open_connection_keeps_the_sandbox_awake(app, visitor, http):
    with visitor.websocket():
        http.post(route(app, ":update"), {"idlePauseSeconds": 1, "idleMode": "requests"}).ok()
        time.sleep(3)
        assert state(http, app) == "running"
    settles(lambda: state(http, app), "paused")


def test_a_token_ends_at_its_time_and_takes_its_connections_with_it(server, app, visitor):
    with visitor.websocket() as lasting:
        end = datetime.now(UTC) + timedelta(seconds=4)
        brief = Visitor(server.url, app.previews.get(PORT, expires_at=end.isoformat()))
        with brief.websocket() as connection:
            assert rest(connection) == b""
        assert datetime.now(UTC) >= end
        assert brief.get().status == 401
        assert echoes(lasting)


@pytest.mark.parametrize(
    ("visibility", "change", "status"),
    [("private", "rotate", 401), ("private", "delete", 404), ("public", "create", 401)],
)
def test_a_change_closes_connections_before_it_returns(server, app, visibility, change, status):
    visitor = Visitor(server.url, app.previews.create(PORT, visibility=visibility))
    with visitor.websocket() as websocket, visitor.stream() as stream:
        app.previews.create(PORT, visibility=visibility, embed_origins=[])
        assert echoes(websocket)
        getattr(app.previews, change)(PORT)
        assert not echoes(websocket)
        assert rest(stream) == b"", "a body that was cut must not look whole"
    assert visitor.get().status == status


def test_a_browser_swaps_the_token_for_a_cookie_that_other_origins_cannot_use(visitor):
    swap = visitor.get(f"//example.com/a?b=%20&runtime_preview_token={visitor.token}&c", AS_BROWSER)
    assert (swap.status, swap.headers["Location"]) == (303, f"http://{visitor.host}//example.com/a?b=%20&c")
    cookie, *attributes = swap.headers["Set-Cookie"].split("; ")
    assert {one.split("=")[0] for one in attributes} == {"Path", "Max-Age", "HttpOnly", "SameSite"}
    for headers, status in [
        ({}, 200),
        ({"Origin": f"http://{visitor.host}"}, 200),
        ({"Sec-Fetch-Site": "cross-site", **AS_BROWSER}, 200),
        ({"Origin": "http://other.localhost"}, 401),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, 401),
    ]:
        assert visitor.get(headers={"Cookie": cookie, **headers}).status == status, headers
    form = visitor.headers({"Cookie": cookie, "Sec-Fetch-Site": "same-site", **AS_BROWSER})
    assert visitor.http.request("POST", "/echo", headers=form).status == 401


def test_other_keys_get_no_token(server):
    account = uuid.uuid4().hex
    with server.client(server.create_key(account=account)) as runtime:
        sandbox = runtime.sandboxes.create()
        assert sandbox.previews.create(PORT)["token"]
        for flags in [["--account-wide"], ["--account-wide", "--read-only"]]:
            other = server.http(server.create_key(None, *flags, account=account))
            [seen] = other.get(route(sandbox, "/previews")).ok()["data"]
            assert (seen["port"], seen["token"], seen["urlWithToken"]) == (PORT, None, None)
            other.post(route(sandbox, f"/previews/{PORT}:rotate")).error(403, "forbidden")
        server.http(server.create_key()).get(route(sandbox, "/previews")).error(404, "not_found")
        sandbox.delete()


def test_the_keys_policy_limit_and_revocation_bind_its_previews(server, tmp_path):
    name, policy = uuid.uuid4().hex, tmp_path / "policy.toml"
    policy.write_text("allow_public_previews = true")
    with server.client(server.create_key(name, "--policy", str(policy))) as runtime:
        app = start_app(runtime.sandboxes.create())
        anyone = Visitor(server.url, app.previews.create(PORT, visibility="public"))
        with anyone.websocket() as connection:
            assert echoes(connection)
            policy.write_text("max_vcpu = 16")
            server.command("key", "set", name, "--policy", str(policy))
            assert anyone.get().status == 401
            assert rest(connection) == b""
        with refused(403, "forbidden") as raised:
            app.previews.create(PORT, visibility="public")
        assert "allow_public_previews" in str(raised.value)
        invited = Visitor(server.url, app.previews.get(PORT))
        assert invited.get().status == 200

        app.pause()
        server.command("key", "set", name, "--daily-limit", "0.000001")
        unfunded = invited.get()
        assert unfunded.status == 503
        assert unfunded.body == b"This preview is unavailable. Ask its owner to look at the sandbox.\n"
        server.command("key", "set", name, "--no-daily-limit")
        eventually(lambda: invited.get().status == 200, "the wake")

    server.command("key", "revoke", name, "--delete-sandboxes")
    assert invited.get().status in (404, 410)


def test_behind_a_proxy_links_are_public_ones_and_they_outlast_the_server(make_server):
    server = make_server(preview_domain="preview.example.com", preview_scheme="https")
    with server.client() as runtime:
        app = start_app(runtime.sandboxes.create())
        preview = app.previews.create(PORT)
        app.pause()
    assert preview["url"] == f"https://{PORT}-{app.id.replace('-', '')}.preview.example.com/"
    server.restart()
    visitor = Visitor(server.url, preview)
    with server.suspended("host"):
        waking = visitor.get()
    assert (waking.status, waking.headers["Retry-After"]) == (503, "1")
    settles(lambda: visitor.get().status, 200)
    assert ["x-forwarded-proto", "https"] in visitor.get().json()["headers"]
    cookie = visitor.get(f"/?runtime_preview_token={visitor.token}", AS_BROWSER).headers["Set-Cookie"]
    assert cookie.startswith("__Host-")
    assert "; Secure" in cookie
