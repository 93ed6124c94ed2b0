"""A guest whose replies are altered on their way to the server. LIE_ROUNDS sets how many, and LIE_SEED which."""

import json
import os
import random
import socket
import struct
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.client import IncompleteRead
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

import pytest

from support.checks import output
from support.http import route

ROUNDS = int(os.environ.get("LIE_ROUNDS", "20"))
SEED = int(os.environ.get("LIE_SEED", "0"))
HEADER = struct.Struct(">BI")
MESSAGE = 0
NUMBERS = [0, 1, -1, 2**31 - 1, -(2**31), 2**32 - 1, 2**63 - 1, -(2**63), 2**64 - 1]
TEXTS = ["", "\0", "a\r\nb: c", "../..", "/workspace/output/../x", "é" * 5000, "running", "exited"]


def bend(value, chance):
    """Changes one thing somewhere in a JSON value."""
    if isinstance(value, dict) and value:
        name = chance.choice(list(value))
        return {**value, name: bend(value[name], chance)}
    if isinstance(value, list) and value:
        return chance.choice([value * 300, [bend(value[0], chance), *value[1:]]])
    if isinstance(value, bool):
        return not value
    return chance.choice(TEXTS if isinstance(value, str) else NUMBERS)


def lie(kind, payload, chance):
    """The frames that take the place of one."""
    at, gap = chance.randrange(len(payload) + 1), {"dropped": {"bytes": 1, "resume_at": chance.choice(NUMBERS)}}
    if kind == MESSAGE and chance.random() < 0.8:
        return [(kind, json.dumps(bend(json.loads(payload), chance)).encode())]
    return chance.choice(
        [
            [(kind, payload)] * 2,
            [(kind, payload[:at])],
            [(chance.randrange(5), payload)],
            [(kind, payload[:at] + chance.randbytes(2) + payload[at + 2 :])],
            [(MESSAGE, json.dumps(gap).encode()), (kind, payload)],
        ]
    )


class Relay(StreamRequestHandler):
    def handle(self):
        with socket.socket(socket.AF_UNIX) as guest, suppress(OSError):
            guest.connect(self.server.honest)
            threading.Thread(target=self.pass_requests, args=[guest], daemon=True).start()
            with guest.makefile("rb") as replies:
                while header := replies.read(HEADER.size):
                    kind, length = HEADER.unpack(header)
                    frames = [(kind, replies.read(length))]
                    if self.server.chance.random() < 0.5:
                        frames = lie(*frames[0], self.server.chance)
                    self.wfile.write(b"".join(HEADER.pack(kind, len(data)) + data for kind, data in frames))

    def pass_requests(self, guest):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                guest.sendall(data)
            guest.shutdown(socket.SHUT_RDWR)


@contextmanager
def lying(server, sandbox):
    """Stands where the server looks for this sandbox's guest."""
    # A socket's path is short.
    directory = os.open(server.data_dir / "run", os.O_PATH)
    usual, honest = (f"/proc/self/fd/{directory}/{sandbox.id}.{end}" for end in ("sock", "honest"))
    os.rename(usual, honest)
    try:
        with ThreadingUnixStreamServer(usual, Relay) as relay:
            relay.honest, relay.chance, relay.daemon_threads = honest, random.Random(SEED), True
            threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield
            finally:
                relay.shutdown()
    finally:
        os.rename(honest, usual)
        os.close(directory)


@pytest.mark.once
@pytest.mark.timeout(120 + 2 * ROUNDS)
def test_no_lie_makes_the_server_fail(own_server):
    http, sandbox = own_server.http(), own_server.client().sandboxes.create()
    work = r"mkdir -p output; date +%N >output/file; printf 'é\377'; echo é >&2"
    watch, process = sandbox.files.watch("/workspace", recursive=True), sandbox.spawn(work)
    process.wait()
    watch.stop()
    sandbox.files.watch("/tmp")
    cell = {"code": "echo é; echo é >&2; false", "language": "bash", "timeoutMs": 5000}
    assert http.post(route(sandbox, "/interpreter:run"), cell).ok()["stdout"] == "é\n"
    file = "?path=/workspace/output/file"
    reads = [
        "/processes",
        *(f"/processes/{process.id}{rest}" for rest in ("", "/output", "/output?follow=true")),
        *(f"/files/{rest}{file}" for rest in ("content", "stat")),
        "/files/archive?path=/workspace/output",
        "/files/list?path=/workspace&depth=2",
        "/files/watches",
        f"/files/watches/{watch.id}/events",
        "/interpreter/contexts",
    ]
    writes = [(":exec", {"command": work, "stream": stream}) for stream in (False, True)]
    writes += [("/processes", {"command": work}), ("/interpreter:run", cell)]
    calls = [("GET", path, None) for path in reads] + [("POST", path, body) for path, body in writes]

    statuses = Counter()
    with lying(own_server, sandbox):
        for method, path, body in calls * ROUNDS:
            # A download that has begun can only be cut off.
            with suppress(IncompleteRead, ConnectionError):
                reply = http.request(method, route(sandbox, path), body)
                statuses[reply.status] += 1
                assert reply.status < 500 or reply.status == 502, (path, reply.body)
                if "json" in reply.headers.get_content_type():
                    assert all(isinstance(json.loads(line), dict) for line in reply.body.split(b"\n") if line)

    assert min(statuses[200], statuses[502]) > ROUNDS, "the control: some lies are passed on, and some are caught"
    assert output(sandbox, "echo honest") == "honest"
    sandbox.delete()
    own_server.stop()
    assert [line for line in own_server.logs().splitlines() if "panicked" in line or "ERROR" in line] == []
