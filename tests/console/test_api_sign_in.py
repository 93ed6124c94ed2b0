"""Who gets into the console's routes: people with a session, from its own page, and no key."""

import json
import re
import subprocess
import uuid
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.checks import concurrently
from support.console import API, Person, link, post_signed_out, token_of
from support.http import Http
from support.patience import patience
from support.seed import database
from support.server import CHECKOUT

PASSWORD = "correct horse battery"


@pytest.fixture
def person(server):
    return Person.sign_in(server)


def by_password(server, name, password=PASSWORD, headers=None):
    return post_signed_out(server, "/session", {"name": name, "password": password}, headers)


def by_link(server, url):
    return post_signed_out(server, "/session/link", {"token": token_of(url)})


def terminal(person, path, origin=None, token=None):
    url = f"{person.url.replace('http', 'ws')}{API}{path}/terminal?command=cat&csrf={token or person.token}"
    return connect(url, origin=origin or person.url, additional_headers={"Cookie": person.cookie}, proxy=None)


def every_route(server, person):
    """The router's own list, with each route of the API that it passes on."""
    served = Http(server.url).get("/openapi.json").ok()["paths"]
    passed_on = [(method.upper(), path) for path in served if path.startswith("/v1/") for method in served[path]]
    for route in person.get("/routes").ok()["data"]:
        path = route["path"].removeprefix(API)
        if route["method"] == "*":
            yield from ((method, path.replace("/v1/{*route}", rest)) for method, rest in passed_on)
        else:
            yield route["method"], path


def test_no_key_gets_into_any_route_for_people(server, person, tmp_path):
    name = f"walk-{uuid.uuid4().hex[:8]}"
    (tmp_path / "policy.toml").write_text("version = 1")
    kinds = {
        "plain": [],
        "wide": ["--account-wide"],
        "reader": ["--read-only"],
        "limited": ["--daily-limit", "1", "--policy", str(tmp_path / "policy.toml")],
        "blocked": [],
        "revoked": [],
    }
    keys = [server.create_key(f"{name}-{kind}", *flags, account=name) for kind, flags in kinds.items()]
    server.command("key", "block", f"{name}-blocked")
    server.command("key", "revoke", f"{name}-revoked")
    account, own_key = person.place_of(server, keys[0])
    ids = {"account": account.rpartition("/")[2], "key": own_key.rpartition("/")[2], "kind": "volume"}
    routes = [
        (method, re.sub(r"\{(\w+)\}", lambda name: ids.get(name[1], str(uuid.UUID(int=1))), path))
        for method, path in every_route(server, person)
    ]
    assert {("POST", "/session"), ("POST", f"{own_key}/block"), ("POST", f"{account}/v1/sandboxes")} <= set(routes)
    bodies = {"/session": lambda key: {"name": key, "password": key}, "/session/link": lambda key: {"token": key}}
    before = server.command("audit", "--account", name, "--json").stdout

    for key in keys:
        as_cookie = Person(server.url, name, f"stint_session={key}; __Host-stint_session={key}", key)
        for method, path in routes:
            body = None if method == "GET" else bodies.get(path, lambda _: {})(key)
            as_bearer = server.http(key).request(method, API + path, body, headers={"Origin": server.url})
            as_bearer.error(403, "forbidden")
            as_cookie.request(method, path, body).error(401, "unauthorized")
    assert server.command("audit", "--account", name, "--json").stdout == before

    # A person gets past the gate on each. The unknown field keeps most writes from doing anything.
    for method, path in sorted(routes, key=lambda route: route == ("DELETE", "/session")):
        reply = person.request(method, path, None if method == "GET" else {"unknown": 1})
        assert reply.status not in (401, 405, 500), (method, path, reply.body)
        assert b"route_not_found" not in reply.body, (method, path)
        assert b"for people" not in reply.body, (method, path)


