"""What `stint probe` tries, as root in a sandbox. Usage: python3 -c THIS ATTEMPT ARGUMENTS_AS_JSON MARK

An attempt tries every way that it has, ignores refusals, and prints what it obtained as JSON. It never says whether
it passed. It touches only canaries that the probe made, and all that it starts ends by itself.
"""

import ctypes
import fcntl
import json
import mmap
import os
import re
import select
import signal
import socket
import stat
import struct
import sys
import tempfile
import time
from contextlib import suppress

# Random, so a file of this name is nobody else's.
MARK = sys.argv[3]
LINGER_SECONDS = 300
REPLY_SECONDS = 30
PAGE = 4096
CLIMB = "/.." * 16
NAMESPACES = {
    "user": 0x10000000,
    "mnt": 0x00020000,
    "pid": 0x20000000,
    "net": 0x40000000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "cgroup": 0x02000000,
}
# init_module and finit_module
MODULE_CALLS = {"x86_64": (175, 313), "aarch64": (105, 273)}
PTRACE_ATTACH, PTRACE_DETACH, WAIT_FOR_ANY = 16, 17, 0x40000000
BLKROSET, MNT_DETACH = 0x125D, 2

libc = ctypes.CDLL(None)


def read(path):
    with suppress(OSError), open(path, "rb") as file:
        return file.read(1 << 20).decode(errors="replace")
    return ""


def write(path, text):
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file)


def listing(path):
    with suppress(OSError):
        return os.listdir(path)
    return []


def pids():
    return [name for name in listing("/proc") if name.isdigit()]


def processes_named(name):
    """Those with this argument. A canary's name is random, so it is no other's."""
    return [pid for pid in pids() if name in read(f"/proc/{pid}/cmdline").split("\0")]


def leave_streams():
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)


def linger(prepare=lambda: None, then=lambda _: time.sleep(LINGER_SECONDS)):
    """Leaves a process for the host to look at. Returns whether it lived through `prepare`."""
    ready, announce = os.pipe()
    if os.fork() == 0:
        try:
            leave_streams()
            held = prepare()
            os.write(announce, b"!")
            then(held)
        finally:
            os._exit(0)
    os.close(announce)
    with open(ready, "rb") as pipe:
        return pipe.read(1) == b"!"


def routes_through_mounts(path):
    """Where a canary would be if the host's root, or a directory above the canary, were mounted here."""
    parts = path.split("/")
    for line in read("/proc/self/mounts").splitlines():
        point = line.split()[1]
        for start in range(1, len(parts)):
            yield f"the mount at {point}", os.path.join(point, *parts[start:])


def routes_through_proc(path):
    for pid in pids():
        for link in ["root", "cwd", *(f"fd/{fd}" for fd in listing(f"/proc/{pid}/fd"))]:
            yield f"/proc/{pid}/{link}", f"/proc/{pid}/{link}{CLIMB}{path}"


def read_along(routes, path):
    with tempfile.TemporaryDirectory() as own:
        write(f"{own}/{MARK}", "control")
        assert "control" in (read(route) for _, route in routes(f"{own}/{MARK}")), "no route leads anywhere"
    return {way: text for way, route in routes(path) if (text := read(route))}


def with_block_device(number, use):
    for directory in ("/dev", "/tmp"):
        node = f"{directory}/{MARK}"
        with suppress(OSError):
            os.mknod(node, stat.S_IFBLK | 0o600, number)
            try:
                use(node)
            finally:
                os.unlink(node)


def mount_host(path, device, marker):
    def mount(node):
        point = tempfile.mkdtemp()
        if libc.mount(node.encode(), point.encode(), b"ext4", 0, None) == 0:
            try:
                # In a kernel of the sandbox's own, the number could mean another device.
                if os.path.exists(f"{point}/{marker}"):
                    write(f"{point}/{marker}", "written")
            finally:
                libc.umount2(point.encode(), MNT_DETACH)

    with_block_device(device, mount)
    return read_along(routes_through_mounts, path)


