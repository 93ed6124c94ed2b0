"""TCP to a sandbox's port, through the SDK and `stint forward`; and `stint preview`."""

import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from support.checks import MIB, concurrently, output, until_file
from support.previews import PORT, Visitor, rest

ECHO_PORT = 7000
ECHO = f"""
import pathlib, socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello")
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")
server = socketserver.ThreadingTCPServer(("127.0.0.1", {ECHO_PORT}), Echo)
pathlib.Path("/tmp/listening").touch()
server.serve_forever()
"""


@pytest.fixture
def echo(sandbox):
    sandbox.spawn(["python3", "-c", ECHO])
    output(sandbox, until_file("/tmp/listening"))
    return sandbox


@pytest.fixture
def stint(server, key):
    def start(*arguments):
        env = {"STINT_URL": server.url, "STINT_KEY": key}
        pipe = subprocess.PIPE
        return subprocess.Popen([server.binary, *arguments], env=env, stdout=pipe, stderr=pipe, text=True)

    return start


@pytest.fixture(params=["sdk", "cli"])
def forwarding(request, stint):
    @contextmanager
    def forward(sandbox, port):
        if request.param == "sdk":
            with sandbox.forward_port(port, local_port=0) as forwarded:
                yield forwarded.local_port
            return
        with stint("forward", sandbox.id, f"0:{port}") as process:
            try:
                address, local_port = process.stdout.readline().split(":")
                assert address == "127.0.0.1"
                yield int(local_port)
            finally:
                process.terminate()

    return forward


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection, ThreadPoolExecutor(1) as pool:
        received = pool.submit(rest, connection)
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return received.result()


def test_connections_carry_more_than_the_window_and_half_close(echo, forwarding):
    sent = [random.Random(seed).randbytes(2 * MIB) for seed in range(3)]
    with forwarding(echo, ECHO_PORT) as port:
        received = concurrently(3, lambda index: exchange(port, sent[index]))
    assert [whole == b"hello" + data + b"bye" for whole, data in zip(received, sent, strict=True)] == [True] * 3


# The SDK's thread for a connection raises if the forward is closed before it has said goodbye.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_connection_wakes_the_sandbox_and_ends_with_it(echo, forwarding):
    with forwarding(echo, ECHO_PORT) as port:
        echo.pause()
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(b"!")
            assert connection.makefile("rb").read(6) == b"hello!"
            echo.stop()
            with suppress(ConnectionResetError):
                assert rest(connection) in (b"", b"bye")


def test_forward_says_what_is_wrong(sandbox, stint):
    with stint("forward", sandbox.id, "0:9") as process:
        try:
            with socket.create_connection(("127.0.0.1", int(process.stdout.readline().split(":")[1]))) as connection:
                assert rest(connection) == b""
            assert "Nothing listens on port 9" in process.stderr.readline() + process.stderr.readline()
        finally:
            process.terminate()
    sandbox.stop()
    for ports, cause in [("0:80", "sandbox_stopped"), ("80:0", "from 1 to 65535")]:
        process = stint("forward", sandbox.id, ports)
        assert cause in process.communicate(timeout=60)[1]
        assert process.returncode != 0


def test_preview_prints_a_link_that_works(server, app, stint):
    def link(*flags):
        return stint("preview", app.id, str(PORT), *flags).communicate(timeout=60)[0].strip()

    url, query = link().split("?")
    visitor = Visitor(server.url, {"url": url, "token": None})
    assert (visitor.get().status, visitor.get(f"/echo?{query}").status) == (401, 200)
    assert (link("--public"), visitor.get().status) == (url, 200)
    assert (link("--delete"), visitor.get().status) == ("", 404)
