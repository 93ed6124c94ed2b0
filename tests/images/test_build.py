import gzip

import pytest
from withruntime import RuntimeError as ApiError

from support import oci
from support.checks import eventually, settles

MULTI_STAGE = """\
ARG BASE=small
FROM ${BASE} AS maker
ARG WORD=default
WORKDIR /made
COPY src/ ./
RUN <<END
echo "$WORD" > word
echo "made it"
END

FROM ${BASE} AS unused
RUN exit 1

FROM ${BASE}
ENV A="one two" \\
    B=${MISSING:-fallback}
COPY --from=maker /made /app
COPY --chown=7:8 --chmod=604 top.txt /renamed
COPY <<END /document
$A
END
ADD bundle.tar.gz /unpacked/
USER 123
WORKDIR /home/step
RUN id -u > uid
"""


@pytest.fixture
def context(tmp_path):
    (tmp_path / "src/deep").mkdir(parents=True)
    for name in ["top.txt", "src/deep/kept.txt", "src/secret.env"]:
        (tmp_path / name).write_text(name)
    (tmp_path / "bundle.tar.gz").write_bytes(gzip.compress(oci.tar({"inner/file": "bundled"})))
    (tmp_path / ".dockerignore").write_text("**/*.env\n")
    return tmp_path


def test_a_multi_stage_dockerfile_builds_and_is_cached(small, build, output, context, runtime):
    def attempt(word, **fields):
        lines = []
        fields = {"dockerfile": MULTI_STAGE, "context_dir": context, "build_args": {"WORD": word}, **fields}
        image = build(**fields, on_log=lines.append)
        assert [line["seq"] for line in lines] == list(range(1, image["logs"]["lines"] + 1))
        return image, [line["text"] for line in lines if line["stream"] == "build"]

    image, printed = attempt("given")
    # The two stages unpack their common base once.
    assert (printed, image["build"]["cachedSteps"]) == (["made it"], 1)
    command = "echo $B $(pwd) /app/* $(cat /app/word uid /document /unpacked/inner/file) $(stat -c %u:%g:%a /renamed)"
    expected = "fallback /home/step /app/deep /app/word given 123 one two bundled 7:8:604\n"
    assert output(image, command) == expected

    again, printed = attempt("given")
    assert (printed, again["build"]["cachedSteps"]) == ([], again["source"]["steps"])
    assert output(again, command) == expected
    assert attempt("other", target="maker")[1] == ["made it"]
    assert attempt("given", target="maker", cache=False, build={"cache_mib": 0})[1] == ["made it"]
    assert runtime.snapshots.list().to_list() == []
    assert len(runtime.sandboxes.list(include_stopped=True).to_list()) == 2


def test_the_command_line_builds_a_dockerfile_saved_on_windows(small, stint, context):
    (context / "Dockerfile").write_text("\ufeff" + MULTI_STAGE, newline="\r\n")
    done = stint("image", "build", context, "--name", "app", "--build-arg", "WORD=typed")
    assert done.returncode == 0, done
    assert stint("run", "--image", "app", "sh", "-c", "cat /app/word; ls /app").stdout == "typed\ndeep\nword\n"


def test_a_failure_names_its_line(small, failure, runtime):
    error = failure(dockerfile="FROM small\n\nRUN echo broken; exit 3")
    assert all(part in error for part in ["line 3", "exited with 3", "broken"]), error
    assert "line 2" in failure(dockerfile="FROM small\nCOPY absent /")
    assert "more than 1 s" in failure(dockerfile="FROM small\nRUN sleep 600", build={"timeout_seconds": 1})
    with pytest.raises(ApiError, match="line 2: ONBUILD"):
        runtime.images.create(dockerfile="FROM small\nONBUILD RUN true")


def test_add_fetches_a_url_and_checks_it(small, build, failure, output):
    with oci.serving(lambda *_: (200, {}, b"fetched")) as host:
        text = f"FROM small\nADD --checksum={{}} http://{host}/a/file.txt /into/"
        assert output(build(dockerfile=text.format(oci.digest(b"fetched"))), "cat /into/file.txt") == "fetched"
        assert "digest" in failure(dockerfile=text.format(oci.digest(b"other")))


def test_a_recipe_on_the_default_image_keeps_sudo(build, output):
    recipe = {"env": {"PRICE": "$5 'each'"}, "files": {"in.txt": "file"}, "commands": ["[[ -f in.txt ]] && id -u >/by"]}
    image = build(recipe=recipe)
    assert (
        output(image, "echo $PRICE $(cat /by in.txt) $(stat -c %u in.txt) $(sudo id -u)") == "$5 'each' 0 file 1000 0\n"
    )


