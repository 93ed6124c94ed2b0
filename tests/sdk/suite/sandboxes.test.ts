import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { NotFoundError, Sandbox } from "stint-sdk";
import { startProxy } from "./proxy.js";
import { all, eventually, output, refused, runtime } from "./support.js";

const gone = (id: string) => refused(Sandbox.connect(id), "not_found", NotFoundError);
const ids = (sandboxes: Sandbox[]) => sandboxes.map(({ id }) => id);

test("await using deletes what the call made, also after a throw, and stops what it found", async () => {
  let id = "";
  await assert.rejects(async () => {
    await using sandbox = await Sandbox.create();
    id = sandbox.id;
    throw new RangeError();
  }, RangeError);
  await gone(id);

  {
    await using kept = await Sandbox.getOrCreate("home", { keep: true, vcpu: 1 });
    assert.ok(!kept.info.reused);
    await kept.files.write("/workspace/note", "kept");
    id = kept.id;
  }
  {
    await using found = await runtime.sandboxes.getOrCreate("home", { vcpu: 2 });
    assert.deepEqual([found.id, found.info.reused, found.info.vcpu, found.state], [id, true, 1, "running"]);
    assert.equal(await output(found, "cat note"), "kept");
  }
  assert.equal((await Sandbox.connect(id)).state, "stopped");
  await runtime.sandboxes.delete(id);
  await gone(id);
});

test("a sandbox that await using could not delete is reported", async () => {
  using proxy = await startProxy({ maxRetries: 0 });
  proxy.spoil(/DELETE/, { status: 500, body: "" });
  const [sandbox, warning] = [await Sandbox.create({ client: proxy.runtime }), once(process, "warning")];
  await sandbox[Symbol.asyncDispose]();
  assert.match(String((await warning)[0]), new RegExp(`${sandbox.id} may live on`));
  await sandbox.delete();
});

test("the lifecycle", async () => {
  await using sandbox = await Sandbox.create({ timeoutSeconds: 600, env: { A: "1", B: "2" }, maxTotalCostMicros: 9e6 });
  await sandbox.update({ name: "renamed", env: { A: null }, maxTotalCostMicros: null, idleMode: "requests" });
  const { name, maxTotalCostMicros, idleMode, endsAt } = sandbox.info;
  assert.deepEqual([name, maxTotalCostMicros, idleMode], ["renamed", null, "requests"]);
  assert.equal(await output(sandbox, "echo $A$B | tee kept"), "2");
  assert.equal(Date.parse((await sandbox.extend(60)).info.endsAt ?? "") - Date.parse(endsAt ?? ""), 60_000);
  assert.equal((await sandbox.setRetention(3)).info.retentionDays, 3);

  const [watcher] = await Promise.all([(await Sandbox.connect(sandbox.id)).waitFor("paused"), sandbox.pause()]);
  assert.deepEqual([watcher.state, sandbox.state], ["paused", "paused"]);
  assert.equal((await sandbox.wake({ timeoutSeconds: 900 })).info.timeoutSeconds, 900);
  assert.equal((await sandbox.wake()).state, "running");
  await refused(sandbox.wake({ timeoutSeconds: 900 }), "not_paused");

  assert.equal((await sandbox.stop()).state, "stopped");
  await refused(sandbox.exec("true"), "sandbox_stopped");
  assert.equal((await sandbox.restart()).state, "running");
  assert.equal((await sandbox.resize({ memoryMiB: 512 })).info.memoryMiB, 512);
  assert.equal(await output(sandbox, "cat kept"), "2");
});

test("keepAlive moves the time limit", async () => {
  await using sandbox = await Sandbox.create({ timeoutSeconds: 120, keepAlive: { marginSeconds: 3_000 } });
  await eventually(() => Date.parse(sandbox.info.endsAt ?? "") > Date.now() + 2_000_000);
});

