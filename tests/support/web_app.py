"""A web app that runs inside a sandbox, on its localhost only: `python3 web_app.py PORT`."""

import base64
import hashlib
import json
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

PAGE = b"""<!doctype html><title>Connecting</title><h1>The app</h1><script>
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onopen = () => socket.send("hello");
socket.onmessage = (event) => { document.title = `echo: ${event.data}`; };
</script>"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        url = urlsplit(self.path)
        query = parse_qsl(url.query)
        if url.path == "/":
            self.reply([("Content-Type", "text/html")], PAGE)
        elif url.path == "/socket":
            self.echo_messages()
        elif url.path == "/headers":
            self.reply(query, b"")
        elif url.path == "/zeros":
            self.reply([("Transfer-Encoding", "chunked")])
            for _ in range(int(dict(query)["mib"])):
                self.wfile.write(b"100000\r\n" + bytes(1 << 20) + b"\r\n")
            self.wfile.write(b"0\r\n\r\n")
        elif url.path == "/endless":
            self.reply([("Transfer-Encoding", "chunked")])
            self.wfile.write(b"6\r\nfirst\n\r\n")
            self.rfile.read()
            Path("/tmp/left").touch()
        elif url.path == "/garbage":
            self.wfile.write(b"this is not HTTP\r\n\r\n")
        else:
            digest = hashlib.sha256()
            for chunk in self.body():
                digest.update(chunk)
            headers = [(name.lower(), value) for name, value in self.headers.items()]
            seen = {"line": self.requestline, "headers": headers, "sha256": digest.hexdigest()}
            self.reply([], json.dumps(seen).encode())

    do_GET = do_POST = do_PUT = answer

    def reply(self, headers: list[tuple[str, str]], body: bytes | None = None, status: int = 200) -> None:
        self.send_response(status)
        for name, value in headers + ([] if body is None else [("Content-Length", str(len(body)))]):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body or b"")

    def body(self) -> Iterator[bytes]:
        yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (length := int(self.rfile.readline(), 16)):
            yield self.rfile.read(length + 2)[:-2]

    def echo_messages(self) -> None:
        """Of up to 125 bytes."""
        proof = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        accept = ("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.reply([("Connection", "Upgrade"), ("Upgrade", "websocket"), accept], status=101)
        while len(head := self.rfile.read(6)) == 6:
            text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(text)]) + text)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
