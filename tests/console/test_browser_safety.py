"""What agents write stays text, and what they serve stays outside."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from support.checks import output
from support.console import link
from support.console_tab import ConsoleTab
from support.previews import PORT, start_app
from support.receivers import receiving

# A browser takes a preview and a console under this domain for one site, which is the harder case.
SETTINGS = {"preview_domain": "previews.stint.localhost"}

ADD_CREDIT = """async ([url, token]) => {
    const post = { method: "POST", credentials: "include", body: '{"micros": 5}' };
    const attempt = (options) => fetch(url, { ...post, ...options }).then((reply) => reply.status, () => "blocked");
    return [
        await attempt({ headers: { "Content-Type": "application/json", "X-CSRF-Token": token } }),
        await attempt({ mode: "no-cors" }),
    ];
}"""
READ = """(url) => fetch(url, { credentials: "include" }).then((reply) => reply.text(), () => "blocked")"""
SOCKET_OPENS = """(url) => new Promise((resolve) => {
    const socket = new WebSocket(url);
    socket.onopen = () => resolve(true);
    socket.onerror = () => resolve(false);
})"""
FRAME = """(src) => new Promise((onload) => {
    document.body.append(Object.assign(document.createElement("iframe"), { src, onload: () => onload() }));
})"""


def html(what):
    return f"<img src=x class=injected alt={what}>"


def test_html_stays_text_on_every_page(site, console, operator, account):
    operator.put(
        f"/accounts/{account['id']}/budgets", {"label": html("l"), "value": html("v"), "limitMicros": 10**6}
    ).ok()
    operator.post("/accounts", {"name": html("account")}).ok()
    with site.client(site.create_key(html("key"), account=account["name"])) as runtime, receiving() as receiver:
        runtime.webhooks.create(url=receiver.url, description=html("hook"), events=["credit.low"])
        runtime.volumes.create(64, name=html("volume"))
        sandbox = runtime.sandboxes.create(name=html("sandbox"), labels={html("l"): html("v")})
        sandbox.files.write(f"/workspace/{html('directory')}/{html('file')}", html("content"))
        output(sandbox, f"echo '{html('command')}'")
        sandbox.snapshot(name=html("snapshot"), mode="disk")
        sandbox.pause()
        sandbox.wake()

        def shows(*kinds):
            for kind in kinds:
                expect(console.page.locator("dialog, main").last).to_contain_text(html(kind))
            assert console.page.locator(".injected").count() == 0

        console.open("/")
        expect(console.field("Account")).to_contain_text(html("account"))
        shows("key", "sandbox", "l", "v")
        for title, *kinds in (
            ("Storage", "snapshot", "key"),
            ("Volumes", "volume"),
            ("Usage", "key"),
            ("Budgets", "l", "v"),
            ("Audit log", "key"),
            ("Events", "sandbox", "volume", "snapshot", "key"),
            ("Webhooks", "hook", "key"),
            ("Keys", "key"),
            (html("key"), "key"),
            ("Sandboxes", "sandbox", "l", "v", "key"),
            (html("sandbox"), "sandbox", "l", "v", "key"),
            ("Commands", "command"),
            ("Files", "directory"),
            (html("directory"), "directory", "file"),
        ):
            console.follow(title)
            shows(*kinds)
        console.press(html("file"))
        shows("content")
        console.press("Done")

        console.follow("Terminal")
        console.press("Open a terminal")
        console.type_in_terminal("cat */*")
        shows("content")

        # The server's refusal quotes the name.
        console.expected_statuses = {409}
        console.open("/keys/new")
        console.fill({"Name": html("key")})
        console.press("Create key")
        shows("key")
        sandbox.delete()


def test_a_previews_page_reaches_neither_the_session_nor_the_routes(site, browser, operator, account, agent):
    sandbox = start_app(agent.sandboxes.create())
    origin = f"http://console.stint.localhost:{urlsplit(site.url).port}"
    routes = f"/accounts/{account['id']}"
    api = f"{origin}/console/api{routes}"

    def grants():
        """Not the balance, which the running sandbox draws on."""
        return [grant["micros"] for grant in operator.get(f"{routes}/credit").ok()["data"]]

    with browser.new_context() as context:
        own = ConsoleTab(context.new_page(), origin)
        own.page.goto(link(site).replace(site.url, origin))
        own.press("Not now")
        token = own.page.evaluate("localStorage['stint.csrf']")
        [cookie] = context.cookies(api)
        terminal = f"{api.replace('http', 'ws')}/v1/sandboxes/{sandbox.id}/terminal?csrf={token}"

        guest = context.new_page()
        guest.goto(sandbox.previews.create(PORT)["urlWithToken"])
        expect(guest).to_have_title("echo: hello")
        assert guest.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        assert cookie["value"] not in guest.evaluate(READ, "/echo")
        # It is refused even if it has somehow learnt the token.
        assert account["name"] not in guest.evaluate(READ, f"/console/api{routes}?csrf={token}")
        assert guest.evaluate(READ, f"{api}?csrf={token}") == "blocked"
        assert guest.evaluate(ADD_CREDIT, [f"{api}/credit", token])[0] == "blocked"
        assert not guest.evaluate(SOCKET_OPENS, terminal)
        guest.evaluate(FRAME, f"{origin}/console/")
        assert not guest.frames[1].url.startswith(origin)
        assert grants() == []

        assert account["name"] in own.page.evaluate(READ, f"{api}?csrf={token}")
        assert own.page.evaluate(ADD_CREDIT, [f"{api}/credit", token])[0] == 200
        assert own.page.evaluate(SOCKET_OPENS, terminal)
        assert grants() == [5]
