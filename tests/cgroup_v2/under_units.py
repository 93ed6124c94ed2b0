"""A pytest plugin that starts every test server through a copy of the units in deploy/.

The copies differ in their names and paths, and in leaving a killed server dead, as the tests expect.
shipped_units.py tests the units as they are.
"""

import os
import subprocess
import threading
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import host  # noqa: E402
from support.server import CHECKOUT, Server  # noqa: E402

UNITS = Path("/run/systemd/system")


def name_of(server):
    return f"stint-{server.data_dir.parent.name}"


def write_units(server, *flags):
    assert not flags, "the unit runs `stint serve` as it is"
    name, variables = name_of(server), server.data_dir.parent / "variables"
    given = {key: value for key, value in server.env.items() if key.startswith("STINT_") or value != os.getenv(key)}
    for setting, value in {**server.settings, "data_dir": server.data_dir}.items():
        given[f"STINT_{setting.upper()}"] = str(value).lower() if isinstance(value, bool) else value
    variables.write_text("".join(f"{key}='{value}'\n" for key, value in given.items()))

    # A test may have moved into a network of its own.
    network = f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"
    joins = f"NetworkNamespacePath={network}\n" if host.link(network) != host.link("/proc/1/ns/net") else ""
    changes = {
        "stint-sandboxes.service": f"{name}-sandboxes.service",
        "/usr/local/bin/stint": str(server.binary),
        "/etc/default/stint": str(variables),
        "Restart=on-failure\n": f"StandardOutput=append:{server.log_file}\n{joins}",
    }
    for suffix in ("", "-sandboxes"):
        text = (CHECKOUT / f"deploy/stint{suffix}.service").read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        unit = UNITS / f"{name}{suffix}.service"
        if not unit.exists():
            unit.write_text(text)
    return ["systemctl", "restart", "--wait", name]


@pytest.fixture(scope="session", autouse=True)
def _under_units():
    start, purge = Server.start, Server.purge

    def start_and_check(server, *flags):
        start(server, *flags)
        assert host.cgroups(server.live_pid("server"))[""].name == f"{name_of(server)}.service"
        return server

    def stop_and_purge(server):
        purge(server)
        subprocess.run(["systemctl", "stop", f"{name_of(server)}-sandboxes"], check=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Server, "serve_command", write_units)
        patch.setattr(Server, "start", start_and_check)
        patch.setattr(Server, "purge", stop_and_purge)
        yield
