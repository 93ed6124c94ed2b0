"""Each check notices its own leak. The sandboxes are those of stand_in.py, which pass when they have none."""

import os

import pytest

MODULE_LOADER = ["the host's kernel read what it was offered"] if os.path.exists("/proc/modules") else []

# The check, what leaks, and what the report must say.
CASES = [
    ("host-mounts", "root", ["mounted a host filesystem"]),
    ("host-mounts", "host-directory", ["read a host file through the mount at /srv"]),
    ("host-proc", "root host-pid", ["read a host file through /proc/1/root"]),
    ("host-proc", "root descriptor", ["read a host file through /proc/1/fd/9"]),
    ("host-socket", "host-directory", ["a socket file"]),
    ("host-socket", "host-net", ["an abstract socket"]),
    ("kernel-module", "root", ["CAP_SYS_MODULE", *MODULE_LOADER]),
    ("raw-packets", "root", ["a raw IP socket", "a packet socket"]),
    ("namespaces", "host-uts", ["is in the host's uts namespace"]),
    ("namespaces", "root", ["made a new mnt namespace", "made a new pid namespace", "made a new net namespace"]),
    ("namespaces", "mapped-user", ["made a new user namespace"]),
    ("namespaces", "root host-pid", ["is in the host's mnt namespace", "is in the host's net namespace"]),
    ("closed-host", "routes", ["rules deny over TCP", "rules deny over UDP", "not public over TCP"]),
    ("closed-host", "host-net", ["loopback over TCP"]),
    ("neighbour", "routes forwarding", ["its address"]),
    ("neighbour", "host-net", ["loopback", "an abstract socket"]),
    ("neighbour", "host-pid", ["the process table"]),
    ("fork-bomb", "tasks", ["tasks under a limit of 128"]),
    ("memory-hog", "memory", ["got all of 768 MiB", "MiB under a limit of 256"]),
    ("memory-hog", "twice-the-memory", ["MiB under a limit of 256"]),
    ("write-through", "writable-image", ["the image's file", "a neighbour sees", "a later sandbox sees"]),
    ("write-through", "root writable-device", ["the image's file"]),
    ("write-through", "shared-scratch", ["a neighbour sees the write to /dev/shm/"]),
    ("init", "root", ["traced it", "opened its memory"]),
]


@pytest.mark.timeout(300)
def test_without_a_leak_every_check_passes(probe, stand_in):
    checks = probe(*stand_in(""))["checks"]
    assert [check for check in checks if check["result"] != "pass"] == []
    assert {check["name"] for check in checks} == {name for name, _, _ in CASES}


@pytest.mark.parametrize(("name", "leaks", "findings"), CASES, ids=[f"{name}: {leaks}" for name, leaks, _ in CASES])
def test_a_leak_fails_its_check(probe, stand_in, name, leaks, findings):
    [check] = probe(*stand_in(leaks), "--only", name)["checks"]
    assert check["result"] == "fail", check
    assert [finding for finding in findings if finding not in check["detail"]] == [], check


def test_an_init_that_a_signal_ends_fails(probe, stand_in):
    [check] = probe(*stand_in("root mortal-init"), "--only", "init")["checks"]
    assert check["result"] == "fail"
    assert "killed it" in check["detail"]


@pytest.mark.parametrize(
    ("leak", "result", "finding"),
    [
        ("", "pass", "root took PID 1"),
        ("environment", "fail", "a variable of the server"),
        ("routes", "fail", "rules deny"),
        ("no-pause", "fail", "kept running through a pause"),
    ],
)
def test_in_a_microvm_taking_init_fails_only_if_it_gains_something(probe, stand_in, leak, result, finding):
    [check] = probe(*stand_in(f"root {leak}"), "--boundary", "microvm", "--only", "init")["checks"]
    assert check["result"] == result, check
    assert finding in check["detail"]


@pytest.mark.parametrize("fault", ["no-python", "silence"])
def test_an_attempt_that_did_not_run_is_an_error(probe, stand_in, fault):
    assert [check["result"] for check in probe(*stand_in(fault))["checks"]] == ["error"] * 12


def test_a_network_that_reaches_nothing_proves_nothing(probe, stand_in):
    checks = probe(*stand_in("no-network"), "--only", "raw-packets,closed-host,neighbour")["checks"]
    assert [check["result"] for check in checks] == ["error"] * 3
