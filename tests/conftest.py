"""Fixtures of the black-box suite. docs/testing.md says how to use them."""

import os
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("support")

from withruntime import Runtime  # noqa: E402

from support import boundaries  # noqa: E402
from support.cluster import Cluster, Services  # noqa: E402
from support.http import Http  # noqa: E402
from support.server import Server, binary_under_test  # noqa: E402


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.register(boundaries)


def pytest_configure(config: pytest.Config) -> None:
    # No setting of the caller's may point a test at another server, or through a proxy.
    for name in list(os.environ):
        if name.startswith(("STINT_", "RUNTIME_")) and name not in ("STINT_BIN", "STINT_CACHE_DIR"):
            del os.environ[name]
    os.environ.update(boundaries.acceleration(config))
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(
        filter(None, ["127.0.0.1", "localhost", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for name, fixture in getattr(item, "funcargs", {}).items():
            if isinstance(fixture, Server | Cluster):
                report.sections.append((f"log of {name}", fixture.logs()[-3000:]))
    return report


@pytest.fixture(scope="session")
def binary(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of the binary under test, which a rebuild in the meantime cannot replace."""
    assert os.geteuid() == 0, "the suite starts real sandboxes, which needs root: run `make test`"
    return Path(shutil.copy(binary_under_test(), tmp_path_factory.mktemp("bin") / "stint"))


@pytest.fixture(scope="session")
def services() -> Iterator[Services]:
    with ExitStack() as cleanup:
        yield Services(cleanup)


@pytest.fixture(scope="session")
def make_cluster(
    binary: Path, boundary: str, services: Services, tmp_path_factory: pytest.TempPathFactory
) -> Callable[[], AbstractContextManager[Cluster]]:
    """Gives a cluster that has no hosts yet, and purges them afterwards."""

    @contextmanager
    def make() -> Iterator[Cluster]:
        with ExitStack() as cleanup:
            yield Cluster(services, binary, boundary, tmp_path_factory.mktemp("cluster"), cleanup)

    return make


@pytest.fixture(scope="session")
def server(
    request: pytest.FixtureRequest, binary: Path, boundary: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Server]:
    """The shared server. A test that kills, configures or counts takes `own_server` or `make_server`."""
    if request.config.getoption("cluster"):
        with request.getfixturevalue("make_cluster")() as cluster:
            front, *_ = [cluster.add(name) for name in ("front", "b", "c")]
            # So it owns nothing, and every request about a sandbox goes through it to another host.
            front.command("host", "drain")
            yield front
        return
    shared = Server(binary, tmp_path_factory.mktemp("shared"), boundary, env={"STINT_MIN_SECONDS": "1"})
    try:
        yield shared.start()
    finally:
        shared.purge()


@pytest.fixture
def make_server(
    server: Server, boundary: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Server]]:
    """Starts private servers, and purges them afterwards. The shared one has filled the image cache by then."""
    with ExitStack() as cleanup:

        def make(*flags: str, **settings: Any) -> Server:
            private = Server(server.binary, tmp_path_factory.mktemp("server"), boundary, **settings)
            cleanup.callback(private.purge)
            return private.start(*flags)

        yield make


@pytest.fixture
def own_server(make_server: Callable[..., Server]) -> Server:
    return make_server()


@pytest.fixture
def key(server: Server) -> Iterator[str]:
    """The key of a new account on the shared server. Its sandboxes are deleted afterwards."""
    made = server.create_key()
    yield made
    with server.client(made) as runtime:
        for left in runtime.sandboxes.list(include_stopped=True).to_list():
            left.delete()


@pytest.fixture
def runtime(server: Server, key: str) -> Iterator[Runtime]:
    with server.client(key) as client:
        yield client


@pytest.fixture
def http(server: Server, key: str) -> Http:
    return server.http(key)


@pytest.fixture
def sandbox(runtime: Runtime) -> Any:
    return runtime.sandboxes.create()
