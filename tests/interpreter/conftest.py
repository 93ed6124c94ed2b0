"""Most tests share a sandbox, and take a context of their own in it."""

import pytest

from support.cells import Context


@pytest.fixture(scope="module")
def shared(server):
    with server.client() as runtime:
        sandbox = runtime.sandboxes.create()
        yield sandbox
        sandbox.delete()


@pytest.fixture
def make_context(shared):
    made = []

    def make(language, **options):
        made.append(Context(shared, shared.interpreter.contexts.create(language=language, **options)["id"]))
        return made[-1]

    yield make
    for context in made:
        shared.interpreter.contexts.remove(context.id)
