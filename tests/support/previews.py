"""An app in a sandbox, and visits to it."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support.checks import output
from support.http import Http, Response
from support.patience import patience

PORT = 3000
TOKEN_HEADER = "x-runtime-preview-token"
AS_BROWSER = {"Accept": "text/html", "Sec-Fetch-Mode": "navigate"}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "a2V5"}


def start_app(sandbox: Any) -> Any:
    sandbox.files.write("/tmp/web_app.py", Path(__file__).with_name("web_app.py").read_text())
    sandbox.spawn(f"python3 /tmp/web_app.py {PORT}")
    listening = f"until : </dev/tcp/127.0.0.1/{PORT}; do sleep {patience(0.05)}; done 2>/dev/null"
    output(sandbox, ["bash", "-c", listening], timeout_ms=round(patience(60_000)))
    return sandbox


class Visitor:
    """Dials the server's own address with a preview's `Host`, so no name is looked up. It holds the preview's token."""

    def __init__(self, server_url: str, preview: Mapping[str, Any]) -> None:
        self.http = Http(server_url)
        self.host = urlsplit(preview["url"]).netloc
        self.token = preview["token"]

    def headers(self, headers: Mapping[str, str] | None = None) -> dict[str, str]:
        """Given headers stand in for the token."""
        own = {TOKEN_HEADER: self.token} if self.token else {}
        return {"Host": self.host, **(own if headers is None else headers)}

    def get(self, path: str = "/echo", headers: Mapping[str, str] | None = None) -> Response:
        return self.http.request("GET", path, headers=self.headers(headers))

    @contextmanager
    def connection(self, path: str, headers: Mapping[str, str], until: bytes) -> Iterator[socket.socket]:
        """A raw connection whose reply has been read as far as `until`."""
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**self.headers(), **headers}.items())
        with socket.create_connection(("127.0.0.1", urlsplit(self.http.url).port), timeout=patience(30)) as connection:
            connection.sendall(f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode())
            reply = b""
            while not reply.endswith(until):
                byte = connection.recv(1)
                assert byte, reply
                reply += byte
            yield connection

    def websocket(self) -> Any:
        return self.connection("/socket", UPGRADE, b"\r\n\r\n")

    def stream(self) -> Any:
        return self.connection("/endless", {}, b"first\n\r\n")


def echoes(websocket: socket.socket) -> bool:
    with suppress(ConnectionError):
        websocket.sendall(b"\x81\x82\0\0\0\0hi")
        return websocket.recv(4, socket.MSG_WAITALL) == b"\x81\x02hi"
    return False


def rest(connection: socket.socket) -> bytes:
    """All that arrives until the other side closes."""
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))
