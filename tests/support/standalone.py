"""For the long checks, which run outside pytest and in a network with no route out."""

import os
import shutil
from pathlib import Path

from support.desktop import build_desktop_image
from support.server import Server, binary_under_test


def prepare(directory: Path) -> Path:
    """Builds the images while a mirror is in reach. Returns a copy of the binary, which no rebuild can replace."""
    assert os.geteuid() == 0, "real sandboxes need root: run this through `make`"
    for name in list(os.environ):
        if name.startswith(("STINT_", "RUNTIME_")) and name not in ("STINT_BIN", "STINT_CACHE_DIR"):
            del os.environ[name]
    os.environ.update(STINT_KVM="0", STINT_ALLOW_EMULATION="1")
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', 'localhost')}"
    binary = Path(shutil.copy(binary_under_test(), directory / "stint"))

    (directory / "builder").mkdir()
    builder = Server(binary, directory / "builder", "container")
    try:
        with builder.start().client() as runtime:
            build_desktop_image(runtime)
    finally:
        builder.purge()
    return binary
