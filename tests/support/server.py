"""A real `stint serve` on a data directory of its own, and the ways to break it."""

import os
import signal
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from withruntime import AsyncRuntime, Runtime

from support import host
from support.checks import eventually
from support.http import Http
from support.patience import patience

Role = Literal["server", "host"]

# The first server on a machine builds the base image.
START_SECONDS = 900
CHECKOUT = Path(__file__).parents[2]


def binary_under_test() -> Path:
    path = Path(os.environ.get("STINT_BIN", CHECKOUT / "target/debug/stint")).resolve()
    assert path.exists(), f"{path} is missing: run `cargo build`, or set STINT_BIN"
    return path


class Server:
    """`settings` are flags of `stint serve`, with underscores for dashes. They may change between starts."""

    def __init__(
        self, binary: Path, directory: Path, boundary: str, env: Mapping[str, str] | None = None, **settings: object
    ) -> None:
        self.binary = binary
        self.boundary = boundary
        self.data_dir = directory / "data"
        self.log_file = directory / "server.log"
        self.settings = {"listen": "127.0.0.1:0", "boundary": boundary, **settings}
        self.env = {**os.environ, **(env or {})}
        self.url = ""
        # What its commands are run through.
        self.prefix: list[str] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._key: str | None = None

    def start(self, *flags: str) -> "Server":
        """Returns once sandboxes can be created. Every later start uses the port of the first."""
        assert self.pid("server") is None, "the server is already running"
        url_file = self.data_dir / "run" / "url"
        url_file.unlink(missing_ok=True)
        with self.log_file.open("ab") as log:
            self._process = process = subprocess.Popen(
                self.serve_command(*flags), env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def ready() -> bool:
            alive = process.poll() is None or (process.returncode == 0 and "--detach" in flags)
            assert alive, f"the server exited with {process.returncode}:\n{self.logs()}"
            own_url = url_file.read_text().strip() if url_file.exists() else ""
            if own_url:
                self.settings["listen"] = urlsplit(own_url).netloc
            self.url = own_url and self.reach(own_url)
            return bool(self.url) and self.healthy()

        eventually(ready, "the server to start", START_SECONDS)
        return self

    def reach(self, url: str) -> str:
        """Where the tests reach a server that has this URL."""
        return url

    def serve_command(self, *flags: str) -> list[str]:
        argv = [*self.prefix, str(self.binary), "serve", "--data-dir", str(self.data_dir), *flags]
        for name, value in self.settings.items():
            argv += [f"--{name.replace('_', '-')}", str(value).lower() if isinstance(value, bool) else str(value)]
        return argv

    def healthy(self) -> bool:
        try:
            return Http(self.url).get("/healthz").status == 200
        except OSError:
            return False

    def pid(self, role: Role) -> int | None:
        """The process that holds the role's lock file, if one does."""
        try:
            text = (self.data_dir / f"{role}.lock").read_text().strip()
        except FileNotFoundError:
            return None
        # Trying the lock itself could make a process that is starting find it taken.
        holds = text.isdigit() and str(self.data_dir / f"{role}.lock") in host.descriptors(int(text))
        return int(text) if holds else None

    def live_pid(self, role: Role) -> int:
        pid = eventually(lambda: self.pid(role), f"the {role} process")
        assert pid is not None
        return pid

    def kill(self, *roles: Role, sig: signal.Signals = signal.SIGKILL) -> None:
        """Ends these processes, and waits until they are gone."""
        pids = [self.live_pid(role) for role in roles]
        if len(pids) > 1:
            # Neither gets the chance to restart the other.
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
        for pid in pids:
            os.kill(pid, sig)
        eventually(lambda: not any(map(host.is_alive, pids)), f"the end of {roles}")
        if self._process:
            self._process.poll()

    def stop(self) -> None:
        """Ends the server in good order. Its host process and sandboxes run on."""
        self.kill("server", sig=signal.SIGTERM)

    def restart(self) -> None:
        """`kill -9`, then a start."""
        self.kill("server")
        self.start()

    @contextmanager
    def suspended(self, role: Role) -> Iterator[None]:
        """Holds a process with SIGSTOP."""
        pid = self.live_pid(role)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def command(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a `stint` command on this data directory."""
        done = subprocess.run(
            [*self.prefix, self.binary, *arguments, "--data-dir", self.data_dir],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=patience(120),
        )
        assert not check or done.returncode == 0, done
        return done

    def purge(self) -> None:
        """Ends and removes everything, whatever state a test left."""
        if self.pid("server") and self.command("down", check=False).returncode != 0 and self.pid("server"):
            self.kill("server")
        if self._process:
            self._process.kill()
            self._process.wait()
        if (self.data_dir / "stint.db").exists():
            self.command("purge", "--yes")

    def create_key(self, name: str | None = None, *flags: str, account: str | None = None) -> str:
        """A new key, in an account of its own unless one is named."""
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        return self.command("key", "create", name, "--account", account or name, *flags).stdout.strip()

    @property
    def key(self) -> str:
        """The key that the clients below use unless given another."""
        self._key = self._key or self.create_key()
        return self._key

    def client(self, key: str | None = None, **options: Any) -> Runtime:
        """The real SDK. It retries nothing unless asked, so that a passing fault fails a test."""
        return Runtime(key or self.key, self._origin(), **{"max_retries": 0, "wait_for_capacity": 0, **options})

    def async_client(self, key: str | None = None) -> AsyncRuntime:
        return AsyncRuntime(key or self.key, self._origin(), max_retries=0, wait_for_capacity=0)

    def http(self, key: str | None = None) -> Http:
        return Http(self._origin(), key or self.key)

    def logs(self) -> str:
        files = [self.log_file, *sorted(self.data_dir.glob("*.log"))]
        return "".join(file.read_text(errors="replace") for file in files if file.exists())

    def _origin(self) -> str:
        # Without a URL the SDK would call its vendor.
        assert self.url, "the server has not been started"
        return self.url
