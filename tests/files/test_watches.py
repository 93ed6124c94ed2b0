"""File watches, through the real SDK."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from openapi_schema_validator import OAS31Validator

from support import host
from support.checks import eventually, output, refused
from support.http import events, route
from support.money import halted

ROOT = "/workspace/w"


@pytest.fixture
def sandbox(sandbox):
    sandbox.files.mkdir(ROOT)
    return sandbox


def brief(event, root=ROOT):
    paths = [event[name].removeprefix(f"{root}/") for name in ("oldPath", "path") if name in event]
    return " ".join([event["type"], *paths]) + "/" * event["isDir"]


def until(watch, last, root=ROOT):
    """All that a watch reports, up to this event."""
    seen = []
    eventually(lambda: seen.extend(brief(it, root) for it in watch.get_new_events(1000)) or last in seen, last)
    return seen


def rest(watch, root=ROOT):
    """Stops a watch, and returns what had not been read."""
    assert watch.stop()
    return [brief(event, root) for event in watch.events()]


def test_every_kind_of_change(sandbox):
    output(sandbox, f"cd {ROOT}; mkdir old; touch old/file ../outside")
    watch = sandbox.files.watch(ROOT, recursive=True)
    flat = sandbox.files.watch(ROOT)
    steps = {
        ": >a": ["create a"],
        "echo 1 >>old/file": ["write old/file"],
        "cat old/file; chmod 600 a": ["chmod a"],
        "mv a old/b": ["rename a old/b"],
        "mv old new": ["rename old new/"],
        "rm new/b": ["remove new/b"],
        "mv ../outside new/in": ["create new/in"],
        "mv new ../away": ["remove new/"],
        "echo unseen >>../away/file; mkdir last": ["create last/"],
    }
    for command, expected in steps.items():
        output(sandbox, command, cwd=ROOT)
        assert until(watch, expected[-1]) == expected
    for _ in range(2):
        sandbox.files.write(f"{ROOT}/last/whole", "in one step")
    assert rest(watch) == ["create last/whole"] * 2
    assert (watch.exit_reason, watch.notices) == ("stopped", [])
    assert rest(flat) == ["create a", "chmod a", "remove a", "rename old new/", "remove new/", "create last/"]


def test_reads_are_reported_on_request_and_writes_are_merged(sandbox):
    output(sandbox, f"cd {ROOT}; echo >a; echo >b")
    watch = sandbox.files.watch(ROOT, events=["write", "access"], batch_ms=10_000)
    output(sandbox, f"cd {ROOT}; for round in 1 2 3; do echo >>a; echo >>b; done; head -c1 a; : >c")
    assert watch.stop()
    assert [(brief(event), event.get("count")) for event in watch.events()] == [
        ("write a", 3),
        ("write b", 3),
        ("access a", None),
    ]


def test_a_tree_that_is_made_at_once_is_reported_whole_and_once(sandbox):
    watch = sandbox.files.watch(ROOT, recursive=True, events=["create"])
    output(sandbox, f"cd {ROOT}; for n in {{1..20}}; do mkdir -p $n/a/b; echo >$n/a/b/f; echo >$n/g; done")
    made = output(sandbox, r"find . -mindepth 1 -type d -printf 'create %P/\n' -o -printf 'create %P\n'", cwd=ROOT)
    assert sorted(rest(watch)) == sorted(made.splitlines())


def test_globs_and_a_linked_root(sandbox):
    output(sandbox, f"ln -s {ROOT} link; mkdir -p {ROOT}/{{src/cache,skip}}")
    options = {"recursive": True, "events": ["create", "rename"], "exclude": ["skip", "**/cache"]}
    watch = sandbox.files.watch("/workspace/link/", include=["**/*.py"], **options)
    output(sandbox, "touch a.py a.txt src/b.py src/cache/c.py skip/d.py; mv skip/d.py .; mv a.txt e.py", cwd=ROOT)
    assert rest(watch, "/workspace/link") == ["create a.py", "create src/b.py", "create d.py", "rename a.txt e.py"]


def test_a_watch_of_one_file_outlasts_its_replacement_and_ends_with_it(sandbox):
    sandbox.files.write(f"{ROOT}/file", "")
    watch = sandbox.files.watch(f"{ROOT}/file")
    sandbox.files.write(f"{ROOT}/file", "replaced")
    output(sandbox, "touch other; echo >>file; rm file", cwd=ROOT)
    assert list(map(brief, watch.events())) == ["create file", "write file", "remove file"]
    assert watch.exit_reason == "root-removed"


def test_each_way_to_end(sandbox):
    timed = sandbox.files.watch(ROOT, timeout_ms=200)
    assert (list(timed.events()), timed.exit_reason, timed.stop()) == ([], "timeout", False)

    killed = sandbox.files.watch(ROOT)
    output(sandbox, "kill -KILL $(grep -lx stint-watch /proc/*/comm | cut -d/ -f3)", user="root")
    with refused(502, "watch_failed"):
        list(killed.events())
    assert (killed.get_new_events(), killed.exit_reason) == ([], "exited")

    removed = sandbox.files.watch(ROOT, recursive=True)
    sandbox.spawn("sleep 600", cwd=ROOT)
    sandbox.files.remove(ROOT)
    eventually(lambda: removed.get_new_events(1000) is None or removed.exit_reason, "the end")
    assert removed.exit_reason == "root-removed"

    stream = sandbox.files.watch("/workspace").events()
    output(sandbox, ": >first")
    assert next(stream)["path"] == "/workspace/first"
    sandbox.stop()
    with refused(409, "sandbox_stopped"):
        next(stream)
    sandbox.restart()
    with refused(404, "watch_not_found"):
        removed.get_new_events()


def test_ids_lists_and_the_limit(sandbox, http):
    watches = sandbox.files.watches
    named = watches.start(ROOT, id="mine")
    once = watches.start(ROOT, idempotency_key="once")
    assert watches.start(ROOT, idempotency_key="once").id == once.id
    assert watches.start(ROOT, id="mine").id == named.id
    with refused(409, "already_exists"):
        watches.start("/tmp", id="mine")
    ids = [named.id, once.id, watches.start(ROOT).id, watches.start(ROOT).id]
    assert [(it["id"], it["path"], it["state"]) for it in watches.list()] == [(id, ROOT, "running") for id in ids]
    assert http.get(route(sandbox, "/processes")).ok()["data"] == []
    with refused(429, "watch_limit"):
        watches.start(ROOT)

    assert [watches.stop("mine"), watches.stop("mine"), watches.stop("unknown")] == [True, False, False]
    assert watches.start("/tmp", id="mine").path == "/tmp"
    assert [it["path"] for it in watches.list()] == [ROOT, ROOT, ROOT, "/tmp"]


def test_bad_requests_are_refused(sandbox, http):
    base = route(sandbox, "/files/watches")
    for fields in [
        {"id": "Upper"},
        {"id": "a" * 41},
        {"events": []},
        {"events": ["touch"]},
        {"timeoutMs": 86_400_001},
        {"batchMs": 10_001},
        {"maxWatches": 0},
        {"include": ["/absolute"]},
        {"include": ["{unclosed"]},
        {"exclude": ["a"] * 65},
    ]:
        http.post(base, {"path": ROOT, **fields}).error(400, "invalid_request")
    http.post(base, {"path": "relative"}).error(400, "invalid_path")
    http.post(base, {"path": "/absent" * 500}).error(404, "file_not_found")
    http.post(base, {"path": "/root"}).error(403, "permission_denied")
    http.post(base, {"path": ROOT, "webhook": True}).error(501, "unsupported")

    http.post(base, {"path": ROOT, "id": "a" * 40, "timeoutMs": 86_400_000, "webhook": False}).ok()
    http.get(f"{base}/{'a' * 40}/events").ok()
    http.get(f"{base}/{'a' * 40}/events", cursor=1).error(400, "cursor_ahead")
    http.get(f"{base}/unknown/events", follow="true").error(404, "watch_not_found")


def test_what_is_missed_is_said(sandbox, http):
    output(sandbox, f"mkdir -p {ROOT}/{{a,b,c}} long")
    limited = sandbox.files.watch(ROOT, recursive=True, max_watches=2)
    rest(limited)
    assert [(notice["k"], notice["watches"]) for notice in limited.notices] == [("limit", 2)]

    # A long root makes few events fill the backlog.
    deep = "/workspace/long" + f"/{'d' * 250}" * 12
    sandbox.files.mkdir(deep)
    behind = sandbox.files.watch(deep, events=["create"])
    output(sandbox, "touch {1..500}", cwd=deep)
    assert behind.stop()
    page = http.get(route(sandbox, f"/files/watches/{behind.id}/events")).ok()
    names = [int(event["path"].removeprefix(f"{deep}/")) for event in page["events"]]
    assert 200 < len(names) < 500
    assert names == list(range(501 - len(names), 501))
    assert 0 <= 2**20 - (page["nextCursor"] - page["lostBytes"]) < 2**15
    assert (page["ended"], [notice["reason"] for notice in page["notices"]]) == (True, ["stopped"])
    document = http.get("/openapi.json").ok()
    OAS31Validator({"$ref": "#/components/schemas/WatchPage", "components": document["components"]}).validate(page)


def test_a_burst_is_reported_or_counted_as_dropped(sandbox):
    output(sandbox, "mkdir many; cd many; for name in {1..5500}; do : >$name; done")
    watch = sandbox.files.watch(ROOT, recursive=True)
    sandbox.files.rename("/workspace/many", f"{ROOT}/many")
    reported = rest(watch)
    assert {(notice["k"], notice["reason"]) for notice in watch.notices} <= {("overflow", "rate")}
    assert len(set(reported)) + sum(notice["dropped"] for notice in watch.notices) == 5501


def test_reads_neither_keep_a_sandbox_awake_nor_wake_it(sandbox, http):
    watch = sandbox.files.watch(ROOT, timeout_ms=0)
    stream = watch.events()
    output(sandbox, f": >{ROOT}/before")
    assert brief(next(stream)) == "create before"
    sandbox.update(idle_pause_seconds=1)
    assert (list(stream), watch.exit_reason) == ([], "paused")
    assert halted(sandbox) == ("paused", "idle")

    path = route(sandbox, f"/files/watches/{watch.id}/events")
    assert watch.get_new_events(100) == []
    with http.open("GET", path, query={"follow": "true", "cursor": watch.cursor}) as reply:
        assert list(events(reply)) == [{"k": "paused", "cursor": watch.cursor}]
    with refused(409, "sandbox_paused"):
        sandbox.files.watches.list()
    assert (sandbox.refresh().state, watch.notices) == ("paused", [])

    sandbox.update(idle_pause_seconds=0)
    with ThreadPoolExecutor() as pool:
        polled = pool.submit(until, watch, "create after")
        output(sandbox, f": >{ROOT}/after")
        assert polled.result() == ["create after"]


def test_a_watch_and_its_cursor_outlast_the_disk_a_fork_and_the_server(saver, save, boundary):
    runtime = saver.client()
    sandbox = runtime.sandboxes.create()
    output(sandbox, f"mkdir -p {ROOT}/{{kept,deleted}}")
    watch = sandbox.files.watch(ROOT, recursive=True, id="lasting")
    # gVisor cannot save such a process, with or without a watch.
    holders = [] if boundary == "gvisor" else [sandbox.spawn("sleep 600", cwd=f"{ROOT}/deleted")]
    output(sandbox, "rmdir deleted", cwd=ROOT)
    assert until(watch, "remove deleted/") == ["remove deleted/"]
    cursor = watch.cursor
    output(sandbox, ": >unread", cwd=ROOT)
    assert until(watch, "create unread") == ["create unread"]
    watch.cursor = cursor

    with saver.http().open("GET", route(sandbox, "/files/watches/lasting/events"), query={"follow": "true"}) as reply:
        stream = events(reply)
        next(stream)
        save(sandbox)
        assert list(stream)[-1]["k"] == "paused"
    saver.restart()
    assert (watch.get_new_events(), sandbox.refresh().info["saved"]) == ([], True)
    output(sandbox, ": >kept/woken", cwd=ROOT)
    # CRIU makes the deleted directory again, and deletes it.
    woken = [event for event in until(watch, "create kept/woken") if not event.endswith("deleted/")]
    assert woken == ["create unread", "create kept/woken"]

    for process in holders:
        process.kill()
        process.wait()
    copy = sandbox.fork()
    copied = copy.files.watch(ROOT, recursive=True, id="lasting")
    copied.cursor = watch.cursor
    output(copy, ": >copied", cwd=ROOT)
    output(sandbox, ": >original", cwd=ROOT)
    assert (rest(copied), rest(watch)) == (["create copied"], ["create original"])
    assert watch.notices == copied.notices == []
    for each in sandbox, copy:
        each.delete()


@pytest.mark.only_on("container", reason="Only a container's processes are the host's.")
def test_nothing_wakes_for_an_idle_watch_or_for_artifacts_that_nobody_follows(sandbox):
    sandbox.files.watch(ROOT, recursive=True)
    sandbox.spawn("mkdir output; touch output/a; exec sleep 600")
    sandbox.exec("sleep 0.3", on_stdout=print)

    def switches():
        return {pid: host.status(pid)["voluntary_ctxt_switches"] for pid in host.members(sandbox)}

    def is_still():
        before = switches()
        time.sleep(1)
        return len(before) == 4 and switches() == before

    eventually(is_still, "a second without a wake-up")
