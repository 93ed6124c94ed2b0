import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, refused, runtime } from "./support.js";

/** A window that writes down each button and key that is pressed in it. */
const RECORDER = `
from Xlib import X, display
screen = display.Display()
wanted = X.ButtonPressMask | X.KeyPressMask
window = screen.screen().root.create_window(0, 0, 400, 300, 0, X.CopyFromParent, event_mask=wanted)
window.set_wm_name("recorder")
window.map()
log = open("/workspace/input", "w", buffering=1)
while event := screen.next_event():
    if event.type == X.ButtonPress:
        print(event.detail, file=log)
    if event.type == X.KeyPress:
        print(chr(screen.keycode_to_keysym(event.detail, 0)), file=log)`;

test("the keyboard and the mouse reach a program on the desktop", async () => {
  await using sandbox = await runtime.sandboxes.create({
    image: "desktop",
    memoryMiB: 2048,
    network: { internet: false },
  });
  const { desktop, files } = sandbox;
  await refused(desktop.screenshot(), "desktop_not_running");
  const { streamUrl } = await desktop.start({ width: 800, height: 600 });
  assert.match(streamUrl, /runtime_preview_token=/);
  assert.equal((await desktop.status()).state, "running");
  const png = Buffer.from(await desktop.screenshot());
  assert.deepEqual([png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)], ["PNG", 800, 600]);
  assert.deepEqual([...(await desktop.screenshot({ format: "jpeg", quality: 20 })).subarray(0, 2)], [0xff, 0xd8]);

  await desktop.launch(["/usr/bin/python3", "-c", RECORDER]);
  const window = await eventually(async () => (await desktop.windows()).find(({ title }) => title === "recorder"));
  const [x, y] = [window.x + 100, window.y + 100];
  await desktop.focus(window.id);
  await desktop.move(x, y);
  assert.deepEqual(await desktop.cursor(), { x, y });
  await desktop.click(x, y);
  await desktop.doubleClick();
  await desktop.rightClick();
  await desktop.mouseDown("middle");
  await desktop.mouseUp("middle");
  await desktop.drag([x, y], [x + 50, y]);
  await desktop.scroll(1);
  await desktop.type("hi");
  await desktop.press("z");
  const input = await eventually(async () => /.*z/s.exec(await files.readText("/workspace/input"))?.[0]);
  assert.equal(input.replaceAll("\n", " "), "1 1 1 3 2 1 5 h i z");

  await files.write("/workspace/page.html", "<title>Opened page</title>");
  await desktop.open("file:///workspace/page.html");
  await eventually(async () => (await desktop.windows()).some(({ title }) => title.includes("Opened page")));
  await desktop.stop();
  assert.equal((await desktop.status()).state, "stopped");
});
