"""A real cluster: PostgreSQL, an S3 server and hosts, in network namespaces with no route out."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from support import host
from support.checks import eventually
from support.internet import enter
from support.server import CHECKOUT, Server

T = TypeVar("T")

# A range reserved for documentation.
DATABASE, OBJECTS, HOSTS = "198.51.100.1", "198.51.100.2", "198.51.100.{}"
API_PORT, PEER_PORT, S3_PORT = 7420, 7421, 8333
BUCKET = "stint"


class Namespace:
    """A network namespace, which lasts until `cleanup` is closed."""

    def __init__(self, cleanup: ExitStack) -> None:
        def make() -> int:
            enter(None)
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        with ThreadPoolExecutor(1) as thread:
            self.descriptor = thread.submit(make).result()
        cleanup.callback(os.close, self.descriptor)
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        self.prefix = ["nsenter", f"--net={self.path}"]
        self.ip("link set lo up")

    def ip(self, *commands: str) -> None:
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def call(self, work: Callable[[], T]) -> T:
        with ThreadPoolExecutor(1, initializer=enter, initargs=(self.descriptor,)) as thread:
            return thread.submit(work).result()

    def connect(self, address: str, port: int) -> socket.socket:
        return self.call(lambda: socket.create_connection((address, port), 5))


def pump(source: socket.socket, target: socket.socket) -> None:
    try:
        while data := source.recv(1 << 18):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for end in source, target:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Door:
    """A port on this loopback that leads to the API's port on a namespace's, since the SDK takes only loopback."""

    def __init__(self, inside: Namespace, cleanup: ExitStack) -> None:
        self.inside, self.listener = inside, cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        self.port: int = self.listener.getsockname()[1]
        cleanup.callback(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        enter(self.inside.descriptor)
        with suppress(OSError):
            while True:
                threading.Thread(target=self.carry, args=(self.listener.accept()[0],), daemon=True).start()

    def carry(self, outer: socket.socket) -> None:
        with outer, suppress(OSError), socket.create_connection(("127.0.0.1", API_PORT)) as inner:
            for end in outer, inner:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=pump, args=(inner, outer), daemon=True)
            back.start()
            pump(outer, inner)
            back.join()


class Postgres:
    def __init__(self, inside: Namespace, cleanup: ExitStack) -> None:
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        assert found, "PostgreSQL is missing: run `scripts/setup postgres`"
        self.inside, self.programs = inside, found[-1].parent
        # Its user cannot enter pytest's directories.
        self.home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stint-postgres-", dir="/var/tmp")))
        self.password = secrets.token_hex(12)
        (self.home / "password").write_text(self.password)
        certificate = f"-subj /CN=db -addext subjectAltName=IP:{DATABASE} -addext basicConstraints=critical,CA:FALSE"
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem {certificate}"
        subprocess.run(request.split(), cwd=self.home, check=True, capture_output=True)
        subprocess.run(["chown", "-R", "postgres:", self.home], check=True)
        self.run("initdb", "--auth-local=trust", "--username=stint", "--pwfile=password", "-E", "UTF8", "--no-sync")
        (self.home / "data/pg_hba.conf").write_text("local all all trust\nhostssl all all all scram-sha-256\n")
        with (self.home / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '{DATABASE}'\nunix_socket_directories = '{self.home}'\n")
            settings.write(f"ssl = on\nssl_cert_file = '{self.home}/cert.pem'\nssl_key_file = '{self.home}/key.pem'\n")
            settings.write("shared_preload_libraries = 'pg_stat_statements'\n")
        self.start()
        cleanup.callback(self.run, "pg_ctl", "stop", "--mode=immediate")

    def run(self, program: str, *arguments: str) -> None:
        as_its_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        argv = [*self.inside.prefix, *as_its_user, str(self.programs / program), *arguments, "-D", "data"]
        done = subprocess.run(argv, cwd=self.home, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
        assert done.returncode == 0, done

    def start(self) -> None:
        self.run("pg_ctl", "start", "--log=log")

    @contextmanager
    def crashed(self) -> Iterator[None]:
        self.run("pg_ctl", "stop", "--mode=immediate")
        try:
            yield
        finally:
            self.start()

    def query(self, sql: str, database: str = "postgres") -> list[str]:
        argv = [str(self.programs / "psql"), "-h", str(self.home), "-U", "stint", "-d", database, "-XAtc", sql]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.splitlines()

    def url(self, database: str) -> str:
        trust = f"sslmode=verify-full&sslrootcert={self.home}/cert.pem"
        return f"postgres://stint:{self.password}@{DATABASE}/{database}?{trust}"


class ObjectStore:
    """SeaweedFS, with one bucket that only its key may use."""

    def __init__(self, inside: Namespace, cleanup: ExitStack) -> None:
        installed = subprocess.run([CHECKOUT / "scripts/conda.sh", "seaweedfs"], check=True, stdout=subprocess.PIPE)
        self.inside = inside
        self.credentials = {"AWS_ACCESS_KEY_ID": "stint", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(12)}
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stint-objects-", dir="/var/tmp")))
        options = [f"-dir={directory}", f"-ip={OBJECTS}", f"-ip.bind={OBJECTS}", "-admin.ui=false", "-webdav=false"]
        # Its parts meet at fixed names in /tmp, where those of another worker's would answer.
        own_tmp = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /tmp && exec "$@"', "sh"]
        argv = [*inside.prefix, *own_tmp, f"{installed.stdout.decode().strip()}/weed", "mini", *options]
        with (directory / "log").open("wb") as log:
            env = {"PATH": os.environ["PATH"], **self.credentials}
            process = subprocess.Popen(argv, cwd=directory, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)

    def await_bucket(self) -> None:
        eventually(lambda: self.request("PUT", "").returncode == 0, "the object store to start", 180)

    def request(self, method: str, path: str, *options: str) -> subprocess.CompletedProcess[bytes]:
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(self.credentials.values())]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        argv = ["curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "60", "-X", method, *signing, *options]
        return subprocess.run(
            [*self.inside.prefix, *argv, f"http://{OBJECTS}:{S3_PORT}/{BUCKET}{path}"], capture_output=True
        )

    def has(self, name: str) -> bool:
        return self.request("GET", f"/{name}", "--range", "0-0").returncode == 0


class Services:
    """What clusters stand on. Each has a database and a prefix of its own."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.hub = Namespace(cleanup)
        addresses = (f"address add {address}/24 dev bridge" for address in (DATABASE, OBJECTS))
        # Without an address of its own a bridge takes its lowest port's, which changes as hosts come.
        self.hub.ip("link add name bridge address 02:00:00:00:00:01 type bridge", *addresses, "link set dev bridge up")
        self.objects = ObjectStore(self.hub, cleanup)
        self.postgres = Postgres(self.hub, cleanup)
        self.objects.await_bucket()
        self.numbers = iter(range(10, 250))


