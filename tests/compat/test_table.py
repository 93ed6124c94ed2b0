"""Keeps the tables of docs/compatibility.md true."""

import asyncio
import hashlib
import hmac
import inspect
import sys
import time
from contextlib import contextmanager
from unittest import mock

import pytest
import withruntime
from withruntime import AsyncRuntime, RuntimeAPIError, wallet
from withruntime._async_products.agents import AsyncAgentSession
from withruntime._sync_client import CommandResult, TracedFiles
from withruntime._sync_products.agents import AgentSession

from compat import working
from compat.surface import LOCAL, REFUSED, WORKING, objects, surface, whole_surface
from support.checks import refused
from support.desktop import BUILD_SECONDS

# For the methods that check their arguments before they send anything. Other arguments follow from their types.
ARGUMENTS = {
    "runtime.agents.asks.answer": {"option": "Allow"},
    "runtime.apps.deploy": {"image": "app"},
    "runtime.functions.deploy": {"image": "app"},
    "runtime.jobs.create": {"command": ["true"], "cron": "0 3 * * *"},
    "runtime.jobs.reschedule": {"cron": "0 3 * * *"},
    "runtime.jobs.update": {"command": ["true"]},
}


def listed(rows):
    return [f"{row}.{method}" for row, methods, *_ in rows for method in methods]


def functions(runtime):
    return {f"{row}.{name}": it for row, methods in whole_surface(runtime).items() for name, it in methods.items()}


@contextmanager
def calls_from(file):
    """Collects the code of each function that `file` itself calls."""
    called = set()

    def note(frame, event, _):
        if event == "call" and frame.f_back.f_code.co_filename == file:
            called.add(frame.f_code)

    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(None)


def test_every_public_method_is_listed_once(runtime):
    assert sorted(listed(WORKING + REFUSED + LOCAL)) == sorted(functions(runtime))
    assert sorted(row for rows in working.SCRIPTS for row in rows) == sorted(row for row, _ in WORKING)


def test_the_async_client_has_the_same_methods(server, runtime):
    def parameters(client):
        return {
            f"{row}.{name}": list(inspect.signature(function).parameters)
            for row, methods in surface(client).items()
            for name, function in methods.items()
        }

    assert parameters(AsyncRuntime(base_url=server.url)) == parameters(runtime)


# One script may have the desktop image to wait for.
@pytest.mark.timeout(BUILD_SECONDS + 300)
@pytest.mark.parametrize("rows", working.SCRIPTS, ids=[script.__name__ for script in working.SCRIPTS.values()])
def test_methods_that_work(rows, runtime, request):
    script = working.SCRIPTS[rows]
    fixtures = {name: request.getfixturevalue(name) for name in inspect.signature(script).parameters}
    with calls_from(working.__file__) as called:
        script(**fixtures)
    known = functions(runtime)
    assert [name for name in listed(it for it in WORKING if it[0] in rows) if known[name].__code__ not in called] == []


def arguments(name, method, given):
    samples = {"int": 1, "float": 10.0, "bool": True, "dict": {}, "list": []}
    needed = {
        it.name: given.get(it.name, samples.get(str(it.annotation).partition("[")[0], "sample"))
        for it in inspect.signature(method).parameters.values()
        if it.default is it.empty and it.kind is not it.VAR_KEYWORD
    }
    return needed | ARGUMENTS.get(name, {})


async def finish(result):
    """Of a sync or async call. A stream sends nothing until it is read."""
    if inspect.isasyncgen(result):
        return await anext(result)
    if inspect.isgenerator(result):
        return next(result)
    return await result if inspect.isawaitable(result) else result


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_methods_that_are_refused(flavour, server, key, runtime, sandbox):
    """The clients retry as they do by default. The sandbox and the volume are real, and so is the process."""
    given = {"sandbox_id": sandbox.id, "volume_id": runtime.volumes.create(64)["id"], "secret": key}

    async def outcomes(client, session):
        own = await finish(client.sandboxes.get(sandbox.id))
        targets = objects(client, own) | {
            "AgentSession": session(client._t, {"id": "sample"}),
            "Process": await finish(own.spawn("true")),
        }
        wrong = {}
        for row, methods, missing in REFUSED:
            for name in methods:
                method, error = getattr(targets[row], name), None
                with mock.patch.object(client._t._http, "send", side_effect=client._t._http.send) as requests:
                    try:
                        await finish(method(**arguments(f"{row}.{name}", method, given)))
                    except RuntimeAPIError as raised:
                        error = raised
                if not (error and missing in error.message and not error.retryable and requests.call_count == 1):
                    wrong[f"{row}.{name}"] = (str(error), requests.call_count)
        await finish(client.close())
        return wrong

    pair = (runtime, AgentSession) if flavour == "sync" else (AsyncRuntime(key, server.url), AsyncAgentSession)
    assert asyncio.run(outcomes(*pair)) == {}


