import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { ConnectionError, ServiceUnavailableError } from "stint-sdk";
import { passing, startProxy } from "./proxy.js";
import { all, assertSameBytes, eventually, MIB, output, refused, runtime, scratch } from "./support.js";

const direct = await runtime.sandboxes.create();
const CREATE = /^POST \/v1\/sandboxes$/;

test("a create whose reply is lost makes one sandbox", async () => {
  using proxy = await startProxy();
  const labels = { test: "lost create" };
  proxy.spoil(CREATE, "drop the reply", { cutAfter: 20 });
  await using sandbox = await proxy.runtime.sandboxes.create({ labels });
  assert.deepEqual([proxy.seen(CREATE).length, sandbox.info.replayed], [3, true]);
  assert.equal((await all(runtime.sandboxes.list({ labels }))).length, 1);
  await using second = await proxy.runtime.sandboxes.create({ labels });
  assert.notEqual(second.id, sandbox.id);
});

test("when retries run out, the error's key still makes the write happen once", async () => {
  using proxy = await startProxy({ maxRetries: 1 });
  const labels = { test: "own key" };
  proxy.spoil(CREATE, "drop the reply", "drop the reply");
  const { idempotencyKey } = await refused(
    proxy.runtime.sandboxes.create({ labels }),
    "connection_error",
    ConnectionError,
  );
  await using sandbox = await runtime.sandboxes.create({ labels }, { idempotencyKey });
  assert.deepEqual(
    (await all(runtime.sandboxes.list({ labels }))).map(({ id }) => id),
    [sandbox.id],
  );
  await refused(runtime.sandboxes.create({}, { idempotencyKey }), "idempotency_key_reused");
  await sandbox.stop();
  await refused(runtime.sandboxes.create({ labels, idempotencyKey }), "start_failed");
});

test("a command, a process, its input and a cell each happen once", async () => {
  using proxy = await startProxy();
  const sandbox = await proxy.runtime.sandboxes.get(direct.id);
  proxy.spoil(/:exec/, "drop the reply");
  assert.equal((await sandbox.exec("echo buffered >> runs; echo out")).stdout, "out\n");
  proxy.spoil(/:exec/, "drop the reply", { cutAfter: 5 });
  assert.equal((await sandbox.exec("echo streamed >> runs; echo out", { onStdout: () => undefined })).stdout, "out\n");
  proxy.spoil(/processes$/, "drop the reply");
  proxy.spoil(/:write/, "drop the reply");
  const cat = await sandbox.spawn("echo spawned >> runs; cat >> runs", { stdin: "pipe" });
  await cat.write("typed\n", { eof: true });
  await cat.wait();
  proxy.spoil(/:run/, "drop the reply");
  assert.equal((await sandbox.interpreter.run("echo cell >> runs; echo out", { language: "bash" })).stdout, "out\n");
  assert.deepEqual(
    [/:exec/, /processes$/, /:write/, /:run/].map((route) => proxy.seen(route).length),
    [5, 2, 2, 2],
  );
  assert.equal(await output(direct, "cat runs"), "buffered\nstreamed\nspawned\ntyped\ncell");
});

test("opening a terminal is tried once, unless it only attaches", async () => {
  using proxy = await startProxy({ maxRetries: 1 });
  const sandbox = await proxy.runtime.sandboxes.get(direct.id);
  const lost = { status: 502, body: "" };
  proxy.spoil(/terminal/, lost, lost, lost);
  await refused(sandbox.terminal({ command: "true" }), "request_failed");
  await refused(sandbox.terminal({ processId: "earlier" }), "request_failed");
  assert.deepEqual([proxy.seen(/command=/).length, proxy.seen(/processId=/).length], [1, 2]);
});

test("a stream that keeps breaking resumes at the exact byte", async () => {
  using proxy = await startProxy({ maxRetries: 1 });
  const sandbox = await proxy.runtime.sandboxes.get(direct.id);
  proxy.spoil(/:exec/, { cutAfter: 300 });
  proxy.spoil(
    /output/,
    { cutAfter: 400 },
    "drop the reply",
    { status: 502, body: "" },
    { cutAfter: 777 },
    { cutAfter: 1 },
  );
  // Both streams, with characters of several bytes, and bytes that are no characters.
  const command = `mkdir -p output; echo > output/once; for n in $(seq 40); do printf "é$n\\377€"; printf "$n," >&2; sleep 0.01; done`;
  const [heard, artifacts] = [[] as string[], [] as number[]];
  const result = await sandbox.exec(command, {
    onStdout: (text) => heard.push(text),
    onArtifact: ({ sequence }) => artifacts.push(sequence),
  });
  const numbers = Array.from({ length: 40 }, (_, index) => index + 1);
  assert.equal(heard.join(""), numbers.map((n) => `é${n}\ufffd€`).join(""));
  assert.deepEqual([result.stderr, result.stdoutTruncated], [`${numbers.join(",")},`, false]);
  assert.deepEqual([artifacts.length > 0, artifacts], [true, [...new Set(artifacts)]]);
  assert.deepEqual([proxy.seen(/:exec/).length, proxy.seen(/output/).length], [1, 6]);
});

