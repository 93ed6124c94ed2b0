"""Builds run behind the key's boundary, and their images serve every boundary."""

import pytest

from support import host
from support.checks import eventually, output, settles
from support.pool import pool_of

EVERY_KIND_OF_CHANGE = r"""
FROM base
RUN <<END
set -e
rm /etc/issue
mv /etc/skel /moved && rm /moved/.bashrc && echo new >/moved/.added
mv /etc/apt /etc/renamed && mv /etc/renamed/apt.conf.d /etc/renamed/inner
rm -r /etc/security && mkdir /etc/security && touch /etc/security/only
mkdir /made && cd /made
echo text >file && chown 7:8 file && chmod 4750 file && ln file hard && ln -s /nowhere soft && mkfifo -m 640 pipe
python3 -c "import os; os.setxattr('file', 'user.note', b'kept')" || true
truncate -s 3M sparse && echo end >>sparse && touch -d @1000000000 sparse $(printf '%0200d' 0)
END
"""
FINDINGS = {
    "ls -d /etc/issue /etc/skel /etc/apt /.stint* /usr/local/bin/sudo 2>/dev/null | wc -l": "0",
    "ls -A /moved /etc/security | xargs": "/etc/security: only /moved: .added .bash_logout .profile",
    "test -d /etc/renamed/preferences.d -a -f /etc/renamed/inner/01autoremove -a ! -e /etc/renamed/apt.conf.d": "",
    "cd /made; stat -c '%u:%g %a %h' hard; readlink soft": "7:8 4750 2\n/nowhere",
    "cd /made; stat -c '%s %Y' sparse 0*; tail -c4 sparse": "3145732 1000000000\n0 1000000000\nend",
}
# gVisor puts neither named pipes nor extended attributes on a disk.
BEYOND_GVISOR = "cd /made; stat -c %A pipe; python3 -c \"import os; print(os.getxattr('file', 'user.note'))\""


def boundary_of_build(runtime, **fields):
    """Starts a build, and cancels it once its step runs."""
    image = runtime.images.create(dockerfile="FROM small\nRUN echo begun; sleep 600", **fields)
    eventually(lambda: "begun" in [line["text"] for line in runtime.images.logs(image["id"])["lines"]], "the step")
    [builder] = runtime.sandboxes.list().to_list()
    runtime.images.delete(image["id"])
    return builder.info["boundary"]


def test_an_image_has_every_kind_of_change_and_runs_in_a_container(server, build, runtime, http, boundary):
    image = build(dockerfile=EVERY_KIND_OF_CHANGE, cache=False)
    created = http.post("/v1/sandboxes", {"image": image["id"], "boundary": "container", "user": "root"}).ok()
    sandbox = runtime.sandboxes.get(created["id"])
    assert {command: output(sandbox, command) for command in FINDINGS} == FINDINGS
    assert sandbox.exec(BEYOND_GVISOR).stdout.split() == ([] if boundary == "gvisor" else ["prw-r-----", "b'kept'"])
    settles(lambda: host.listing(pool_of(server) / "disks-v1"), [sandbox.id])


def test_steps_run_behind_the_servers_boundary_whatever_is_cached(small, runtime, boundary):
    assert boundary_of_build(runtime, labels={"stint.boundary": "container"}) == "container"
    assert runtime.snapshots.list().to_list(), "the layers are cached"
    assert boundary_of_build(runtime) == boundary


@pytest.mark.only_on("gvisor", reason="Emulation meets no minimum, and every key meets `container`.")
def test_steps_run_behind_the_keys_minimum(small, registry, make_server, tmp_path):
    settings = {"network_reachable": "127.0.0.1", "default_registry": f"{registry.host}/library"}
    server = make_server(**settings)
    server.stop()
    server.settings["boundary"] = "container"
    server.start()
    (tmp_path / "policy.toml").write_text('version = 1\nmin_boundary = "gvisor"')
    bound = server.create_key(None, "--policy", str(tmp_path / "policy.toml"))
    with server.client(bound) as runtime, server.client() as free:
        assert (boundary_of_build(free), boundary_of_build(runtime)) == ("container", "gvisor")
        image = runtime.images.create(dockerfile="FROM small", labels={"stint.boundary": "container"})
        assert "min_boundary" in eventually(lambda: runtime.images.get(image["id"])["error"], "the refusal")
