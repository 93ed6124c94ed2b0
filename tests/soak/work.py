"""Turns that work inside a sandbox."""

import io
import tarfile
from contextlib import closing
from urllib.parse import urlsplit

from soak.outages import Cut, uncut
from soak.rig import Turn
from support import mcp_client
from support.checks import KIB, MIB, eventually, output, until_file
from support.desktop import picture
from support.http import Http


def lifecycle(turn: Turn) -> None:
    assert output(turn.sandbox(), ["echo", turn.word]) == turn.word


def commands(turn: Turn) -> None:
    sandbox = turn.sandbox()
    for number in range(10):
        first, again = (sandbox.exec("echo >>runs; wc -l <runs", idempotency_key=f"{turn.word}-{number}") for _ in "12")
        assert first.stdout == again.stdout == f"{number + 1}\n", (first, again)
        assert again.replayed


def streams(turn: Turn) -> None:
    events = list(turn.sandbox().exec_stream("for i in $(seq 20); do seq -f $i.%g.é 500; sleep .02; done; exit 3"))
    expected = [f"{batch}.{line}.é" for batch in range(1, 21) for line in range(1, 501)]
    assert "".join(event.get("data", "") for event in events).split() == expected
    assert events[-1]["exitCode"] == 3, events[-1]


def processes(turn: Turn) -> None:
    sandbox = turn.sandbox()
    reader, sleeper = sandbox.spawn("cat", stdin="pipe"), sandbox.spawn("exec sleep 600")
    for number in range(5):
        reader.write(f"{number}\n", eof=number == 4)
    assert reader.wait().stdout == "0\n1\n2\n3\n4\n"
    sleeper.kill()
    assert sleeper.wait().exit_code == -15


def terminals(turn: Turn) -> None:
    sandbox = turn.sandbox()

    def converse() -> bytes:
        with closing(sandbox.terminal(command="read -t 20 -r word; echo got-$word")) as terminal:
            terminal.write(f"{turn.word}\n")
            seen = b"".join(iter(terminal.recv, None))
            if terminal.exit_code is None:
                raise Cut(seen)
            return seen

    assert f"got-{turn.word}".encode() in turn.outlast(converse, "terminal_refused")


def files(turn: Turn) -> None:
    api = turn.sandbox().files
    contents = {"small": turn.chance.randbytes(KIB), "chunked": turn.chance.randbytes(3 * MIB)}

    def write() -> None:
        for name, data in contents.items():
            api.write(f"/workspace/own/{name}", data)

    # A commit is repeated if the server dies before it has recorded it, and then finds no upload.
    turn.outlast(write, "transfer_not_found")
    assert {entry["name"] for entry in api.list("/workspace/own")} == set(contents)
    assert turn.outlast(lambda: api.read("/workspace/own/chunked"), "download_incomplete") == contents["chunked"]
    with tarfile.open(fileobj=io.BytesIO(turn.outlast(lambda: api.archive("/workspace/own", gzip=False)))) as packed:
        assert {member.name: member.size for member in packed} == {name: len(it) for name, it in contents.items()}


def links(turn: Turn) -> None:
    sandbox, data, anyone = turn.sandbox(), turn.chance.randbytes(200 * KIB), Http(turn.rig.server.url)
    upload = urlsplit(sandbox.files.upload_url("/workspace/in")["url"]).path
    turn.outlast(lambda: uncut(anyone.put(upload, data))).ok()
    *_, end = sandbox.exec_stream("mkdir output; cp in output/copy")
    [artifact] = end["artifacts"]
    assert turn.outlast(lambda: uncut(anyone.get(urlsplit(artifact["url"]).path))).body == data


def watches(turn: Turn) -> None:
    sandbox = turn.sandbox()
    watch = sandbox.files.watch("/workspace")
    output(sandbox, ["mkdir", turn.word])
    [event] = eventually(lambda: watch.get_new_events(1000), "a change", 120)
    assert (event["type"], event["path"]) == ("create", f"/workspace/{turn.word}")
    watch.stop()


def interpreter(turn: Turn) -> None:
    cells = {"python": "n = globals().get('n', 0) + 1; print(n)", "bash": "n=$((n + 1)); echo $n"}
    sandbox, (language, count) = turn.sandbox(), turn.chance.choice(list(cells.items()))
    for number in range(1, 4):
        execution = sandbox.interpreter.run(count, language=language)
        assert (execution["status"], execution["stdout"]) == ("ok", f"{number}\n"), execution


def mcp(turn: Turn) -> None:
    turn.use_new_key()
    http = turn.rig.server.http(turn.key)
    call = mcp_client.message("tools/call", {"name": "run_command", "arguments": {"command": f"echo {turn.word}"}})

    def converse() -> str:
        session = mcp_client.post(http, mcp_client.message("initialize", mcp_client.INITIALIZE)).headers
        in_session = session["Mcp-Session-Id"]
        mcp_client.post(http, {"jsonrpc": "2.0", "method": "notifications/initialized"}, in_session)
        reply = mcp_client.post(http, call, in_session)
        # A session ends with its server.
        if reply.status == 404 or (result := mcp_client.result_of(reply))["isError"]:
            raise Cut(reply.body)
        http.request("DELETE", "/mcp", headers={"Mcp-Session-Id": in_session})
        return str(result["content"][0]["text"])

    try:
        assert turn.outlast(converse).strip() == turn.word
    finally:
        turn.runtime.sandboxes.delete_all(labels={"stint": "mcp"})


def desktop(turn: Turn) -> None:
    sandbox = turn.sandbox(image="desktop", memory_mib=1024, network={"internet": False})
    sandbox.desktop.start(width=800, height=600)
    sandbox.desktop.launch(["touch", "/tmp/launched"])
    output(sandbox, until_file("/tmp/launched"))
    assert picture(turn.outlast(sandbox.desktop.screenshot)).size == (800, 600)
