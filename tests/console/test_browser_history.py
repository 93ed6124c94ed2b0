"""The list and the overview, over a long history."""

import re

import pytest
from playwright.sync_api import expect

from support.seed import database, seed, start_live

# More than the server searches for one request, so that the page has to follow its cursors.
ENDED = 12_000
LIVE = 3
PAGE = 50


@pytest.fixture(scope="module")
def account(site, operator):
    start_live(site, seed(site, ended=ENDED), LIVE)
    return operator.get(operator.account()).ok()


def newest(site, condition="1", *values):
    with database(site) as db:
        query = (
            f"SELECT name FROM sandboxes WHERE gone AND name IS NOT NULL AND {condition} ORDER BY seq DESC LIMIT 100"
        )
        return [name for [name] in db.execute(query, values)]


def test_the_list_shows_one_page_and_filters_the_whole_history(site, console):
    names = console.rows("Sandboxes").locator("td:first-child a")
    console.open("/sandboxes")
    expect(names).to_have_text([re.compile("worker-")] * LIVE)

    console.choose("State", "Ended")
    expect(names).to_have_text(newest(site)[:PAGE])
    console.press("Next page")
    expect(names).to_have_text(newest(site)[PAGE:])

    console.choose("Key", "ci")
    console.fill({"Label": "team=billing"})
    of_key = "key_id = (SELECT id FROM keys WHERE record ->> 'name' = 'ci')"
    labelled = "id IN (SELECT sandbox_id FROM labels WHERE name = 'team' AND value = 'billing')"
    expected = newest(site, f"{of_key} AND {labelled}")[:PAGE]
    expect(names).to_have_text(expected)
    console.page.reload()
    expect(names).to_have_text(expected)

    console.open("/sandboxes?show=all")
    console.page.keyboard.press("/")
    console.page.keyboard.type("JOB-999")
    expect(names).to_have_text(newest(site, "name LIKE ?", "%job-999%"))
    console.fill({"Search": "job-0"})
    expect(names).to_have_text([re.compile("-job-0$")])


def test_the_overview_ranks_the_history_and_rests_in_a_hidden_tab(site, console):
    console.page.clock.install()
    console.open("/")
    expect(console.stat("Running now")).to_have_text(str(LIVE))
    expect(console.card("Top keys").get_by_role("listitem").get_by_role("link")).to_have_text(
        ["coding-agent", "nightly-evals", "rl-rollouts", "ci", "support-bot"]
    )
    expect(console.card("Top labels").get_by_role("listitem").first).to_contain_text("team=platform")
    with database(site) as db:
        [[settled]] = db.execute("SELECT SUM(charged) FROM ledger")
    # The live sandboxes add a little that is not settled yet.
    total = console.stat("Spent in 30 days").locator(".money")
    assert float(total.get_attribute("title")[1:]) == pytest.approx(settled / 1e6, abs=0.01)
    expect(total).to_have_text(re.compile(r"^\$\d+\.\d\d$"))
    assert console.page.locator("*").count() < 1000

    def polls_in_a_minute(visibility):
        console.page.evaluate(
            """(value) => {
                Object.defineProperty(document, "visibilityState", { value, configurable: true });
                window.realFetch ??= fetch.bind(window);
                window.fetches = 0;
                window.fetch = (...given) => (window.fetches++, realFetch(...given));
            }""",
            visibility,
        )
        console.page.clock.run_for(60_000)
        return console.page.evaluate("fetches")

    assert polls_in_a_minute("hidden") == 0
    assert polls_in_a_minute("visible") > 0
