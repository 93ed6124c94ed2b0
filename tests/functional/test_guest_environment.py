"""What a program finds in a sandbox of the default image."""

import io
import re
import zipfile

from support.checks import output, python
from support.patience import patience

ADAPTER_TOOLS = "sh env cat mkdir dirname rm mktemp chmod chown id sort head sed find flock tar useradd".split()  # noqa: SIM905


def wheel():
    """A package with one command, so that pip needs no index."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("greet.py", "def main():\n    print('greetings')\n")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greet-1.0.dist-info/{name}", text)
    return buffer.getvalue()


def test_the_user_and_their_variables(sandbox):
    variables = dict(line.split("=", 1) for line in output(sandbox, ["env"]).splitlines())
    assert variables == variables | {"USER": "runtime", "LOGNAME": "runtime", "HOME": "/workspace", "LANG": "C.UTF-8"}
    assert variables["PATH"].startswith("/workspace/.local/bin:/usr/local/bin:/usr/bin:/bin")
    assert output(sandbox, "id -u; id -un; stat -c %U /workspace; umask").split() == [
        "1000",
        "runtime",
        "runtime",
        "0022",
    ]


def test_sudo_needs_no_password_and_prints_no_warning(sandbox):
    result = sandbox.exec("sudo -n id -u")
    assert (result.stdout, result.stderr, result.exit_code) == ("0\n", "", 0)


def test_sudo_can_add_a_user_and_become_them(sandbox):
    output(sandbox, "sudo useradd -m guest")
    assert (
        output(sandbox, "sudo -n -E -H -u guest sh -c 'echo $WORD $HOME'", env={"WORD": "kept"}) == "kept /home/guest"
    )


def test_root_can_install_a_debian_package(sandbox):
    control = "Package: probe\nVersion: 1\nArchitecture: all\nMaintainer: x <x@example.com>\nDescription: x\n"
    sandbox.files.write("/workspace/probe/DEBIAN/control", control)
    sandbox.files.write("/workspace/probe/usr/bin/probe", "#!/bin/sh\necho installed\n", mode=0o755)
    output(sandbox, "dpkg-deb --root-owner-group --build probe && sudo dpkg -i probe.deb")
    assert output(sandbox, "probe") == "installed"


def test_the_tools_that_the_sdks_adapters_run_are_there(sandbox):
    assert output(sandbox, f"for t in {' '.join(ADAPTER_TOOLS)} python; do type $t >/dev/null || echo $t; done") == ""
    assert output(sandbox, r"find /etc -maxdepth 1 -name passwd -printf '%f'") == "passwd"


def test_pip_installs_without_privilege(sandbox):
    sandbox.files.write("/tmp/greet-1.0-py3-none-any.whl", wheel())
    output(sandbox, "pip install --no-index /tmp/greet-1.0-py3-none-any.whl")
    assert output(sandbox, "command -v greet; greet").split() == ["/workspace/.local/bin/greet", "greetings"]


def test_pip_installs_into_a_venv(sandbox):
    sandbox.files.write("/tmp/greet-1.0-py3-none-any.whl", wheel())
    install = "python3 -m venv env && env/bin/pip install --no-index /tmp/greet-1.0-py3-none-any.whl"
    output(sandbox, install, timeout_ms=round(patience(100_000)))
    assert output(sandbox, "env/bin/greet") == "greetings"


def test_git(sandbox):
    commit = "git -c user.name=Test -c user.email=test@example.com commit -qm first"
    output(sandbox, f"git init -q one && cd one && echo text >file && git add file && {commit}")
    assert output(sandbox, "git clone -q one two && git -C two log --format=%s && cat two/file") == "first\ntext"


def test_curl_reaches_a_server_in_the_same_sandbox(sandbox):
    sandbox.files.write("/workspace/page", "served")
    sandbox.spawn(["python3", "-m", "http.server", "--bind", "127.0.0.1", "8000"])
    assert (
        output(sandbox, "curl -sf --retry 20 --retry-all-errors --retry-delay 1 http://localhost:8000/page") == "served"
    )


def test_python_can_use_threads_processes_and_shared_memory(sandbox):
    program = """
import concurrent.futures as futures
with futures.ProcessPoolExecutor(2) as processes, futures.ThreadPoolExecutor(2) as threads:
    print(sum(processes.map(abs, range(-10, 0))), sum(threads.map(abs, range(-10, 0))))
"""
    assert python(sandbox, program) == "55 55"


def test_the_usual_devices_and_scratch_space(sandbox):
    output(sandbox, "echo >/dev/null && head -c 1 /dev/zero /dev/urandom /dev/random >/dev/null && cat <(true)")
    assert output(sandbox, "stat -c %a /tmp /var/tmp /dev/shm").split() == ["1777"] * 3


def test_a_directory_of_the_image_can_be_renamed(sandbox):
    python(sandbox, "import os; os.rename('/etc/apt', '/etc/moved'); assert os.listdir('/etc/moved')", user="root")


def test_each_sandbox_has_its_own_machine_id_and_keeps_it(runtime):
    first, second = runtime.sandboxes.create(), runtime.sandboxes.create()
    identity = output(first, "cat /etc/machine-id")
    assert re.fullmatch("[0-9a-f]{32}", identity)
    assert output(second, "cat /etc/machine-id") != identity
    assert output(first.stop().restart(), "cat /etc/machine-id") == identity
