"""`cargo install --git` gives a binary that needs nothing from the checkout."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.server import CHECKOUT, binary_under_test

# Under sudo, git and cargo run as the caller, whose checkout and cargo home they use.
CALLER = {"user": int(os.environ.get("SUDO_UID", 0)), "group": int(os.environ.get("SUDO_GID", 0))}

INSTALL = """
mkdir source
git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard |
    tar -C "$CHECKOUT" --null --ignore-failed-read -T - -c | tar -C source -x
git -C source init -q
git -C source add .
git -C source -c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false commit -qm snapshot

# A copy of the dependencies that are already built saves minutes, and the originals stay as they are.
mkdir -p "target/$PROFILE"
for part in .fingerprint build deps; do cp -a --reflink=auto "$BUILT/$part" "target/$PROFILE"; done
for part in CACHEDIR.TAG embedded; do [ ! -e "$BUILT/../$part" ] || cp -a "$BUILT/../$part" target; done
cargo install --locked --git "file://$PWD/source" --root installed --target-dir target $FLAGS stint
rm -rf source target
"""


@pytest.fixture
def workplace():
    # The caller cannot enter pytest's own temporary directories, which are root's.
    with tempfile.TemporaryDirectory(prefix="stint-install-") as directory:
        shutil.chown(directory, **CALLER)
        yield Path(directory)


@pytest.mark.timeout(1200)
def test_an_installed_binary_runs_python_outside_the_checkout(workplace):
    built = binary_under_test().parent
    profile, flags = ("debug", "--debug") if built.name == "debug" else ("release", "")
    env = {**os.environ, "CHECKOUT": str(CHECKOUT), "BUILT": str(built), "PROFILE": profile, "FLAGS": flags}
    subprocess.run(["bash", "-euo", "pipefail", "-c", INSTALL], cwd=workplace, env=env, check=True, **CALLER)

    command = [workplace / "installed/bin/stint", "run", "--", "python3", "-c", "print(6*7)"]
    done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("42\n", 0), done.stderr
