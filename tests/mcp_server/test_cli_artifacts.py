"""`stint exec` and the files that a command writes under /workspace/output."""

import os
import pty
import subprocess

from support.mcp_client import environment


def test_exec_names_artifacts_to_a_terminal_and_adds_nothing_for_a_script(server, key, sandbox):
    script = "mkdir -p output; echo a,b >output/table.csv; echo done"
    command, env = [server.binary, "exec", "--no-stdin", sandbox.id, "sh", "-c", script], environment(server, key)
    piped = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, "done\n", "")

    with open((ends := pty.openpty())[0], "rb", buffering=0) as screen:
        assert subprocess.check_output(command, env=env, stderr=ends[1]) == b"done\n"
        os.close(ends[1])
        assert b'wrote "/workspace/output/table.csv" (text/csv, 4 bytes)' in screen.read(4096)