@pytest.mark.parametrize(
    ("option", "status", "code"),
    [
        (lambda runtime, _: runtime.sandboxes.create(tailscale={"authKeySecret": "KEY"}), 501, "unsupported"),
        (lambda runtime, sandbox: runtime.sandboxes.create(spread_from=[sandbox.id]), 501, "unsupported"),
        (lambda runtime, _: runtime.volumes.create(64, shared=True), 501, "unsupported"),
        (lambda runtime, _: runtime.secrets.set("A", value="b", jobs=True), 501, "unsupported"),
        (lambda runtime, _: runtime.secrets.set("A", value="b", hosts=["example.com"], api={}), 501, "unsupported"),
        (lambda _, sandbox: sandbox.files.watch("/tmp", webhook=True), 501, "unsupported"),
        (lambda _, sandbox: sandbox.exec("true", trace_files=True), 409, "file_trace_unavailable"),
        (lambda _, sandbox: sandbox.resize(restart=False, disk_mib=8192), 400, "resize_needs_restart"),
        (lambda _, sandbox: sandbox.interpreter.run("1", language="r"), 409, "language_unavailable"),
    ],
    ids=["tailscale", "spread_from", "shared", "jobs", "api", "webhook", "trace_files", "restart", "language"],
)
def test_options_that_are_refused(option, status, code, runtime, sandbox):
    with refused(status, code) as raised:
        option(runtime, sandbox)
    assert not raised.value.retryable


def test_methods_that_never_call_stint(server, runtime, sandbox, monkeypatch):
    # Where the SDK looks to see whether it runs in one of its vendor's sandboxes.
    monkeypatch.setattr(withruntime, "_ENVIRONMENT_FILE", "/nonexistent")
    result, now = sandbox.exec("echo kept"), int(time.time())
    traced = {"read": ["/a"], "written": [], "truncated": False}
    signature = hmac.new(b"secret", f"{now}.{{}}".encode(), hashlib.sha256).hexdigest()
    with calls_from(__file__) as called, mock.patch.object(type(runtime._t._http), "send") as requests:
        assert CommandResult.from_json(result.to_dict()).stdout == "kept\n"
        assert TracedFiles.from_json(traced).to_dict() == traced
        assert withruntime.verify_webhook(b"{}", f"t={now},v1={signature}", "secret") == {}
        assert runtime.agents.templates.definition("codex")["command"]
        options = runtime.agents.anthropic()
        borrowed = withruntime.Sandbox.from_session("rtsess_sample", sandbox.id)
        with refused(0, "identity_unavailable"):
            withruntime.Sandbox.identity_token("example.com")
        # RUNTIME_AUTH_URL sends these to this server instead of the vendor's site.
        with pytest.raises(RuntimeAPIError) as opened:
            wallet.open_wallet_account(10, accept_terms=False)
        with pytest.raises(RuntimeAPIError) as claimed:
            wallet.claim_wallet_account("sample")
        with pytest.raises(RuntimeAPIError) as rekeyed:
            wallet.rekey_wallet_account("sample")
    assert not requests.called
    assert {it.value.status for it in (opened, claimed, rekeyed)} == {404}
    known = functions(runtime)
    assert [name for name in listed(LOCAL) if known[name].__code__ not in called] == []

    with refused(401, "unauthorized"):
        borrowed.exec("true")
    with refused(401, "unauthorized"):
        runtime.agents.triggers.call("sample", "no key of this server", "text")
    reply = server.http().post(f"{options['base_url'].removeprefix(server.url)}/v1/sessions")
    assert "hosted agents" in reply.error(501, "unsupported")["message"]
