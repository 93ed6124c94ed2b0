"""A signed-in person's requests, as the console's page sends them."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from support.http import Http, Response
from support.server import Server

API = "/console/api"


def link(server: Server, name: str = "admin") -> str:
    """A one-time sign-in link for this person, who is added if need be."""
    added = server.command("person", "add", name, check=False)
    return (added if added.returncode == 0 else server.command("person", "link", name)).stdout.strip()


def token_of(url: str) -> str:
    return url.strip().partition("#link=")[2]


def post_signed_out(server: Server, path: str, body: Any, headers: Mapping[str, str] | None = None) -> Response:
    return Http(server.url).request("POST", API + path, body, headers={"Origin": server.url, **(headers or {})})


@dataclass(frozen=True)
class Person:
    """Paths are under /console/api."""

    url: str
    name: str
    cookie: str
    token: str

    @classmethod
    def sign_in(cls, server: Server, name: str | None = None) -> "Person":
        """By a link. Without a name, as somebody new."""
        token = token_of(link(server, name or f"person-{uuid.uuid4().hex[:12]}"))
        return cls.of(server, post_signed_out(server, "/session/link", {"token": token}))

    @classmethod
    def of(cls, server: Server, welcome: Response) -> "Person":
        session = welcome.ok()
        cookie = welcome.headers["Set-Cookie"].partition(";")[0]
        return cls(server.url, session["person"]["name"], cookie, session["csrfToken"])

    @property
    def headers(self) -> dict[str, str]:
        return {"Cookie": self.cookie, "X-CSRF-Token": self.token, "Origin": self.url}

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str | None] | None = None, **options: Any
    ) -> Response:
        """A header that is None is left out."""
        sent = {name: value for name, value in {**self.headers, **(headers or {})}.items() if value is not None}
        return Http(self.url).request(method, API + path, body, headers=sent, **options)

    def get(self, path: str, /, **query: Any) -> Response:
        return self.request("GET", path, query=query)

    def post(self, path: str, body: Any = None) -> Response:
        return self.request("POST", path, {} if body is None else body)

    def put(self, path: str, body: Any) -> Response:
        return self.request("PUT", path, body)

    def delete(self, path: str, /, **query: Any) -> Response:
        return self.request("DELETE", path, query=query)

    def account(self, name: str = "default") -> str:
        """The path of the account with this name."""
        [found] = [account for account in self.get("/accounts").ok()["data"] if account["name"] == name]
        return f"/accounts/{found['id']}"

    def place_of(self, server: Server, key: str) -> tuple[str, str]:
        """The paths of a key's account, and of the key."""
        me = server.http(key).get("/v1/me").ok()
        return f"/accounts/{me['orgId']}", f"/accounts/{me['orgId']}/keys/{me['principalId']}"
