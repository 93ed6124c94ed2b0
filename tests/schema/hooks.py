"""Runs inside schemathesis, and steers most of its requests towards things that exist and values that may pass.

The document gives formats and ranges in words, so requests left to themselves would nearly all be refused at once.
"""

import json
import re
from pathlib import Path
from random import Random
from typing import Any

import schemathesis

from schema import things
from schema.things import Things

STEERED = 0.8
PLAUSIBLE: dict[str, Any] = {
    **dict.fromkeys(["path", "from"], things.FILE),
    **dict.fromkeys(["ref", "name"], "app"),
    **dict.fromkeys(["retentionDays", "days", "count", "vcpu", "limit", "depth"], 1),
    **dict.fromkeys(["diskMiB", "memoryMiB", "sizeMiB"], 512),
    **dict.fromkeys(["seconds", "timeoutSeconds", "expiresInSeconds", "ttlSeconds", "cols", "rows"], 120),
    "by": "key",
    "command": "echo text",
    "cursor": 0,
    "cwd": things.DIRECTORY,
    "digests": [things.DIGEST],
    "dockerfile": things.DOCKERFILE,
    "hosts": ["example.com"],
    "label": "task",
    "mode": "644",
    "offset": 0,
    "password": "hidden",
    "port": things.PORT,
    "registry": "registry.example.com",
    "sha256": things.DIGEST,
    "since": "2020-01-01",
    "tag": "latest",
    "to": "/workspace/moved",
    "until": "2099-01-01",
    "url": things.RECEIVER_URL,
    "username": "robot",
    "value": "text",
}
# Fields that only pass together.
WHOLE_BODIES: dict[str, dict[str, Any]] = {
    "POST /v1/images/registries": {"registry": "registry.example.com", "username": "robot", "password": "hidden"},
    "POST /v1/sandboxes/{sandbox}/processes": {"command": "echo text"},
    "POST /v1/sandboxes/{sandbox}:resize": {"restart": True, "memoryMiB": 512},
    "POST /v1/volumes": {"sizeMiB": 64},
}
WHOLE = 0.25
ON_DIRECTORIES = re.compile(r"/files/(list|archive)|:mkdir")
# After a success of one of these, something is gone, has halted or counts towards a limit.
USES_UP = re.compile(
    r"^DELETE |^POST /v1/(sandboxes|images|volumes|webhooks)$|/(watches|contexts)$"
    r"|\{sandbox\}:(?!exec|extend|retention)"
    r"|:(delete|untag|commit|abort|signal|rename|remove|chmod|stop)$|^PUT .*(uploads|egress-secrets)"
)


class Steering:
    def __init__(self) -> None:
        self._chance = Random(1)
        self._label = ""
        self._things: Things | None = None

    def prepare(self, case: Any) -> None:
        operation = case.operation
        if self._things is None or operation.label != self._label:
            things.clear()
            self._label, self._things = operation.label, Things(operation.method, operation.path)
        if self._chance.random() < STEERED:
            self._steer(case, self._things)
        # A wrong method with a key that was used would be refused for the key.
        if case.headers and case.method.lower() != operation.method.lower():
            case.headers.pop("Idempotency-Key", None)
        # Stint reads a blank body as `{}`, and an empty value in a query as none. The document cannot say so.
        if isinstance(case.body, str | bytes) and case.media_type == "application/json" and not case.body.strip():
            case.body = b"["
        for name in [name for name, value in (case.query or {}).items() if value == ""]:
            case.query[name] = "-"

    def _steer(self, case: Any, own: Things) -> None:
        path = case.operation.path
        for parameter in re.findall(r"\{(\w+)\}", path):
            case.path_parameters[parameter] = own.get(parameter)
        if path == "/v1/images/resolve":
            own.get("image")
        # One that came again with another body would be refused.
        if case.headers and self._chance.random() < STEERED:
            case.headers.pop("Idempotency-Key", None)
        if case.media_type == "application/octet-stream" and self._chance.random() < STEERED:
            case.body = things.CONTENT
        if (whole := WHOLE_BODIES.get(case.operation.label)) and self._chance.random() < WHOLE:
            case.body = dict(whole)

        plausible = {**PLAUSIBLE, **({"path": things.DIRECTORY} if ON_DIRECTORIES.search(path) else {})}
        for fields in (case.query, case.body):
            for name in sorted(plausible.keys() & fields) if isinstance(fields, dict) else ():
                if type(fields[name]) is type(plausible[name]) and self._chance.random() < STEERED:
                    fields[name] = plausible[name]
        if case.query and "waitFor" in case.query:
            case.query["timeoutSeconds"] = 0

    def note(self, label: str, status: int) -> None:
        with Path("replies.jsonl").open("a") as replies:
            print(json.dumps([label, status]), file=replies)
        if status < 300 and not label.startswith("GET ") and USES_UP.search(label):
            self._things = None


steering = Steering()


def before_call(context: Any, case: Any, kwargs: Any) -> None:
    steering.prepare(case)


def after_call(context: Any, case: Any, response: Any) -> None:
    steering.note(case.operation.label, response.status_code)


schemathesis.hook(before_call)
schemathesis.hook(after_call)
