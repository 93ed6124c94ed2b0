"""Artifacts, watches and links in an image that holds one static program."""

from support.checks import eventually
from support.http import route
from support.oci import BUSYBOX


def test_they_need_nothing_of_the_image(http, runtime, fetch, tmp_path):
    (tmp_path / "busybox").write_bytes(BUSYBOX.read_bytes())
    dockerfile = "FROM scratch\nCOPY --chmod=755 busybox /"
    image = runtime.images.build(dockerfile=dockerfile, context_dir=tmp_path, on_log=lambda _: None)
    sandbox = runtime.sandboxes.create(image=image["id"])
    assert sandbox.exec(["sh"]).exit_code == 127

    watch = sandbox.files.watch("/workspace")
    script = "/busybox mkdir output; echo bare >output/note.txt"
    [artifact] = http.post(route(sandbox, ":exec"), {"argv": ["/busybox", "sh", "-c", script]}).ok()["artifacts"]
    assert fetch(artifact["url"]).body == b"bare\n"
    assert eventually(lambda: watch.get_new_events(1000), "an event") == [
        {"type": "create", "path": "/workspace/output", "isDir": True}
    ]
