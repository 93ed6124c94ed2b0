"""Contexts through a pause to disk, a fork, a crash of the server, idleness and a stop."""

import base64
import io
import time

import pytest
from PIL import Image

from support.cells import CELLS, LANGUAGES, Context, execution_of, until_printed
from support.checks import eventually, output, refused, settles
from support.plotting import archive, install_plotting
from support.server import Server

TABLE = "application/vnd.runtime.table+json"
FRAME = """
import matplotlib.pyplot as plt, pandas as pd
sales = pd.DataFrame({"units": [3, 5, 9], "price": [1.5, None, 0.1], "day": pd.date_range("2024-01-01", periods=3)},
                     index=["north", "south", "west"])
sales
"""


@pytest.fixture(scope="module")
def saver(server, boundary, tmp_path_factory):
    """A server that saves a sandbox as soon as it may."""
    private = Server(server.binary, tmp_path_factory.mktemp("saver"), boundary, save_after_seconds=1, min_seconds=1)
    try:
        yield private.start()
    finally:
        private.purge()


@pytest.fixture
def runtime(saver):
    with saver.client() as client:
        yield client
        for left in client.sandboxes.list(include_stopped=True).to_list():
            left.delete()


@pytest.fixture
def wheels():
    """Fetches them outside the test's own time."""
    archive()


def save(sandbox):
    sandbox.pause()
    eventually(lambda: sandbox.refresh().info["saved"] or sandbox.info["saveError"], "the save", 60)
    assert sandbox.info["saveError"] is None


def pictures(execution):
    pngs = [result["data"]["image/png"] for result in execution["results"] if "image/png" in result["data"]]
    return [
        Image.open(io.BytesIO(base64.b64decode(png, validate=True)), formats=["PNG"]).convert("RGB") for png in pngs
    ]


def share_of(picture, colour):
    counts = {found: count for count, found in picture.getcolors(1 << 24)}
    return counts.get(colour, 0) / (picture.width * picture.height)


@pytest.mark.usefixtures("wheels")
@pytest.mark.timeout(240)
def test_a_cell_plots_a_data_frame_that_is_still_there_after_a_pause_to_disk_and_in_a_fork(sandbox):
    context = Context(sandbox, "python")
    assert context.run("import pandas")["error"]["name"] == "ModuleNotFoundError"
    install_plotting(sandbox)

    [frame] = context.ok(FRAME)["results"]
    assert "<table" in frame["data"]["text/html"]
    assert frame["data"][TABLE] == {
        "columns": [
            {"name": "units", "type": "int64"},
            {"name": "price", "type": "float64"},
            {"name": "day", "type": "datetime64[ns]"},
        ],
        "rows": [[3, 1.5, "2024-01-01T00:00:00"], [5, None, "2024-01-02T00:00:00"], [9, 0.1, "2024-01-03T00:00:00"]],
        "index": ["north", "south", "west"],
        **{"totalRows": 3, "totalColumns": 3, "truncated": False},
    }
    long = context.ok("pd.Series(range(5000))")["results"][0]["data"][TABLE]
    assert (len(long["rows"]), long["totalRows"], long["truncated"]) == (1000, 5000, True)

    plotted = context.ok("sales.units.plot.bar(color='red', title='Units'); plt.show(); plt.plot([1, 2]);")
    bars, line = pictures(plotted)
    assert plotted["stderr"] == ""
    assert min(bars.size) > 300
    assert share_of(bars, (255, 0, 0)) > 0.1
    assert share_of(line, (255, 0, 0)) == 0
    [figure] = context.ok("figure, axes = plt.subplots(); figure")["results"]
    assert (figure["main"], "image/png" in figure["data"]) == (True, True)

    save(sandbox)
    assert context.value("int(sales.units.sum())") == "17"
    assert sandbox.refresh().info["memoryRestored"] is True
    copy = Context(sandbox.fork(), "python")
    [bars] = pictures(copy.ok("sales.units *= 2; sales.units.plot.bar(color='blue')"))
    assert share_of(bars, (0, 0, 255)) > 0.1
    assert [one.value("int(sales.units.sum())") for one in (context, copy)] == ["17", "34"]


def test_every_language_is_saved_while_idle_and_with_cells_running_and_queued(saver, sandbox):
    def count(sandbox):
        return [Context(sandbox, language).printed(CELLS[language]["count"]) for language in LANGUAGES]

    def stream(language, *names):
        """The second time, this finds the cell that the first time started."""
        code = "\n".join(CELLS[language][name] for name in names).replace("FILE", "go")
        once = {"Idempotency-Key": f"{language}-{names[0]}"}
        return Context(sandbox, language).stream(saver.http(), code, once, interruptOnDisconnect=False)

    assert count(sandbox) == ["1"] * 3
    save(sandbox)
    assert count(sandbox) == ["2"] * 3

    for language in LANGUAGES:
        with stream(language, "wait", "fail") as running:
            until_printed(running)
    copy = sandbox.fork()
    for language in LANGUAGES:
        with stream(language, "count") as queued:
            assert next(queued) == {"k": "queued"}
    save(sandbox)
    for each in (copy, sandbox):
        output(each, "touch go")
    for language in LANGUAGES:
        with stream(language, "wait", "fail") as running, stream(language, "count") as queued:
            failed, counted = execution_of(running), execution_of(queued)
        assert (failed["status"], failed["stdout"], counted["stdout"]) == ("error", "begun\nover\n", "3\n")
        assert "lost" not in failed["error"]["value"]
        # It ran by itself, and was not started anew for this request.
        assert counted["replayed"]
    assert count(copy) == ["3"] * 3


def test_a_cell_runs_once_through_a_crash_of_the_server(saver, sandbox):
    context, cells, once = Context(sandbox, "python"), CELLS["python"], {"Idempotency-Key": "crash"}
    code = f"{cells['count']}\n{cells['wait'].replace('FILE', 'go')}"
    with context.stream(saver.http(), code, once) as stream:
        until_printed(stream)
        saver.restart()
    with context.stream(saver.http(), code, once) as stream:
        until_printed(stream)
        output(sandbox, "touch go")
        execution = execution_of(stream)
    assert (execution["status"], execution["stdout"], execution["replayed"]) == ("ok", "1\nbegun\nover\n", True)
    assert context.printed(cells["count"]) == "2"


def test_a_running_cell_keeps_a_sandbox_awake_and_idle_contexts_do_not(saver, sandbox):
    for language in LANGUAGES:
        Context(sandbox, language).ok(CELLS[language]["count"])
    context = Context(sandbox, "python")
    with context.stream(
        saver.http(), "import time; print('begun'); time.sleep(600)", interruptOnDisconnect=False
    ) as stream:
        until_printed(stream)
        sandbox.update(idle_pause_seconds=1)
    time.sleep(3)
    assert sandbox.refresh().info["state"] == "running"
    sandbox.interpreter.contexts.interrupt("python")
    settles(lambda: sandbox.refresh().info["stopReason"], "idle")
    assert context.printed(CELLS["python"]["count"]) == "2"


def test_a_stop_ends_every_context(sandbox):
    default, made = (
        Context(sandbox, "bash"),
        Context(sandbox, sandbox.interpreter.contexts.create(language="bash")["id"]),
    )
    assert [context.printed(CELLS["bash"]["count"]) for context in (default, made)] == ["1", "1"]
    sandbox.stop()
    sandbox.restart()
    assert default.printed(CELLS["bash"]["count"]) == "1"
    with refused(404, "context_not_found"):
        made.run("true")