test("lists walk every page, and stopAll and deleteAll take only their labels", async () => {
  const labels = { job: "a:b c" };
  const made = [];
  for (let count = 0; count < 3; count++) made.push(await runtime.sandboxes.create({ labels }));
  await using other = await runtime.sandboxes.create({ labels: { job: "other" } });

  assert.deepEqual(ids(await all(runtime.sandboxes.list({ labels, limit: 2 }))), ids(made));
  const page = await runtime.sandboxes.list({ labels, limit: 2, state: ["running"] });
  assert.deepEqual([page.data.length, page.hasMore, (await page.next())?.hasMore], [2, true, false]);
  assert.deepEqual([ids(await all(page)), ids(await page.toArray(1))], [ids(made), ids(made).slice(0, 1)]);

  await refused(runtime.sandboxes.stopAll({ labels: {} }), "invalid_request");
  using proxy = await startProxy({ maxRetries: 0 });
  const [unlucky = "", ...rest] = ids(made);
  proxy.spoil(new RegExp(`${unlucky}:stop`), { status: 500, body: "" });
  const { stopped, failed } = await proxy.runtime.sandboxes.stopAll({ labels });
  assert.deepEqual([stopped, failed.map(({ id }) => id)], [rest, [unlucky]]);
  assert.deepEqual(ids(await all(runtime.sandboxes.list({ labels, state: "stopped" }))), rest);

  assert.deepEqual(await runtime.sandboxes.deleteAll({ labels }), { deleted: ids(made), failed: [] });
  assert.deepEqual(await runtime.sandboxes.deleteAll({ labels }), { deleted: [], failed: [] });
  assert.deepEqual(await runtime.sandboxes.list({ labels }).toList(), []);
  assert.deepEqual(ids(await all(runtime.sandboxes.list({ labels, includeStopped: true }))), ids(made));
  assert.equal((await other.refresh()).state, "running");
});

test("forks and snapshots carry files and processes", async () => {
  await using base = await Sandbox.create();
  const cat = await base.spawn("cat", { stdin: "pipe" });
  await cat.write("before ");
  let id;
  {
    await using copy = await base.fork();
    id = copy.id;
    const same = await copy.processes.get(cat.id);
    await same.write("after", { eof: true });
    assert.equal((await same.wait()).stdout, "before after");
  }
  await gone(id);
  const copies = await base.fork(2, { name: "try" });
  assert.deepEqual(
    copies.map(({ info }) => info.name),
    ["try-1", "try-2"],
  );
  await Promise.all(copies.map((copy) => copy.delete()));

  await base.files.write("/workspace/note", "captured");
  const snapshot = await base.snapshot({ name: "first", mode: "disk" });
  await using later = await Sandbox.create({ snapshot: snapshot.id });
  assert.equal(await output(later, "cat note"), "captured");
  await runtime.snapshots.update(snapshot.id, { name: "second" });
  assert.ok((await runtime.snapshots.extend(snapshot.id, 2)).expiresAt);
  const another = await runtime.snapshots.create(base.id, { mode: "disk" });
  assert.deepEqual(
    (await all(runtime.snapshots.list({ name: "second" }))).map(({ id }) => id),
    [snapshot.id],
  );
  for (const { id } of [snapshot, another]) await runtime.snapshots.delete(id);
  assert.equal((await runtime.snapshots.get(snapshot.id)).state, "deleted");
});

test("a volume in use cannot be deleted", async () => {
  const { id } = await runtime.volumes.create({ sizeMiB: 64 });
  {
    await using sandbox = await Sandbox.create({ volumes: [{ volumeId: id, path: "/data" }] });
    assert.equal((await runtime.volumes.get(id)).attachments[0]?.sandboxId, sandbox.id);
    await refused(runtime.volumes.delete(id), "volume_attached");
  }
  await runtime.volumes.delete(id);
  assert.deepEqual(await all(runtime.volumes.list()), []);
});
