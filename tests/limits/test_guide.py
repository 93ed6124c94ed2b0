"""Runs the examples of docs/limits.md in order, and compares what they print with what the guide shows."""

import re
import subprocess
import sys

from support.server import CHECKOUT

END = "--- end of example ---\n"


def test_every_example_of_the_guide_prints_what_it_shows(make_server, tmp_path):
    server = make_server(min_seconds=1)
    script, shown = ["set -eu"], []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", (CHECKOUT / "docs/limits.md").read_text(), re.M | re.S):
        if language == "text":
            shown[-1] = text
            continue
        command = {"sh": text, "python": f"'{sys.executable}' - <<'PYTHON'\n{text}PYTHON\n"}[language]
        script.append(f"{command}printf -- '{END}'")
        shown.append(None)

    env = {
        "PATH": f"{server.binary.parent}:{server.env['PATH']}",
        "STINT_DATA_DIR": str(server.data_dir),
        "RUNTIME_API_URL": server.url,
    }
    done = subprocess.run(["bash", "-c", "\n".join(script)], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(map(bool, shown)) >= 6
    for printed, expected in zip(done.stdout.split(END)[:-1], shown, strict=True):
        assert expected in (None, printed), printed
