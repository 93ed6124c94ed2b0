import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.patience import patience
from support.server import CHECKOUT

TSC = CHECKOUT / "node_modules/.bin/tsc"


def run(*argv, cwd, **env):
    """The output of a program that must succeed."""
    done = subprocess.run(
        argv,
        cwd=cwd,
        env={**os.environ, **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=patience(280),
    )
    if done.returncode != 0:
        pytest.fail(f"{argv} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}", pytrace=False)
    return done.stdout


@pytest.fixture(scope="session", name="run")
def run_fixture():
    return run


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder that was empty, with the packed SDK installed, and the examples and the suite compiled."""
    assert TSC.exists(), "the npm workspace is not installed: run `npm ci`"
    root = tmp_path_factory.mktemp("sdk")
    npm = {"npm_config_cache": str(root / "cache"), "npm_config_offline": "true", "npm_config_update_notifier": "false"}

    # A copy, so that the build leaves nothing of root's in the checkout.
    source = root / "checkout/sdk/typescript"
    shutil.copytree(CHECKOUT / "sdk/typescript", source, ignore=shutil.ignore_patterns("dist", "node_modules"))
    shutil.copy(CHECKOUT / "tsconfig.base.json", root / "checkout")
    (root / "checkout/node_modules").symlink_to(CHECKOUT / "node_modules")
    package = source / run("npm", "pack", "--silent", cwd=source, **npm).strip()

    folder = root / "project"
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--no-audit", "--no-fund", package, cwd=folder, **npm)
    shutil.copytree(CHECKOUT / "examples/typescript", folder / "examples")
    [first_program] = re.findall(r"```ts\n(.*?)```", (CHECKOUT / "docs/typescript.md").read_text(), re.DOTALL)
    (folder / "examples/manual.ts").write_text(first_program)
    shutil.copytree(Path(__file__).parent / "suite", folder / "suite")

    # The package's declarations are checked too, in a project that has no types for Node.
    options = {"module": "nodenext", "target": "es2022", "strict": True, "types": [], "skipDefaultLibCheck": True}
    (folder / "examples/tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    run(TSC, "--project", "examples", cwd=folder)
    # `npm run typecheck` checks these.
    (folder / "suite/tsconfig.json").write_text(json.dumps({"compilerOptions": {**options, "noCheck": True}}))
    run(TSC, "--project", "suite", cwd=folder)
    return folder