class Member(Server):
    """A server in a namespace of its own. It is a single machine until it is given a cluster's settings."""

    def __init__(self, cluster: "Cluster", name: str, **settings: Any) -> None:
        services, directory, number = cluster.services, cluster.directory / name, next(cluster.services.numbers)
        directory.mkdir()
        env = {"STINT_MIN_SECONDS": "1", "NO_PROXY": "*", "no_proxy": "*", **services.objects.credentials}
        super().__init__(cluster.binary, directory, cluster.boundary, env, listen=f"127.0.0.1:{API_PORT}", **settings)
        self.name, self.address, self.network = name, HOSTS.format(number), Namespace(cluster.cleanup)
        self.prefix, self.door = self.network.prefix, Door(self.network, cluster.cleanup)
        services.hub.ip(
            f"link add name host{number} type veth peer name eth0 netns {self.network.path}",
            f"link set dev host{number} master bridge up",
        )
        self.network.ip(f"address add {self.address}/24 dev eth0", "link set dev eth0 up")
        cluster.cleanup.callback(self.purge)

    def reach(self, url: str) -> str:
        return f"http://127.0.0.1:{self.door.port}"

    def purge(self) -> None:
        """Needs no database."""
        if self.pid("server"):
            self.kill("server")
        super().purge()

    def crash(self) -> None:
        """As a machine that goes down: its sandboxes end with it."""
        self.kill("server", "host")
        for parent in host.cgroup_parents(self.data_dir):
            if (parent / "cgroup.kill").exists():
                (parent / "cgroup.kill").write_text("1")

    @property
    def id(self) -> str:
        return str(json.loads((self.data_dir / "cluster.json").read_text())["host"])

    @property
    def pin(self) -> dict[str, str]:
        """The labels that ask for this host."""
        return {"stint.host": self.name}

    def sandboxes(self) -> dict[str, bool]:
        """By id, those that have processes here, and whether they run. This is the kernel's word."""
        found = {}
        for parent in host.cgroup_parents(self.data_dir):
            for events in parent.glob("sandbox-*/cgroup.events"):
                if "populated 1" in (text := host.read(events)):
                    found[events.parent.name.removeprefix("sandbox-")] = "frozen 0" in text
        return found


