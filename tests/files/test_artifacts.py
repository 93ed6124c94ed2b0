"""Files under /workspace/output, in a command's stream and in its result."""

import pytest
from openapi_schema_validator import OAS31Validator

from support.checks import output, until_file
from support.http import events, route

OUT = "/workspace/output"


def run(http, sandbox, command, **fields):
    result = http.post(route(sandbox, ":exec"), {"command": command, **fields}).ok()
    assert result["exitCode"] == 0, result
    return result


def sizes(result):
    return {artifact["path"].removeprefix(f"{OUT}/"): artifact["size"] for artifact in result.get("artifacts", [])}


def summary(event):
    return (event["path"], event["size"]) if event["type"] == "artifact" else event.get("data", event["type"])


def test_a_result_has_what_the_command_made_or_changed_with_links(http, sandbox, fetch):
    assert not {"artifacts", "artifactsTruncated"} & set(run(http, sandbox, "echo elsewhere >note"))
    made = run(
        http,
        sandbox,
        "mkdir -p output/deep; cd output; printf a,b >deep/data.csv; printf x >'é 1'; touch gone; rm gone;"
        "ln -s /etc/passwd link; ln -s /etc linked; mkfifo pipe",
    )
    assert sizes(made) == {"deep/data.csv": 3, "é 1": 1}
    assert [artifact["contentType"] for artifact in made["artifacts"]] == ["text/csv", "application/octet-stream"]
    assert [fetch(artifact["url"]).body for artifact in made["artifacts"]] == [b"a,b", b"x"]
    document = http.get("/openapi.json").ok()
    OAS31Validator({"$ref": "#/components/schemas/ExecResult", "components": document["components"]}).validate(made)

    sandbox.files.write(f"{OUT}/given", "before the command")
    assert sizes(run(http, sandbox, "cat output/given; chmod 600 output/given")) == {}
    assert sizes(run(http, sandbox, "printf ,c >>output/deep/data.csv; mv note output")) == {
        "deep/data.csv": 5,
        "note": 10,
    }
    assert sizes(run(http, sandbox, "rm -r output; mkdir draft; touch draft/a; mv draft output")) == {"a": 0}

    late = http.post(route(sandbox, ":exec"), {"command": "printf ab >output/late; sleep 99", "timeoutMs": 2000}).ok()
    assert (late["timedOut"], sizes(late)) == (True, {"late": 2})


@pytest.mark.parametrize("user", ["sandbox", "root"])
def test_a_stream_has_each_file_once_it_is_closed(sandbox, user):
    stream = sandbox.exec_stream(
        f"mkdir output; exec 3>output/slow; printf 12 >&3; printf 1 >output/quick; exec 4<output/quick;"
        f"{until_file('a')}; printf 34 >&3; exec 3>&-; {until_file('b')}; rm output/quick; printf bye;"
        "printf 123 >output/last",
        user=user,
    )
    assert next(stream)["type"] == "start"
    assert summary(next(stream)) == (f"{OUT}/quick", 1)
    sandbox.files.write("/workspace/a", "")
    assert summary(next(stream)) == (f"{OUT}/slow", 4)
    sandbox.files.write("/workspace/b", "")
    *rest, end = stream
    assert list(map(summary, rest)) == ["bye", (f"{OUT}/last", 3)]
    assert sizes(end) == {"slow": 4, "last": 3}
    assert [artifact["sequence"] for artifact in end["artifacts"]] == [2, 3]