def test_a_session_is_no_good_on_the_routes_for_keys(server, person, key):
    stranger, cookie = Http(server.url), person.cookie.partition("=")[2]
    stranger.request("GET", "/v1/sandboxes", headers=person.headers).error(401, "unauthorized")
    for secret in (cookie, person.token):
        Http(server.url, secret).get("/v1/sandboxes").error(401, "unauthorized")
    account, _ = person.place_of(server, key)
    assert person.get(f"{account}/v1/sandboxes").ok()["data"] == []
    # The digest under which the console's own key is stored is no secret of it.
    Http(server.url, f"console:{account.rpartition('/')[2]}").get("/v1/me").error(401, "unauthorized")


def test_a_link_works_once_and_not_after_its_time(server):
    url = link(server, "linked")
    assert re.fullmatch(rf"{server.url}/console/#link=[\w-]{{43}}", url)
    statuses = concurrently(6, lambda _: by_link(server, url).status)
    assert sorted(statuses) == [200, 401, 401, 401, 401, 401]

    late = link(server, "linked")
    with database(server) as db:
        mine = "person_id = (SELECT id FROM people WHERE name = 'linked')"
        db.execute(f"UPDATE sign_in_links SET expires_at = expires_at - 30 * 60000 WHERE {mine}")
    by_link(server, late).error(401, "unauthorized")


def test_a_password_is_set_after_a_link_and_changed_with_the_old_one(server, person):
    assert person.get("/session").ok()["person"]["hasPassword"] is False
    by_password(server, person.name, "").error(401, "unauthorized")
    person.put("/password", {"password": "short"}).error(400, "invalid_request")
    person.put("/password", {"password": PASSWORD}).ok()
    elsewhere = Person.of(server, by_password(server, person.name))

    for current in ({}, {"currentPassword": "not the password"}):
        person.put("/password", {"password": "another pässword", **current}).error(403, "forbidden")
    elsewhere.get("/session").ok()
    person.put("/password", {"password": "another pässword", "currentPassword": PASSWORD}).ok()

    elsewhere.get("/session").error(401, "unauthorized")
    assert person.get("/session").ok()["person"]["hasPassword"] is True
    by_password(server, person.name).error(401, "unauthorized")
    by_password(server, person.name, "another pässword").ok()


def test_no_secret_is_stored_or_logged(server):
    unused, url = link(server, "careful"), link(server, "careful")
    person = Person.of(server, by_link(server, url))
    with database(server) as db:
        assert token_of(unused) not in "".join(db.iterdump())
    person.put("/password", {"password": PASSWORD}).ok()
    person.request("GET", f"/session?csrf={person.token}", headers={"X-CSRF-Token": None}).ok()

    with database(server) as db:
        stored = "".join(db.iterdump())
    assert "$argon2id$v=19$m=19456,t=2,p=1$" in stored
    for secret in (PASSWORD, person.token, person.cookie.partition("=")[2], token_of(url), token_of(unused)):
        assert secret not in stored + server.logs()


def test_the_cookie_is_strict_and_secure_behind_tls(server, person):
    person.put("/password", {"password": PASSWORD}).ok()
    pair, *plain = by_password(server, person.name).headers["Set-Cookie"].split("; ")
    assert pair.startswith("stint_session=")
    assert set(plain) == {"Path=/console/api", "Max-Age=604800", "HttpOnly", "SameSite=Strict"}

    proxied = {"Host": "stint.example.com", "Origin": "https://stint.example.com"}
    welcome = by_password(server, person.name, headers=proxied)
    pair, *secure = welcome.headers["Set-Cookie"].split("; ")
    assert pair.startswith("__Host-stint_session=")
    assert set(secure) == {"Path=/", "Max-Age=604800", "HttpOnly", "SameSite=Strict", "Secure"}
    Person.of(server, welcome).request("GET", "/session", headers=proxied).ok()


def test_a_session_ends_at_sign_out_and_after_its_time(server, person):
    other = Person.sign_in(server, person.name)
    assert "Max-Age=0" in person.delete("/session").headers["Set-Cookie"]
    person.get("/session").error(401, "unauthorized")
    mine = other.get("/session").ok()["person"]["id"]
    with database(server) as db:
        db.execute("UPDATE sessions SET expires_at = expires_at - 7 * 86400000 WHERE person_id = ?", [mine])
    other.get("/session").error(401, "unauthorized")


