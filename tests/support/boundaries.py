"""The pytest plugin that decides which tests run on which boundary. docs/testing.md says how to use it."""

import os
from pathlib import Path

import pytest

from support import patience, selections

BOUNDARIES = ["container", "gvisor", "microvm"]
TESTS = Path(__file__).parents[1]

MARKERS = [
    "only_on(*boundaries, reason): the test is deselected on other boundaries",
    "once: the boundary makes no difference, so the test runs on the first only",
    "subset: what --subset runs",
    "one_machine: what --cluster leaves out",
    "core: quick container tests of all that rests on the host's kernel and cgroups",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    repeatable = {"action": "append", "choices": BOUNDARIES, "default": []}
    parser.addoption("--boundary", **repeatable, help="run every test on this boundary (default: container)")
    parser.addoption("--subset", **repeatable, help="run only the tests marked `subset` on this boundary")
    parser.addoption("--cluster", action="store_true", help="make the shared server a host that owns no sandbox")
    parser.addoption("--kvm", action="store_true", help="run microVMs on KVM; otherwise /dev/kvm is never opened")


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def acceleration(config: pytest.Config) -> dict[str, str]:
    """The variables that say what microVMs run on."""
    kvm = config.getoption("kvm")
    return {"STINT_KVM": str(int(kvm)), "STINT_ALLOW_EMULATION": str(int(not kvm))}


def in_full(config: pytest.Config) -> list[str]:
    asked: list[str] = config.getoption("boundary")
    return asked if asked or config.getoption("subset") else ["container"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "boundary" in metafunc.fixturenames:
        asked = dict.fromkeys([*in_full(metafunc.config), *metafunc.config.getoption("subset")])
        metafunc.parametrize("boundary", list(asked), scope="session")


# First, so that `-m` sees the markers of the selections.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    mark_selections(config, items)
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    # It compiles for minutes, which overlaps best with the cluster's tests, which come next and mostly wait.
    items[:] = sorted(filter(applies, items), key=lambda item: item.path.name != "test_install.py")
    for item in items:
        own = item.get_closest_marker("timeout")
        seconds = float(own.args[0] if own else config.getini("timeout")) * patience.factor_for(boundary_of(item))
        if config.getoption("timeout") is None:
            item.add_marker(pytest.mark.timeout(seconds, func_only=True), append=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    patience.adapt_to(boundary_of(item))


def boundary_of(item: pytest.Item) -> str | None:
    boundary: str | None = item.callspec.params.get("boundary") if hasattr(item, "callspec") else None
    return boundary


def applies(item: pytest.Item) -> bool:
    boundary, whole = boundary_of(item), in_full(item.config)
    is_private = "make_server" in getattr(item, "fixturenames", ())
    if item.config.getoption("cluster") and (is_private or item.get_closest_marker("one_machine")):
        return False
    for marker in item.iter_markers("only_on"):
        if not (marker.args and set(marker.args) <= set(BOUNDARIES) and marker.kwargs.get("reason") and boundary):
            raise pytest.UsageError(f"{item.nodeid}: only_on needs boundaries, a reason, and a test that has a server")
        if boundary not in marker.args:
            return False
    if boundary is None:
        return bool(whole)
    if boundary not in whole:
        return item.get_closest_marker("subset") is not None
    return boundary == whole[0] or item.get_closest_marker("once") is None


def names_of(item: pytest.Item) -> set[str]:
    """The entries of a selection that would take in this test."""
    file = os.path.relpath(item.path, TESTS)
    test, _, case = item.name.removesuffix("]").partition("[")
    case = "-".join(part for part in case.split("-") if part != boundary_of(item))
    return {file, f"{file}::{test}", f"{file}::{test}[{case}]"}


def mark_selections(config: pytest.Config, items: list[pytest.Item]) -> None:
    names = {item: names_of(item) for item in items}
    known = set().union(*names.values())
    whole_files = not any("::" in argument for argument in config.args)
    for marker, entries in selections.BY_MARKER.items():
        for entry in entries:
            file = entry.partition("::")[0]
            # A test that was renamed must not drop out of a selection unnoticed.
            if not (TESTS / file).exists() or (whole_files and file in known and entry not in known):
                raise pytest.UsageError(f"tests/support/selections.py names {entry}, and there is no such test")
        for item in items:
            if not names[item].isdisjoint(entries):
                item.add_marker(marker)
