"""Third-party code runs here, so every default address is replaced and nothing but loopback can be reached."""

import gzip
import os
import socket

import pytest
import withruntime

from support import oci
from support.server import Server

LOOPBACK = {"127.0.0.1", "::1", "localhost"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Stands in for a public registry. Its one image, `small`, holds only BusyBox."""
    directory = tmp_path_factory.mktemp("registry")
    with oci.docker_registry(directory, directory / "storage") as registry:
        registry.push("library/small", oci.Image(gzip.compress(oci.busybox(), 1), Cmd=["sh"]))
        yield registry


@pytest.fixture(scope="module")
def server(binary, boundary, registry, tmp_path_factory):
    """In place of the shared server: one that may reach the registry and webhook receivers."""
    settings = {"network_reachable": "127.0.0.1", "default_registry": f"{registry.host}/library"}
    shared = Server(binary, tmp_path_factory.mktemp("compat"), boundary, **settings)
    try:
        yield shared.start()
    finally:
        shared.purge()


@pytest.fixture
def runtime(server, key):
    """With the SDK's own defaults, so it retries."""
    with withruntime.Runtime(key, server.url) as client:
        yield client


@pytest.fixture(autouse=True)
def environment(server, key, tmp_path, monkeypatch):
    """What a user sets to point the adapters at Stint, and a home for whatever the frameworks store."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("E2B_", "DAYTONA_", "INSPECT_", "OPENAI_", "OTEL_")):
            monkeypatch.delenv(name)
    for name in ["RUNTIME_API_URL", "RUNTIME_AUTH_URL", "OPENAI_BASE_URL"]:
        monkeypatch.setenv(name, server.url)
    for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"]:
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("RUNTIME_API_KEY", key)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    # `Sandbox.create()` keeps the client that it first made.
    monkeypatch.setattr(withruntime, "_default", None)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Stops any other look-up or connection, and fails the test even if a library swallows the error."""
    outside = []

    def check(host):
        if host not in LOOPBACK:
            outside.append(host)
            raise OSError(f"a test may not contact {host}")

    def look_up(host, *rest, look_up=socket.getaddrinfo, **options):
        check(host)
        return look_up(host, *rest, **options)

    def connect(self, address, connect=socket.socket.connect):
        if self.family != socket.AF_UNIX:
            check(address[0])
        connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect)
    yield
    assert not outside
