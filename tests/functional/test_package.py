"""The .deb and the tarball, installed on a copy of this machine that lacks the checkout."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from withruntime import Runtime

from support.checks import output, until_file
from support.server import CHECKOUT

# Writes to the directories that dpkg and the package's scripts use end with the namespace. So does the way to systemd.
COPY_THE_MACHINE = """
mkdir layers data cache
mount --bind "$CACHE" cache
mount -t tmpfs tmpfs layers
for tree in usr etc var run; do
    mkdir layers/$tree layers/$tree.work
    mount -t overlay -o "lowerdir=/$tree,upperdir=$PWD/layers/$tree,workdir=$PWD/layers/$tree.work" overlay /$tree
done
rm -rf /run/systemd /usr/sbin/policy-rc.d /usr/local/bin/stint
if dpkg --status stint &>/dev/null; then dpkg --purge stint >&2; fi
mkdir -p /var/lib/stint /var/cache/stint
mount --bind data /var/lib/stint
mount --bind cache /var/cache/stint
mount -t tmpfs tmpfs "$CHECKOUT"
echo ready
read -r
"""
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# A dependency that is missing still fails the installation. Triggers are other packages' work.
INSTALL = "dpkg --no-triggers --force-unsafe-io --install"


@pytest.fixture(scope="module")
def built(binary, tmp_path_factory):
    command = [CHECKOUT / "scripts/dist.sh", binary, tmp_path_factory.mktemp("dist")]
    tarball, package = subprocess.check_output(command, env={**os.environ, "COMPRESSION": "1"}, text=True).splitlines()
    return {"TARBALL": tarball, "PACKAGE": package}


@pytest.fixture
def machine(server, built, tmp_path):
    """Runs a script there, as root, and returns its output. The shared server has filled the image cache."""
    env = {"PATH": PATH, "CHECKOUT": str(CHECKOUT), "CACHE": os.environ.get("STINT_CACHE_DIR", "/var/cache/stint")}
    command = ["unshare", "--mount", "--propagation", "private", "bash", "-euc", COPY_THE_MACHINE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as holder:
        assert holder.stdout.readline() == "ready\n"

        def run(script):
            command = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", "bash", "-euc", script]
            variables = {"PATH": PATH, "STINT_KVM": "0", **built}
            done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, done
            return done.stdout.strip()

        yield run
        if (tmp_path / "data/stint.db").exists():
            run(f"{server.binary} down; {server.binary} purge --yes")


def assert_complete(machine, prefix):
    assert machine("command -v stint") == f"{prefix}/bin/stint"
    units = machine(f"cat {prefix}/lib/systemd/system/stint{{,-sandboxes}}.service")
    assert re.findall(r"^Exec\w+=(\S*stint) ", units, re.MULTILINE) == [f"{prefix}/bin/stint"] * 2
    assert "_stint" in machine(f". {prefix}/share/bash-completion/completions/stint; complete -p stint")

    # These find what `make test` has fetched, and only the way to fetch it needs the rest.
    scripts = f"{prefix}/share/stint/scripts"
    assert Path(machine(f"{scripts}/criu.sh")).name == "criu"
    needed = set(re.findall(r"scripts/([\w.-]+\w)", machine(f"cat {scripts}/*")))
    assert needed | {"criu.sh", "runsc.sh", "microvm.sh"} == set(machine(f"ls {scripts}").split())


def test_the_package_runs_the_main_job_and_spares_it_in_an_upgrade_and_a_removal(machine):
    machine(f"{INSTALL} $PACKAGE")
    assert_complete(machine, "/usr")
    assert machine("dpkg --verify stint | grep -v /usr/share/doc || true") == ""

    url = machine("stint serve --detach --listen 127.0.0.1:0")
    assert url.startswith("http://127.0.0.1:")
    with Runtime(machine("stint key create agent"), url) as runtime:
        sandbox = runtime.sandboxes.create()
        assert output(sandbox, "python3 -c 'print(6*7)'") == "42"

        process = sandbox.spawn(f"memory=kept; {until_file('go')}; echo $memory")
        machine(f"echo STINT_MAX_RUNNING=7 >/etc/default/stint; {INSTALL} $PACKAGE")
        assert machine("cat /etc/default/stint") == "STINT_MAX_RUNNING=7"
        output(sandbox, "touch go")
        assert process.wait().stdout == "kept\n"

    machine("stint down; dpkg --no-triggers --purge stint")
    machine("test ! -e /usr/bin/stint -a ! -e /etc/default/stint -a ! -e /usr/share/stint")
    machine("test -s /var/lib/stint/stint.db -a -s /var/lib/stint/pool.xfs -a -d /var/cache/stint/images")


def test_under_systemd_an_upgrade_restarts_only_the_server_and_a_removal_stops_both_units(machine):
    # systemd cannot run here, so this records what it would be asked.
    machine("""mkdir -p /run/systemd/system; rm -f /usr/bin/systemctl
        printf '#!/bin/sh\\necho "$*" >>/run/asked\\n' >/usr/bin/systemctl; chmod +x /usr/bin/systemctl""")

    def asked_by(command):
        lines = machine(f": >/run/asked; {command} >&2; cat /run/asked").splitlines()
        return [[word for word in line.split() if not word.startswith("--")] for line in lines]

    assert asked_by(f"{INSTALL} $PACKAGE") == [["daemon-reload"]]
    assert asked_by(f"{INSTALL} $PACKAGE") == [["daemon-reload"], ["try-restart", "stint.service"]]
    assert asked_by("dpkg --no-triggers --remove stint") == [
        ["stop", "stint.service", "stint-sandboxes.service"],
        ["daemon-reload"],
    ]


def test_the_tarball_unpacks_into_usr_local(machine):
    machine("tar -xf $TARBALL -C /usr/local --strip-components=1 --no-overwrite-dir")
    assert_complete(machine, "/usr/local")
    assert machine("stint key create agent")
