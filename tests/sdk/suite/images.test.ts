import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdir, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { startProxy } from "./proxy.js";
import { all, refused, runtime, scratch } from "./support.js";

async function directoryOf(files: Record<string, string>): Promise<string> {
  const root = await scratch();
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await writeFile(join(root, path), content);
  }
  return root;
}

test("an image is built from a directory, with a log that survives a broken stream", async () => {
  using proxy = await startProxy();
  proxy.spoil(/logs/, { cutAfter: 200 });
  const lines: string[] = [];
  const fields = {
    name: "app",
    dockerfile: "FROM scratch\nCOPY . /app",
    contextDir: await directoryOf({ "src/main": "v1" }),
  };
  const image = await proxy.runtime.images.build(fields, { onLog: ({ text }) => lines.push(text) });
  assert.deepEqual(
    lines,
    (await runtime.images.logs(image.id)).lines.map(({ text }) => text),
  );
  assert.ok(proxy.seen(/logs/).length > 1);
  await using sandbox = await runtime.sandboxes.create({ image: "app" });
  assert.equal(await sandbox.files.readText("/app/src/main"), "v1");

  await runtime.images.tag("app", "stable");
  await runtime.images.untag(image.id, "latest");
  assert.deepEqual((await runtime.images.resolve("app:stable")).tags, ["stable"]);
  assert.deepEqual(
    (await all(runtime.images.versions("app"))).map(({ id }) => id),
    [image.id],
  );
  await runtime.images.delete("app");
  await refused(runtime.images.delete("app"), "image_not_found");

  const failed = await refused(
    runtime.images.build({ dockerfile: "FROM scratch\nCOPY absent /" }),
    "image_build_failed",
  );
  assert.match(failed.message, /absent/);
});

test("what .dockerignore names never leaves this machine, and nothing is sent twice", async () => {
  const rules = "# a comment\r\n/secret/\n*.env\n**/*.lo?\nbuild\n!build/keep\nv[0-9]\n./a+b\nstar\\*\n";
  const kept = ["build/keep", "main.c", "secrets", "src/deep.env", "starry", "vx", "xenv"];
  const ignored = ["secret/key", ".env", "top.log", "src/a/b.log", "build/out", "v1", "a+b", "star*"];
  const root = await directoryOf(Object.fromEntries([...kept, ...ignored].map((path) => [path, path])));
  await writeFile(join(root, ".dockerignore"), rules);
  await symlink("secret/key", join(root, "link"));
  using proxy = await startProxy();
  for (let count = 0; count < 2; count++) await proxy.runtime.images.uploadContext(root);
  const [sent, ...again] = proxy.seen(/^PUT/);
  const listed = execFileSync("tar", ["tz"], { input: sent?.body, encoding: "utf8" });
  assert.deepEqual([listed.trim().split("\n"), again], [[".dockerignore", ...kept], []]);
});

test("registry logins", async () => {
  const { registries } = runtime.images;
  await registries.set({ registry: "registry.example.com", username: "robot", password: "hidden" });
  assert.deepEqual(
    (await registries.list()).map(({ username }) => username),
    ["robot"],
  );
  await registries.delete("registry.example.com");
  assert.deepEqual(await registries.list(), []);
});
