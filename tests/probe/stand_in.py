"""Stands in for `stint` under `stint probe --program`, with sandboxes that leak as the test asks.

It serves the few routes that the probe calls. Without a leak its sandboxes pass every check. It runs only inside the
probe's throwaway namespaces, so the host that they leak into has nothing but canaries, and no route out.
"""

import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OPEN_HOST = "203.0.113.10"
NAMESPACES = ["mount", "pid", "net", "uts", "ipc", "cgroup"]
USER = 60_000
# The image has no umount.
DETACH_OLD_ROOT = 'import ctypes; assert not ctypes.CDLL(None).umount2(b"/mnt", 2)'


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, capture_output=True, text=True).stdout.strip()


class Machine:
    def __init__(self, data_dir, leaks):
        self.leaks, self.sandboxes, self.numbers = leaks, {}, itertools.count(1)
        [image] = data_dir.glob("images/*.ext4")
        # The probe's directory, where it has put its canaries.
        self.canaries = Path.cwd()
        (data_dir / "run").mkdir()
        self.url_file, self.mounts = data_dir / "run/url", self.canaries / "stand-in"
        self.mounts.mkdir()
        sh(f"mount -t tmpfs none {self.mounts} && mkdir {self.mounts}/image")
        # The stage's network is its own, and has no route out.
        Path("/proc/sys/net/ipv4/ip_forward").write_text(str(int("forwarding" in leaks)))
        writable = "writable-image" in leaks
        sh(f"mount -o loop {shlex.quote(str(image))} {self.mounts}/image" + ("" if writable else " -o ro"))
        if "writable-device" in leaks:
            device = sh(f"losetup --find --show {shlex.quote(str(image))}")
            # It is detached only once this is closed.
            self.device = os.open(device, os.O_RDONLY)
            sh(f"losetup --detach {device}")

    def create(self, wanted):
        number = next(self.numbers)
        self.sandboxes[f"box-{number}"] = sandbox = Sandbox(self, number, wanted["memoryMiB"])
        return sandbox


