"""Sandboxes that come and go leave nothing behind."""

from contextlib import closing

import pytest

from support import host
from support.census import Census
from support.checks import concurrently, eventually, output, refused

CLIENTS = 6


def plain(sandbox):
    output(sandbox, "true")


def busy(sandbox):
    sandbox.spawn("sleep 300", stdin="pipe")
    sandbox.files.write("/workspace/file", "text")
    with closing(sandbox.exec_stream("yes")) as abandoned, closing(sandbox.terminal(command="cat")):
        next(abandoned)


def paused(sandbox):
    sandbox.pause()


def stopped(sandbox):
    sandbox.stop()


def restarted(sandbox):
    output(sandbox.stop().restart(), "true")


def refused_work(sandbox):
    with refused(422, "cwd_not_found"):
        sandbox.exec("true", cwd="/absent")


LIVES = [plain, busy, paused, stopped, restarted, refused_work]


@pytest.mark.timeout(300)
def test_hundreds_of_lifecycles(own_server):
    census = Census(own_server)

    def live(turns):
        def client(number):
            with own_server.client() as runtime:
                for turn in range(turns):
                    sandbox = runtime.sandboxes.create()
                    LIVES[(number + turn) % len(LIVES)](sandbox)
                    sandbox.delete()

        concurrently(CLIENTS, client)
        census.assert_empty()

    # The first round fills the pools of connections, which then stay.
    live(len(LIVES))
    before = census.descriptors()
    live(50)
    # A leak in any one kind of life would be 50 descriptors.
    eventually(lambda: census.descriptors() <= before + CLIENTS, f"descriptors to return to {before}")


def test_one_sandbox_does_not_accumulate(sandbox):
    init = host.init_pid(sandbox)

    def work(rounds):
        for _ in range(rounds):
            output(sandbox, "cat", stdin="text")
            sandbox.files.write("/workspace/file", "text")
            sandbox.spawn("true", pty={}).wait()

    work(1)
    before = len(host.descriptors(init))
    work(100)
    eventually(lambda: len(host.descriptors(init)) <= before, f"the guest's descriptors to return to {before}")
