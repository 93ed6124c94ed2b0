"""Real Inspect evaluations, with its mock model in place of a provider."""

import asyncio

import inspect_ai
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox import self_check
from withruntime.inspect_ai import MissingSudoError, RuntimeSandboxEnvironment
from withruntime.inspect_ai import RuntimeSandboxEnvironmentConfig as Config

from support.checks import settles

MODEL = "mockllm/model"

LEFT_OUT = {
    # The adapter's read_file and write_file take no user.
    "test_read_file_as_user",
    "test_write_file_as_user",
    # It gives adduser ten seconds, which is too few on a busy machine.
    "test_exec_as_user",
    # They move 50 MiB or sleep. tests/functional covers the same.
    "test_exec_input_large",
    "test_exec_timeout",
    "test_exec_timeout_kills_child_processes",
    "test_exec_timeout_kills_process",
    "test_read_and_write_large_file_binary",
}


@scorer(metrics=[accuracy()])
def answer_file():
    """Believes the sandbox, whatever the model says."""

    async def score(state, target):
        answer = (await sandbox().read_file("answer.txt")).strip()
        return Score(value=CORRECT if answer == target.text else INCORRECT, answer=answer)

    return score


def evaluate(samples, scripts, environment, logs):
    """`scripts` has the tool calls for each input. After them, the model claims success."""

    def reply(messages, *_):
        calls = scripts[messages[0].text][sum(message.role == "tool" for message in messages) :]
        output = ModelOutput.for_tool_call(MODEL, *calls[0]) if calls else ModelOutput.from_content(MODEL, "Solved.")
        # Without it, the mock would download a tokenizer to count with.
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return output

    task = Task(samples, solver=[use_tools(bash(), python()), generate()], scorer=answer_file(), sandbox=environment)
    model = get_model(MODEL, custom_outputs=reply, memoize=False)
    [log] = inspect_ai.eval(task, model=model, log_dir=str(logs), display="none", ctl_server=False)
    assert log.status == "success", log.error
    return log


def scores(log):
    return {it.id: (it.scores["answer_file"].value, it.scores["answer_file"].answer) for it in log.samples}


def test_an_evaluation_scores_what_happened_in_the_sandbox(runtime, tmp_path):
    def sample(name):
        return Sample(id=name, input=name, target="42", files={"numbers.txt": "40\n2\n"}, setup="echo 0 >answer.txt")

    def solve(function):
        code = f"print({function}(map(int, open('numbers.txt'))), file=open('answer.txt', 'w'))"
        return [("bash", {"command": "whoami; cat numbers.txt"}), ("python", {"code": code})]

    scripts = {"right": solve("sum"), "wrong": solve("max"), "idle": []}
    log = evaluate([sample(name) for name in scripts], scripts, "runtime", tmp_path)
    assert scores(log) == {"right": (CORRECT, "42"), "wrong": (INCORRECT, "40"), "idle": (INCORRECT, "0")}
    assert log.results.scores[0].metrics["accuracy"].value == pytest.approx(1 / 3)
    [right] = [it for it in log.samples if it.id == "right"]
    assert [message.text for message in right.messages if message.role == "tool"] == ["root\n40\n2\n", ""]
    assert [it.state for it in runtime.sandboxes.list(labels={"created_by": "inspect-ai"})] == ["stopped"] * 3


@pytest.mark.timeout(300)
def test_a_dockerfile_is_built_once_and_a_label_clears_up(runtime, tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/flag").write_text("captured")
    (tmp_path / "task/Dockerfile").write_text("FROM base\nWORKDIR /challenge\nCOPY flag .hidden\n")
    config = Config(
        dockerfile=str(tmp_path / "task/Dockerfile"),
        network={"internet": False},
        labels={"stint.deleteAfterStopSeconds": "1"},
    )
    scripts = {"find": [("bash", {"command": "cp /challenge/.hidden answer.txt"})]}
    samples = [Sample(id=n, input="find", target="captured") for n in (1, 2)]
    log = evaluate(samples, scripts, ("runtime", config), tmp_path / "logs")
    assert scores(log) == dict.fromkeys((1, 2), (CORRECT, "captured"))
    assert [image["name"] for image in runtime.images.list()] == ["inspect-task"]
    settles(lambda: runtime.sandboxes.list().data, [])


async def in_a_sample(config, work):
    environments = await RuntimeSandboxEnvironment.sample_init("checks", config, {})
    try:
        return await work(environments["default"])
    finally:
        await RuntimeSandboxEnvironment.sample_cleanup("checks", config, environments, False)


@pytest.mark.timeout(300)
def test_inspects_own_checks_of_a_sandbox():
    async def failures(environment):
        found = {}
        for name in sorted(set(self_check.__all__) - LEFT_OUT):
            try:
                await getattr(self_check, name)(environment)
            except Exception as error:
                found[name] = repr(error)
        return found

    # Root would pass by the permissions that some of them check.
    assert asyncio.run(in_a_sample(Config(user="runtime"), failures)) == {}


@pytest.mark.only_on("container", "microvm", reason="on gVisor, Stint links /usr/bin/sudo to its own")
def test_an_image_without_sudo_runs_only_as_the_sandboxs_user():
    async def user_id(environment):
        return (await environment.exec(["id", "-u"])).stdout

    with pytest.raises(MissingSudoError, match="the image has no sudo"):
        asyncio.run(in_a_sample(Config(image="small"), user_id))
    assert asyncio.run(in_a_sample(Config(image="small", user=None), user_id)) == "1000\n"
