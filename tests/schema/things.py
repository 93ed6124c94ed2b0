"""Real things for a path to name, so that requests get past 404. Each is made when it is first asked for."""

import hashlib
import io
import os
import tarfile
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from support.http import Http

API = Http(os.environ["STINT_URL"], os.environ["STINT_KEY"])
RECEIVER_URL = os.environ["RECEIVER_URL"]
FILE, DIRECTORY, PORT = "/workspace/own/file", "/workspace/own", 3000
DOCKERFILE = "FROM scratch\nENV A=b"


def archive() -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("file"))
    return packed.getvalue()


CONTENT = archive()
DIGEST = hashlib.sha256(CONTENT).hexdigest()


def post(path: str, /, **body: Any) -> Any:
    return API.post(path, body).ok()


def clear() -> None:
    """Deletes all that the key has."""
    for sandbox in API.get("/v1/sandboxes", includeStopped="true").ok()["data"]:
        API.request("DELETE", f"/v1/sandboxes/{sandbox['id']}").ok()
    for kind in ("images", "snapshots", "volumes", "webhooks"):
        for item in API.get(f"/v1/{kind}").ok()["data"]:
            # That of a build may have gone with it.
            API.post(f"/v1/{kind}/{item['id']}:delete")
    for secret in API.get("/v1/egress-secrets").ok()["secrets"]:
        API.request("DELETE", f"/v1/egress-secrets/{secret['name']}").ok()


class Things:
    """For one operation. Each method is named after a parameter of paths."""

    def __init__(self, method: str, path: str) -> None:
        self._method, self._path = method.upper(), path
        self._made: dict[str, str] = {}

    def get(self, parameter: str) -> str:
        if parameter not in self._made:
            make: Callable[[], str] = getattr(self, parameter)
            self._made[parameter] = make()
        return self._made[parameter]

    def _inside(self, suffix: str) -> str:
        return f"/v1/sandboxes/{self.get('sandbox')}{suffix}"

    def sandbox(self) -> str:
        has_desktop = "/desktop" in self._path
        made: str = post("/v1/sandboxes", image="desktop" if has_desktop else "base", timeoutSeconds=3600)["id"]
        own = f"/v1/sandboxes/{made}"
        API.put(f"{own}/files/content", CONTENT, path=FILE).ok()
        if has_desktop and not self._path.endswith(":start"):
            post(f"{own}/desktop:start", width=640, height=480)
        if halt := {"wake": "pause", "restart": "stop"}.get(self._path.partition("{sandbox}:")[2]):
            post(f"{own}:{halt}")
        return made

    def process(self) -> str:
        """One whose output is read has ended, so that no read waits."""
        body: dict[str, Any] = (
            {"command": r"printf 'text\377'"} if self._method == "GET" else {"command": "cat", "pty": {}}
        )
        return str(post(self._inside("/processes"), **body)["id"])

    def watch(self) -> str:
        """Likewise."""
        made: str = post(self._inside("/files/watches"), path=DIRECTORY)["id"]
        if self._method == "GET":
            API.put(self._inside("/files/content"), b"changed", path=FILE).ok()
            API.request("DELETE", self._inside(f"/files/watches/{made}")).ok()
        return made

    def upload(self) -> str:
        if "/archive/" in self._path:
            uploads, body = self._inside("/files/archive/uploads"), {"path": DIRECTORY, "gzip": False}
        else:
            uploads, body = self._inside("/uploads"), {"path": FILE, "size": len(CONTENT), "sha256": DIGEST}
        made: str = post(uploads, **body)["uploadId"]
        if self._method == "POST":
            API.put(f"{uploads}/{made}", CONTENT, offset=0).ok()
        return made

    def context(self) -> str:
        return str(post(self._inside("/interpreter/contexts"), language="python")["id"])

    def file(self) -> str:
        code = "display({'text/html': 'x' * 2_000_000}, raw=True)"
        [result] = post(self._inside("/interpreter:run"), context=self.get("context"), code=code)["results"]
        return os.path.basename(str(result["refs"]["text/html"]["path"]))

    def port(self) -> str:
        return str(post(self._inside("/previews"), port=PORT)["port"])

    def token(self) -> str:
        url: str = post(self._inside("/files:link"), path=FILE, method=self._method)["url"]
        return urlsplit(url).path.split("/")[2]

    def name(self) -> str:
        API.request("PUT", "/v1/egress-secrets/TOKEN", {"value": "hidden", "hosts": ["example.com"]}).ok()
        return "TOKEN"

    def snapshot(self) -> str:
        return str(post(self._inside(":snapshot"), mode="disk")["id"])

    def volume(self) -> str:
        return str(post("/v1/volumes", sizeMiB=64)["id"])

    def image(self) -> str:
        made: str = post("/v1/images", name="app", dockerfile=DOCKERFILE, build={"diskMiB": 256})["id"]
        for _ in range(600):
            if (image := API.get(f"/v1/images/{made}").ok())["state"] not in ("queued", "building"):
                break
            time.sleep(0.1)
        assert image["state"] == "ready", image
        return made

    def digest(self) -> str:
        return DIGEST

    def budget(self) -> str:
        return str(post("/v1/budgets", label="task", value="own", limitMicros=1)["id"])

    def webhook(self) -> str:
        return str(post("/v1/webhooks", url=RECEIVER_URL)["id"])

    def delivery(self) -> str:
        return str(post(f"/v1/webhooks/{self.get('webhook')}:test")["id"])
