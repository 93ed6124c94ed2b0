"""A person's first hour: signing in, limiting a key, and a terminal."""

import re

from playwright.sync_api import expect
from withruntime import RuntimeAPIError

from support.checks import eventually, output
from support.console import link

PASSWORD = "a long enough password"


def test_a_limit_stops_the_sdk_until_a_person_raises_it_and_a_terminal_takes_typing(site, visitor):
    visitor.page.goto(link(site))
    visitor.fill({"New password": PASSWORD})
    visitor.press("Save password")
    expect(visitor.card("Run your first sandbox")).to_be_visible()

    visitor.follow("Create a key")
    visitor.fill({"Name": "coder", "Daily limit": "0.0001"})
    expect(visitor.card("Worst case per day").locator(".stat-value")).to_have_text("$0.0001")
    visitor.press("Create key")
    secret = visitor.secret()
    visitor.follow("Done")
    assert secret not in visitor.page.content()

    with site.client(secret) as runtime:
        sandbox = runtime.sandboxes.create(name="worker")
        sandbox.spawn("while :; do :; done")

        def refusal():
            try:
                assert output(sandbox, "echo working") == "working"
            except RuntimeAPIError as error:
                return None if error.code == "busy" else error
            return None

        refused = eventually(refusal, "the daily limit", 90)
        assert (refused.status, refused.code) == (402, "spending_limit_reached")

        visitor.follow("Sandboxes")
        expect(visitor.rows("Sandboxes")).to_have_text([re.compile("worker.*Paused.*Daily limit")])
        visitor.follow("worker")
        expect(visitor.main).to_contain_text("Its key reached its daily limit.")
        visitor.follow("Overview")
        expect(visitor.card("Warnings")).to_contain_text("coder has reached its daily limit")
        assert refusal().status == 402

        visitor.follow("Review limits")
        visitor.fill({"Daily limit": "5"})
        visitor.press("Save limits")
        visitor.announces("Limits saved")
        assert output(sandbox, "echo continued") == "continued"
        sandbox.delete()

    visitor.follow("Sandboxes")
    visitor.follow("New sandbox")
    visitor.fill({"Name": "scratch"})
    visitor.press("Create sandbox")
    visitor.follow("Terminal")
    visitor.press("Open a terminal")
    expect(visitor.type_in_terminal("echo $((6 * 7))th answer")).to_contain_text("42th answer")


def test_a_link_works_once_and_a_password_from_then_on(site, visitor):
    visitor.expected_statuses = {401}
    site.command("person", "add", "second")
    once = link(site, "second")
    visitor.page.goto(once)
    visitor.fill({"New password": PASSWORD})
    visitor.press("Save password")
    expect(visitor.page.get_by_role("heading", level=1)).to_have_text("Overview")
    assert "link=" not in visitor.page.url
    visitor.press("Sign out")
    expect(visitor.button("Sign in")).to_be_visible()

    visitor.page.goto(once)
    expect(visitor.page.locator(".toasts [data-tone=bad]")).to_be_visible()

    # A deep link survives signing in, which takes only the keyboard.
    visitor.open("/budgets")
    visitor.page.keyboard.type("second")
    visitor.page.keyboard.press("Tab")
    visitor.page.keyboard.type("the wrong password\n")
    expect(visitor.page.get_by_role("alert")).to_be_visible()
    visitor.fill({"Password": PASSWORD})
    visitor.page.keyboard.press("Enter")
    expect(visitor.page.get_by_role("heading", level=1)).to_have_text("Budgets")

    site.command("person", "reset", "second")
    expect(visitor.button("Sign in")).to_be_visible()
