import gzip
import subprocess

import pytest
from withruntime import RuntimeError as ApiError

from support import oci
from support.server import Server


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    directory = tmp_path_factory.mktemp("registry")
    with oci.docker_registry(directory, directory / "storage") as registry:
        yield registry


@pytest.fixture(scope="module")
def shell_layer():
    return gzip.compress(oci.busybox(), 1)


@pytest.fixture(scope="module")
def small(registry, shell_layer):
    """The reference of an image that holds only BusyBox."""
    return registry.push("library/small", oci.Image(shell_layer, Cmd=["sh"]))


@pytest.fixture(scope="module")
def server(binary, boundary, registry, tmp_path_factory):
    """In place of the shared server: one that may reach the registry."""
    settings = {"network_reachable": "127.0.0.1", "default_registry": f"{registry.host}/library"}
    shared = Server(binary, tmp_path_factory.mktemp("images"), boundary, **settings)
    try:
        yield shared.start()
    finally:
        shared.purge()


@pytest.fixture
def build(runtime):
    return lambda **fields: runtime.images.build(**{"on_log": lambda _: None, **fields})


@pytest.fixture
def failure(build):
    """The error of a build that must fail."""

    def fail(**fields):
        with pytest.raises(ApiError) as raised:
            build(**fields)
        assert raised.value.code == "image_build_failed", raised.value
        return str(raised.value)

    return fail


@pytest.fixture
def output(runtime):
    """What a command prints in a new sandbox of an image."""

    def run(image, command):
        result = runtime.sandboxes.create(image=image["id"]).exec(command)
        assert result.exit_code == 0, result
        return result.stdout

    return run


@pytest.fixture
def stint(server, key):
    def run(*arguments, **options):
        env = {**server.env, "STINT_URL": server.url, "STINT_KEY": key}
        options = {"input": "", "capture_output": True, "text": True, "timeout": 120, **options}
        return subprocess.run([server.binary, *arguments], env=env, **options)

    return run
