import pytest

from support.mcp_client import connect


@pytest.fixture(scope="module")
def lasting_model(server):
    with connect(server, server.create_key(), "http-session") as model:
        yield model


@pytest.fixture
def model(lasting_model):
    """A client with a sandbox that a module's tests share. Its working directory is empty."""
    lasting_model.run("find /workspace -mindepth 1 -maxdepth 1 ! -name .runtime -exec sudo rm -rf {} +")
    return lasting_model