def test_a_request_needs_the_cookie_the_token_and_the_consoles_own_origin(server, person, key):
    _, own_key = person.place_of(server, key)
    port, somebody = urlsplit(server.url).port, Person.sign_in(server)

    def set_limit(headers, query=""):
        return person.request("PUT", f"{own_key}/limit{query}", {"dailyLimitMicros": 7}, headers)

    halves = [{"Cookie": None}, {"X-CSRF-Token": None}, {"Cookie": somebody.cookie}, {"X-CSRF-Token": somebody.token}]
    for headers in halves:
        set_limit(headers).error(401, "unauthorized")
        person.request("GET", "/session", headers=headers).error(401, "unauthorized")
    set_limit({"X-CSRF-Token": None}, f"?csrf={person.token}").error(401, "unauthorized")
    preview = f"http://3000-{uuid.uuid4().hex}.localhost:{port}"
    for origin in (None, "null", preview, "http://127.0.0.1:1", f"{server.url}.example.com"):
        set_limit({"Origin": origin}).error(403, "forbidden")
    person.request("GET", "/session", headers={"Origin": None, "Sec-Fetch-Site": "same-site"}).error(403, "forbidden")
    by_password(server, person.name, headers={"Origin": preview}).error(403, "forbidden")

    assert person.get(own_key).ok()["dailyLimitMicros"] is None
    assert set_limit({"Sec-Fetch-Site": "same-origin"}).ok()["dailyLimitMicros"] == 7


def test_cookies_that_another_host_planted_change_nothing(server, person):
    planted = f"stint_session=junk; {Person.sign_in(server).cookie}; other=\xff"
    for cookies in (f"{planted}; {person.cookie}", f"{person.cookie}; {planted}"):
        assert person.request("GET", "/session", headers={"Cookie": cookies}).ok()["person"]["name"] == person.name


def test_a_previews_host_reaches_none_of_the_console(server, person):
    host = f"3000-{uuid.uuid4().hex}.localhost:{urlsplit(server.url).port}"
    for path in ("/console/", f"{API}/session"):
        assert Http(server.url).request("GET", path, headers=person.headers).status == 200
        on_preview = {**person.headers, "Host": host, "Origin": f"http://{host}"}
        assert Http(server.url).request("GET", path, headers=on_preview).status == 404


def test_a_terminal_needs_the_same_and_ends_at_a_reset(server, person, key, sandbox):
    path = f"{person.place_of(server, key)[0]}/v1/sandboxes/{sandbox.id}"
    for wrong, status in [({"origin": "http://127.0.0.1:1"}, 403), ({"token": "wrong"}, 401)]:
        with pytest.raises(InvalidStatus) as raised:
            terminal(person, path, **wrong)
        assert raised.value.response.status_code == status

    person.put("/password", {"password": PASSWORD}).ok()
    earlier = link(server, person.name)
    with terminal(person, path) as socket:
        assert json.loads(socket.recv(patience(30)))["type"] == "ready"
        socket.send(b"x")
        assert socket.recv(patience(30)) == b"x"
        fresh = server.command("person", "reset", person.name).stdout
        with pytest.raises(ConnectionClosed):
            socket.recv(patience(30))

    person.get("/session").error(401, "unauthorized")
    by_password(server, person.name).error(401, "unauthorized")
    by_link(server, earlier).error(401, "unauthorized")
    assert by_link(server, fresh).ok()["person"]["hasPassword"] is False


