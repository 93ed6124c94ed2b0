import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdir, readdir, readFile, stat, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { type FileEvent, NotFoundError } from "stint-sdk";
import { startProxy } from "./proxy.js";
import { all, assertSameBytes, eventually, MIB, output, refused, runtime, scratch } from "./support.js";

const sandbox = await runtime.sandboxes.create();
const { files } = sandbox;

/** Every path with its type, mode and link, and every file's digest. */
const DESCRIBE =
  "export LC_ALL=C; find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f -exec md5sum {} + | sort";
const describe = (cwd: string) => execFileSync("bash", ["-c", DESCRIBE], { cwd, encoding: "utf8" });

test("small operations", async () => {
  const path = "/workspace/a dir/é+&#?.txt";
  assert.deepEqual(await files.write(path, "\ufeffé", { mode: 0o755 }), { path, size: 5 });
  assert.equal(await files.readText(path), "\ufeffé");
  const modeOf = async () => ((found) => found.exists && found.mode)(await files.stat(path));
  assert.equal(await modeOf(), "0755");
  await files.chmod(path, 0o600);
  assert.equal(await modeOf(), "0600");
  assert.deepEqual(
    (await files.glob("**/*.txt")).map((entry) => entry.path),
    [path],
  );

  await files.mkdir("/workspace/x/y");
  await files.write("/workspace/x/y/empty", "");
  assert.deepEqual(await files.read("/workspace/x/y/empty"), new Uint8Array());
  await refused(files.rename(path, "/workspace/x/y/empty"), "already_exists");
  await files.rename(path, "/workspace/x/y/empty", { overwrite: true });
  assert.deepEqual(
    (await files.list("/workspace/x", { depth: 2 })).map(({ name }) => name),
    ["y", "empty"],
  );
  assert.deepEqual(
    [await files.remove("/workspace/x", { recursive: true }), await files.remove("/workspace/x")],
    [true, false],
  );
  await refused(files.read(path), "file_not_found", NotFoundError);
});

test("a big file makes a round trip, through memory and through the disk", async () => {
  const [bytes, local] = [randomBytes(9 * MIB + 1), await scratch()];
  await files.write("/workspace/big", bytes);
  assertSameBytes(await files.read("/workspace/big"), bytes);
  assertSameBytes(Buffer.concat(await all(await files.readStream("/workspace/big"))), bytes);
  // More than there are slots for transfers, so each must give its own back.
  for (let count = 0; count < 40; count++) await (await files.readStream("/workspace/big")).cancel();

  await writeFile(join(local, "tool"), bytes.subarray(0, MIB + 1), { mode: 0o700 });
  await files.upload(join(local, "tool"), "/workspace/tool");
  assert.equal(await output(sandbox, "stat -c %a tool"), "700");
  await files.download("/workspace/tool", join(local, "new/copy"));
  assertSameBytes(await readFile(join(local, "new/copy")), bytes.subarray(0, MIB + 1));
  await refused(files.download("/workspace/absent", join(local, "new/absent")), "file_not_found");
  assert.deepEqual(await readdir(join(local, "new")), ["copy"]);
});

test("a directory makes a round trip, with names and sizes at each of tar's edges", async () => {
  const [source, copy] = [await scratch(), await scratch()];
  const deep = Array<string>(4).fill("d".repeat(230)).join("/");
  const paths = [99, 100, 101, 255].map((length) => "n".repeat(length));
  // At about 1,000 bytes, the length of a record gains a digit.
  for (let length = 60; length < 72; length++) paths.push(`${deep}/${"f".repeat(length)}`);
  for (const [index, path] of [...paths, "é".repeat(51), "a b/c=d"].entries()) {
    await mkdir(dirname(join(source, path)), { recursive: true });
    await writeFile(join(source, path), randomBytes([0, 1, 511, 512, 513][index % 5] ?? 0), {
      mode: index % 2 ? 0o755 : 0o600,
    });
  }
  await writeFile(join(source, "big"), randomBytes(2 * MIB));
  await mkdir(join(source, "empty"));
  await symlink(`../${"n".repeat(255)}`, join(source, "a b/link"));

  await files.upload(source, "/workspace/tree");
  assert.equal((await sandbox.exec(DESCRIBE, { cwd: "/workspace/tree" })).stdout, describe(source));
  for (let count = 0; count < 2; count++) await files.download("/workspace/tree", copy);
  assert.equal(describe(copy), describe(source));

  await files.unarchive("/workspace/again", await files.archive("/workspace/tree", { exclude: ["big"] }));
  assert.equal(await output(sandbox, "diff -rq tree again || true"), "Only in tree: big");
});

type Entry = [name: string, type: string, link?: string];

