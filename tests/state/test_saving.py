"""When a paused sandbox goes to disk, what callers see of it, and what it costs."""

from support import host
from support.checks import eventually, output, python
from support.http import route
from support.money import assert_balanced

# A GB costs about a dollar a second, so a byte count can be read off a charge.
DEAR_STORAGE = 'rate-card = "dear"\n[rate-cards.dear]\ndisk-stored = 2592000\n'
HEAP = "import os, time; heap = os.urandom(32 << 20); open('ready', 'w'); time.sleep(300)"


def test_a_sandbox_that_stays_paused_is_saved_announced_and_billed_for_its_memory(make_server, tmp_path):
    (tmp_path / "stint.toml").write_text(DEAR_STORAGE)
    server = make_server(config=tmp_path / "stint.toml", save_after_seconds=1)
    with server.client() as runtime:
        heavy, light = (runtime.sandboxes.create(network={"allow": ["example.com"]}) for _ in range(2))
        process = heavy.spawn(["python3", "-c", HEAP])
        eventually(lambda: python(heavy, "import os; print(os.path.exists('ready'))") == "True", "the heap")
        init = host.init_pid(heavy)
        for sandbox in (heavy, light):
            assert sandbox.pause().info["saved"] is False
        eventually(lambda: all(it.refresh().info["saved"] for it in (heavy, light)), "both saves", 60)
        assert (heavy.state, heavy.info["saveError"], host.is_alive(init)) == ("paused", None, False)
        assert server.http().get("/v1/events", resourceId=heavy.id).ok()["data"][0]["type"] == "sandbox.saved"

        def lead():
            """Both are priced at one instant."""
            charged = {it.id: it.info["chargedMicros"] for it in runtime.sandboxes.list().to_list()}
            return charged[heavy.id] - charged[light.id]

        goal = lead() + 50_000
        eventually(lambda: lead() > goal, "the heap to cost a second and a half of storage")

        assert output(heavy, "echo awake") == "awake"
        assert (process.refresh()["state"], heavy.refresh().info["saved"]) == ("running", False)
        assert server.http().get(route(heavy, "/network")).ok()["enforced"]
    assert_balanced(server)
