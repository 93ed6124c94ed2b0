"""A small internet with no route out: one namespace for the machine that runs Stint, and one for test hosts."""

import ctypes
import os
import socket
import ssl
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from socketserver import BaseRequestHandler, BaseServer, ThreadingTCPServer, UDPServer
from typing import Any

CLONE_NEWNET = 0x40000000
# A range reserved for documentation, which the server under test is told to open.
RANGE = "203.0.113.0/24"
MACHINE, HOST_A, HOST_B, RESOLVER = (f"203.0.113.{number}" for number in (1, 10, 20, 53))
NAMES = {"a.test": HOST_A, "api.a.test": HOST_A, "b.test": HOST_B, "x.b.test": HOST_B}
ECHO_PORT, SINK_PORT = 7000, 7001

libc = ctypes.CDLL(None, use_errno=True)


def current_namespace(cleanup: ExitStack) -> int:
    descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    return descriptor


def enter(namespace: int | None) -> None:
    """Moves this thread, and what it starts from now on, into a namespace, or into a new one."""
    failed = libc.unshare(CLONE_NEWNET) if namespace is None else libc.setns(namespace, CLONE_NEWNET)
    assert not failed, os.strerror(ctypes.get_errno())


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@dataclass
class Seen:
    """What one test host has seen."""

    connections: int = 0
    received_bytes: int = 0
    requests: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Service(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    seen: Seen
    files: Path
    tls: ssl.SSLContext | None = None

    def finish_request(self, request: Any, client_address: Any) -> None:
        with self.seen.lock:
            self.seen.connections += 1
        with suppress(OSError):
            stream = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            super().finish_request(stream, client_address)


class Web(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Service

    def do_GET(self) -> None:
        self.directory = str(self.server.files)
        self.server.seen.requests.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
        if self.path != "/reflect":
            return super().do_GET()
        body = self.headers.get("Authorization", "").encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Counter(BaseRequestHandler):
    """Counts what it is sent, and on the echo port sends it back."""

    server: Service

    def handle(self) -> None:
        while data := self.request.recv(1 << 20):
            with self.server.seen.lock:
                self.server.seen.received_bytes += len(data)
            if self.request.getsockname()[1] == ECHO_PORT:
                self.request.sendall(data)


class Resolver(UDPServer):
    queries: list[str]


class Query(BaseRequestHandler):
    server: Resolver

    def handle(self) -> None:
        packet, reply_to = self.request
        labels, end = [], 12
        while packet[end]:
            labels.append(packet[end + 1 : end + 1 + packet[end]].decode().lower())
            end += 1 + packet[end]
        name, question = ".".join(labels), packet[12 : end + 5]
        self.server.queries.append(name)
        answered = name in NAMES and question[-4:-2] == b"\0\1"
        flags = 0x8180 if name in NAMES else 0x8183
        reply = packet[:2] + struct.pack(">5H", flags, 1, answered, 0, 0) + question
        if answered:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(NAMES[name])
        reply_to.sendto(reply, self.client_address)


@dataclass
class Internet:
    files: Path
    authority: Path
    queries: list[str] = field(default_factory=list)
    a: Seen = field(default_factory=Seen)
    b: Seen = field(default_factory=Seen)

    def forget(self) -> None:
        self.queries.clear()
        for seen in (self.a, self.b):
            seen.connections = seen.received_bytes = 0
            seen.requests.clear()


def certify(directory: Path) -> ssl.SSLContext:
    """Writes an authority to `ca.pem`, and returns a context with its certificate for every test name."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    names = ",".join(f"DNS:{name}" for name in NAMES)
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName={names}"]
    for name, extra in (("ca", []), ("leaf", [*leaf, "-addext", "basicConstraints=CA:FALSE"])):
        files = ["-subj", f"/CN=test {name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new, *files, *extra], cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "leaf.pem", directory / "leaf.key")
    return context


@contextmanager
def isolated(directory: Path) -> Iterator[Internet]:
    """Runs the test hosts, with this thread on the machine's side of the link meanwhile."""
    internet, tls = Internet(directory / "www", directory / "ca.pem"), certify(directory)
    internet.files.mkdir()
    with ExitStack() as cleanup:

        def serve(server: BaseServer) -> None:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            cleanup.callback(server.server_close)
            cleanup.callback(server.shutdown)

        cleanup.callback(enter, current_namespace(cleanup))
        enter(None)
        machine = current_namespace(cleanup)
        enter(None)
        ip(f"link add far type veth peer name near netns /proc/{os.getpid()}/fd/{machine}", "link set far up")
        ip(*(f"address add {address}/24 dev far" for address in (HOST_A, HOST_B, RESOLVER)))
        for address, seen in ((HOST_A, internet.a), (HOST_B, internet.b)):
            for port, handler in ((25, Counter), (80, Web), (443, Web), (ECHO_PORT, Counter), (SINK_PORT, Counter)):
                service = Service((address, port), handler)
                service.seen, service.files, service.tls = seen, internet.files, tls if port == 443 else None
                serve(service)
        resolver = Resolver((RESOLVER, 53), Query)
        resolver.queries = internet.queries
        serve(resolver)
        enter(machine)
        ip("link set lo up", f"address add {MACHINE}/24 dev near", "link set near up")
        yield internet
