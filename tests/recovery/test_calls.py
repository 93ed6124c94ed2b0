"""Calls to a guest whose connections break under them. On gVisor and microVMs, they pass through the host process."""

from contextlib import closing

import pytest

from support.checks import output, python, until_file


@pytest.mark.parametrize("upset", ["host process killed", "snapshot"])
def test_a_stream_and_a_terminal_carry_on(own_server, upset):
    sandbox = own_server.client().sandboxes.create()
    stream = sandbox.exec_stream(f"echo first; {until_file('go')}; echo second")
    next(event for event in stream if event.get("data"))
    with closing(sandbox.terminal(command=f"{until_file('go')}; echo ready; read -r word; echo got-$word")) as terminal:
        own_server.kill("host") if upset == "host process killed" else sandbox.snapshot()
        output(sandbox, "touch go")
        assert "".join(event.get("data", "") for event in stream) == "second\n"
        assert b"ready" in terminal.recv()
        terminal.write("typed\n")
        assert b"got-typed" in b"".join(iter(terminal.recv, None))


HELLO_FROM = r"""
import socket, sys
for source in sys.argv[1:]:
    with socket.socket() as caller:
        caller.settimeout(60)
        try:
            caller.bind((source, 0))
        except OSError:
            print("unbound")
            continue
        caller.connect(("198.19.255.2", 1))
        try:
            caller.sendall(b'\0\0\0\0\7"hello"')
            print("answered" if caller.recv(100) else "dropped")
        except ConnectionError:
            print("dropped")
"""


@pytest.mark.only_on("gvisor", "microvm", reason="a container's guest has no control port")
def test_the_control_port_answers_the_host_and_nobody_inside(sandbox):
    # That this runs at all is a call from the host.
    verdicts = python(sandbox, HELLO_FROM, "0.0.0.0", "127.0.0.1", "198.19.255.1")
    assert verdicts.split() == ["dropped", "dropped", "unbound"]
