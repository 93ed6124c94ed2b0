"""A server on which seconds cost cents, and agents with limits on it."""

import json
import uuid
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from withruntime import Runtime

from support.money import SMALL, assert_balanced, dear_settings, dollars
from support.server import Server


@pytest.fixture(scope="session")
def dear(server, boundary, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dear")
    shared = Server(server.binary, directory, boundary, **dear_settings(directory))
    try:
        shared.start()
        if boundary == "microvm":
            # The first of a size boots a kernel, which would use up a short time limit.
            with shared.client() as runtime:
                runtime.sandboxes.create(**SMALL).delete()
        yield shared
        assert_balanced(shared)
    finally:
        shared.purge()


@dataclass
class Agent:
    """The holder of one key."""

    server: Server
    name: str
    account: str
    key: str
    runtime: Runtime

    @property
    def http(self):
        return self.server.http(self.key)

    def create(self, **fields):
        return self.runtime.sandboxes.create(**{**SMALL, **fields})

    def set_budget(self, value, micros):
        body = {"label": "task", "value": value, "limitMicros": micros}
        return self.runtime.request("POST", "/v1/budgets", body=body)

    def budgets(self):
        return self.runtime.request("GET", "/v1/budgets")["data"]

    def on_host(self, *arguments):
        """What a person runs for this agent's account."""
        return json.loads(self.server.command(*arguments, "--account", self.account, "--json").stdout)


@pytest.fixture
def policy_file(tmp_path):
    def write(text):
        path = tmp_path / f"{uuid.uuid4().hex}.toml"
        path.write_text(text)
        return str(path)

    return write


@pytest.fixture
def agent(dear, policy_file):
    """Makes agents, each in an account of its own unless one is named. Their sandboxes are deleted afterwards."""
    with ExitStack() as cleanup:

        def make(*flags, daily=None, policy=None, account=None, on=None, name=None):
            name, server = name or f"agent-{uuid.uuid4().hex[:8]}", on or dear
            flags += ("--daily-limit", dollars(daily)) if daily is not None else ()
            flags += ("--policy", policy_file(policy)) if policy is not None else ()
            key = server.create_key(name, *flags, account=account)
            if server is dear:
                cleanup.callback(server.command, "key", "revoke", name, "--delete-sandboxes")
            return Agent(server, name, account or name, key, cleanup.enter_context(server.client(key)))

        yield make
