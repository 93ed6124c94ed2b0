"""Each page of an account, and its main action."""

import csv
import re

import pytest
from playwright.sync_api import expect

from support.checks import concurrently, output, refused
from support.receivers import receiving

SETTINGS = {"burst_creates": 3}

FIRST_WORDS = {
    "Sandboxes": "No live sandboxes",
    "Storage": "No snapshots yet",
    "Usage": "Nothing was charged",
    "Keys": "No keys yet",
    "Budgets": "No budgets yet",
    "Credit": "Credit is unlimited",
    "Account limits": "Running at once",
    "Events": "No events yet",
    "Webhooks": "No webhooks yet",
    "Audit log": "Who changed what",
    "Overview": "Run your first sandbox",
}


def test_every_page_of_a_new_account_teaches_a_first_step_and_fits_a_phone(console):
    console.page.set_viewport_size({"width": 375, "height": 700})
    console.open("/no/such/page")
    expect(console.main).to_contain_text("There is no such page")
    for title, words in FIRST_WORDS.items():
        console.press("Menu")
        console.follow(title)
        expect(console.main).to_contain_text(words)
        expect(console.page).to_have_title(f"{title} · Stint")
        expect(console.main).to_be_focused()
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 375, title


def test_one_button_pauses_and_blocks_a_looping_key(console, agent):
    made = concurrently(3, lambda _: agent.sandboxes.create())
    console.open("/")
    expect(console.stat("Running now")).to_have_text("3")
    expect(console.card("Warnings")).to_contain_text(f"{agent.key_name} looks like it is looping")

    console.press("Pause all and block")
    expect(console.stat("Running now")).to_have_text("0")
    assert [agent.sandboxes.get(sandbox.id).state for sandbox in made] == ["paused"] * 3
    with refused(403, "forbidden"):
        made[0].exec("true")

    console.press("Unblock")
    console.announces("is unblocked")
    assert output(made[0], "echo again") == "again"


def test_a_policy_is_priced_as_it_is_typed_and_binds_until_the_key_is_revoked(console, agent):
    console.expected_statuses = {400}
    console.open("/keys")
    console.follow(agent.key_name)
    worst = console.card("Worst case per day")
    expect(worst).to_contain_text("Unbounded")

    console.field("Bind this key with a policy").check()
    console.fill({"vCPUs each": "99"})
    expect(worst.get_by_role("alert")).to_contain_text("max_vcpu")
    console.fill({"vCPUs each": "2", "Memory each": "4096", "Longest running time": "3600"})
    expect(worst.get_by_role("listitem").filter(has_text="A process that never ends")).to_contain_text(
        "$0.08Bounded by"
    )
    console.press("Save limits")
    console.announces("Limits saved")
    with refused(403, "forbidden"):
        agent.sandboxes.create(vcpu=3)
    assert agent.sandboxes.create().info["timeoutSeconds"] == 3600

    # Escape cancels a confirmation, and the focus goes back to where it was.
    console.press("Revoke")
    expect(console.page.get_by_role("dialog")).to_be_visible()
    console.page.keyboard.press("Escape")
    expect(console.button("Revoke")).to_be_focused()
    assert len(agent.sandboxes.list().to_list()) == 1
    console.press("Revoke", "Revoke key")
    console.announces("Key revoked")
    with refused(401, "unauthorized"):
        agent.sandboxes.create()


def test_a_budget_binds_until_it_is_removed(console, agent):
    console.open("/budgets")
    console.press("New budget")
    console.fill({"Label": "task", "Value": "42", "Limit": "0.000001"})
    console.press("Save budget")
    expect(console.rows("Budgets")).to_have_text([re.compile(r"task=42.*of \$0\.000001")])
    with refused(402, "budget_reached"):
        agent.sandboxes.create(labels={"task": "42"})

    console.press("Remove task=42", "Remove budget")
    expect(console.main).to_contain_text("No budgets yet")
    agent.sandboxes.create(labels={"task": "42"})