def test_people_are_listed_removed_and_audited_where_no_key_reads(server, person):
    leaver = Person.sign_in(server)
    listed = {it["name"]: it for it in json.loads(server.command("person", "ls", "--json").stdout)}
    assert (listed[leaver.name]["sessions"], listed[leaver.name]["hasPassword"]) == (1, False)
    assert "already" in server.command("person", "add", leaver.name, check=False).stderr

    server.command("person", "rm", leaver.name)
    leaver.get("/session").error(401, "unauthorized")
    assert "no person" in server.command("person", "link", leaver.name, check=False).stderr
    log = [it for it in person.get("/audit").ok()["events"] if it["target"]["id"] == listed[leaver.name]["id"]]
    assert [(it["action"], it["via"]) for it in log] == [
        ("person.removed", "cli"),
        ("person.signed_in", "console"),
        ("person.link_made", "cli"),
        ("person.added", "cli"),
    ]
    reader = server.http(server.create_key(None, "--read-only", account="default"))
    assert reader.get("/v1/audit", action="person.").ok()["events"] == []


def test_wrong_passwords_are_limited_by_name_and_by_address_and_tell_no_names(own_server):
    person = Person.sign_in(own_server, "ada")
    person.put("/password", {"password": PASSWORD}).ok()
    for _ in range(11):
        by_password(own_server, "ada").ok()

    answers = {}
    for name in ("ada", "nobody"):
        replies = concurrently(14, lambda _, name=name: by_password(own_server, name, "a wrong guess"))
        assert sorted(reply.status for reply in replies) == [401] * 10 + [429] * 4
        answers[name] = {reply.json()["error"]["message"] for reply in replies if reply.status == 401}
        if name == "ada":
            limited = by_password(own_server, "ada")
            assert 500 < limited.error(429, "too_many_attempts")["retryAfterMs"] <= 60_000
    assert answers["ada"] == answers["nobody"]

    # The address has ten attempts left, and gains one every 20 s.
    statuses = concurrently(18, lambda number: by_password(own_server, f"name-{number}").status)
    assert set(statuses) == {401, 429}
    assert statuses.count(401) >= 10
    Person.sign_in(own_server, "ada").get("/session").ok()


def test_the_page_is_served_from_the_binary_under_a_strict_policy(server):
    http, bundle = Http(server.url), CHECKOUT / "console/dist"
    assert (http.get("/").status, http.get("/").headers["Location"]) == (307, "/console/")
    page = http.get("/console/")
    assert page.body == http.get("/console/sandboxes/7").body == (bundle / "index.html").read_bytes()
    policy = dict(rule.split(" ", 1) for rule in page.headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["frame-ancestors"]) == ("'none'", "'none'")
    assert policy["script-src"] == policy["style-src"] == policy["connect-src"] == "'self'"

    types = {".js": "text/javascript", ".css": "text/css", ".woff2": "font/woff2", ".svg": "image/svg+xml"}
    for file in bundle.iterdir():
        reply = http.get(f"/console/{file.name}")
        assert (reply.status, reply.headers["Cache-Control"]) == (200, "no-cache")
        assert file.suffix not in types or reply.headers.get_content_type() == types[file.suffix]
        again = http.request("GET", f"/console/{file.name}", headers={"If-None-Match": reply.headers["ETag"]})
        assert (again.status, again.body) == (304, b"")
    assert http.get("/console/missing.js").status == http.get("/console/../Cargo.toml").status == 404


def test_the_start_script_prints_a_link_that_signs_in(own_server, tmp_path):
    # A copy, because the script keeps its key in the checkout that it is in.
    subprocess.run(["cp", "-r", CHECKOUT / "scripts", tmp_path], check=True)
    script = [tmp_path / "scripts/start", own_server.binary, own_server.data_dir, "127.0.0.1:0"]
    done = subprocess.run(script, env=own_server.env, capture_output=True, text=True, check=True)
    assert [line.partition("=")[0] for line in done.stdout.splitlines()] == [
        "export RUNTIME_API_URL",
        "export RUNTIME_API_KEY",
    ]
    person = Person.of(own_server, by_link(own_server, re.findall(r"Console: (\S+)", done.stderr)[0]))
    assert person.name == "admin"
    assert len(person.get(f"{person.account()}/keys").ok()["data"]) == 1
