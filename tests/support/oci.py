"""Small OCI images, assembled in memory, and registries on loopback to serve them."""

import gzip
import hashlib
import io
import json
import platform
import socket
import subprocess
import tarfile
import threading
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from support.checks import eventually

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
BUSYBOX = Path("/bin/busybox")
APPLETS = ["cat", "echo", "httpd", "id", "ls", "sh", "sleep", "stat", "wget"]


@dataclass
class Link:
    target: str
    hard: bool = False


def tar(files: Mapping[str, bytes | str | Link | None]) -> bytes:
    """`None` is a directory. Every file may be run."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            info, data = tarfile.TarInfo(name), b""
            info.mode = 0o755
            if content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, Link):
                info.type, info.linkname = tarfile.LNKTYPE if content.hard else tarfile.SYMTYPE, content.target
            else:
                data = content.encode() if isinstance(content, str) else content
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def busybox() -> bytes:
    """A layer with a shell, and no bash, Python or C library."""
    links = {f"bin/{name}": Link("busybox") for name in APPLETS}
    return tar({"bin/busybox": BUSYBOX.read_bytes(), **links})


def zstd(data: bytes) -> bytes:
    return subprocess.run(["zstd", "--stdout"], input=data, capture_output=True, check=True).stdout


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def describe(data: bytes, media_type: str) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


class Image:
    def __init__(self, *layers: bytes, architecture: str = ARCHITECTURE, **config: Any) -> None:
        self.layers, self.platform = layers, {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        self.config = json.dumps({**self.platform, "config": config, "rootfs": rootfs}).encode()
        described = {
            "config": describe(self.config, "application/vnd.oci.image.config.v1+json"),
            "layers": [describe(layer, "application/vnd.oci.image.layer.v1.tar") for layer in layers],
        }
        self.manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **described}).encode()
        self.blobs = {digest(blob): blob for blob in [self.config, *layers]}

    def oci_archive(self) -> bytes:
        blobs = {f"blobs/{digest(blob).replace(':', '/')}": blob for blob in [self.manifest, *self.blobs.values()]}
        return gzip.compress(tar({**blobs, "index.json": index([self])}), 1)

    def docker_archive(self) -> bytes:
        layers = {f"{number}/layer.tar": layer for number, layer in enumerate(self.layers)}
        manifest = json.dumps([{"Config": "config.json", "Layers": list(layers)}])
        return tar({**layers, "config.json": self.config, "manifest.json": manifest})


def index(images: Sequence[Image]) -> bytes:
    manifests = [{**describe(image.manifest, MANIFEST), "platform": image.platform} for image in images]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}).encode()


@dataclass
class Registry:
    host: str
    storage: Path

    def _send(self, method: str, url: str, data: bytes = b"", kind: str = "application/octet-stream") -> str:
        request = urllib.request.Request(url, data, {"Content-Type": kind}, method=method)
        with urllib.request.urlopen(request, timeout=30) as answer:
            return str(answer.headers["Location"])

    def push(self, name: str, *images: Image) -> str:
        """Several images go under one index. Returns the reference."""
        base = f"http://{self.host}/v2/{name}"
        for image in images:
            for key, blob in image.blobs.items():
                self._send("PUT", f"{self._send('POST', f'{base}/blobs/uploads/')}&digest={key}", blob)
            self._send("PUT", f"{base}/manifests/latest", image.manifest, MANIFEST)
        if len(images) > 1:
            self._send("PUT", f"{base}/manifests/latest", index(images), INDEX)
        return f"{self.host}/{name}"

    def blob_file(self, blob: bytes) -> Path:
        name = digest(blob).removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"


@contextmanager
def docker_registry(directory: Path, storage: Path, **settings: Any) -> Iterator[Registry]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    host = f"127.0.0.1:{address[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(storage)}}, "http": {"addr": host}}
    (directory / "config.yml").write_text(json.dumps({**config, **settings}))

    def listens() -> bool:
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    with (directory / "log").open("wb") as log:
        process = subprocess.Popen(["docker-registry", "serve", directory / "config.yml"], stdout=log, stderr=log)
    try:
        eventually(listens, "the registry to listen")
        yield Registry(host, storage)
    finally:
        process.kill()
        process.wait()


Answer = tuple[int, dict[str, str], bytes]


@contextmanager
def serving(answer: Callable[[str, str | None], Answer], address: str = "127.0.0.1") -> Iterator[str]:
    """A web server that answers by path and Authorization header. Gives its host and port."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            # A TLS greeting may hold no newline to end a request with.
            if self.connection.recv(1, socket.MSG_PEEK) == b"G":
                super().handle()

        def do_GET(self) -> None:
            status, headers, body = answer(self.path, self.headers["Authorization"])
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{address}:{server.server_port}"
        finally:
            server.shutdown()
