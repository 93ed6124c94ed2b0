"""A loopback server that takes webhooks."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from withruntime import verify_webhook

from support.checks import eventually


@dataclass(frozen=True)
class Post:
    path: str
    headers: Message
    body: bytes

    def event(self, secret: str) -> Any:
        """Raises unless the SDK accepts the signature."""
        return verify_webhook(self.body, self.headers["Runtime-Signature"], secret)


class Receiver(ThreadingHTTPServer):
    """Records each POST and, while `answering` is set, answers it with `status`."""

    request_queue_size = 64

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.posts: list[Post] = []
        self.status = 204
        self.answering = threading.Event()
        self.answering.set()

    def wait(self, count: int) -> list[Post]:
        eventually(lambda: len(self.posts) >= count, f"{count} deliveries")
        return list(self.posts)


class Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        self.server.posts.append(Post(self.path, self.headers, body))
        self.server.answering.wait()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def receiving(tls: ssl.SSLContext | None = None) -> Iterator[Receiver]:
    with Receiver(tls) as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            receiver.shutdown()
