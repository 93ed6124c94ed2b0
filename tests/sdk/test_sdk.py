"""The TypeScript SDK as a user gets it, and the examples. One file, so that one worker packs the SDK once."""

import json
import re
import socket
import sys
from pathlib import Path

import pytest

from support.desktop import build_desktop_image
from support.patience import patience
from support.server import CHECKOUT

pytestmark = pytest.mark.timeout(300)

# These need a server or an image of their own.
SPECIAL = {"desktop", "network", "webhooks"}
SUITES = sorted({file.name.split(".")[0] for file in Path(__file__).parent.glob("suite/*.test.ts")} - SPECIAL)


@pytest.fixture
def suite(run, project, server, key, tmp_path):
    def run_suite(name, **env):
        env = {"STINT_URL": server.url, "STINT_KEY": key, "TMPDIR": str(tmp_path), "SLOWDOWN": str(patience(1)), **env}
        report = run("node", "--test-reporter=tap", f"suite/{name}.test.js", cwd=project, **env)
        counts = {name: int(count) for name, count in re.findall(r"^# (tests|pass) (\d+)$", report, re.MULTILINE)}
        assert counts["pass"] == counts["tests"] > 0, report

    return run_suite


@pytest.mark.parametrize("name", SUITES)
def test_suite(suite, name):
    suite(name)


@pytest.fixture
def desktop_image(runtime):
    build_desktop_image(runtime)


@pytest.mark.usefixtures("desktop_image")
def test_desktop(suite):
    suite("desktop")


def test_network_and_webhooks(suite, make_server):
    # A name that wrongly got past the rules would be asked of this socket, and go no further.
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        server = make_server(network_reachable="127.0.0.1", network_dns=f"127.0.0.1:{resolver.getsockname()[1]}")
        for name in ["network", "webhooks"]:
            suite(name, STINT_URL=server.url, STINT_KEY=server.key)


def test_the_package_brings_nothing_else(project):
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["stint-sdk"]
    assert {path.name for path in (project / "node_modules/stint-sdk").iterdir()} == {
        "README.md",
        "dist",
        "package.json",
    }


def test_the_package_has_the_servers_version(project, http):
    package = json.loads((project / "node_modules/stint-sdk/package.json").read_text())
    assert package["version"] == http.get("/openapi.json").ok()["info"]["version"]


def test_the_generated_types_are_current(run, server, tmp_path):
    committed, fresh = CHECKOUT / "sdk/typescript/src/schema.ts", tmp_path / "schema.ts"
    run("node", "sdk/typescript/scripts/generate.js", f"{server.url}/openapi.json", fresh, cwd=CHECKOUT)
    is_current = fresh.read_text() == committed.read_text()
    assert is_current, f"the API has changed. Run: cp {fresh} {committed} && npm run typecheck"


def test_the_manuals_program(run, project, server, key):
    assert run("node", "examples/manual.js", cwd=project, STINT_URL=server.url, STINT_KEY=key) == "42\n42\n"


@pytest.fixture(params=["python", "typescript"])
def example(request, run, server, key, runtime):
    """Runs an example and returns its lines. It must leave no sandbox behind."""

    def run_example(name):
        if request.param == "python":
            argv = [sys.executable, CHECKOUT / f"examples/python/{name.replace('-', '_')}.py"]
        else:
            argv = ["node", project / f"examples/{name}.js"]
        lines = run(*argv, cwd="/", RUNTIME_API_URL=server.url, RUNTIME_API_KEY=key).splitlines()
        assert runtime.sandboxes.list(include_stopped=True).to_list() == []
        return lines

    project = request.getfixturevalue("project") if request.param == "typescript" else None
    return run_example


def test_the_agent_loop_answers_or_gives_up(example):
    lines = example("agent-loop")
    assert lines[0].startswith("$ seq")
    assert lines[2:] == ["168", "$ ls", "$ ls", "$ ls", "Gave up after 3 steps."]


def test_the_budget_ends_a_runaway_task(example, http):
    *steps, total = example("budget")
    assert steps == ["step one", "Stopped by budget_reached."]
    [budget] = http.get("/v1/budgets").ok()["data"]
    assert total == f"Spent {budget['spentMicros']} of 20 microdollars."
    assert 0 < int(budget["spentMicros"]) <= 20


def test_the_home_outlives_its_sandboxes(example, runtime):
    assert [example("lasting-home"), example("lasting-home")] == [["Visit 1."], ["Visit 2."]]
    [home] = runtime.volumes.list()
    runtime.volumes.delete(home["id"])


def test_forks_find_the_fix(example):
    assert example("fork-fixes") == [
        "fail: values[0]",
        "pass: sorted(values)[len(values) // 2]",
        "fail: sum(values) / len(values)",
        "The original now passes.",
    ]
