"""Turns that keep a sandbox's files and memory."""

import tempfile
from pathlib import Path
from typing import Any

from soak.outages import Cut
from soak.rig import Turn, poll
from support.checks import output, until_file
from support.oci import BUSYBOX

DOCKERFILE = """\
FROM scratch
COPY --chmod=755 busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
RUN echo {word} >/note
"""


def marked(turn: Turn, **fields: Any) -> Any:
    """A sandbox that has the turn's word in a file, and in the memory of a process."""
    sandbox = turn.sandbox(**fields)
    output(sandbox, f"echo {turn.word} >note; sync note")
    answer = "rm ask; echo $memory >part; mv part answer"
    sandbox.spawn(f"memory={turn.word}; while :; do until [ -e ask ]; do sleep 0.5; done; {answer}; done")
    return sandbox


def assert_files(turn: Turn, sandbox: Any) -> None:
    assert output(sandbox, "cat note") == turn.word


def assert_memory(turn: Turn, sandbox: Any) -> None:
    ask = f"rm -f answer; touch ask; {until_file('answer')}; cat answer note"
    assert output(sandbox, ask).split() == [turn.word] * 2


def wait_until_saved(sandbox: Any) -> None:
    poll(lambda: sandbox.refresh().info, lambda info: info["saved"])


def pause(turn: Turn) -> None:
    sandbox = marked(turn)
    assert sandbox.pause().state == "paused"
    assert_memory(turn, sandbox.wake())


def pause_to_disk(turn: Turn) -> None:
    sandbox = marked(turn)
    sandbox.update(idle_pause_seconds=1, idle_mode="requests")
    wait_until_saved(sandbox)
    sandbox.update(idle_pause_seconds=0)
    assert_memory(turn, sandbox)


def restart(turn: Turn) -> None:
    assert_files(turn, marked(turn).stop().restart())


def resize(turn: Turn) -> None:
    sandbox = marked(turn).resize(memory_mib=512, disk_mib=256)
    assert (sandbox.info["memoryMiB"], sandbox.info["diskMiB"]) == (512, 256), sandbox.info
    assert_files(turn, sandbox)


def disk_snapshots(turn: Turn) -> None:
    assert_files(turn, turn.sandbox(snapshot=turn.snapshot(marked(turn), "disk")))


def memory_snapshots(turn: Turn) -> None:
    assert_memory(turn, turn.sandbox(snapshot=turn.snapshot(marked(turn), "memory")))


def forks(turn: Turn) -> None:
    source = marked(turn)
    first, second = map(turn.adopt, source.fork(2))
    for sandbox in (source, first, second):
        assert_memory(turn, sandbox)


def volumes(turn: Turn) -> None:
    mounts = turn.volume()
    writer = turn.sandbox(volumes=mounts)
    output(writer, f"echo {turn.word} >/data/note")
    writer.stop()
    assert output(turn.sandbox(volumes=mounts), "cat /data/note") == turn.word


def images(turn: Turn) -> None:
    context = Path(turn.enter_context(tempfile.TemporaryDirectory()))
    (context / "busybox").write_bytes(BUSYBOX.read_bytes())
    fields = {"dockerfile": DOCKERFILE.format(word=turn.word), "context_dir": str(context), "cache": False}

    def build() -> str:
        made: str = turn.runtime.images.create(**fields)["id"]
        turn.callback(turn.runtime.images.delete, made)
        image = poll(lambda: turn.runtime.images.get(made), lambda it: it["state"] not in ("queued", "building"))
        if image["state"] != "ready":
            raise Cut(image["error"])
        return made

    assert output(turn.sandbox(image=turn.outlast(build)), "cat /note") == turn.word