/** Has Python write a tar.gz of each list of entries. */
function archivesOf(lists: Entry[][]): Buffer[] {
  const program = `
import io, json, sys, tarfile
for entries in json.loads(sys.argv[1]):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w|gz") as tar:
        for name, kind, *link in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind.encode(), "".join(link), 0o4755
            tar.addfile(entry)
    print(packed.getvalue().hex())`;
  const lines = execFileSync("python3", ["-c", program, JSON.stringify(lists)], { encoding: "utf8" });
  return lines
    .trim()
    .split("\n")
    .map((line) => Buffer.from(line, "hex"));
}

test("a hostile archive writes nothing, inside or outside", async () => {
  const root = await scratch();
  const [target, outside] = [join(root, "target"), join(root, "outside")];
  await mkdir(outside);
  await writeFile(join(outside, "canary"), "alive");
  using proxy = await startProxy({ maxRetries: 0 });
  const through = (await proxy.runtime.sandboxes.get(sandbox.id)).files;
  const download = (body: Buffer) => {
    proxy.spoil(/archive/, { status: 200, body });
    return through.download("/workspace", target);
  };
  const hostile: Entry[][] = [
    [["../../outside/canary", "0"]],
    [[join(outside, "new"), "0"]],
    [
      ["out", "2", outside],
      ["out/canary", "0"],
    ],
    [["sub/out", "2", "../../outside"]],
    [
      ["here", "2", "."],
      ["out", "2", "here/../outside"],
    ],
    [["hard", "1", "../../outside/canary"]],
    [["pipe", "6"]],
  ];
  const long = `${"p".repeat(120)}/file`;
  const [sound, linkInLink, ...unsafe] = archivesOf([
    [
      [long, "0"],
      ["out/canary", "0"],
      ["sub/in", "2", `../${long}`],
    ],
    [
      ["a/up", "2", ".."],
      ["a/up/out", "2", "../outside"],
    ],
    ...hostile.map((entries): Entry[] => [["first", "0"], ...entries]),
  ]);
  assert.ok(sound && linkInLink && unsafe.length === hostile.length);
  for (const archive of unsafe) await refused(download(archive), "unsafe_archive");
  await assert.rejects(download(linkInLink), { code: "EEXIST" });
  await refused(download(sound.subarray(0, -12)), "download_incomplete");
  assert.deepEqual(await readdir(target), []);

  // A link that is already there is replaced, and not followed.
  await symlink(outside, join(target, "out"));
  await download(sound);
  assert.equal((await stat(join(target, "sub/in"))).mode & 0o7777, 0o755);
  assert.deepEqual([await readdir(outside), await readFile(join(outside, "canary"), "utf8")], [["canary"], "alive"]);
});

test("links need no key, until they are revoked", async () => {
  const up = await files.uploadUrl("/workspace/posted", { maxBytes: 10 });
  assert.equal((await fetch(up.url, { method: "PUT", body: "hello" })).status, 201);
  const down = await files.downloadUrl("/workspace/posted", { expiresInSeconds: 600 });
  assert.equal(await (await fetch(down.url)).text(), "hello");
  await files.revokeLinks();
  assert.equal((await fetch(down.url)).status, 410);
});

const made = (events: FileEvent[]) =>
  events.filter(({ type }) => type === "create").map(({ path }) => path.split("/").pop());

test("a watch delivers to a callback, across a pause and up to its stop", async () => {
  await files.mkdir("/workspace/watched");
  const [events, exits] = [[] as FileEvent[], [] as string[]];
  const options = { exclude: ["*.log"], onExit: (reason: string) => exits.push(reason) };
  const watch = await files.watch("/workspace/watched", (event) => events.push(event), options);
  await output(sandbox, "touch watched/one watched/noise.log");
  await eventually(() => events.length);
  await sandbox.pause();
  await eventually(() => exits.length);
  await output(sandbox, "touch watched/two");
  watch.resume();
  await eventually(() => made(events).includes("two"));
  await output(sandbox, "touch watched/three");
  assert.equal(await watch.stop(), true);
  assert.deepEqual(
    [made(events), exits],
    [
      ["one", "two", "three"],
      ["paused", "stopped"],
    ],
  );
});

test("a watch can be iterated or polled, and leaving the loop loses nothing", async () => {
  await files.mkdir("/workspace/polled");
  {
    await using watch = await files.watch("/workspace/polled", { events: ["create"] });
    assert.ok((await files.watches.list()).some(({ id }) => id === watch.id));
    await output(sandbox, "touch polled/a polled/b polled/c");
    const events: FileEvent[] = [];
    for await (const event of watch.events()) if (events.push(event)) break;
    await eventually(async () => events.push(...(await watch.getNewEvents({ waitMs: 1_000 }))) >= 3);
    assert.deepEqual(made(events), ["a", "b", "c"]);
  }
  assert.deepEqual(
    (await files.watches.list()).filter(({ state }) => state === "running"),
    [],
  );
});
