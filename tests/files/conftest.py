from urllib.parse import urlsplit

import pytest

from support.checks import eventually
from support.http import Http
from support.server import Server


@pytest.fixture
def fetch():
    """Sends a request to a link, with no key."""

    def send(url, method="GET", **options):
        parts = urlsplit(url)
        return Http(f"{parts.scheme}://{parts.netloc}").request(method, parts.path, **options)

    return send


@pytest.fixture(scope="session")
def saver(server, boundary, tmp_path_factory):
    """A server that saves a sandbox as soon as it may. Tests may restart it."""
    private = Server(server.binary, tmp_path_factory.mktemp("saver"), boundary, save_after_seconds=1)
    try:
        yield private.start()
    finally:
        private.purge()


@pytest.fixture
def save():
    def pause_to_disk(sandbox):
        sandbox.pause()
        eventually(lambda: sandbox.refresh().info["saved"] or sandbox.info["saveError"], "the save", 60)
        assert sandbox.info["saveError"] is None

    return pause_to_disk
