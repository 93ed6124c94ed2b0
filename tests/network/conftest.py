"""A server inside the test internet. Here `runtime` and `sandbox` belong to that server."""

import uuid

import pytest

from support import internet as net
from support.money import assert_balanced
from support.server import Server


@pytest.fixture(scope="module")
def internet(server, tmp_path_factory):
    with net.isolated(tmp_path_factory.mktemp("internet")) as made:
        (made.files / "hello").write_text("hello\n")
        yield made


@pytest.fixture(scope="module")
def gateway(request, server, boundary, internet, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gateway")
    (directory / "stint.toml").write_text(getattr(request.module, "SETTINGS", ""))
    env = {
        "STINT_NETWORK_REACHABLE": net.RANGE,
        "STINT_NETWORK_DNS": f"{net.RESOLVER}:53",
        "STINT_MIN_SECONDS": "1",
        "SSL_CERT_FILE": str(internet.authority),
    }
    inside = Server(server.binary, directory, boundary, env, listen="0.0.0.0:0", config=directory / "stint.toml")
    try:
        yield inside.start()
        assert_balanced(inside)
    finally:
        inside.purge()


@pytest.fixture
def connect(gateway, internet, tmp_path):
    """Makes clients, each with a key of its own, and deletes their sandboxes afterwards."""
    made = []

    def make(*flags, policy=None, account=None):
        name = f"agent-{uuid.uuid4().hex[:8]}"
        if policy is not None:
            (tmp_path / name).write_text(policy)
            flags += ("--policy", str(tmp_path / name))
        key = gateway.create_key(name, *flags, account=account)
        made.append(gateway.client(key))
        made[-1].key_name, made[-1].key_secret = name, key
        return made[-1]

    internet.forget()
    yield make
    for client in made:
        client.close()
        gateway.command("key", "revoke", client.key_name, "--delete-sandboxes")


@pytest.fixture
def runtime(connect):
    return connect()
