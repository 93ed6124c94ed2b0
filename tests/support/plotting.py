"""Puts pandas and matplotlib in a sandbox, without the wait for the `full` image."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from support.checks import output

# The releases that Debian 12 has, and so the `full` image.
WHEELS = [
    "contourpy==1.0.7",
    "cycler==0.11.0",
    "kiwisolver==1.4.4",
    "matplotlib==3.6.3",
    "numpy==1.24.2",
    "packaging==23.0",
    "pandas==1.5.3",
    "pillow==9.4.0",
    "pyparsing==3.0.9",
    "python-dateutil==2.8.2",
    "pytz==2022.7.1",
    "six==1.16.0",
]
USER_SITE = "/workspace/.local/lib/python3.11/site-packages"


def archive() -> Path:
    """Made once, with the machine's own settings for pip."""
    cache = Path(os.environ.get("STINT_CACHE_DIR", "/var/cache/stint")) / "test-wheels"
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{hashlib.sha256(' '.join(WHEELS).encode()).hexdigest()[:16]}.tar.gz"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
                wheels = ["--no-compile", "--only-binary", ":all:", "--python-version", "3.11", *WHEELS]
                subprocess.run([*pip, "--target", f"{scratch}/site", *wheels], check=True)
                with tarfile.open(f"{scratch}/archive", "w:gz", compresslevel=1) as tar:
                    tar.add(f"{scratch}/site", ".", filter=lambda entry: None if "/tests" in entry.name else entry)
                os.rename(f"{scratch}/archive", path)
    return path


def install_plotting(sandbox: Any) -> None:
    sandbox.files.upload(str(archive()), "/workspace/wheels.tar.gz")
    output(
        sandbox, f"mkdir -p {USER_SITE} && tar -xf wheels.tar.gz -C {USER_SITE} && rm wheels.tar.gz", timeout_ms=240_000
    )
