"""A write that is sent again with its `Idempotency-Key` happens once."""

from support.checks import concurrently, output, refused
from support.http import route


def test_a_repeated_create_replays_the_sandbox_as_it_is_now(runtime, http):
    first = http.post("/v1/sandboxes", {"name": "one"}, once="key")
    assert "Idempotency-Replayed" not in first.headers
    runtime.sandboxes.get(first.ok()["id"]).pause()

    again = http.post("/v1/sandboxes", {"name": "one"}, once="key")
    assert again.headers["Idempotency-Replayed"] == "true"
    assert again.ok() == again.ok() | {"id": first.ok()["id"], "replayed": True, "state": "paused"}


def test_ten_concurrent_creates_with_one_key_make_one_sandbox(runtime):
    made = concurrently(10, lambda _: runtime.sandboxes.create(idempotency_key="key"))
    [only] = runtime.sandboxes.list()
    assert {sandbox.id for sandbox in made} == {only.id}
    assert runtime.sandboxes.create(idempotency_key="another").id != only.id


def test_a_key_cannot_be_used_for_another_request(runtime, sandbox):
    sandbox.exec("true", idempotency_key="key")
    for other in (
        lambda: sandbox.exec("touch ran", idempotency_key="key"),
        lambda: sandbox.pause(idempotency_key="key"),
        lambda: runtime.sandboxes.create().exec("true", idempotency_key="key"),
        lambda: runtime.sandboxes.create(idempotency_key="key"),
    ):
        with refused(422, "idempotency_key_reused"):
            other()
    assert not sandbox.files.exists("/workspace/ran")


def test_a_refusal_leaves_its_key_unused(runtime):
    holder = runtime.sandboxes.create(name="home")
    with refused(409, "name_taken"):
        runtime.sandboxes.create(name="home", idempotency_key="key")
    holder.delete()
    assert "replayed" not in runtime.sandboxes.create(name="home", idempotency_key="key").info


def test_accounts_do_not_share_keys(server, runtime):
    mine = runtime.sandboxes.create(idempotency_key="key")
    with server.client(server.create_key()) as other, other.sandboxes.create(idempotency_key="key") as theirs:
        assert theirs.id != mine.id


def test_a_repeated_exec_replays_its_result(sandbox):
    command = "echo >>runs; echo $RANDOM$RANDOM; exit 3"
    first, again = (sandbox.exec(command, idempotency_key="key") for _ in range(2))
    assert (first.replayed, again.replayed) == (False, True)
    assert (again.stdout, again.exit_code, again.process_id) == (first.stdout, 3, first.process_id)
    assert output(sandbox, "wc -l <runs") == "1"


def test_concurrent_execs_with_one_key_run_once(sandbox):
    results = concurrently(6, lambda _: sandbox.exec("echo >>runs; sleep .5; echo $$", idempotency_key="key"))
    assert len({result.stdout for result in results}) == 1
    assert output(sandbox, "wc -l <runs") == "1"


def test_a_repeated_streamed_exec_replays_its_output(sandbox):
    first, again = (list(sandbox.exec_stream("echo >>runs; echo $$", idempotency_key="key")) for _ in range(2))
    assert (again[0]["processId"], again[0]["replayed"]) == (first[0]["processId"], True)
    assert again[1]["data"] == first[1]["data"]
    assert output(sandbox, "wc -l <runs") == "1"


def test_an_exec_with_much_output_is_not_run_again(sandbox, http):
    body = {"command": "echo >>runs; yes | head -c 60000"}
    first = http.post(route(sandbox, ":exec"), body, once="key").ok()
    again = http.post(route(sandbox, ":exec"), body, once="key")
    # The protocol lets a server refuse to replay a reply of this size.
    if again.status == 409:
        again.error(409, "operation_conflict")
    else:
        assert again.ok()["stdout"] == first["stdout"]
    assert output(sandbox, "wc -l <runs") == "1"


def test_an_exec_is_not_run_again_after_its_sandbox_restarted(sandbox, http):
    http.post(route(sandbox, ":exec"), {"command": "echo >>runs"}, once="key").ok()
    sandbox.stop().restart()
    assert http.post(route(sandbox, ":exec"), {"command": "echo >>runs"}, once="key").ok()["replayed"]
    assert output(sandbox, "wc -l <runs") == "1"


def test_a_repeated_spawn_starts_one_process(sandbox, http):
    first, again = (http.post(route(sandbox, "/processes"), {"command": "sleep 300"}, once="key") for _ in range(2))
    assert [process["id"] for process in sandbox.processes()] == [first.ok()["id"]] == [again.ok()["id"]]


def test_a_late_repeat_of_a_pause_does_not_pause_again(sandbox):
    sandbox.pause(idempotency_key="key").wake()
    assert sandbox.pause(idempotency_key="key").info == sandbox.info | {"replayed": True, "state": "running"}


def test_a_late_repeat_of_a_file_operation_does_not_undo_newer_work(sandbox, http):
    def write():
        query, headers = {"path": "/workspace/file"}, {"Idempotency-Key": "write"}
        http.request("PUT", route(sandbox, "/files/content"), raw=b"older", query=query, headers=headers).ok()

    def remove():
        assert http.post(route(sandbox, "/files:remove"), {"path": "/workspace/file"}, once="remove").ok()["removed"]

    write()
    remove()
    sandbox.files.write("/workspace/file", "newer")
    write()
    remove()
    assert sandbox.files.read_text("/workspace/file") == "newer"
