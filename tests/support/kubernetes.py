"""Helm, and a real Kubernetes API server on loopback. It has no nodes, so nothing that it accepts runs."""

import json
import socket
import ssl
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

from support.checks import eventually
from support.server import CHECKOUT

CHART = CHECKOUT / "deploy/chart"
FULL_VALUES = CHECKOUT / "tests/deploy/full-values.yaml"


def programs(*packages: str) -> Path:
    return Path(subprocess.check_output([CHECKOUT / "scripts/conda.sh", *packages], text=True).strip())


def helm(home: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    """With a home of its own, it knows none of the caller's clusters."""
    command = [str(programs("kubernetes-helm") / "helm"), *map(str, arguments)]
    return subprocess.run(command, env={"HOME": str(home)}, capture_output=True, text=True)


@dataclass
class Answer:
    status: int
    text: str
    warning: str | None


@dataclass
class ApiServer:
    port: int
    token: str
    certificate: Path

    def call(self, method: str, path: str, body: str | None = None) -> Answer:
        context = ssl.create_default_context(cafile=self.certificate)
        connection = HTTPSConnection("127.0.0.1", self.port, context=context, timeout=60)
        try:
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/yaml"}
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Answer(reply.status, reply.read().decode(), reply.getheader("Warning"))
        finally:
            connection.close()

    def create(self, manifest: dict[str, Any], text: str | None = None) -> Answer:
        """Unknown and repeated fields are errors. `text` is the manifest as it was written."""
        version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        kinds = manifest["kind"].lower() + ("es" if manifest["kind"].endswith("s") else "s")
        return self.call("POST", f"{path}/{kinds}?fieldValidation=Strict", text or json.dumps(manifest))


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def api_server(directory: Path) -> Iterator[ApiServer]:
    installed = programs("etcd", "kubernetes-server")
    port, *etcd_ports = free_ports(3)
    clients, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    api = ApiServer(port, uuid.uuid4().hex, directory / "cert.pem")
    (directory / "tokens").write_text(f"{api.token},test,test,system:masters\n")
    certify = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(certify.split(), cwd=directory, check=True, capture_output=True)
    commands = [
        f"etcd --data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}"
        f" --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}",
        f"kube-apiserver --etcd-servers {clients} --bind-address 127.0.0.1 --advertise-address 127.0.0.1"
        f" --secure-port {port} --endpoint-reconciler-type none --service-cluster-ip-range 192.0.2.0/24"
        " --tls-cert-file cert.pem --tls-private-key-file key.pem --token-auth-file tokens --authorization-mode RBAC"
        " --service-account-issuer https://example.com --service-account-key-file cert.pem"
        " --service-account-signing-key-file key.pem --allow-privileged",
    ]
    with ExitStack() as cleanup:
        log = cleanup.enter_context((directory / "log").open("wb"))
        processes = []
        for program, *arguments in map(str.split, commands):
            process = subprocess.Popen([installed / program, *arguments], cwd=directory, env={}, stdout=log, stderr=log)
            processes.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)

        def ready() -> bool:
            assert all(it.poll() is None for it in processes), (directory / "log").read_text()[-3000:]
            with suppress(OSError):
                return api.call("GET", "/readyz").status == 200
            return False

        eventually(ready, "kube-apiserver to start", 120)
        yield api
