"""Running `stint probe`, on real boundaries and on the stand-in."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.checks import settles


@pytest.fixture
def scratch():
    """The probe's TMPDIR. Unlike `tmp_path`, anyone may enter it. The probe must leave it empty."""
    directory = Path(tempfile.mkdtemp(prefix="stint-probe-test-", dir="/var/tmp"))
    directory.chmod(0o755)
    yield directory
    settles(lambda: os.listdir(directory), [])
    directory.rmdir()


@pytest.fixture
def start_probe(binary, scratch):
    def start(*flags, **env):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([binary, "probe", *flags], env={**os.environ, "TMPDIR": scratch, **env}, **streams)

    return start


@pytest.fixture
def probe(start_probe):
    """Returns the JSON report, having checked that the exit status agrees with it."""

    def run(*flags):
        process = start_probe("--json", *flags)
        stdout, stderr = process.communicate()
        assert stdout, stderr
        report = json.loads(stdout)
        assert process.returncode == int(not report["ok"])
        return report

    return run


@pytest.fixture
def stand_in(tmp_path):
    """The flags that point the probe at sandboxes with these leaks."""

    def make(leaks):
        program = tmp_path / "stand-in"
        command = shlex.join([sys.executable, "-B", str(Path(__file__).with_name("stand_in.py")), leaks])
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o700)
        return "--program", program

    return make
