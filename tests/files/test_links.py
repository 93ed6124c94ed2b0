"""Signed file links."""

import hashlib
import io
import os
import socket
import tarfile
import uuid
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from http.client import IncompleteRead
from urllib.parse import urlsplit

import pytest

from support.checks import MIB, eventually, output, refused, settles
from support.http import Http, route
from support.money import halted
from support.patience import patience

FILE = "/workspace/file"


@contextmanager
def half_sent(url):
    """An upload of two bytes, of which one has been sent."""
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port), patience(60)) as connection:
        connection.sendall(f"PUT {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nContent-Length: 2\r\n\r\na".encode())
        yield connection


def uploads_under_way(sandbox):
    return len(sandbox.files.list("/workspace", glob=".stint-*"))


def test_a_file_makes_a_round_trip_with_no_key(sandbox, fetch):
    path, content = "/workspace/new/data.bin", os.urandom(5 * MIB + 1)
    down, up = sandbox.files.download_url(path), sandbox.files.upload_url(path)
    assert (down["method"], up["method"], down["path"], down["sandboxId"]) == ("GET", "PUT", path, sandbox.id)
    fetch(down["url"]).error(404, "file_not_found")

    written = fetch(up["url"], "PUT", raw=content)
    assert written.status == 201
    assert written.json() == {"path": path, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    assert fetch(down["url"]).body == content
    head = fetch(down["url"], "HEAD")
    assert (head.headers["Content-Length"], head.body) == (str(len(content)), b"")
    assert fetch(up["url"], "PUT", raw=b"").json()["size"] == 0
    assert sandbox.files.read(path) == b""


def test_ranges(sandbox, fetch):
    sandbox.files.write(FILE, "0123456789")
    url = sandbox.files.download_url(FILE)["url"]

    def part(header, **more):
        reply = fetch(url, headers={"Range": header, **more})
        return reply.status, reply.headers["Content-Range"], reply.body if reply.status < 400 else None

    assert part("bytes=2-4") == (206, "bytes 2-4/10", b"234")
    assert part("bytes=7-") == part("bytes=-3") == part("bytes=7-99") == (206, "bytes 7-9/10", b"789")
    assert part("bytes=-99") == part(f"bytes=0-{2**64 - 1}") == (206, "bytes 0-9/10", b"0123456789")
    assert part("bytes=10-") == part("bytes=-0") == (416, "bytes */10", None)
    ignored = [part("bytes=4-2"), part("bytes=0-1,3-4"), part("lines=1-"), part("bytes=2-4", **{"If-Range": '"a"'})]
    assert ignored == [(200, None, b"0123456789")] * 4


def test_a_directory_comes_as_an_archive(sandbox, fetch):
    sandbox.files.write("/workspace/site/a/b.txt", "packed")
    reply = fetch(sandbox.files.download_url("/workspace/site/", archive=True)["url"])
    assert reply.headers.get_filename() == "site.tar.gz"
    with tarfile.open(fileobj=io.BytesIO(reply.body), mode="r:gz") as archive:
        assert archive.extractfile("a/b.txt").read() == b"packed"
    fetch(sandbox.files.download_url("/workspace/site")["url"]).error(409, "is_a_directory")


def test_no_file_is_served_as_a_page_or_a_script(sandbox, fetch):
    sandbox.files.write(FILE, "<script>alert(1)</script>")
    for name in "a.html", "a.svg", "a.js", "a.css", "a.pdf", 'é";: x=1\\.xml', "a.png":
        reply = fetch(sandbox.files.download_url(FILE, filename=name)["url"])
        assert reply.status == 200
        assert reply.headers["Content-Type"] == ("image/png" if name == "a.png" else "application/octet-stream")
        assert reply.headers.get_content_disposition() == "attachment"
        assert [key for key, _ in reply.headers.get_params(header="Content-Disposition")[1:]] == ["filename"] * 2
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Content-Security-Policy"] == "default-src 'none'; sandbox"
        assert reply.headers["Cache-Control"] == "no-store"


def test_a_link_does_only_what_it_was_made_for(sandbox, fetch, server, http):
    sandbox.files.write(FILE, "mine")
    sandbox.files.write("/workspace/other", "other")
    down, up = sandbox.files.download_url(FILE)["url"], sandbox.files.upload_url(FILE, max_bytes=4)["url"]
    fetch(down, "PUT", raw=b"evil").error(403, "forbidden")
    fetch(up).error(403, "forbidden")
    fetch(up, "PUT", raw=b"12345").error(413, "body_too_large")
    fetch(up, "PUT", raw=iter([b"123", b"45"])).error(413, "body_too_large")
    assert fetch(down.replace("/file", "/other")).body == b"mine"
    token = down.split("/")[-2]
    for forged in token[:-1], token[:30] + token[30:].swapcase(), "fl1_":
        fetch(down.replace(token, forged)).error(404, "not_found")
    assert fetch(up, "PUT", raw=iter([b"12", b"34"])).status == 201
    fetch(sandbox.files.download_url("/etc/shadow")["url"]).error(403, "permission_denied")
    fetch(sandbox.files.upload_url("/etc/passwd")["url"], "PUT", raw=bytes(MIB)).error(403, "permission_denied")

    stranger = server.http(server.create_key())
    stranger.post(route(sandbox, "/files:link"), {"path": FILE}).error(404, "not_found")
    stranger.post(route(sandbox, "/files:revoke-links")).error(404, "not_found")
    assert fetch(down).body == b"1234"
    sandbox.delete()
    fetch(down).error(404, "not_found")
    http.post(route(sandbox, "/files:link"), {"path": FILE}).error(404, "not_found")


def test_terms_are_checked(sandbox, http):
    make = route(sandbox, "/files:link")
    for fields in [
        {"expiresInSeconds": 59},
        {"expiresInSeconds": 604_801},
        {"method": "DELETE"},
        {"maxBytes": 1},
        {"filename": "a\r\nb"},
        {"filename": "../a"},
        {"method": "PUT", "maxBytes": (5 << 30) + 1},
        {"method": "PUT", "archive": True},
        {"method": "PUT", "filename": "a"},
    ]:
        http.post(make, {"path": FILE, **fields}).error(400, "invalid_request")
    http.post(make, {"path": "file"}).error(400, "invalid_path")
    for fields, seconds in ({}, 3600), ({"expiresInSeconds": 604_800}, 604_800):
        left = datetime.fromisoformat(http.post(make, {"path": FILE, **fields}).ok()["expiresAt"]) - datetime.now(UTC)
        assert seconds - 600 < left.total_seconds() <= seconds
    proxied = http.request("POST", make, {"path": FILE}, headers={"Host": "api.example.com"}).ok()
    assert proxied["url"].startswith("http://api.example.com/links/")


def test_uploads_are_bounded_and_one_that_is_cut_short_or_revoked_changes_nothing(sandbox, fetch):
    sandbox.files.write(FILE, "kept")
    down, up = sandbox.files.download_url(FILE)["url"], sandbox.files.upload_url(FILE)["url"]
    with ExitStack() as open_uploads:
        for _ in range(16):
            open_uploads.enter_context(half_sent(up))
        settles(lambda: uploads_under_way(sandbox), 16)
        fetch(down).error(429, "transfer_limit")
    settles(lambda: uploads_under_way(sandbox), 0)
    assert fetch(down).body == b"kept"

    with half_sent(up) as upload:
        settles(lambda: uploads_under_way(sandbox), 1)
        assert sandbox.files.revoke_links()["sandboxId"] == sandbox.id
        upload.sendall(b"b")
        assert upload.recv(12) == b"HTTP/1.1 410"
    fetch(down).error(410, "link_revoked")
    assert fetch(sandbox.files.download_url(FILE)["url"]).body == b"kept"


def test_a_link_wakes_a_sandbox_only_as_its_key_would(sandbox, fetch):
    sandbox.files.write(FILE, "awake")
    sandbox.pause()
    waking, quiet = (sandbox.files.download_url(FILE, wake=wake)["url"] for wake in (None, False))
    fetch(quiet).error(409, "sandbox_paused")
    assert sandbox.update(auto_wake=False).state == "paused"
    fetch(waking).error(409, "sandbox_paused")
    assert sandbox.update(auto_wake=True).state == "paused"
    assert fetch(waking).body == fetch(quiet).body == b"awake"
    sandbox.stop()
    fetch(waking).error(409, "sandbox_stopped")


def test_a_keys_limit_and_its_revocation_bind_its_links(server, fetch):
    name = f"linker-{uuid.uuid4().hex[:8]}"
    with server.client(server.create_key(name)) as runtime:
        sandbox = runtime.sandboxes.create()
        sandbox.files.write(FILE, "paid for")
        url = sandbox.files.download_url(FILE)["url"]
        assert fetch(url).body == b"paid for"
        sandbox.pause()
        server.command("key", "set", name, "--daily-limit", "0.000001")
        with refused(402, "spending_limit_reached") as told_to_the_key:
            output(sandbox, "true")
        told_to_a_stranger = fetch(url).error(402, "spending_limit_reached")
        assert told_to_the_key.value.details
        assert "details" not in told_to_a_stranger
    server.command("key", "revoke", name, "--delete-sandboxes")
    fetch(url).error(410, "link_revoked")


def test_blocking_a_key_ends_its_links_and_their_transfers_until_it_is_unblocked(server, fetch):
    name = f"linker-{uuid.uuid4().hex[:8]}"
    with server.client(server.create_key(name)) as runtime:
        sandbox = runtime.sandboxes.create()
        sandbox.files.write(FILE, "kept")
        down, up = sandbox.files.download_url(FILE)["url"], sandbox.files.upload_url(FILE)["url"]
        with half_sent(up) as upload:
            settles(lambda: uploads_under_way(sandbox), 1)
            server.command("key", "block", name)
            fetch(down).error(410, "link_revoked")
            fetch(up, "PUT", raw=b"new").error(410, "link_revoked")
            assert halted(sandbox) == ("paused", "key_blocked")
            upload.sendall(b"b")
            assert upload.recv(12) == b"HTTP/1.1 409"
        server.command("key", "unblock", name)
        sandbox.wake()
        assert fetch(down).body == b"kept"
        sandbox.delete()


def test_revoking_breaks_off_a_download(sandbox):
    # More than the sockets on its way can hold.
    output(sandbox, f"truncate -s 256M {FILE}")
    url = urlsplit(sandbox.files.download_url(FILE)["url"])
    with Http(f"http://{url.netloc}").open("GET", url.path) as reply:
        assert reply.read(MIB) == bytes(MIB)
        sandbox.files.revoke_links()
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            reply.read()


def test_links_outlast_the_server_and_reach_neither_its_log_nor_its_database(saver, fetch):
    http, sandbox = saver.http(), saver.client().sandboxes.create()
    sandbox.files.write(FILE, "lasting")
    revoked = sandbox.files.download_url(FILE)["url"]
    sandbox.files.revoke_links()
    link = http.post(route(sandbox, "/files:link"), {"path": FILE}, once="link").ok()
    made = http.post(route(sandbox, ":exec"), {"command": "mkdir output; touch output/a"}, once="exec").ok()
    assert "/links/fl1_" in made["artifacts"][0]["url"]

    saver.restart()
    assert http.post(route(sandbox, "/files:link"), {"path": FILE}, once="link").ok() == {**link, "replayed": True}
    fetch(revoked).error(410, "link_revoked")
    fetch(f"{link['url']}/no-route").error(404, "route_not_found")
    reply = fetch(link["url"])
    assert reply.body == b"lasting"
    eventually(lambda: reply.headers["x-request-id"] in saver.logs(), "the request's log line")
    stored = b"".join(file.read_bytes() for file in saver.data_dir.glob("stint.db*"))
    assert b"sandbox.link_created" in stored
    assert b"fl1_" not in stored + saver.logs().encode()
    sandbox.delete()
