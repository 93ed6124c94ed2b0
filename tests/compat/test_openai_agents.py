"""The OpenAI Agents SDK's own runner and sandbox tools, with a scripted model."""

import asyncio
import io
import itertools
import re
from pathlib import Path

import pytest
from agents import Agent, RunConfig, Runner, function_tool, set_tracing_disabled
from agents.sandbox import ExecTransportError, LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, User
from agents.sandbox.entries import File
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from withruntime import AsyncRuntime
from withruntime.openai_agents import RuntimeCloudSandboxClient as Client
from withruntime.openai_agents import RuntimeCloudSandboxClientOptions as Options
from withruntime.tools import sandbox_tools

from support.checks import output
from support.patience import patience
from support.previews import PORT, Visitor, start_app

set_tracing_disabled(True)

CALL_IDS = map("call-{}".format, itertools.count())
PROJECT = {
    "app/sums.py": File(content=b"def add(a, b):\n    return a - b\n"),
    "app/check.py": File(content=b"import sums\nassert sums.add(2, 3) == 5\nprint('passed')\n"),
}
FIX = "*** Begin Patch\n*** Update File: app/sums.py\n@@\n-    return a - b\n+    return a + b\n*** End Patch\n"


def call(tool, **arguments):
    return [function_call(tool, arguments, call_id=next(CALL_IDS))]


def shell(command, **options):
    return call("exec_command", **{"cmd": command, "yield_time_ms": 30_000, **options})


def replies(model):
    """What the tools told the model."""
    return [item["output"] for item in model.last_call.input if item.get("type", "").endswith("_output")]


def run(program):
    """Runs `program` with a client that takes its address and key from the environment."""

    async def main():
        client = Client()
        try:
            return await program(client)
        finally:
            await client.aclose()

    return asyncio.run(main())


async def said(session, command, **options):
    result = await session.exec(command, **options)
    assert result.ok(), result.stderr
    return result.stdout.decode().strip()


def test_a_runner_fixes_a_failing_test(runtime):
    def answer_the_prompt(request):
        waiting = int(re.search(r"session ID (\d+)", request.input[-1]["output"])[1])
        return call("write_stdin", session_id=waiting, chars="yes\n", yield_time_ms=30_000)

    model = ScriptedModel(
        [
            shell("python3 -B check.py", workdir="app"),
            [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", input=FIX, call_id=next(CALL_IDS))],
            shell("python3 -B check.py", workdir="app"),
            shell('read -r answer; [ -t 0 ] && echo "$answer on $STAGE" | tee shipped', tty=True, yield_time_ms=250),
            ModelStep.respond(answer_the_prompt),
            [assistant_message("Fixed.")],
        ]
    )
    agent = SandboxAgent(name="Coder", model=model, default_manifest=Manifest(entries=PROJECT))

    async def program(client):
        config = SandboxRunConfig(client=client, options=Options(vcpu=1, env={"STAGE": "test"}))
        return await Runner.run(agent, "Fix the test.", run_config=RunConfig(sandbox=config))

    assert run(program).final_output == "Fixed."
    failed, _, passed, _, shipped = replies(model)
    assert re.search(r"exited with code 1\n.*AssertionError", failed, re.S)
    assert re.search(r"exited with code 0\n.*passed", passed, re.S)
    assert "yes on test" in shipped
    [left] = runtime.sandboxes.list()
    assert left.state == "stopped"
    assert output(left.restart(), "tail -n 1 app/sums.py; cat shipped") == "return a + b\nyes on test"


def test_an_agent_runs_as_a_user_of_the_manifest():
    model = ScriptedModel([shell("whoami; echo $STAGE; sudo -n true"), [assistant_message("Done.")]])
    agent = SandboxAgent(name="Analyst", model=model, run_as=User(name="analyst"))

    async def program(client):
        async with await client.create(
            manifest=Manifest(root="/app", users=[agent.run_as]), options=Options(env={"STAGE": "test"})
        ) as session:
            await Runner.run(agent, "Who are you?", run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
            await said(session, "mkdir -m 777 shared")
            await session.write(Path("shared/report"), io.BytesIO(b"findings"), user="analyst")
            assert await said(session, "stat -c %U /app/shared/report") == "analyst"
            assert (await session.read(Path("shared/report"))).read() == b"findings"

    run(program)
    assert re.search(r"exited with code 1\nOutput:\n", replies(model)[0])
    assert "analyst\ntest\n" in replies(model)[0]


def test_an_exposed_port(server, runtime):
    async def program(client):
        async with await client.create(options=Options(exposed_ports=(PORT,))) as session:
            start_app(runtime.sandboxes.get(session.state.sandbox_id))
            endpoint = await session.resolve_exposed_port(PORT)
            visitor = Visitor(server.url, {"url": endpoint.url_for("http"), "token": None})
            assert (visitor.get(f"/echo?{endpoint.query}").status, visitor.get().status) == (200, 401)

    run(program)


@pytest.mark.parametrize(
    ("options", "same_sandbox", "whole_machine"),
    [({}, False, False), ({"workspace_persistence": "snapshot"}, False, True), ({"pause_on_exit": True}, True, True)],
    ids=["tar", "snapshot", "pause"],
)
def test_a_session_is_resumed(options, same_sandbox, whole_machine, tmp_path):
    async def program(client):
        store = LocalSnapshotSpec(base_path=tmp_path)
        async with await client.create(snapshot=store, options=Options(**options)) as first:
            await first.write(Path("notes/today"), io.BytesIO(b"kept"))
            await said(first, "echo outside >/tmp/elsewhere")
        assert not await first.running()
        state = client.deserialize_session_state(client.serialize_session_state(first.state))
        async with await client.resume(state) as second:
            assert (second.state.sandbox_id == first.state.sandbox_id) is same_sandbox
            assert (await second.read(Path("notes/today"))).read() == b"kept"
            assert (await second.exec("test -e /tmp/elsewhere")).ok() is whole_machine

    run(program)


def test_a_sandbox_with_a_time_limit_needs_a_command_timeout_that_fits():
    async def program(client):
        limit = round(patience(600))
        with pytest.raises(ExecTransportError) as raised:
            await (await client.create(options=Options(timeout_seconds=limit))).exec("true")
        assert raised.value.cause.code == "time_limit_too_short"
        async with await client.create(options=Options(timeout_seconds=limit, exec_timeout_s=86_400)) as session:
            assert await said(session, "echo ran") == "ran"

    run(program)


def test_the_sdks_plain_functions_serve_as_tools():
    model = ScriptedModel(
        [
            call("runtime_write_file", path="/tmp/in.txt", content="b\na\n"),
            call("runtime_exec", command="sort /tmp/in.txt >out.txt", cwd=None, timeout_seconds=None),
            call("runtime_list_files", path=".", depth=1),
            call("runtime_read_file", path="out.txt"),
            [assistant_message("Sorted.")],
        ]
    )

    async def program():
        async with AsyncRuntime() as runtime, await runtime.sandboxes.create() as sandbox:
            tools = [function_tool(function) for function in sandbox_tools(sandbox)]
            await Runner.run(Agent(name="Sorter", model=model, tools=tools), "Sort it.")

    asyncio.run(program())
    *_, listing, content = replies(model)
    assert ("/workspace/out.txt" in listing, content) == (True, "a\nb\n")