class Cluster:
    def __init__(self, services: Services, binary: Path, boundary: str, directory: Path, cleanup: ExitStack) -> None:
        self.services, self.binary, self.boundary = services, binary, boundary
        self.directory, self.cleanup, self.name = directory, cleanup, f"cluster_{secrets.token_hex(4)}"
        self.hosts: list[Member] = []
        self.key_file = directory / "cluster.key"
        self.key_file.write_text(f"v1:{b64encode(secrets.token_bytes(32)).decode()}\n")
        services.postgres.query(f"CREATE DATABASE {self.name}")

    def settings_for(self, member: Member) -> dict[str, object]:
        return {
            "database_url": self.services.postgres.url(self.name),
            "object_store_url": f"s3://{BUCKET}/{self.name}",
            "object_store_endpoint": f"http://{OBJECTS}:{S3_PORT}",
            "secret_key_file": self.key_file,
            "host_name": member.name,
            "preview_port": (self.hosts[0] if self.hosts else member).door.port,
        }

    def add(self, name: str, **settings: Any) -> Member:
        member = Member(self, name)
        member.settings |= self.settings_for(member) | settings
        self.hosts.append(member)
        member.start()
        return member

    def query(self, sql: str) -> list[str]:
        return self.services.postgres.query(sql, self.name)

    def states(self) -> dict[str, str]:
        return {it["name"]: it["state"] for it in json.loads(self.hosts[0].command("host", "ls", "--json").stdout)}

    def home_of(self, sandbox: Any) -> Member:
        [home] = [member for member in self.hosts if member.id == sandbox.refresh().info["placement"]]
        return home

    def objects_of(self, subject: str) -> list[str]:
        """Their names in the bucket."""
        return self.query(f"SELECT '{self.name}/' || object FROM parcels WHERE subject = '{subject}'")

    @contextmanager
    def cut_off(self, member: Member) -> Iterator[None]:
        """The database and the object store fall silent for this host. Its peers and clients still reach it."""
        self.services.hub.ip(f"route add blackhole {member.address}/32")
        try:
            yield
        finally:
            self.services.hub.ip(f"route del blackhole {member.address}/32")

    @contextmanager
    def without_object_store(self) -> Iterator[None]:
        with ExitStack() as routes:
            for member in self.hosts:
                member.network.ip(f"route add unreachable {OBJECTS}/32")
                routes.callback(member.network.ip, f"route del unreachable {OBJECTS}/32")
            yield

    def logs(self) -> str:
        def notable(member: Member) -> str:
            lines = [line for line in member.logs().splitlines() if " INFO " not in line]
            return "\n".join([f"--- {member.name}", *lines[-25:], ""])

        return "".join(map(notable, self.hosts))


def durable(sandbox: Any) -> Any:
    """Waits until a halted sandbox is in the object store."""
    eventually(lambda: sandbox.refresh().info["durable"], "the sandbox to reach the object store", 180)
    return sandbox
