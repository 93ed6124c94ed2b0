"""Runs in a sandbox: serves a page that reports its input, and shows the reports at `/seen`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = """<!doctype html>
<meta charset="utf-8">
<link rel="icon" href="data:,">
<title>Grüße 世界</title>
<style>
  body { margin: 0; width: 3000px; height: 3000px; font: 20px sans-serif; background: rgb(255, 240, 200); }
  body > * { position: fixed; left: 40px; box-sizing: border-box; width: 600px; margin: 0; font: inherit; }
</style>
<textarea id="text" style="top: 20px; height: 120px"></textarea>
<button id="send" style="top: 160px; height: 60px">Send</button>
<div id="pad" style="top: 240px; height: 160px; background: rgb(0, 160, 80)"></div>
<p style="top: 420px">Latin, Ελληνικά, Русский, 日本語, 한국어, עברית, 🙂</p>
<script>
  const load = crypto.randomUUID();
  let queue = Promise.resolve();
  function report(event) {
    const body = JSON.stringify({ load, ...event });
    queue = queue.then(() => fetch("/seen", { method: "POST", body }));
  }
  for (const type of ["mousedown", "mouseup", "dblclick", "wheel"]) {
    pad.addEventListener(type, ({ button, screenX, screenY, deltaX, deltaY }) => {
      const turn = type == "wheel" && [Math.sign(deltaX), Math.sign(deltaY)];
      report({ type, button, at: [screenX, screenY], turn });
    });
  }
  pad.oncontextmenu = pad.onwheel = pad.onmousedown = (event) => event.preventDefault();
  send.onclick = () => report({ type: "sent", text: text.value });
  report({ type: "loaded", address: location.href });
</script>
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(json.dumps(seen) if self.path == "/seen" else PAGE)

    def do_POST(self) -> None:
        seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.reply("")

    def reply(self, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())


seen: list[object] = []

if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
