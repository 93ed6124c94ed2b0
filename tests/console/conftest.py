"""Fixtures of the browser tests. Each module has a server and a browser, and each test an account.

Playwright keeps an event loop running in this thread, which must be gone before another module needs one.
"""

import uuid

import pytest

from support import internet as net
from support.console import Person, link
from support.console_tab import ConsoleTab, chromium
from support.server import Server


@pytest.fixture(scope="module")
def internet(server, tmp_path_factory):
    with net.isolated(tmp_path_factory.mktemp("internet")) as made:
        yield made


@pytest.fixture(scope="module")
def site(request, server, boundary, internet, tmp_path_factory):
    """A server inside the test internet, with the module's `SETTINGS`."""
    env = {
        "STINT_NETWORK_REACHABLE": f"{net.RANGE},127.0.0.1",
        "STINT_NETWORK_DNS": f"{net.RESOLVER}:53",
        "STINT_MIN_SECONDS": "1",
    }
    settings = getattr(request.module, "SETTINGS", {})
    own = Server(server.binary, tmp_path_factory.mktemp("site"), boundary, env, **settings)
    try:
        yield own.start()
    finally:
        own.purge()


@pytest.fixture(scope="module")
def browser(site):
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def signed_in(site, browser):
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        with context.new_page() as page:
            page.goto(link(site))
            ConsoleTab(page, site.url).press("Not now")
        yield context


@pytest.fixture(scope="module")
def operator(site):
    """A second person, who prepares and checks through the routes."""
    return Person.sign_in(site)


@pytest.fixture
def account(operator):
    return operator.post("/accounts", {"name": f"team-{uuid.uuid4().hex[:8]}"}).ok()


@pytest.fixture
def console(site, signed_in, account):
    """A tab on the test's account. The test fails if a page logs an error or asks another origin for anything."""
    with signed_in.new_page() as page:
        tab = ConsoleTab(page, site.url, account["id"])
        yield tab
    assert tab.complaints == []


@pytest.fixture
def visitor(site, browser):
    """A tab like `console`, in which nobody is signed in."""
    with browser.new_context() as context:
        tab = ConsoleTab(context.new_page(), site.url)
        yield tab
    assert tab.complaints == []


@pytest.fixture
def agent(site, account):
    """The SDK, with a key of the test's account."""
    name = f"agent-{uuid.uuid4().hex[:8]}"
    with site.client(site.create_key(name, account=account["name"])) as client:
        client.key_name = name
        yield client
    site.command("key", "revoke", name, "--delete-sandboxes", check=False)
