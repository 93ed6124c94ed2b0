"""Runs schemathesis against a real server, in a network with nothing but loopback.

Generated requests hold URLs and host names, which the server would otherwise look up and dial.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support import internet
from support.money import assert_balanced
from support.receivers import receiving
from support.server import CHECKOUT, Server
from support.standalone import prepare

POLICY = """\
max_sandboxes = 8
max_vcpu = 1
max_memory_mib = 1024
max_disk_mib = 512
max_stored_mib = 8192
allow_webhooks = true
allow_public_previews = true
"""
NEVER_SUCCEED = {
    # WebSockets
    "GET /v1/sandboxes/{sandbox}/terminal",
    "GET /v1/sandboxes/{sandbox}/tunnel",
    # Files are not traced, and a key cannot remove a budget.
    "GET /v1/sandboxes/{sandbox}/processes/{process}/files",
    "DELETE /v1/budgets/{budget}",
}


def run_schemathesis(server: Server, directory: Path, arguments: list[str]) -> int:
    (directory / "policy.toml").write_text(POLICY)
    key = server.create_key("schema", "--daily-limit", "5", "--policy", str(directory / "policy.toml"))
    program, config = CHECKOUT / "target/schema-venv/bin/st", Path(__file__).with_name("schemathesis.toml")
    command = [str(program), "--config-file", str(config), "run", f"{server.url}/openapi.json"]
    with receiving() as receiver:
        given = {"STINT_URL": server.url, "STINT_KEY": key, "RECEIVER_URL": receiver.url}
        env = {**os.environ, **given, "PYTHONPATH": str(CHECKOUT / "tests"), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.call([*command, *arguments], env=env, cwd=directory)


def never_reached(replies_file: Path) -> set[str]:
    """The operations that refused every request, and so were hardly tested."""
    replies = [json.loads(line) for line in replies_file.read_text().splitlines()]
    operations, classes = {name for name, _ in replies}, Counter(f"{status // 100}xx" for _, status in replies)
    reached = {name for name, status in replies if status < 300}
    print(
        f"{len(replies):,} requests to {len(operations)} operations, of which {len(reached)} succeeded at least once."
    )
    print("Replies:", ", ".join(f"{count:,} {name}" for name, count in sorted(classes.items())))
    return operations - reached - NEVER_SUCCEED


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test-schema", description=__doc__)
    arguments = parser.parse_known_args()[1]
    directory = Path(tempfile.mkdtemp(prefix="stint-schema-"))
    print(f"The logs are in {directory}, which stays if a check fails.", flush=True)
    server = Server(prepare(directory), directory, "container", network_reachable="127.0.0.1", min_seconds=1)
    internet.enter(None)
    internet.ip("link set lo up")
    try:
        failed = run_schemathesis(server.start(), directory, arguments)
        unreached = never_reached(directory / "replies.jsonl")
        assert not unreached, f"no request succeeded for {sorted(unreached)}"
        assert "panicked" not in server.logs()
        assert_balanced(server)
    finally:
        (directory / "all.log").write_text(server.logs())
        server.purge()
    if not failed:
        shutil.rmtree(directory)
    return failed


if __name__ == "__main__":
    sys.exit(main())
