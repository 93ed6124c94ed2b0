"""A process that knows something which is in no file, to show that memory survived."""

import secrets
from typing import Any

from support.checks import output

PROGRAM = "mkfifo ask answer; while read -r _ <ask; do echo $TOKEN >answer; done"


def start_witness(sandbox: Any) -> str:
    token = secrets.token_hex(8)
    sandbox.spawn(PROGRAM, env={"TOKEN": token})
    output(sandbox, "until [ -p answer ]; do sleep .02; done")
    return token


def recalled(sandbox: Any) -> str:
    return output(sandbox, "echo >ask; cat answer")
