import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, refused, runtime } from "./support.js";

/** Turns on the terminal's reports of the mouse, and keeps them with what is typed. */
const RECORDER = "stty raw -echo; printf '\\033[?1000h\\033[?1006h'; touch ready; cat > input";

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

  await desktop.launch(["xterm", "-title", "recorder", "-e", "sh", "-c", `cd /workspace; ${RECORDER}`]);
  const window = await eventually(async () => (await desktop.windows()).find(({ title }) => title === "recorder"));
  await eventually(() => files.exists("/workspace/ready"));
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
  await desktop.type("hello");
  await desktop.press("Return");
  const input = await eventually(async () => /.*hello\r/s.exec(await files.readText("/workspace/input"))?.[0]);
  const pressed = [...input.matchAll(/<(\d+);\d+;\d+M/g)].map(([, button]) => Number(button));
  assert.deepEqual(pressed, [0, 0, 0, 2, 1, 0, 65]);

  await files.write("/workspace/page.html", "<title>Opened page</title>");
  await desktop.open("file:///workspace/page.html");
  await eventually(async () => (await desktop.windows()).some(({ title }) => title.includes("Opened page")));
  await desktop.stop();
  assert.equal((await desktop.status()).state, "stopped");
});
