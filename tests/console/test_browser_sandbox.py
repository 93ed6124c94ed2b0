"""Creating a sandbox, and the tabs of its page."""

import re

from playwright.sync_api import expect

from support.checks import output, settles
from support.previews import PORT, start_app

TABS = ["Commands", "Terminal", "Files", "Previews", "Desktop", "Network", "Summary"]


def test_the_form_quotes_and_creates_what_it_shows(console, agent):
    console.open("/sandboxes/new")
    cost = console.card("Cost per hour")
    expect(cost).to_contain_text("Waiting$0.03125Busy on every vCPU$0.08")
    console.fill({"Name": "made", "Labels": "task=a=b", "vCPUs": "1", "Memory": "1024", "Idle after": "900"})
    expect(cost).to_contain_text("Waiting$0.00875Busy on every vCPU$0.0325")
    console.choose("Owner", agent.key_name)
    console.choose("Network", "Only the hosts that I list")
    console.fill({"Allowed hosts": "a.test"})
    console.choose("When idle", "Stop")
    console.field("Wake on access").uncheck()
    console.field("Delete after stopping").check()
    console.press("Create sandbox")
    expect(console.page.get_by_role("heading", level=1)).to_have_text("made")

    [sandbox] = agent.sandboxes.list().to_list()
    asked = {"vcpu": 1, "memoryMiB": 1024, "labels": {"task": "a=b"}, "idlePauseSeconds": 900, "onIdle": "stop"}
    asked |= {"autoWake": False, "deleteAfterStopSeconds": 3600}
    assert {name: sandbox.info[name] for name in asked} == asked
    assert sandbox.network.get()["allow"] == ["a.test"]

    console.press("Edit")
    console.field("Wake on access").check()
    console.press("Save")
    expect(console.card("Settings")).to_contain_text("Wake on accessYes")
    for presses, state in ((["Pause"], "paused"), (["Stop", "Stop sandbox"], "stopped"), (["Restart"], "running")):
        expect(console.main.locator("[aria-disabled=true]")).to_have_count(0)
        console.press(*presses)
        settles(lambda: agent.sandboxes.get(sandbox.id).state, state)
    console.press("Delete", "Delete sandbox")
    expect(console.rows("Changes of state").first).to_contain_text("Deleted")
    assert agent.sandboxes.list().to_list() == []


def test_looking_neither_keeps_a_sandbox_awake_nor_wakes_it(console, agent):
    sandbox = agent.sandboxes.create()
    sandbox.files.write("/workspace/note.txt", "still here")

    def seen():
        info = agent.sandboxes.get(sandbox.id).info
        return info["state"], info["lastActiveAt"]

    def look_at_everything():
        before = seen()
        console.open(f"/sandboxes/{sandbox.id}")
        for tab in TABS:
            console.follow(tab)
        assert seen() == before

    sandbox.update(idle_mode="requests")
    look_at_everything()
    # Longer than the time between two of the page's polls.
    sandbox.update(idle_pause_seconds=3)
    expect(console.main).to_contain_text("It was idle")
    sandbox.update(idle_pause_seconds=300)
    look_at_everything()
    assert seen()[0] == "paused"

    console.follow("Files")
    console.press("Wake to browse its files", "note.txt")
    expect(console.page.get_by_role("dialog")).to_contain_text("still here")
    assert seen()[0] == "running"


def test_commands_and_destinations_are_listed_and_the_rules_change(console, agent):
    sandbox = agent.sandboxes.create(network={"internet": True, "allow": ["a.test"]})
    assert sandbox.exec("curl -fs http://a.test/").exit_code == 0
    assert sandbox.exec("curl -fs http://b.test/").exit_code == 6

    console.open(f"/sandboxes/{sandbox.id}/commands")
    expect(console.rows("Commands")).to_have_text(
        [re.compile(r"b\.test.*Exit 6[\d.]+ m?s"), re.compile(r"a\.test.*Exit 0[\d.]+ m?s")]
    )
    console.follow("Network")
    expect(console.rows("Destinations").filter(has_text="a.test:80")).to_contain_text("Reached")
    console.field("Refused").check()
    expect(console.rows("Destinations")).to_have_text([re.compile(r"b\.test.*Refused")])

    console.press("Edit rules")
    console.fill({"Allowed hosts": "b.test"})
    console.press("Save")
    console.announces("Rules saved")
    assert sandbox.exec("curl -fs http://b.test/").exit_code == 0


def test_files_go_up_and_down_and_a_port_is_shared(console, agent):
    sandbox = start_app(agent.sandboxes.create())
    output(sandbox, "mkdir 'a & b'")
    content = bytes(range(256))

    console.open(f"/sandboxes/{sandbox.id}/files")
    console.follow("a & b")
    console.press("Upload")
    console.field("A file of up to 1 MiB").set_input_files({"name": "all.bin", "mimeType": "", "buffer": content})
    console.press("Upload")
    with console.page.expect_download() as download:
        console.page.get_by_role("link", name="Download all.bin").click()
    assert download.value.path().read_bytes() == content
    assert output(sandbox, "wc -c <'a & b/all.bin'") == "256"
    console.press("Delete all.bin", "Delete")
    expect(console.main).to_contain_text("This directory is empty")

    console.follow("Previews")
    console.press("Share a port")
    console.fill({"Port": str(PORT)})
    console.press("Share")
    with console.page.context.expect_page() as opened:
        console.rows("Previews").get_by_role("link").click()
    with opened.value as preview:
        expect(preview).to_have_title("echo: hello")


def test_a_terminal_has_colour_follows_the_window_and_outlives_a_change_of_tab(console, agent):
    sandbox = agent.sandboxes.create()
    sandbox.pause()
    console.open(f"/sandboxes/{sandbox.id}/terminal")
    console.press("Wake and open a terminal")
    # One colour comes from a style sheet and one from an attribute. The content policy must stop neither.
    screen = console.type_in_terminal(r"kept=yes; printf '\e[31m%s\e[38;2;1;200;3m%s\e[0m\n' red green")
    expect(screen.get_by_text("red", exact=True).first).to_have_css("color", "rgb(248, 132, 124)")
    expect(screen.get_by_text("green", exact=True).first).to_have_css("color", "rgb(1, 200, 3)")

    console.page.keyboard.press("Control+.")
    expect(console.button("Close")).to_be_focused()
    console.follow("Commands")
    console.follow("Terminal")
    console.page.set_viewport_size({"width": 500, "height": 900})
    screen.click(force=True)
    narrow = 'until (($(stty size | cut -d" " -f2) < 60)); do sleep 0.1; done; echo "narrow, $kept"'
    expect(console.type_in_terminal(narrow)).to_contain_text("narrow, yes")
    console.type_in_terminal("exit 3")
    expect(console.main).to_contain_text("Exited with 3")
