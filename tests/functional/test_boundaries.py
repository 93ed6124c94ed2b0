"""Choosing a boundary, a key's minimum, and what is said of emulation. Each test names its boundaries itself."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from support.checks import output, refused
from support.money import SMALL, halted
from support.patience import patience
from support.server import Server

LABEL = "stint.boundary"
WARNING = "slow, and is no security boundary"
SIZE = {"vcpu": 1, "memoryMiB": 128, "diskMiB": 64}

pytestmark = pytest.mark.timeout(300)


@contextmanager
def serving(binary, directory, default="container", **settings):
    server = Server(binary, directory, default, **{"kvm": False, "allow_emulation": True, **settings})
    try:
        yield server.start()
    finally:
        server.purge()


@pytest.fixture(scope="module")
def server(binary, tmp_path_factory):
    """In place of the shared server: one whose default is `container`, and which emulates microVMs."""
    with serving(binary, tmp_path_factory.mktemp("boundaries")) as shared:
        yield shared


@pytest.fixture
def demand(server, tmp_path):
    """Gives the key of a client a minimum boundary."""

    def set_minimum(runtime, minimum, on=server):
        (tmp_path / "policy.toml").write_text(f'min_boundary = "{minimum}"')
        name = runtime.request("GET", "/v1/me")["keyName"]
        on.command("key", "set", name, "--policy", str(tmp_path / "policy.toml"))

    return set_minimum


def create(runtime, **fields):
    """The SDK has no argument for `boundary`."""
    made = runtime.request("POST", "/v1/sandboxes", body={**SIZE, **fields})
    return runtime.sandboxes.get(made["id"])


def runs_on(sandbox):
    """Told from the kernel that answers inside, and the record must agree."""
    release = output(sandbox, ["cat", "/proc/version"])
    has_interrupts = sandbox.exec(["test", "-e", "/proc/interrupts"]).exit_code == 0
    found = "container" if os.uname().version in release else "microvm" if has_interrupts else "gvisor"
    assert sandbox.refresh().info["boundary"] == found, release
    return found


@contextmanager
def below_the_minimum():
    with refused(403, "forbidden") as refusal:
        yield refusal
    assert refusal.value.details["ceiling"] == "min_boundary"


def stint(server, *arguments, **env):
    env = {**server.env, "STINT_URL": server.url, "STINT_KEY": server.key, **env}
    options = {"input": "", "capture_output": True, "text": True, "timeout": patience(240)}
    return subprocess.run([server.binary, *arguments], env=env, **options)


def test_a_field_or_a_label_chooses(runtime):
    assert runs_on(create(runtime)) == "container"
    assert runs_on(create(runtime, boundary="gvisor")) == "gvisor"
    labelled = runtime.sandboxes.create(labels={LABEL: "gVisor"}, **SMALL)
    assert runs_on(labelled) == "gvisor"
    assert (labelled.info["emulated"], "boundaryWarning" in labelled.info) == (False, False)
    assert runs_on(labelled.stop().restart()) == "gvisor"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"boundary": "kata"}, "container, gvisor or microvm"),
        ({"labels": {LABEL: "kata"}}, "container, gvisor or microvm"),
        ({"labels": {LABEL: ""}}, "container, gvisor or microvm"),
        ({"boundary": "container", "labels": {LABEL: "gvisor"}}, "the label stint.boundary says gvisor"),
    ],
)
def test_an_unclear_choice_makes_nothing(runtime, fields, said):
    with refused(400, "invalid_request") as refusal:
        create(runtime, **fields)
    assert said in str(refusal.value)
    agreed = create(runtime, boundary="container", labels={LABEL: "container"})
    assert [listed.id for listed in runtime.sandboxes.list(include_stopped=True)] == [agreed.id]


def test_no_later_request_gets_another_boundary_than_it_names(runtime):
    sandbox = create(runtime, name="home")
    snapshot = sandbox.snapshot()["id"]
    for attempt in (
        lambda name: sandbox.update(labels={LABEL: name}),
        lambda name: sandbox.fork(1, labels={LABEL: name}),
        lambda name: create(runtime, snapshot=snapshot, labels={LABEL: name}),
    ):
        with refused(400, "invalid_request"):
            attempt("gvisor")
        attempt("container")
    with refused(409, "conflict"):
        create(runtime, name="home", getOrCreate=True, boundary="gvisor")
    assert create(runtime, name="home", getOrCreate=True, boundary="container").id == sandbox.id
    assert {listed.info["boundary"] for listed in runtime.sandboxes.list()} == {"container"}


def test_a_minimum_raises_the_default_and_refuses_what_is_weaker(runtime, demand):
    demand(runtime, "gvisor")
    assert runtime.request("GET", "/v1/policy")["policy"]["min_boundary"] == "gvisor"
    assert runs_on(create(runtime)) == "gvisor"
    for fields in ({"boundary": "container"}, {"labels": {LABEL: "container"}}):
        with below_the_minimum():
            create(runtime, **fields)


def test_a_new_minimum_halts_what_is_weaker_and_only_files_move_on(runtime, demand):
    running, stopped = create(runtime, name="home", labels={LABEL: "container"}), create(runtime).stop()
    strong = create(runtime, boundary="gvisor")
    output(running, "echo kept >note")
    memory = running.snapshot()["id"]

    demand(runtime, "gvisor")
    assert halted(running) == ("paused", "authority_revoked")
    for attempt in (
        running.wake,
        stopped.restart,
        lambda: running.exec("true"),
        lambda: running.fork(1),
        lambda: runtime.request("POST", f"/v1/sandboxes/{stopped.id}:resize", body={"vcpu": 2, "restart": True}),
        lambda: create(runtime, snapshot=memory),
        lambda: create(runtime, name="home", getOrCreate=True),
    ):
        with below_the_minimum():
            attempt()
    assert strong.refresh().state == "running"

    moved = create(runtime, snapshot=running.snapshot(mode="disk")["id"])
    assert (runs_on(moved), moved.info["labels"], output(moved, "cat note")) == ("gvisor", {LABEL: "gvisor"}, "kept")
    demand(runtime, "container")
    assert output(running, "cat note") == "kept"


def test_a_build_and_its_cache_keep_to_the_minimum(runtime, demand):
    def kernel_of_a_build(last_step):
        dockerfile = f"FROM base\nRUN echo cached >/first\nRUN cat /proc/version >/kernel # {last_step}\n"
        image = runtime.images.build(dockerfile=dockerfile, on_log=lambda _: None)
        return output(create(runtime, image=image["id"]), "cat /kernel")

    assert os.uname().version in kernel_of_a_build("before")
    demand(runtime, "gvisor")
    assert kernel_of_a_build("after") == output(create(runtime, boundary="gvisor"), "cat /proc/version")


def test_emulation_is_labelled_and_meets_no_minimum(server, runtime, demand):
    sandbox = create(runtime, boundary="microvm")
    assert runs_on(sandbox) == "microvm"
    assert sandbox.info["emulated"] is True
    assert WARNING in sandbox.info["boundaryWarning"]
    assert any(WARNING in line and sandbox.id in line for line in server.logs().splitlines())

    for minimum in ("container", "microvm"):
        demand(runtime, minimum)
        with below_the_minimum() as refusal:
            create(runtime, boundary="microvm")
        assert WARNING in str(refusal.value)
    with below_the_minimum():
        create(runtime)
    assert halted(sandbox) == ("paused", "authority_revoked")


def test_emulation_lasts_only_while_it_is_asked_for(binary, tmp_path, demand):
    with serving(binary, tmp_path, "microvm") as server, server.client() as runtime:
        sandbox = create(runtime).stop()
        assert sandbox.info["boundary"] == "microvm"
        with server.client(server.create_key()) as bound:
            demand(bound, "gvisor", on=server)
            assert runs_on(create(bound)) == "gvisor"

        # The host process lives on.
        server.stop()
        server.settings["allow_emulation"] = False
        with pytest.raises(AssertionError, match=r"(?s)cannot use the boundary microvm.*STINT_ALLOW_EMULATION=1"):
            server.start()
        server.settings["boundary"] = "container"
        server.start()
        for attempt in (sandbox.restart, lambda: create(runtime, boundary="microvm")):
            with refused(501, "unsupported") as refusal:
                attempt()
            assert "STINT_ALLOW_EMULATION=1" in str(refusal.value)

        server.settings["allow_emulation"] = True
        server.restart()
        assert runs_on(sandbox.restart()) == "microvm"


def test_the_command_line_chooses_and_warns(server):
    size = ["--vcpu", "1", "--memory", "128M"]
    ran = stint(server, "run", "--boundary", "gvisor", *size, "--", "cat", "/proc/version")
    assert (ran.returncode, ran.stderr, os.uname().version in ran.stdout) == (0, "", False)
    assert "container, gvisor or microvm" in stint(server, "create", "--boundary", "kata").stderr

    made = stint(server, "create", "--boundary", "microvm", *size)
    listed = stint(server, "ls")
    assert (WARNING in made.stderr, WARNING in listed.stderr) == (True, True)
    assert "microvm/emulated" in listed.stdout
    assert stint(server, "rm", made.stdout.strip()).returncode == 0


def test_doctor_tries_every_boundary(server):
    done = stint(server, "doctor", "--json", "--kvm", "false", "--allow-emulation", "--boundary", "microvm")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert [check for check in checks.values() if not check["ok"]] == []
    assert {f"{name}: saving memory" for name in ("container", "gvisor", "microvm")} <= set(checks)
    assert [name for name, check in checks.items() if WARNING in check["detail"]] == ["microvm"]
    assert done.returncode == 0


def test_a_missing_boundary_names_its_remedy_and_spares_the_others(server, binary, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache / "images").symlink_to(server.data_dir / "images")
    remedies = {"gvisor": "scripts/runsc.sh", "microvm": "scripts/microvm.sh"}
    with serving(binary, tmp_path, cache_dir=cache) as bare, bare.client() as runtime:
        for name, remedy in remedies.items():
            with refused(501, "unsupported") as refusal:
                create(runtime, boundary=name)
            assert remedy in str(refusal.value)
        assert runtime.sandboxes.list(include_stopped=True).to_list() == []
        assert runs_on(create(runtime)) == "container"

    doctor = ["doctor", "--json", "--kvm", "false", "--allow-emulation", "--cache-dir", cache]
    done = stint(server, *doctor)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    for name, remedy in remedies.items():
        assert (checks[name]["ok"], remedy in checks[name]["detail"]) == (False, True)
    assert (done.returncode, stint(server, *doctor, "--boundary", "gvisor").returncode) == (0, 1)
