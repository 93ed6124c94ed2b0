"""Who may call, what a key can see, and where keys must never be found."""

import stat

import pytest

from support.checks import output, refused
from support.http import Http, route

SANDBOX_CALLS = [
    ("GET", "", None),
    ("DELETE", "", None),
    *(("POST", f":{verb}", {}) for verb in ("pause", "wake", "stop", "restart")),
    ("POST", ":update", {"name": "changed"}),
    ("POST", ":exec", {"command": "rm canary"}),
    ("POST", "/processes", {"command": "rm canary"}),
    ("GET", "/processes", None),
    ("GET", "/processes/{process}", None),
    ("GET", "/processes/{process}/output?cursor=0", None),
    ("POST", "/processes/{process}:signal", {}),
    ("POST", "/processes/{process}:write", {"data": "x", "offset": 0}),
    ("GET", "/files/content?path=/workspace/canary", None),
    ("PUT", "/files/content?path=/workspace/canary", {}),
    ("GET", "/files/stat?path=/workspace/canary", None),
    ("GET", "/files/list?path=/workspace", None),
    ("GET", "/files/archive?path=/workspace", None),
    ("POST", "/files:remove", {"path": "/workspace/canary"}),
    ("POST", "/uploads", {"path": "/workspace/canary", "size": 1, "sha256": "0" * 64}),
]


@pytest.mark.parametrize(("caller", "status", "code"), [("nobody", 401, "unauthorized"), ("another", 404, "not_found")])
def test_no_route_of_a_sandbox_serves_a_stranger(server, sandbox, caller, status, code):
    sandbox.files.write("/workspace/canary", "intact")
    process = sandbox.spawn("cat", stdin="pipe")
    stranger = Http(server.url, server.create_key() if caller == "another" else None)

    for method, suffix, body in SANDBOX_CALLS:
        stranger.request(method, route(sandbox, suffix.format(process=process.id)), body).error(status, code)

    assert (sandbox.refresh().state, sandbox.info["name"]) == ("running", None)
    assert (process.refresh()["state"], process.info["stdinOffset"]) == ("running", 0)
    assert output(sandbox, "cat canary") == "intact"


def test_a_stranger_gets_no_terminal(server, sandbox):
    stranger = type(sandbox)(server.client(server.create_key())._t, sandbox.info)
    with pytest.raises(Exception, match=r"404|[Nn]o sandbox"):
        stranger.terminal(command="touch ran")
    assert not sandbox.files.exists("/workspace/ran")
    assert sandbox.terminal(command="printf owner").recv() == b"owner"


def test_lists_and_names_are_per_account(server, runtime):
    mine = runtime.sandboxes.create(name="home", labels={"a": "1"})
    with server.client(server.create_key()) as other:
        assert other.sandboxes.list(labels={"a": "1"}).data == other.sandboxes.list(name="home").data == []
        with other.sandboxes.get_or_create("home") as theirs:
            assert theirs.id != mine.id
    assert [listed.id for listed in runtime.sandboxes.list()] == [mine.id]


def test_a_key_does_not_reach_what_another_key_of_its_account_made(server):
    first, second = (server.client(server.create_key(account="two-keys")) for _ in range(2))
    with first.sandboxes.create(name="home") as made:
        assert second.sandboxes.list().data == []
        with refused(404, "not_found"):
            second.sandboxes.get(made.id)
        with refused(409, "name_taken"):
            second.sandboxes.get_or_create("home")
        assert first.sandboxes.get_or_create("home").id == made.id


def test_only_the_exact_key_is_accepted(server, key):
    altered = key[:-1] + ("B" if key.endswith("A") else "A")
    for header in ["", "Bearer", "Bearer wrong", key, f"Basic {key}", f"Bearer {key[:-1]}", f"Bearer {altered}"]:
        Http(server.url).request("GET", "/v1/sandboxes", headers={"Authorization": header}).error(401, "unauthorized")
    server.http(key).get("/v1/sandboxes").ok()


def test_a_request_without_a_key_is_refused_before_its_body_is_read(server):
    Http(server.url).request("POST", "/v1/sandboxes", raw=b"{").error(401, "unauthorized")


def test_a_revoked_key_stops_working_at_once(server):
    revoked = server.http(server.create_key("to-revoke"))
    revoked.get("/v1/sandboxes").ok()
    server.command("key", "revoke", "to-revoke")
    revoked.get("/v1/sandboxes").error(401, "unauthorized")
    server.http().get("/v1/sandboxes").ok()


def test_keys_are_in_no_log_file_or_listing(server):
    key, mistyped = server.create_key("findable-name"), "rtcloud_a-mistyped-but-secret-key"
    with server.client(key).sandboxes.create(env={"TOKEN": "secret-of-the-sandbox"}) as sandbox:
        output(sandbox, "true", env={"TOKEN": "secret-of-the-command"})
    server.http(mistyped).get("/v1/sandboxes").error(401, "unauthorized")
    listing = server.command("key", "ls").stdout

    database = b"".join(file.read_bytes() for file in server.data_dir.glob("stint.db*")).decode("latin-1")
    assert "findable-name" in database
    assert "findable-name" in listing
    assert sandbox.id in server.logs()
    for secret in (key[-32:], mistyped):
        assert secret not in database + listing + server.logs()
    assert "secret-of-the" not in server.logs()


def test_the_data_directory_is_private(server):
    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o700
