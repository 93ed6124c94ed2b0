"""The official client does a whole task over each transport, until its key's limit stops it."""

import re
import uuid

import pytest

from support.checks import eventually
from support.mcp_client import WAYS, connect
from support.money import CPU_SECOND, DEAR_CARD, SPIN, assert_balanced, dollars
from support.patience import patience
from support.previews import Visitor
from support.server import Server

SIZE = ["--vcpu", "1", "--memory", "512", "--disk", "256"]
BROKEN = "def mean(values):\n    return sum(values) // len(values)\n"
CHECK = "python3 -B -c 'from stats import mean; assert mean([1, 2]) == 1.5; print(\"passed\")'"


@pytest.fixture(scope="module")
def dear(server, boundary, tmp_path_factory):
    """A server on which a second of CPU costs a cent."""
    directory = tmp_path_factory.mktemp("dear")
    (directory / "stint.toml").write_text(f"mcp-vcpu = 1\nmcp-memory-mib = 512\nmcp-disk-mib = 256\n{DEAR_CARD}")
    private = Server(server.binary, directory, boundary, config=directory / "stint.toml")
    try:
        yield private.start()
        assert_balanced(private)
    finally:
        private.purge()


def spent(runtime):
    everything = runtime.sandboxes.list(labels={"stint": "mcp"}, include_stopped=True).to_list()
    return sum(sandbox.info["chargedMicros"] for sandbox in everything)


def left(model):
    return float(re.search(r"Daily limit.*?\$([0-9.]+) left of", model.call("budget").text)[1])


def fix_the_bug(model, server):
    assert "1 vCPU, 512 MiB of memory and 256 MiB" in model.call("write_file", path="stats.py", content=BROKEN).text
    failed = model.call("run_command", command=CHECK).text
    assert "AssertionError" in failed
    assert "Exit code 1." in failed
    assert "new sandbox" not in failed

    model.call("run_code", code="samples = [1, 2, 6]")
    fork = model.call("fork").texts[0]
    model.call("edit_file", path="stats.py", old_text="//", new_text="/", sandbox=fork)
    assert model.run(CHECK, sandbox=fork) == "passed"
    assert model.call("run_code", code="sum(samples)", sandbox=fork).texts[0] == "9"
    assert model.call("read_file", path="stats.py").text == BROKEN

    model.call("write_file", path="stats.py", content=model.call("read_file", path="stats.py", sandbox=fork).text)
    model.call("delete_sandbox", sandbox=fork)
    assert model.run(CHECK) == "passed"
    assert model.call("list_files").text == f"stats.py\t{len(BROKEN) - 1}\n"

    model.run("python3 -m http.server 3000 >/dev/null 2>&1 &")
    link = model.call("preview", port=3000).texts[0]
    visitor = Visitor(server.url, {"url": link, "token": link.split("=")[-1]})
    eventually(lambda: b"sum(values) / len" in visitor.get("/stats.py").body, "the preview to serve the file")
    assert visitor.get("/stats.py", headers={}).status == 401


@pytest.mark.timeout(300)
@pytest.mark.parametrize("way", WAYS)
def test_a_task_runs_until_the_limit_stops_it_and_goes_on_once_a_person_raises_that(dear, way):
    name = f"agent-{uuid.uuid4().hex[:8]}"
    key = dear.create_key(name, "--daily-limit", "100")
    with connect(dear, key, way, *SIZE) as model, dear.client(key) as runtime:
        assert left(model) == 100
        assert runtime.sandboxes.list().to_list() == []
        fix_the_bug(model, dear)
        before, shown, after = spent(runtime), left(model), spent(runtime)
        assert 100 - after / 1e6 - 0.001 <= shown <= 100 - before / 1e6 + 0.001 < 100

        limit = after + round(patience(3) * CPU_SECOND)
        dear.command("key", "set", name, "--daily-limit", dollars(limit))
        stopped = model.refusal("run_command", command=SPIN, timeout_seconds=200)
        for refusal in [stopped, model.refusal("read_file", path="stats.py"), model.refusal("run_code", code="1")]:
            assert "(spending_limit_reached)" in refusal
            assert "Retrying will not help" in refusal
            assert "a person who runs the Stint server can raise the limit" in refusal
        assert spent(runtime) <= limit
        assert left(model) < 0.02
        assert "Sandbox main: paused (spending_limit)" in model.call("budget").text

        dear.command("key", "set", name, "--daily-limit", "100")
        assert model.run(CHECK) == "passed"
        model.call("delete_sandbox", sandbox="main")


@pytest.mark.parametrize("way", ["stdio", "http"])
def test_a_label_puts_the_sandbox_under_a_budget(dear, way):
    name = f"agent-{uuid.uuid4().hex[:8]}"
    key = dear.create_key(name)
    for task, amount in [("poor", "0.000001"), ("rich", "50")]:
        dear.command("budget", "set", f"task={task}", amount, "--account", name)

    with connect(dear, key, way, *SIZE, "--label", "task=poor", query="?label=task:poor") as model:
        refusal = model.refusal("run_command", command="true")
        assert "(budget_reached)" in refusal
        assert "`stint budget set`" in refusal
    with connect(dear, key, way, *SIZE, "--label", "task=rich", query="?label=task:rich") as model:
        model.run("true")
        budget = model.call("budget").text
        assert re.search(r"Budget for task=rich: \$49\.\d+ left of \$50\.00", budget), budget
        assert "poor" not in budget
        model.call("delete_sandbox", sandbox="main")
