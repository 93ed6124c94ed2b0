import ssl
import subprocess

import pytest

from support.receivers import receiving
from support.server import Server


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A private authority's certificate, and a server context for 127.0.0.1 that it signed."""
    directory = tmp_path_factory.mktemp("tls")
    new = "openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for rest in ["-subj /CN=ca -keyout ca.key -out ca.pem", f"-subj /CN=leaf -keyout leaf.key -out leaf.pem {leaf}"]:
        subprocess.run(f"{new} {rest}".split(), cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "leaf.pem", directory / "leaf.key")
    return directory / "ca.pem", context


@pytest.fixture(scope="module")
def server(binary, boundary, authority, tmp_path_factory):
    """In place of the shared server: one that may reach loopback, and whose ten attempts take five seconds."""
    settings = {"network_reachable": "127.0.0.1", "notify_retry_speedup": 50_000, "burst_creates": 3}
    env = {"SSL_CERT_FILE": str(authority[0])}
    shared = Server(binary, tmp_path_factory.mktemp("notify"), boundary, env=env, **settings)
    try:
        yield shared.start()
    finally:
        shared.purge()


@pytest.fixture
def runtime(runtime):
    """Deletes its webhooks afterwards, so that none sends to a port that its receiver has given up."""
    yield runtime
    for hook in runtime.webhooks.list()["data"]:
        runtime.webhooks.delete(hook["id"])


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver
