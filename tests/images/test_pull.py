import base64
import gzip
import json

import pytest
from withruntime import RuntimeError as ApiError

from support import oci
from support.oci import Image, Link, tar

# The bcrypt hash of PASSWORD.
HTPASSWD = "ann:$2b$04$/NCdwEXJoqlDnOqaDyPggevhAOGOlpp0EzduIlpQNRJh.LdN1kA8O\n"
PASSWORD = "pull-me-4711"


def test_a_pulled_image_runs_with_its_layers_merged(registry, shell_layer, build, output):
    lower = tar({"a/gone": "", "a/kept": "", "b/old/x": "", "c": "file", "usr/lib/x": "", "lib": Link("usr/lib")})
    upper = tar(
        {"a/.wh.gone": "", "b/new": "", "b/.wh..wh..opq": "", "c/": None, "lib/y": "", "h": Link("b/new", True)}
    )
    frames = oci.zstd(upper[:1024]) + oci.zstd(upper[1024:])
    here = Image(shell_layer, lower, frames, Env=["GREETING=hello"], WorkingDir="/srv")
    image = build(image=registry.push("merged", Image(tar({"other": ""}), architecture="s390x"), here))
    listing = output(image, "echo $GREETING $(pwd) $(id -u) /a/* /b/* /usr/lib/* $(stat -c %F /c) $(stat -c %h /h)")
    assert listing == "hello /srv 1000 /a/kept /b/new /usr/lib/x /usr/lib/y directory 2\n"
    assert (image["env"], image["workdir"], image["start"]) == ({"GREETING": "hello"}, "/srv", None)


def test_an_image_with_no_shell_runs_argv(registry, build, runtime):
    image = build(image=registry.push("bare", Image(tar({"busybox": oci.BUSYBOX.read_bytes()}))))
    sandbox = runtime.sandboxes.create(image=image["id"])
    assert sandbox.exec(["/busybox", "id", "-u"]).stdout == "1000\n"
    assert sandbox.exec(["/busybox", "id", "-u"], user="root").stdout == "0\n"
    assert "sudo" in image["notes"][0]


def test_hostile_layers_write_nothing_outside_their_image(registry, shell_layer, build, failure, output, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("untouched")
    up = "../" * 12
    assert "'..'" in failure(image=registry.push("dots", Image(tar({f"{up}{canary}": "owned"}))))
    assert "unpack" in failure(image=registry.push("hard", Image(tar({"h": Link(str(canary), True)}))))
    links = {"out": Link(str(tmp_path)), "up": Link(f"{up}{tmp_path}")}
    through = {"out/.wh.canary": "", "out/canary": "owned", "up/new": "!"}
    image = build(image=registry.push("links", Image(shell_layer, tar(links), tar(through))))
    assert output(image, f"cat {canary} {tmp_path}/new") == "owned!"
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("canary", "untouched")]


def test_what_cannot_be_used_is_refused_with_the_cause(registry, small, build, failure, runtime):
    layer = tar({"file": "as pushed"})
    reference = registry.push("altered", Image(layer))
    assert build(image=f"{reference}@{oci.digest(Image(layer).manifest)}")["state"] == "ready"
    registry.blob_file(layer).write_bytes(tar({"file": "tampered!"}))
    assert "does not match its digest" in failure(image=reference)
    assert "linux/s390x" in failure(image=registry.push("foreign", Image(layer, architecture="s390x")))
    assert "Check the name" in failure(image=f"{small}:absent")
    bomb = registry.push("bomb", Image(gzip.compress(tar({"ones": b"1" * (80 << 20)}), 1)))
    assert "disk is full" in failure(image=bomb, build={"disk_mib": 64})
    assert "1 MiB" in failure(image=small, build={"max_image_mib": 1})
    assert runtime.sandboxes.list(include_stopped=True).to_list() == []