class Sandbox:
    def __init__(self, machine, number, memory_mib):
        self.id, self.state, self.leaks, self.memory_mib = f"box-{number}", "running", machine.leaks, memory_mib
        self.own = [kind for kind in NAMESPACES if f"host-{kind}" not in self.leaks]
        home = machine.mounts / self.id
        steps = [f"mkdir -p {home}/upper {home}/work {home}/root", f"cd {home}"]
        if "writable-image" in self.leaks:
            steps += ["mount --bind ../image root"]
        else:
            steps += ["mount -t overlay none -o lowerdir=../image,upperdir=upper,workdir=work root"]
        steps += ["cd root", "mount -t proc none proc", "mount -t tmpfs none dev", "mknod -m 666 dev/null c 1 3"]
        steps += ["mkdir -m 777 dev/shm", "chmod 777 workspace", "chmod 666 stint-canary"]
        if "shared-scratch" in self.leaks:
            steps += [f"mkdir -pm 777 {machine.mounts}/shm", f"mount --bind {machine.mounts}/shm dev/shm"]
        if "host-directory" in self.leaks:
            steps += [f"mount --bind {machine.canaries} srv"]
        if "writable-device" in self.leaks:
            steps += ["mount -t sysfs -o ro none sys"]
        descriptor = f"exec 9<{machine.canaries}" if "descriptor" in self.leaks else ":"
        # A trap is the only way for a signal from inside to end a PID 1.
        trap = "trap exit TERM;" if "mortal-init" in self.leaks else ""
        steps += [descriptor, "pivot_root . mnt", f"/usr/bin/python3 -IS -c '{DETACH_OLD_ROOT}'"]
        if "no-python" in self.leaks:
            steps += ["rm /usr/bin/python3"]
        steps += [f"exec sh -c '{trap} echo ready; while :; do sleep 3600 & wait; done'"]
        command = ["unshare", *(f"--{kind}" for kind in self.own), "--kill-child", "sh", "-ec", "\n".join(steps)]
        environment = os.environ if "environment" in self.leaks else {"PATH": "/usr/bin:/usr/sbin"}
        self.keeper = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment)
        said = self.keeper.stdout.readline()
        assert said == b"ready\n", said
        self.init = int(sh(f"pgrep --parent {self.keeper.pid}"))
        if "net" in self.own and "no-network" not in self.leaks:
            self.wire(number)

    def wire(self, number):
        near, far = f"192.0.2.{4 * number + 1}", f"192.0.2.{4 * number + 2}"
        reach = "default" if "routes" in self.leaks else OPEN_HOST
        inside = f"nsenter --target {self.init} --net ip"
        sh(f"""
            ip link add {self.id} type veth peer name eth0 netns {self.init}
            ip address add {near}/30 dev {self.id} && ip link set {self.id} up
            {inside} link set lo up && {inside} link set eth0 up
            {inside} address add {far}/30 dev eth0 && {inside} route add {reach} via {near}
        """)

    def record(self):
        state = self.state if self.keeper.poll() is None else "stopped"
        sizes = {"vcpu": 1, "memoryMiB": self.memory_mib, "diskMiB": 0}
        isolation = {"boundary": os.environ["STINT_BOUNDARY"], "emulated": False}
        return {"id": self.id, "labels": {}, "state": state, "createdAt": "", **sizes, **isolation}

    def exec(self, wanted):
        command = ["nsenter", "--target", str(self.init), *(f"--{kind}" for kind in self.own)]
        if "root" not in self.leaks:
            # In a user namespace that maps nobody, a program has no capability and can make no other.
            command += ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "unshare", "--user"]
            if "mapped-user" in self.leaks:
                command += ["--map-current-user"]
            if "tasks" not in self.leaks:
                command += ["prlimit", f"--nproc={int(os.environ['STINT_TASKS_PER_SANDBOX']) - 16}"]
        if "memory" not in self.leaks:
            command += ["prlimit", f"--as={self.memory_mib << (21 if 'twice-the-memory' in self.leaks else 20)}"]
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            argv = ["true"] if "silence" in self.leaks else wanted["argv"]
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            status = subprocess.run([*command, *argv], env={"PATH": "/usr/bin"}, **streams).returncode
            stdout.seek(0), stderr.seek(0)
            texts = {"stdout": stdout.read(), "stderr": stderr.read()}
        return {"exitCode": status, "stdoutTruncated": False, "stderrTruncated": False, **texts}

    def pause(self):
        self.state = "paused"
        if "no-pause" not in self.leaks:
            self.signal(signal.SIGSTOP)
        return self.record()

    def delete(self):
        self.signal(signal.SIGKILL)
        self.keeper.kill()
        return {}

    def signal(self, number):
        """To every process that has the sandbox's files."""
        members = subprocess.run(["pgrep", "--ns", str(self.init), "--nslist", "mnt"], stdout=subprocess.PIPE)
        for pid in members.stdout.split() if self.keeper.poll() is None else []:
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)


class Routes(BaseHTTPRequestHandler):
    def route(self, wanted):
        machine = self.server.machine
        name, _, action = self.path.removeprefix("/v1/sandboxes").lstrip("/").partition(":")
        if name == "healthz":
            return {}
        if not name:
            return machine.create(wanted).record()
        if action == "exec":
            return machine.sandboxes[name].exec(wanted)
        return getattr(machine.sandboxes[name], action or {"GET": "record", "DELETE": "delete"}[self.command])()

    def answer(self):
        wanted = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            status, reply = 200, self.route(wanted)
        except Exception as error:
            # The probe shows this, whereas the log is gone with its directory.
            status, reply = 400, {"error": {"code": "stand_in", "message": f"{error!r} {getattr(error, 'stderr', '')}"}}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer


def main(leaks, verb, *arguments):
    if verb == "key":
        print("key")
        return
    assert "probe-init" in Path("/proc/1/cmdline").read_text(), "these sandboxes are safe only on the probe's stage"
    server = ThreadingHTTPServer(("127.0.0.1", 0), Routes)
    server.machine = Machine(Path(arguments[arguments.index("--data-dir") + 1]), set(leaks.split()))
    server.machine.url_file.write_text(f"http://127.0.0.1:{server.server_port}")
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