def test_credit_and_account_limits_change_and_are_audited(console, account, operator):
    console.expected_statuses = {400}

    def stored():
        return operator.get(f"/accounts/{account['id']}").ok()

    console.open("/credit")
    console.press("Add credit")
    console.fill({"Amount": "1234.000057"})
    console.press("Add credit")
    expect(console.stat("Balance")).to_have_text("$1,234.000057")
    assert stored()["credit"]["balanceMicros"] == 1_234_000_057
    console.press("Make unlimited", "Make unlimited")
    expect(console.main.get_by_role("heading", name="Credit is unlimited")).to_be_visible()

    console.follow("Account limits")
    console.fill({"Most running": "0"})
    console.press("Save limits")
    expect(console.main.get_by_role("alert")).to_contain_text("from 1 to")
    console.fill({"Most running": "7"})
    console.press("Save limits")
    expect(console.card("Running at once")).to_contain_text("0 of 7")
    assert stored()["maxRunning"] == 7

    console.follow("Audit log")
    console.choose("Action", "Credit")
    expect(console.rows("Audit entries")).to_have_text(
        [re.compile("Credit made unlimited.*admin"), re.compile(r"Credit granted\$1,234\.000057adminConsole")]
    )


def test_storage_shows_its_monthly_cost_and_is_deleted(console, agent):
    sandbox = agent.sandboxes.create()
    console.open(f"/sandboxes/{sandbox.id}")
    console.press("Snapshot")
    console.fill({"Name": "ready"})
    console.press("Take snapshot")
    console.announces("Snapshot taken")
    console.follow("Storage")
    expect(console.rows("Snapshots")).to_have_text([re.compile(f"ready{agent.key_name}")])

    console.follow("Volumes")
    console.press("New volume")
    console.fill({"Name": "data", "Size": "1024"})
    console.choose("Owner", agent.key_name)
    console.press("Create volume")
    # 2^30 bytes, at $0.08 a GB.
    expect(console.rows("Volumes")).to_have_text([re.compile(r"data.*1 GiB\$0\.085899")])
    assert len(list(agent.volumes.list())) == 1
    console.press("Delete data", "Delete volume")
    expect(console.main).to_contain_text("No volumes yet")
    assert list(agent.volumes.list()) == []


def test_a_webhook_shows_its_deliveries_and_sends_one_again(console, agent):
    with receiving() as receiver:
        url = f"{receiver.url}/hooks"
        console.open("/webhooks")
        console.press("New webhook")
        console.fill({"URL": url})
        console.field("Send every event").uncheck()
        console.field("sandbox.created").check()
        console.press("Create webhook")
        secret = console.secret()
        console.press("Done")

        receiver.status = 500
        sandbox = agent.sandboxes.create()
        assert receiver.wait(1)[0].event(secret)["resourceId"] == sandbox.id
        console.follow(url)
        expect(console.rows("Deliveries")).to_have_text([re.compile("sandbox.createdPendingHTTP 500")])

        receiver.status = 204
        console.press("Send again")
        expect(console.rows("Deliveries")).to_have_text([re.compile("sandbox.createdDeliveredHTTP 204")])

    console.expected_statuses = {404}
    console.press("Delete", "Delete webhook")
    expect(console.main).to_contain_text("No webhooks yet")


def test_events_are_filtered_and_usage_adds_up_and_downloads(console, agent):
    sandbox = agent.sandboxes.create(name="=1+1", labels={"task": "sums"})
    sandbox.delete()
    charged = agent.sandboxes.list(labels={"task": "sums"}, include_stopped=True).to_list()[0].info["chargedMicros"]

    console.open("/events?type=sandbox.created")
    expect(console.rows("Events")).to_have_text([re.compile(r"sandbox\.created=1\+1")])
    console.press("Details of sandbox.created")
    expect(console.page.get_by_role("dialog")).to_contain_text(sandbox.id)
    console.press("Done")

    console.follow("Usage")
    console.choose("Group by", "Label")
    expect(console.rows("Usage")).to_have_text([re.compile(rf"^sums.*\$0\.{charged:06}$")])
    with console.page.expect_download() as download:
        console.page.get_by_role("link", name="Download CSV").click()
    lines = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert {line["name"] for line in lines} == {"'=1+1"}
    assert sum(int(line["chargedMicros"]) for line in lines) == charged


@pytest.mark.parametrize(("system", "other"), [("light", "dark"), ("dark", "light")])
def test_the_theme_follows_the_system_until_a_person_chooses(console, system, other):
    backgrounds = {"light": "rgb(248, 249, 250)", "dark": "rgb(13, 15, 18)"}
    console.page.emulate_media(color_scheme=system)
    console.open("/profile")
    expect(console.page.locator("body")).to_have_css("background-color", backgrounds[system])
    console.press(f"Use the {other} theme")
    console.open("/profile")
    expect(console.page.locator("body")).to_have_css("background-color", backgrounds[other])
    console.field("System").check()
