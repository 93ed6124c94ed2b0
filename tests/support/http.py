"""Raw HTTP, for requests that the SDK would never send and replies that it would hide."""

import http.client
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode, urlsplit

from support.patience import patience


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> Any:
        """The JSON of a reply that must be a success."""
        assert 200 <= self.status < 300, (self.status, self.body)
        return self.json()

    def error(self, status: int, code: str) -> Any:
        """The error of a reply that must be this refusal, in the protocol's envelope."""
        assert self.status == status, (self.status, self.body[:1000])
        assert self.headers.get_content_type() == "application/json", self.body[:1000]
        assert list(self.json()) == ["error"]
        error = self.json()["error"]
        assert (error["status"], error["code"]) == (status, code), error
        assert error["message"]
        assert error["requestId"] == self.headers["x-request-id"]
        assert error["retryable"] is ("Retry-After" in self.headers)
        return error


@dataclass(frozen=True)
class Http:
    """Sends each request once, on a connection of its own."""

    url: str
    key: str | None = None

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        raw: bytes | Iterable[bytes] | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields the reply unread, and hangs up afterwards. `body` is sent as JSON, and `raw` as it is."""
        sent = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if body is not None:
            raw, sent["Content-Type"] = json.dumps(body).encode(), "application/json"
        elif raw is not None:
            sent["Content-Type"] = "application/octet-stream"
        target = f"{path}?{urlencode(query, doseq=True)}" if query else path
        origin = urlsplit(self.url)
        kind = http.client.HTTPSConnection if origin.scheme == "https" else http.client.HTTPConnection
        with closing(kind(origin.netloc, timeout=patience(90))) as connection:
            connection.connect()
            # A server may refuse a body, and hang up, before it has all been sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, raw, {**sent, **(headers or {})})
            with connection.getresponse() as reply:
                yield reply

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Response:
        with self.open(method, path, body, **options) as reply:
            return Response(reply.status, reply.headers, reply.read())

    def get(self, path: str, /, **query: Any) -> Response:
        return self.request("GET", path, query=query)

    def post(self, path: str, body: Any = None, *, once: str | None = None) -> Response:
        """`once` is the idempotency key."""
        headers = {"Prefer": "wait=60", **({"Idempotency-Key": once} if once else {})}
        return self.request("POST", path, {} if body is None else body, headers=headers)

    def put(self, path: str, raw: bytes, /, **query: Any) -> Response:
        return self.request("PUT", path, raw=raw, query=query)


def events(reply: http.client.HTTPResponse) -> Iterator[Any]:
    """The events of an NDJSON reply, as they arrive."""
    assert reply.status == 200, reply.read()
    return (json.loads(line) for line in reply if line.strip())


def route(sandbox: Any, suffix: str = "") -> str:
    return f"/v1/sandboxes/{sandbox.id}{suffix}"
