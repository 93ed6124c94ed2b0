"""Sandboxes and servers as the host's kernel sees them."""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from support.checks import output


def read(path: Path | str) -> str:
    """The text of a kernel file, or nothing if its subject is gone."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def link(path: Path | str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def listing(path: Path | str) -> list[str]:
    with suppress(OSError):
        return os.listdir(path)
    return []


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def fields(text: str) -> dict[str, str]:
    """Parses lines of `name: value`, as in /proc/PID/status."""
    return {name: value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}


def status(pid: int) -> dict[str, str]:
    return fields(read(f"/proc/{pid}/status"))


def is_alive(pid: int) -> bool:
    """Whether any thread is left. A process holds its locks and ports until the last one ends."""
    found = status(pid)
    return bool(found) and not (found["State"][0] in "ZX" and int(found["Threads"]) <= 1)


def descriptors(pid: int) -> list[str]:
    return [link(f"/proc/{pid}/fd/{fd}") for fd in listing(f"/proc/{pid}/fd")]


def peak_memory(pid: int) -> int:
    """The most bytes that a process has had resident."""
    return int(status(pid)["VmHWM"].split()[0]) * 1024


def members(sandbox: Any) -> list[int]:
    """The host's processes in a sandbox's cgroup."""
    return [pid for pid in pids() if f"/sandbox-{sandbox.id}" in read(f"/proc/{pid}/cgroup")]


def init_pid(sandbox: Any) -> int:
    """The host's process with which a sandbox ends: a container's PID 1, gVisor's kernel, or QEMU."""
    if sandbox.info["boundary"] != "container":
        # gVisor's other processes, a file server and a stub for each address space, are far smaller.
        return max(members(sandbox), key=lambda pid: int(status(pid).get("VmRSS", "0").split()[0]))
    namespace = output(sandbox, ["readlink", "/proc/self/ns/pid"])
    [pid] = [
        pid
        for pid in pids()
        if link(f"/proc/{pid}/ns/pid") == namespace and status(pid).get("NSpid", "").endswith("\t1")
    ]
    return pid


def cgroups(pid: int | str) -> dict[str, Path]:
    """A process's cgroup directory for each v1 controller, and under "" for the v2 tree."""
    mounts = [line.split() for line in read("/proc/self/mounts").splitlines()]
    found = {}
    for line in read(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            for _, point, kind, options, *_ in mounts:
                if (kind == "cgroup" and controller in options.split(",")) or (kind == "cgroup2" and not controller):
                    found[controller] = Path(point + path)
    return found


def cgroup_parents(data_dir: Path) -> list[Path]:
    """The cgroups that hold a data directory's sandboxes."""
    found = data_dir.stat()
    paths = map(Path, re.findall(r'"(/[^"]*)"', read(data_dir / "cgroups.json")))
    return [path for path in paths if path.name == f"stint-{found.st_dev:x}-{found.st_ino:x}"]


def cpu_counters(pid: int) -> dict[str, int]:
    """What `cpu.stat` says about the cgroup of a process: its use, and how often it was throttled."""
    directories = cgroups(pid)
    text = "".join(read(directories[name] / "cpu.stat") for name in ("", "cpu") if name in directories)
    return {name: int(value) for name, value in map(str.split, text.splitlines())}


def cpu_quota(pid: int) -> tuple[int, int]:
    """How many microseconds a process's cgroup may run, and in a period of how many."""
    directories = cgroups(pid)
    if "cpu" in directories:
        quota, period = (read(directories["cpu"] / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    else:
        quota, period = read(directories[""] / "cpu.max").split()
    return int(quota), int(period)


def favour_server_of(pid: int) -> None:
    """Gives the cgroup that holds a server's sandboxes the greatest weight in the scheduler."""
    directories = cgroups(pid)
    if "cpu" in directories:
        (directories["cpu"].parent / "cpu.shares").write_text("262144")
    else:
        (directories[""].parent / "cpu.weight").write_text("10000")


def loop_device_labels() -> list[str]:
    """The name that each bound loop device was given."""
    get_status, status_bytes, name = 0x4C05, 232, slice(56, 120)  # LOOP_GET_STATUS64 and its struct loop_info64
    labels = []
    for device in os.listdir("/sys/block"):
        if os.path.exists(f"/sys/block/{device}/loop"):
            with suppress(OSError), open(f"/dev/{device}", "rb", buffering=0) as node:
                labels.append(fcntl.ioctl(node, get_status, bytes(status_bytes))[name].rstrip(b"\0").decode("latin-1"))
    return labels