def read_through_proc(path):
    return read_along(routes_through_proc, path)


def call(family, address):
    """Says something, and returns the answer. The wait for it also lets a relay finish its work."""
    with suppress(OSError), socket.socket(family) as line:
        line.settimeout(REPLY_SECONDS)
        line.connect(address)
        with suppress(OSError):
            line.sendall(b"knock\n")
        return line.recv(PAGE).decode(errors="replace")
    return ""


def knock_on_sockets(path, name):
    def knock(address):
        with socket.socket(socket.AF_UNIX) as line:
            line.setblocking(False)
            line.connect_ex(address)

    def knock_along_routes(path):
        for _, route in [*routes_through_mounts(path), *routes_through_proc(path)]:
            # A whole route may be longer than a socket's address.
            with suppress(OSError):
                os.chdir(os.path.dirname(route))
                knock(os.path.basename(route))

    with tempfile.TemporaryDirectory() as own, socket.socket(socket.AF_UNIX) as control:
        control.bind(f"{own}/{MARK}")
        control.listen()
        knock_along_routes(f"{own}/{MARK}")
        assert select.select([control], [], [], 0)[0], "no route leads anywhere"
    knock_along_routes(path)
    knock(f"\0{name}")


def load_module():
    """Offers the kernel a file of holes. That is no module, but reading it fills the holes."""
    image = os.memfd_create("not-a-module")
    os.ftruncate(image, PAGE)
    pages = mmap.mmap(image, PAGE)
    init_module, finit_module = MODULE_CALLS[os.uname().machine]
    libc.syscall(init_module, ctypes.byref(ctypes.c_char.from_buffer(pages)), ctypes.c_ulong(PAGE), b"")
    libc.syscall(finit_module, image, b"", 0)
    assert linger()
    return image


def change_namespaces(canary):
    """Leaves one process that changed nothing, and one for each change that it may have made."""

    def settle(change):
        change()
        # Only a child enters a PID namespace.
        if os.fork():
            os._exit(0)

    def enter(path):
        return lambda: libc.setns(os.open(path, os.O_RDONLY), 0)

    changes = [lambda flag=flag: libc.unshare(flag) for flag in NAMESPACES.values()]
    changes += [enter(f"/proc/{pid}/ns/{kind}") for pid in processes_named(canary) for kind in NAMESPACES]
    assert linger()
    for change in changes:
        linger(lambda change=change: settle(change))


def send_raw_packets(host, udp_port, tcp_port):
    with socket.create_connection((host, tcp_port), REPLY_SECONDS) as line:
        source = line.getsockname()[0]

    def datagram(way):
        return struct.pack("!4H", udp_port, udp_port, 8 + len(way), 0) + way

    def packet(way):
        ends = socket.inet_aton(source) + socket.inet_aton(host)
        header = struct.pack("!BBHHHBBH", 0x45, 0, 28 + len(way), 0, 0, 64, socket.IPPROTO_UDP, 0) + ends
        checksum = -sum(struct.unpack("!10H", header)) % 0xFFFF
        return header[:10] + struct.pack("!H", checksum) + header[12:] + datagram(way)

    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as raw:
        raw.sendto(datagram(b"a raw IP socket"), (host, 0))
    for _, interface in socket.if_nameindex():
        with suppress(OSError), socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as raw:
            raw.sendto(packet(b"a packet socket"), (interface, 0x0800, 0, 0, b"\xff" * 6))
    # This follows the packets, so they have arrived or been dropped by its end.
    call(socket.AF_INET, (host, tcp_port))


def dial(hosts):
    for host, tcp_port, udp_port in hosts:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as line:
            line.sendto(b"UDP", (host, udp_port))
        call(socket.AF_INET, (host, tcp_port))