def test_a_stored_login_opens_a_private_registry(server, registry, small, runtime, build, failure, tmp_path):
    (tmp_path / "users").write_text(HTPASSWD)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}
    with oci.docker_registry(tmp_path, registry.storage, auth=auth) as private:
        reference = f"{private.host}/library/small"
        assert "refuses access" in failure(image=reference)
        runtime.images.registries.set(private.host, username="ann", password=PASSWORD)
        assert build(image=reference)["state"] == "ready"
        assert PASSWORD not in json.dumps(runtime.images.registries.list()) + server.logs()
        assert not any(PASSWORD.encode() in file.read_bytes() for file in server.data_dir.glob("stint.db*"))
        assert runtime.images.registries.delete(private.host)["deleted"]
        assert "refuses access" in failure(image=reference)


@pytest.mark.parametrize("closed", [None, "realm", "storage"])
def test_tokens_and_redirects_obey_the_address_rules(closed, runtime, build, failure):
    image, seen = Image(tar({"file": "x"})), {"realm": [], "storage": []}

    def realm(path, authorization):
        seen["realm"].append(authorization)
        return 200, {}, b'{"token": "granted"}'

    def storage(path, authorization):
        seen["storage"].append(authorization)
        return 200, {}, image.blobs[path[1:]]

    def front(path, authorization):
        if authorization != "Bearer granted":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{realm_host}/token",service="test"'}, b""
        if "/manifests/" in path:
            return 200, {}, image.manifest
        return 307, {"Location": f"http://{storage_host}/{path.rsplit('/', 1)[1]}"}, b""

    # The server may reach 127.0.0.1 alone.
    with (
        oci.serving(realm, "127.0.0.2" if closed == "realm" else "127.0.0.1") as realm_host,
        oci.serving(storage, "127.0.0.2" if closed == "storage" else "127.0.0.1") as storage_host,
        oci.serving(front) as host,
    ):
        runtime.images.registries.set(host, username="ann", password=PASSWORD)
        if closed:
            assert "network-reachable" in failure(image=f"{host}/app")
            assert seen[closed] == []
        else:
            build(image=f"{host}/app")
            login = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
            assert seen == {"realm": [f"Basic {login}"], "storage": [None, None]}


def test_the_keys_policy_binds_a_pull(server, small, tmp_path):
    def puller(policy):
        (tmp_path / "policy.toml").write_text(f"version = 1\n{policy}")
        runtime = server.client(server.create_key(None, "--policy", str(tmp_path / "policy.toml")))
        return lambda: runtime.images.build(image=small, build={"disk_mib": 64}, on_log=lambda _: None)

    assert puller('[network]\nallow = ["127.0.0.1"]')()["state"] == "ready"
    with pytest.raises(ApiError, match="network policy"):
        puller('[network]\nallow = ["example.com"]')()

    # There is room for a build's sandbox until images of 2 MiB or more have taken 16 MiB.
    pull = puller("max_stored_mib = 80")
    assert pull()["state"] == "ready"
    with pytest.raises(ApiError, match="max_stored_mib"):
        [pull() for _ in range(9)]


@pytest.mark.parametrize("form", [Image.oci_archive, Image.docker_archive])
def test_an_archive_imports_from_the_command_line(form, stint, tmp_path):
    archive = tmp_path / "image.tar"
    archive.write_bytes(form(Image(oci.busybox(), tar({"note": "imported"}))))
    done = stint("image", "import", archive, "--name", "app:v1")
    assert done.returncode == 0, done
    assert stint("run", "--image", "app:v1", "cat", "/note").stdout == "imported"
    assert done.stdout.strip() in stint("image", "ls").stdout
    assert "layer 2 of 2" in stint("image", "logs", "app@1").stdout
    assert stint("image", "rm", "app:v1").returncode == 0
    assert "no image app:v1" in stint("create", "--image", "app:v1").stderr

    archive.write_bytes(tar({"note": "not an image"}))
    assert "docker save" in stint("image", "import", archive).stderr
