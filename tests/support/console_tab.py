"""The console in Debian's Chromium, driven by Playwright."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

from support.browser import FLAGS
from support.patience import patience

# Playwright brings its own pipe, and the server under test is on 127.0.0.1.
OWN_FLAGS = ("--headless", "--remote-debugging-pipe", "--host-resolver-rules")
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost, EXCLUDE 127.0.0.1"
REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) => {
    console.error(`policy violation: ${event.violatedDirective} ${event.blockedURI}`);
})"""


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH: run `scripts/setup browser`"
    flags = [flag for flag in FLAGS if not flag.startswith(OWN_FLAGS)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*flags, LOOPBACK_ONLY])
        try:
            yield browser
        finally:
            browser.close()


class ConsoleTab:
    """Finds controls as a person does, by role and name. It notes every error, violation and outside request."""

    def __init__(self, page: Page, origin: str, account_id: str = "") -> None:
        self.page, self.origin = page, origin
        self.home = f"{origin}/console/accounts/{account_id}" if account_id else f"{origin}/console"
        self.complaints: list[str] = []
        self.expected_statuses: set[int] = set()
        page.set_default_timeout(patience(30_000))
        expect.set_options(timeout=patience(30_000))
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", self._note_message)
        page.on("pageerror", lambda error: self.complaints.append(f"uncaught: {error}"))
        page.on("request", lambda request: self._note_request(request.url, request.frame.parent_frame is None))

    def _note_message(self, message: ConsoleMessage) -> None:
        refusal = re.match(r"Failed to load resource: the server responded with a status of (\d+)", message.text)
        if message.type == "error" and not (refusal and int(refusal[1]) in self.expected_statuses):
            self.complaints.append(f"{message.text} ({message.location['url']})")

    def _note_request(self, url: str, is_own: bool) -> None:
        is_preview = not is_own and (urlsplit(url).hostname or "").endswith(".localhost")
        if not (url.startswith((f"{self.origin}/", "data:", "blob:")) or is_preview):
            self.complaints.append(f"outside request: {url}")

    def open(self, path: str) -> None:
        """Loads a page by its address, as a link from elsewhere would."""
        self.page.goto(self.home + path)
        self.settle()

    def settle(self) -> None:
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        expect(self.page.locator("[aria-busy]")).to_have_count(0)

    @property
    def main(self) -> Locator:
        return self.page.get_by_role("main")

    @property
    def _front(self) -> Locator:
        """The open dialog, or else the page."""
        return self.page.locator("dialog[open], body:not(:has(dialog[open]))")

    def button(self, name: str) -> Locator:
        return self._front.get_by_role("button", name=name, exact=True)

    def press(self, *names: str) -> None:
        for name in names:
            self.button(name).click()

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).first.click()
        self.settle()

    def field(self, label: str) -> Locator:
        return self._front.get_by_label(label, exact=True).and_(self.page.locator("input, select, textarea"))

    def fill(self, values: dict[str, str]) -> None:
        for label, value in values.items():
            self.field(label).fill(value)

    def choose(self, label: str, option: str) -> None:
        self.field(label).select_option(label=option)

    def rows(self, table: str) -> Locator:
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def stat(self, label: str) -> Locator:
        return self.page.locator(".stat", has=self.page.get_by_text(label, exact=True)).locator(".stat-value")

    def announces(self, text: str) -> None:
        expect(self.page.locator(".toasts")).to_contain_text(text)

    def secret(self) -> str:
        return self.page.get_by_role("group", name="Secret").locator("pre").inner_text()

    def type_in_terminal(self, line: str) -> Locator:
        """Returns the terminal's screen."""
        expect(self.main.get_by_text("Connected", exact=True)).to_be_visible()
        self.page.keyboard.type(line + "\n")
        return self.page.locator(".xterm-rows")