def test_the_start_command_runs_at_every_boot(small, build, runtime):
    text = "FROM small\nCMD sleep 0.3; echo >/tmp/up; sleep 600\nHEALTHCHECK CMD cat /tmp/up"
    build(dockerfile=text, name="web")
    assert runtime.sandboxes.create(image="web").info["start"]["state"] == "ready"
    assert "start" not in runtime.sandboxes.create(image=build(dockerfile=text, no_start=True)["id"]).info

    on_port = build(dockerfile="FROM web", start={"command": "sleep 0.3; httpd -f -p 8080 -h /etc", "ready_port": 8080})
    sandbox = runtime.sandboxes.create(image=on_port["id"])
    for _ in range(2):
        assert "localhost" in sandbox.exec("wget -qO- http://127.0.0.1:8080/hosts").stdout
        sandbox.stop()
        sandbox.restart()

    ends = build(dockerfile="FROM web", start={"command": "exit 4", "ready_port": 8080})
    start = runtime.sandboxes.create(image=ends["id"]).info["start"]
    assert (start["state"], start["exitCode"]) == ("exited", 4)


def test_the_start_command_runs_once_after_a_boot_on_access_or_a_replay(small, make_server):
    server = make_server(min_seconds=1, network_reachable="127.0.0.1")
    start = {"command": "echo >>/workspace/boots; echo >/dev/shm/up; sleep 600", "ready_command": "cat /dev/shm/up"}
    with server.client() as runtime:
        image = runtime.images.build(image=small, start=start, on_log=lambda _: None)
        http = server.http()
        replies = [http.post("/v1/sandboxes", {"image": image["id"]}, once="once").ok() for _ in range(2)]
        assert [reply["start"]["state"] for reply in replies] == ["ready", "ready"]
        sandbox = runtime.sandboxes.get(replies[0]["id"])
        http.post(f"/v1/sandboxes/{sandbox.id}:update", {"onIdle": "stop", "idlePauseSeconds": 1}).ok()
        settles(lambda: sandbox.refresh().state, "stopped")
        assert sandbox.exec("wc -l </workspace/boots").stdout.strip() == "2"


def test_a_deleted_image_counts_until_nothing_needs_its_file(server, small):
    key = server.create_key()
    with server.client(key) as runtime:
        image = runtime.images.build(dockerfile="FROM small\nENV PINNED=1", on_log=lambda _: None)
        file = server.data_dir / f"images/v1-{image['rootfsSha256']}.ext4"

        def counted():
            [it] = (it for it in server.http(key).get("/v1/usage").ok()["stored"] if image["id"] in it.values())
            return int(it["meteredBytes"]) > 0

        sandbox = runtime.sandboxes.create(image=image["id"])
        snapshot = sandbox.snapshot(mode="disk")
        assert runtime.images.delete(image["id"])["state"] == "deleted"
        assert counted()
        sandbox.delete()
        runtime.images.delete(image["id"])
        assert counted()
        assert file.exists()
        copy = runtime.sandboxes.create(snapshot=snapshot["id"])
        runtime.snapshots.delete(snapshot["id"])
        copy.delete()
        settles(counted, False)
        assert not file.exists()


def test_versions_and_tags_and_what_outlives_a_delete(server, small, build, runtime):
    first, second = (build(dockerfile=f"FROM small\nENV N={number}", name="app") for number in (1, 2))
    runtime.images.tag("app@1", "stable")
    found = [runtime.images.resolve(ref)["id"] for ref in ["app", "app:stable", "app@2"]]
    assert found == [second["id"], first["id"], second["id"]]
    assert [image["version"] for image in runtime.images.versions("app").data] == [2, 1]
    with server.client(server.create_key()) as stranger, pytest.raises(ApiError) as refused:
        stranger.sandboxes.create(image=first["id"])
    assert refused.value.code == "image_not_found"

    sandbox = runtime.sandboxes.create(image="app:stable")
    for reference in ["app:stable", "app"]:
        assert runtime.images.delete(reference)["state"] == "deleted"
    files = [server.data_dir / f"images/v1-{image['rootfsSha256']}.ext4" for image in (first, second)]
    assert [file.exists() for file in files] == [True, False]
    sandbox.stop()
    sandbox.restart()
    assert sandbox.exec("echo $N").stdout == "1\n"
    assert build(dockerfile="FROM small", name="app")["version"] == 3


def test_another_key_of_the_account_sees_no_variables_and_no_log(server, small):
    with (
        server.client(server.create_key(account="image-team")) as maker,
        server.client(server.create_key(None, "--read-only", "--account-wide", account="image-team")) as reader,
    ):
        image = maker.images.build(image=small, env={"TOKEN": "private"}, on_log=lambda _: None)
        assert image["env"] == {"TOKEN": "private"}
        assert [seen["env"] for seen in [reader.images.get(image["id"]), *reader.images.list()]] == [{}, {}]
        with pytest.raises(ApiError, match="no more"):
            reader.images.logs(image["id"])


def test_a_delete_cancels_a_build(small, runtime):
    image = runtime.images.create(dockerfile="FROM small\nRUN echo begun; sleep 600")
    eventually(lambda: "begun" in [line["text"] for line in runtime.images.logs(image["id"])["lines"]], "the step")
    with pytest.raises(ApiError) as refused:
        runtime.sandboxes.create(image=image["id"])
    assert refused.value.code == "image_not_ready"
    (builder,) = runtime.sandboxes.list().to_list()
    assert builder.info["labels"] == {"stint.build": image["id"]}
    assert runtime.images.delete(image["id"])["state"] == "deleted"
    assert runtime.sandboxes.list(include_stopped=True).to_list() == []