test("without retries, a broken stream names the process that lives on", async () => {
  using proxy = await startProxy({ maxRetries: 0 });
  const sandbox = await proxy.runtime.sandboxes.get(direct.id);
  proxy.spoil(/:exec/, { cutAfter: 300 });
  const call = sandbox.exec("while :; do echo tick; sleep 0.05; done", { onStdout: () => undefined });
  const { details } = await refused(call, "connection_error", ConnectionError);
  const lost = await direct.processes.get(String(details?.processId));
  assert.equal(lost.state, "running");
  await lost.kill();
});

test("a watch resumes too", async () => {
  using proxy = await startProxy();
  const sandbox = await proxy.runtime.sandboxes.get(direct.id);
  await sandbox.files.mkdir("/workspace/w");
  proxy.spoil(/events/, { cutAfter: 150 });
  const paths: string[] = [];
  await using watch = await sandbox.files.watch("/workspace/w", ({ path }) => paths.push(path), { events: ["create"] });
  for (const name of ["a", "b", "c"]) {
    await output(direct, `touch w/${name}`);
    await eventually(() => paths.includes(`/workspace/w/${name}`));
  }
  assert.deepEqual([paths.length, proxy.seen(/events/).length, watch.exitReason], [3, 2, null]);
});

test("transfers survive lost chunks and cut downloads, and never come back short", async () => {
  using proxy = await startProxy({ maxRetries: 1 });
  const { files } = await proxy.runtime.sandboxes.get(direct.id);
  const [bytes, local] = [randomBytes(2 * MIB + 5), join(await scratch(), "copy")];
  for (const step of [/uploads$/, /offset=1048576/, /:commit/]) proxy.spoil(step, "drop the reply");
  await files.write("/workspace/big", bytes);
  proxy.spoil(/content/, { cutAfter: MIB });
  assertSameBytes(await files.read("/workspace/big"), bytes);
  proxy.spoil(/content/, { cutAfter: MIB });
  await files.download("/workspace/big", local);
  assertSameBytes(await readFile(local), bytes);
  assert.equal(proxy.seen(/content/).length, 4);

  const short = { status: 200, body: "abc", headers: { "x-content-length": "4" } };
  proxy.spoil(/content/, short, { ...short, headers: { "x-content-sha256": "00" } }, short);
  await refused(files.read("/workspace/big"), "download_incomplete");
  await refused(all(await files.readStream("/workspace/big")), "download_incomplete");
});

test("a create waits for room, for as long as it is told to", async () => {
  using proxy = await startProxy({ maxRetries: 0 });
  const waits: string[] = [];
  proxy.spoil(CREATE, passing(503, "no_capacity"), passing(429, "quota_exceeded"), passing(503, "busy"));
  await using sandbox = await proxy.runtime.sandboxes.create({}, { onCapacityWait: ({ code }) => waits.push(code) });
  assert.deepEqual([sandbox.state, waits], ["running", ["no_capacity", "quota_exceeded"]]);
  assert.equal(new Set(proxy.seen(CREATE).map(({ idempotencyKey }) => idempotencyKey)).size, 1);

  proxy.spoil(CREATE, passing(503, "no_capacity"), passing(503, "no_capacity", 50_000));
  await refused(proxy.runtime.sandboxes.create({}, { waitForCapacityMs: 0 }), "no_capacity", ServiceUnavailableError);
  const stop = new AbortController();
  await refused(
    proxy.runtime.sandboxes.create({}, { signal: stop.signal, onCapacityWait: () => stop.abort() }),
    "cancelled",
  );
});

test("only what may pass soon is retried", async () => {
  using proxy = await startProxy();
  proxy.spoil(/me/, { status: 502, body: "<html>" }, passing(503, "host_unavailable"));
  assert.deepEqual(await proxy.runtime.me(), await runtime.me());
  proxy.spoil(/me/, passing(429, "daily_limit", 3_600_000));
  assert.equal((await refused(proxy.runtime.me(), "daily_limit")).retryAfterMs, 3_600_000);
  await refused(proxy.runtime.sandboxes.get("absent"), "not_found");
  assert.deepEqual([proxy.seen(/me/).length, proxy.seen(/absent/).length], [4, 1]);

  const error = { code: "interpreter_failed", status: 500, message: "", retryable: false };
  proxy.spoil(/me/, {
    status: 200,
    body: `  ${JSON.stringify({ error })}`,
    headers: { "runtime-late-answer": "true" },
  });
  await refused(proxy.runtime.me(), "interpreter_failed", ServiceUnavailableError);
  proxy.spoil(/me/, { status: 200, body: "<html>" });
  await refused(proxy.runtime.me(), "invalid_response");
});

test("a silent server is given up on, or cancelled", async () => {
  using proxy = await startProxy({ maxRetries: 0 });
  proxy.spoil(/limits/, "never answer");
  proxy.spoil(/me/, "never answer");
  await refused(proxy.runtime.limits.get({ timeoutMs: 100 }), "connection_error", ConnectionError);
  await refused(proxy.runtime.me({ signal: AbortSignal.timeout(100) }), "cancelled");
});
