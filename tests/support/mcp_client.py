"""The official MCP client, driven from tests that are not async."""

import base64
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import CallToolResult

from support.http import Http, Response
from support.server import Server

# Each transport with the newest protocol, which has no sessions, and with the handshake of the older ones.
WAYS = ["stdio", "stdio-handshake", "http", "http-session"]
NEWEST = "2026-07-28"
HEADERS = {"Accept": "application/json, text/event-stream"}
CLIENT_INFO = {"name": "test", "version": "1"}
INITIALIZE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT_INFO}


@dataclass(frozen=True)
class Reply:
    result: CallToolResult

    @property
    def texts(self) -> list[str]:
        return [block.text for block in self.result.content if block.type == "text"]

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def images(self) -> list[tuple[str, bytes]]:
        return [(it.mime_type, base64.b64decode(it.data)) for it in self.result.content if it.type == "image"]


@dataclass(frozen=True)
class Model:
    """Calls tools as a model would."""

    portal: BlockingPortal
    client: Client

    def start(self, tool: str, /, **arguments: Any) -> Future[CallToolResult]:
        """Cancelling the future cancels the call."""
        return self.portal.start_task_soon(partial(self.client.call_tool, tool, arguments))

    def call(self, tool: str, /, **arguments: Any) -> Reply:
        """The reply of a call that must succeed."""
        reply = Reply(self.start(tool, **arguments).result())
        assert not reply.result.is_error, reply.text
        return reply

    def refusal(self, tool: str, /, **arguments: Any) -> str:
        """The text of a call that must be a tool error."""
        reply = Reply(self.start(tool, **arguments).result())
        assert reply.result.is_error, reply.text
        return reply.text

    def run(self, command: str, **arguments: Any) -> str:
        """The trimmed output of a command that must succeed."""
        *printed, notes = self.call("run_command", command=command, **arguments).texts
        assert "[Exit code 0.]" in notes, (printed, notes)
        return "".join(printed).strip()


def environment(server: Server, key: str) -> dict[str, str]:
    return {"RUNTIME_API_URL": server.url, "RUNTIME_API_KEY": key}


@contextmanager
def connect(server: Server, key: str, way: str, *flags: str, query: str = "") -> Iterator[Model]:
    """`flags` are those of `stint mcp`, and `query` follows the endpoint's URL."""
    mode = "auto" if way in ("stdio", "http") else "legacy"
    if way.startswith("stdio"):
        command = StdioServerParameters(command=str(server.binary), args=["mcp", *flags], env=environment(server, key))
        client = Client(command, mode=mode)
    else:
        client = Client(f"{server.url}/mcp{query}", auth=BearerAuth(key), mode=mode)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        assert (client.protocol_version == NEWEST) is (mode == "auto")
        yield Model(portal, client)


def message(method: str, params: Mapping[str, Any] | None = None, id: int = 1) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}


def post(http: Http, body: Any, session: str | None = None, path: str = "/mcp", **headers: str) -> Response:
    """One raw request to the endpoint."""
    in_session = {"Mcp-Session-Id": session} if session else {}
    return http.request("POST", path, body, headers={**HEADERS, **in_session, **headers})


def open_session(http: Http) -> str:
    opened = post(http, message("initialize", INITIALIZE))
    assert opened.status == 200, opened.body
    session = str(opened.headers["Mcp-Session-Id"])
    assert post(http, {"jsonrpc": "2.0", "method": "notifications/initialized"}, session).status == 202
    return session


def result_of(response: Response) -> Any:
    """The result in a reply that is a stream of events."""
    assert response.status == 200, response.body
    data = [line.removeprefix(b"data:") for line in response.body.splitlines() if line.startswith(b"data:")]
    return json.loads(data[-1])["result"]
