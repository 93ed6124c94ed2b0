"""The SDK's asyncio client, which has an HTTP and WebSocket implementation of its own."""

import asyncio
import random

import pytest

from support.checks import MIB, commands, eventually, refused


@pytest.fixture
def drive(server, key):
    """Runs a coroutine function with an async client and a new sandbox."""

    async def session(scenario):
        async with server.async_client(key) as runtime, await runtime.sandboxes.create() as sandbox:
            await scenario(runtime, sandbox)

    return lambda scenario: asyncio.run(session(scenario))


def test_lifecycle(drive):
    async def scenario(runtime, sandbox):
        await sandbox.exec("echo kept >file", check=True)
        for verb, state in [("pause", "paused"), ("wake", "running"), ("stop", "stopped"), ("restart", "running")]:
            assert (await getattr(sandbox, verb)()).state == state
        assert await sandbox.files.read_text("/workspace/file") == "kept\n"
        assert [listed.id async for listed in await runtime.sandboxes.list()] == [sandbox.id]
        await sandbox.delete()
        with refused(404, "not_found"):
            await sandbox.exec("true")

    drive(scenario)


def test_many_sandboxes_at_once(drive):
    async def square(runtime, n):
        async with await runtime.sandboxes.create(env={"N": str(n)}) as sandbox:
            return int((await sandbox.exec("echo $((N * N))")).stdout)

    async def scenario(runtime, _):
        assert await asyncio.gather(*(square(runtime, n) for n in range(32))) == [n * n for n in range(32)]

    drive(scenario)


def test_streams_processes_and_terminals(drive):
    async def scenario(_, sandbox):
        chunks = []
        await sandbox.exec("seq 100000", on_stdout=chunks.append, check=True)
        assert "".join(chunks).split() == [str(n) for n in range(1, 100_001)]

        process = await sandbox.spawn("tr a-z A-Z", stdin="pipe")
        await process.write("quiet", eof=True)
        assert (await process.wait()).stdout == "QUIET"

        terminal, seen = await sandbox.terminal(command="read -r n; echo $((n * 7)); exit 2"), b""
        await terminal.write("6\n")
        while (chunk := await terminal.recv()) is not None:
            seen += chunk
        await terminal.close()
        assert (seen.split(), terminal.exit_code) == ([b"6", b"42"], 2)

    drive(scenario)


def test_files(drive, tmp_path):
    data = random.Random(6).randbytes(10 * MIB)

    async def scenario(_, sandbox):
        await sandbox.files.write("/workspace/d/data", data)
        assert await sandbox.files.read("/workspace/d/data") == data
        await sandbox.files.download("/workspace/d", str(tmp_path / "copy"))

    drive(scenario)
    assert (tmp_path / "copy/data").read_bytes() == data


def test_cancelling_a_streamed_command_ends_it(drive, runtime):
    async def scenario(_, sandbox):
        started = asyncio.Event()
        task = asyncio.create_task(sandbox.exec("echo started; sleep 300; true", on_stdout=lambda _: started.set()))
        await started.wait()
        same = runtime.sandboxes.get(sandbox.id)
        eventually(lambda: "sleep 300" in commands(same), "the command")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        eventually(lambda: "sleep 300" not in commands(same), "the command to end")

    drive(scenario)