def test_a_follow_has_the_artifacts_from_its_cursor_on(http, sandbox):
    process = sandbox.spawn(
        f"mkdir output; printf 1 >output/first; {until_file('a')}; printf one; printf 22 >output/second;"
        f"{until_file('b')}; printf two"
    )
    path = route(sandbox, f"/processes/{process.id}")
    with http.open("GET", f"{path}/output", query={"follow": "true"}) as reply:
        stream = events(reply)
        assert summary(next(stream)) == (f"{OUT}/first", 1)
        sandbox.files.write("/workspace/a", "")
        assert summary(next(stream)) == "one"
        second = next(stream)
        assert summary(second) == (f"{OUT}/second", 2)
    sandbox.files.write("/workspace/b", "")
    assert process.wait().stdout == "onetwo"

    def follow(cursor):
        *before_exit, end = process.output(cursor=cursor)
        assert sizes(end) == {"first": 1, "second": 2}
        return before_exit

    assert list(map(summary, follow(0))) == [(f"{OUT}/first", 1), "one", (f"{OUT}/second", 2), "two"]
    assert [event.get("sequence") for event in follow(3)] == [second["sequence"], None]
    assert list(map(summary, follow(4))) == ["wo"]
    assert sizes(http.get(path).ok()) == sizes(http.get(f"{path}/output").ok()["process"]) == {"first": 1, "second": 2}
    assert [sizes(listed) for listed in http.get(route(sandbox, "/processes")).ok()["data"]] == [{}]


def test_a_replay_has_the_first_runs_artifacts(http, sandbox, fetch):
    command = "mkdir -p output; printf x >>output/count"
    first = http.post(route(sandbox, ":exec"), {"command": command}, once="buffered").ok()
    streamed = list(sandbox.exec_stream(command, idempotency_key="streamed"))
    output(sandbox, "touch output/later")

    assert http.post(route(sandbox, ":exec"), {"command": command}, once="buffered").ok() == {**first, "replayed": True}
    again = list(sandbox.exec_stream(command, idempotency_key="streamed"))
    assert (sizes(first), sizes(streamed[-1]), sizes(again[-1])) == ({"count": 1}, {"count": 2}, {"count": 2})
    assert fetch(again[-1]["artifacts"][0]["url"]).body == b"xx"


def test_commands_that_overlap_share_what_was_written_meanwhile(http, sandbox):
    bystander = sandbox.spawn(until_file("done"))
    assert sizes(run(http, sandbox, "mkdir output; touch output/shared")) == {"shared": 0}
    output(sandbox, "touch done")
    *_, end = bystander.output()
    assert sizes(end) == {"shared": 0}


def test_work_on_many_other_files_makes_no_old_artifact_new(http, sandbox):
    assert sizes(run(http, sandbox, "mkdir output; echo 1 >output/old; echo 1 >output/same-size")) == {
        "old": 2,
        "same-size": 2,
    }
    assert sizes(run(http, sandbox, "echo 2 >output/same-size; mkdir many; touch many/{1..1200}")) == {"same-size": 2}


def test_bounds_are_reported(http, sandbox):
    full = run(http, sandbox, "mkdir output; cd output; touch {1..256}")
    assert (len(full["artifacts"]), full.get("artifactsTruncated")) == (256, None)
    over = run(http, sandbox, "cd output; for name in {1..2047}; do echo >$name; done")
    assert (len(over["artifacts"]), over["artifactsTruncated"]) == (256, True)
    assert sizes(run(http, sandbox, "touch output/fits")) == {"fits": 0}
    assert run(http, sandbox, "touch output/extra")["artifactsTruncated"]
    blind = run(http, sandbox, "touch output/unseen")
    assert (sizes(blind), blind["artifactsTruncated"]) == ({}, True)


def test_a_command_keeps_its_artifacts_on_disk_and_in_a_fork(saver, save, fetch):
    sandbox = saver.client().sandboxes.create()
    output(sandbox, "mkdir output; echo >output/older")
    process = sandbox.spawn(f"printf 1 >output/before; {until_file('go')}; printf 22 >output/after")
    stream = process.output()
    assert summary(next(stream)) == (f"{OUT}/before", 1)
    stream.close()
    save(sandbox)
    copy = sandbox.fork()

    for each in sandbox, copy:
        each.files.write("/workspace/go", "")
        *_, end = each.process(process.id).output()
        assert sizes(end) == {"before": 1, "after": 2}
        each.files.write(f"{OUT}/after", each.id)
        urls = {artifact["path"]: artifact["url"] for artifact in end["artifacts"]}
        assert fetch(urls[f"{OUT}/after"]).body.decode() == each.id
        each.delete()
