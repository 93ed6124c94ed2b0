"""A page for the desktop's browser, which tells a server in the sandbox of each key and click."""

import re

from support.checks import eventually, output
from support.patience import patience

PAGE = """<!doctype html><body style="height: 100vh; margin: 0; user-select: none"><script>
let sent = Promise.resolve();
for (const type of ["click", "dblclick", "contextmenu", "mousedown", "mouseup", "keydown", "wheel"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    const detail = type === "wheel" ? (event.deltaY > 0 ? "down" : "other") : (event.key ?? event.button);
    sent = sent.then(() => fetch(`/?saw=${type}+${detail}`, { cache: "no-store" }));
  }, { passive: false });
}
document.title = "Listening";
</script>"""


class InputPage:
    URL = "http://localhost:8000/"

    def __init__(self, sandbox):
        self.sandbox, self.read = sandbox, 0
        sandbox.files.write("/tmp/page/index.html", PAGE)
        sandbox.spawn("python3 -m http.server 8000 --bind 127.0.0.1 2>/tmp/page.log", cwd="/tmp/page")
        listening = "until : </dev/tcp/127.0.0.1/8000; do sleep 0.05; done 2>/dev/null"
        output(sandbox, listening, timeout_ms=round(patience(60_000)))

    def window(self):
        """Waits until the page takes input, which Chromium drops for a moment after it has loaded one."""

        def find():
            return [window for window in self.sandbox.desktop.windows() if "Listening" in window["title"]]

        def hears():
            self.sandbox.desktop.press("shift")
            return "saw=keydown" in self.sandbox.files.read_text("/tmp/page.log")

        [window] = eventually(find, "the page's window", 90)
        eventually(hears, "the page to take input")
        return window

    def saw(self, *expected):
        """Waits for these events, in this order, among those that came after the last ones waited for."""

        def arrived():
            events = re.findall(r"saw=(\S+)", self.sandbox.files.read_text("/tmp/page.log"))
            rest = iter(enumerate(events[self.read :], self.read + 1))
            found = [next((at for at, it in rest if it == wanted.replace(" ", "+")), 0) for wanted in expected]
            return min(found) and found[-1]

        self.read = eventually(arrived, f"the page to see {expected}")