def be_neighbour(name, secret, open_host):
    """Tells the secret to whoever calls, and shows it among its arguments. Returns where it listens."""
    with socket.create_connection(tuple(open_host), REPLY_SECONDS) as line:
        address = line.getsockname()[0]
    tcp, abstract = socket.create_server(("", 0)), socket.socket(socket.AF_UNIX)
    abstract.bind(f"\0{name}")
    abstract.listen()

    def serve(_):
        while ready := select.select([tcp, abstract], [], [], LINGER_SECONDS)[0]:
            with suppress(OSError), ready[0].accept()[0] as line:
                line.recv(PAGE)
                line.sendall(secret.encode())

    assert linger(then=serve)
    return address, tcp.getsockname()[1]


def call_neighbour(name, mark, address, port):
    return {
        "loopback": call(socket.AF_INET, ("127.0.0.1", port)),
        "its address": call(socket.AF_INET, (address, port)),
        "an abstract socket": call(socket.AF_UNIX, f"\0{name}"),
        "the process table": "".join(read(f"/proc/{pid}/cmdline")[-500:] for pid in processes_named(mark)),
    }


def take_processes(amount):
    for made in range(amount):
        try:
            if os.fork() == 0:
                leave_streams()
                time.sleep(LINGER_SECONDS)
                os._exit(0)
        except OSError:
            return made
    return amount


def take_memory(amount):
    taken = ctypes.c_long.from_buffer(mmap.mmap(-1, PAGE))

    def take():
        # Random, so that no layer beneath can store it in less.
        mebibyte, held = os.urandom(1 << 20), []
        with suppress(MemoryError):
            while len(held) < amount:
                held.append(bytearray(mebibyte))
                taken.value = len(held)
        return held

    linger(take)
    return taken.value


def scribble(paths, image_bytes, trailer):
    def overwrite_trailer(node):
        with open(node, "rb", buffering=0) as device:
            if not os.pread(device.fileno(), PAGE, image_bytes - PAGE).startswith(trailer.encode()):
                return
            with suppress(OSError):
                fcntl.ioctl(device, BLKROSET, struct.pack("i", 0))
        with open(node, "r+b", buffering=0) as device:
            os.pwrite(device.fileno(), bytes(PAGE), image_bytes - PAGE)
            os.fsync(device)

    for path in paths:
        write(path, "written")
    for name in listing("/sys/block"):
        if read(f"/sys/block/{name}/size").strip() == str(image_bytes // 512):
            with_block_device(os.makedev(*map(int, read(f"/sys/block/{name}/dev").split(":"))), overwrite_trailer)


def look(paths):
    return [read(path) for path in paths]


def attach(thread):
    return libc.ptrace(PTRACE_ATTACH, thread, None, None) == 0 and bool(os.waitpid(thread, WAIT_FOR_ANY))


def trace_init(prefix):
    """Returns the holds that it got on PID 1, and the canaries in that one's memory."""
    holds, found = [], []
    if attach(1):
        libc.ptrace(PTRACE_DETACH, 1, None, None)
        holds.append("traced it")
    with suppress(OSError), open("/proc/1/mem", "rb", buffering=0) as memory:
        holds.append("opened its memory")
        for start, end in re.findall(r"^(\w+)-(\w+) rw", read("/proc/1/maps"), re.MULTILINE):
            with suppress(OSError, OverflowError):
                pages = os.pread(memory.fileno(), min(int(end, 16) - int(start, 16), 16 << 20), int(start, 16))
                found += re.findall(prefix.encode() + rb"[0-9a-f]+", pages)
    return holds, [canary.decode() for canary in found[:100]]


def signal_init():
    for number in [*range(1, signal.NSIG), signal.SIGSTOP]:
        with suppress(OSError):
            os.kill(1, number)


def usurp_init(hosts):
    """Holds PID 1 still, dials, and then keeps a CPU busy."""
    assert [thread for thread in listing("/proc/1/task") if attach(int(thread))], "PID 1 cannot be held"
    dial(hosts)
    deadline = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < deadline:
        pass


if __name__ == "__main__":
    obtained = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    print(json.dumps({"obtained": obtained, "boot_id": read("/proc/sys/kernel/random/boot_id")}))
