import pytest

from support.previews import PORT, Visitor, start_app


@pytest.fixture
def app(sandbox):
    """A sandbox that serves the test app."""
    return start_app(sandbox)


@pytest.fixture
def visitor(server, app):
    """Holds the token of the app's private preview."""
    return Visitor(server.url, app.previews.create(PORT))
