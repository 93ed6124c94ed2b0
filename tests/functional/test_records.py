"""Finding sandboxes again, by list, label and name, and changing their settings."""

import pytest

from support.checks import concurrently, output, refused


def ids(sandboxes):
    return [sandbox.id for sandbox in sandboxes]


def test_a_list_comes_in_pages_oldest_first(runtime):
    made = [runtime.sandboxes.create() for _ in range(5)]
    page = runtime.sandboxes.list(limit=2)
    assert (ids(page.data), page.has_more) == (ids(made[:2]), True)
    assert ids(page) == ids(made)
    assert not runtime.sandboxes.list(limit=100).has_more


def test_deleting_between_pages_skips_nothing(runtime):
    made = [runtime.sandboxes.create() for _ in range(4)]
    page = runtime.sandboxes.list(limit=2)
    for sandbox in page.data:
        sandbox.delete()
    assert ids(page.next_page()) == ids(made[2:])


def test_every_label_must_match(runtime):
    both = runtime.sandboxes.create(labels={"team": "a", "job": "1"})
    one = runtime.sandboxes.create(labels={"team": "a", "job": "2"})
    runtime.sandboxes.create()
    assert ids(runtime.sandboxes.list(labels={"team": "a"}, limit=1)) == ids([both, one])
    assert ids(runtime.sandboxes.list(labels={"team": "a", "job": "1"})) == ids([both])
    assert ids(runtime.sandboxes.list(labels={"team": "1"})) == []


@pytest.mark.parametrize("value", ["a:b:c", "two words+plus", "%", "'; DROP TABLE sandboxes; --", "日本語😀", ""])
def test_a_label_is_only_text(runtime, value):
    runtime.sandboxes.create(labels={"note": "other"})
    labelled = runtime.sandboxes.create(labels={"note": value})
    [found] = runtime.sandboxes.list(labels={"note": value})
    assert (found.id, found.info["labels"]) == (labelled.id, {"note": value})


def test_a_list_filters_by_state_and_name(runtime):
    running, paused, stopped, deleted = (runtime.sandboxes.create(name=name) for name in "abcd")
    paused.pause()
    stopped.stop()
    deleted.delete()
    assert ids(runtime.sandboxes.list()) == ids([running, paused, stopped])
    assert ids(runtime.sandboxes.list(include_stopped=True)) == ids([running, paused, stopped])
    assert ids(runtime.sandboxes.list(state=["paused", "stopped"])) == ids([paused, stopped])
    assert ids(runtime.sandboxes.list(name="b")) == ids([paused])


def test_stop_all_and_delete_all_take_only_the_labelled(runtime, sandbox):
    batch = [runtime.sandboxes.create(labels={"batch": "x"}) for _ in range(3)]
    batch[1].pause()
    batch[2].stop()
    assert runtime.sandboxes.stop_all(labels={"batch": "x"}) == {"stopped": ids(batch), "failed": []}
    assert runtime.sandboxes.delete_all(labels={"batch": "x"}) == {"deleted": ids(batch), "failed": []}
    assert [(left.id, left.state) for left in runtime.sandboxes.list()] == [(sandbox.id, "running")]


def test_a_name_is_held_until_its_sandbox_is_deleted(runtime):
    holder = runtime.sandboxes.create(name="home")
    for change in (holder.refresh, holder.pause, holder.stop):
        change()
        with refused(409, "name_taken") as raised:
            runtime.sandboxes.create(name="home")
        assert raised.value.details["sandboxId"] == holder.id
    holder.delete()
    assert runtime.sandboxes.create(name="home").id != holder.id


@pytest.mark.parametrize("before", ["refresh", "pause", "stop"])
def test_get_or_create_returns_the_holder_running(runtime, before):
    made = runtime.sandboxes.get_or_create("home", vcpu=1)
    assert "reused" not in made.info
    made.files.write("/workspace/note", "remembered")
    getattr(made, before)()

    with runtime.sandboxes.get_or_create("home", vcpu=2) as found:
        assert (found.id, found.state, found.info["reused"], found.info["vcpu"]) == (made.id, "running", True, 1)
        assert output(found, "cat note") == "remembered"
    assert made.wait_for("stopped").state == "stopped"


def test_racing_get_or_creates_share_one_sandbox(runtime):
    found = concurrently(10, lambda _: runtime.sandboxes.get_or_create("home"))
    assert set(ids(found)) == set(ids(runtime.sandboxes.list())) == {found[0].id}
    assert sum("reused" not in sandbox.info for sandbox in found) == 1


@pytest.mark.parametrize("before", ["refresh", "pause", "stop"])
def test_update_changes_what_it_names_and_nothing_else(runtime, before):
    sandbox = runtime.sandboxes.create(name="old", labels={"a": "1"}, auto_wake=False)
    state = getattr(sandbox, before)().state
    sandbox.update(labels={"b": "2"})
    assert sandbox.refresh().info == sandbox.info | {"name": "old", "labels": {"b": "2"}, "autoWake": False}
    assert sandbox.update(name="new").state == state
    assert ids(runtime.sandboxes.list(name="new", labels={"b": "2"})) == [sandbox.id]
    assert ids(runtime.sandboxes.list(labels={"a": "1"})) == []
    runtime.sandboxes.create(name="old")


def test_a_refused_update_changes_nothing(runtime):
    runtime.sandboxes.create(name="taken")
    sandbox = runtime.sandboxes.create(name="mine")
    with refused(409, "name_taken"):
        sandbox.update(name="taken", labels={"a": "1"})
    assert (sandbox.refresh().info["name"], sandbox.info["labels"]) == ("mine", {})


def test_update_merges_env_and_sets_the_user_of_later_commands(runtime):
    sandbox = runtime.sandboxes.create(env={"KEPT": "1", "CHANGED": "1", "REMOVED": "1"})
    sandbox.update(env={"CHANGED": "2", "REMOVED": None, "ADDED": "3"}, user="root")
    assert sorted(sandbox.info["envNames"]) == ["ADDED", "CHANGED", "KEPT"]
    assert output(sandbox, "echo $KEPT $CHANGED ${REMOVED-unset} $ADDED $(id -un)") == "1 2 unset 3 root"
