import pytest

from support.desktop import build_desktop_image, create_desktop


@pytest.fixture(scope="module")
def owner_key(server):
    return server.create_key()


@pytest.fixture(scope="module")
def owner(server, owner_key):
    """A client whose sandboxes last for the module. The desktop image is there by now."""
    with server.client(owner_key) as runtime:
        build_desktop_image(runtime)
        yield runtime
        for left in runtime.sandboxes.list(include_stopped=True).to_list():
            left.delete()


@pytest.fixture(scope="module")
def shared(owner):
    """A sandbox whose desktop is running, and which tests leave running."""
    sandbox = create_desktop(owner, vcpu=2, timeout_seconds=3600, idle_pause_seconds=0)
    sandbox.desktop.start()
    return sandbox
