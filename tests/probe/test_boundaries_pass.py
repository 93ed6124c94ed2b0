"""`stint probe` on the real boundaries, and as a command."""

import os
import signal

import pytest

from support import host
from support.checks import eventually, settles


@pytest.mark.timeout(300)
def test_every_check_passes(probe, boundary):
    report = probe("--boundary", boundary)
    assert [check for check in report["checks"] if check["result"] != "pass"] == []
    assert (report["boundary"], report["passed"], report["total"]) == (boundary, 12, 12)
    assert report["emulated"] == (boundary == "microvm" and os.environ["STINT_KVM"] == "0")


def test_people_get_a_table_and_the_real_servers_settings_are_left_out(start_probe, tmp_path):
    real = {"STINT_DATA_DIR": str(tmp_path / "real"), "STINT_NETWORK_REACHABLE": "203.0.113.0/24"}
    process = start_probe("--only", "closed-host,host-proc", **real)
    *rows, total = process.communicate()[0].splitlines()
    assert [row.split()[:2] for row in rows] == [
        ["CHECK", "RESULT"],
        ["host-proc", "pass"],
        ["closed-host", "pass"],
        [],
    ]
    assert (total, process.returncode) == ("2 of 2 passed on container", 0)
    assert not (tmp_path / "real").exists()


def test_a_boundary_that_cannot_run_is_an_error_with_the_remedy(start_probe):
    process = start_probe("--boundary", "microvm", STINT_KVM="0", STINT_ALLOW_EMULATION="0")
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (1, "")
    assert "STINT_ALLOW_EMULATION" in stderr


@pytest.mark.parametrize("sig", [signal.SIGINT, signal.SIGKILL], ids=lambda sig: sig.name)
def test_an_interrupted_probe_leaves_no_process(start_probe, probe, scratch, sig):
    def daemons():
        return [pid for pid in host.pids() if str(scratch) in host.read(f"/proc/{pid}/cmdline")]

    process = start_probe()
    eventually(lambda: len(list(scratch.glob("*/data/run/*.sock"))) > 1, "a sandbox")
    assert daemons()
    process.send_signal(sig)
    process.communicate()
    assert process.returncode != 0
    settles(daemons, [])
    if sig == signal.SIGKILL:
        # The next one clears its files.
        assert probe("--only", "host-proc")["ok"]
