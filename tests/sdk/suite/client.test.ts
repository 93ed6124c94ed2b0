import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import {
  AuthenticationError,
  ConflictError,
  InvalidRequestError,
  NotFoundError,
  PermissionDeniedError,
  Runtime,
  SpendingLimitError,
} from "stint-sdk";
import { startProxy } from "./proxy.js";
import { apiKey, eventually, output, refused, runtime, serverUrl } from "./support.js";

function withEnv(env: Record<string, string>): Runtime {
  const original = process.env;
  process.env = env;
  try {
    return new Runtime();
  } finally {
    process.env = original;
  }
}

test("Stint's variables win over the family's, and the default is loopback", async () => {
  const family = { RUNTIME_API_URL: serverUrl, RUNTIME_API_KEY: apiKey };
  const { credentialId } = await runtime.me();
  assert.equal((await withEnv(family).me()).credentialId, credentialId);
  assert.equal((await withEnv({ ...family, STINT_URL: "", STINT_KEY: "" }).me()).credentialId, credentialId);
  await refused(withEnv({ ...family, STINT_KEY: "wrong" }).me(), "unauthorized", AuthenticationError);
  await refused(withEnv({ STINT_URL: serverUrl }).me(), "missing_api_key", AuthenticationError);
  assert.equal(withEnv({ ...family, STINT_URL: "https://stint.example.com/" }).baseUrl, "https://stint.example.com");
  assert.equal(withEnv({}).baseUrl, "http://127.0.0.1:7420");
});

test("a URL is an origin, and plain HTTP stays on this machine unless allowed", () => {
  const wrong = ["", "example.com", "ftp://example.com", "https://example.com/v1", "https://a:b@example.com"];
  for (const baseUrl of [...wrong, "http://example.com", "http://127.0.0.1.example.com"]) {
    assert.throws(() => new Runtime({ baseUrl }), InvalidRequestError, baseUrl);
  }
  for (const baseUrl of ["http://localhost:1", "http://[::1]:1", "https://example.com"]) {
    assert.equal(new Runtime({ baseUrl }).baseUrl, baseUrl);
  }
  assert.equal(new Runtime({ baseUrl: "http://example.com", allowHttp: true }).baseUrl, "http://example.com");
});

test("the key is in no object and no error", async () => {
  using proxy = await startProxy({ maxRetries: 0 });
  proxy.spoil(/me/, "drop the reply", { cutAfter: 3 }, { status: 400, body: `Bad header: Bearer ${apiKey}` });
  await using sandbox = await runtime.sandboxes.create();
  using terminal = await sandbox.terminal();
  const failure = (call: () => unknown) =>
    Promise.resolve()
      .then(call)
      .then(
        () => assert.fail("no error"),
        (error: unknown) => error,
      );
  const things = [
    runtime,
    sandbox,
    terminal,
    await runtime.sandboxes.list(),
    await sandbox.spawn("true"),
    await failure(() => proxy.runtime.me()),
    await failure(() => proxy.runtime.me()),
    await failure(() => proxy.runtime.me()),
    await failure(() => runtime.sandboxes.get("absent")),
    await failure(() => new Runtime({ apiKey: `${apiKey}\nx` })),
    await failure(() => new Runtime({ baseUrl: apiKey })),
  ];
  const shown = (thing: unknown) => inspect(thing, { depth: null, showHidden: true, getters: true });
  assert.ok(shown({ apiKey }).includes(apiKey));
  for (const thing of things)
    assert.ok(!(shown(thing) + JSON.stringify(thing)).includes(apiKey), String(things.indexOf(thing)));
});

test("errors are typed, and carry the server's explanation", async () => {
  await using sandbox = await runtime.sandboxes.create({ name: "taken" });
  const taken = await refused(runtime.sandboxes.create({ name: "taken" }), "name_taken", ConflictError);
  assert.deepEqual([taken.name, taken.status, taken.retryable], ["ConflictError", 409, false]);
  assert.equal(taken.details?.sandboxId, sandbox.id);
  assert.ok(taken.hint && taken.requestId && taken.idempotencyKey);
  const misspelt = { vcpu: 1, memoryMb: 512 };
  const unknown = await refused(runtime.sandboxes.create(misspelt), "invalid_request", InvalidRequestError);
  assert.match(JSON.stringify(unknown.details), /memoryMb/);
  await refused(runtime.sandboxes.get(`${sandbox.id}/network`), "not_found", NotFoundError);
  await refused(sandbox.processes.get(".."), "invalid_request", InvalidRequestError);
  await refused(sandbox.exec("true", { idempotencyKey: "no spaces" }), "invalid_request", InvalidRequestError);
  await refused(runtime.request("GET", "v1/me"), "invalid_request", InvalidRequestError);
  assert.deepEqual(await runtime.request("GET", "/v1/me"), await runtime.me());
});

test("a key can lower its budget and not raise it, and a spent one refuses", async () => {
  const budget = { label: "task", value: "a b&c" };
  await runtime.budgets.set({ ...budget, limitMicros: 1_000_000 });
  const labels = { task: budget.value };
  await (await runtime.sandboxes.create({ labels })).delete();
  await refused(runtime.budgets.set({ ...budget, limitMicros: 2_000_000 }), "forbidden", PermissionDeniedError);
  await runtime.budgets.set({ ...budget, limitMicros: 1 });
  assert.deepEqual(
    (await runtime.budgets.list().toArray()).map(({ limitMicros }) => limitMicros),
    ["1"],
  );
  await refused(runtime.sandboxes.create({ labels }), "budget_reached", SpendingLimitError);
});

test("limits, usage, events and the audit log", async () => {
  const { access, daily } = await runtime.limits.get();
  assert.deepEqual([access, daily.limitMicros, daily.remainingMicros], ["full", null, null]);
  assert.equal(await runtime.limits.policy(), null);

  const sandbox = await runtime.sandboxes.create({ labels: { team: "usage" }, memoryMiB: 16_384 });
  assert.ok((await runtime.usageLive()).some(({ id }) => id === sandbox.id));
  assert.equal((await sandbox.metrics({ range: "15m" })).sandboxId, sandbox.id);
  await eventually(async () => (await sandbox.refresh()).info.chargedMicros > 0);
  const cost = String((await sandbox.delete()).chargedMicros);
  assert.equal(
    (await runtime.usage()).resources.find(({ resourceId }) => resourceId === sandbox.id)?.chargedMicros,
    cost,
  );
  const { data } = await runtime.usageSummary({ by: "label:team" });
  assert.equal(data.find(({ group }) => group === "usage")?.chargedMicros, cost);
  const [since, until] = [new Date(Date.now() - 3_600_000).toISOString(), new Date(Date.now() + 60_000).toISOString()];
  assert.ok((await runtime.usageExport({ since, until })).csv.includes(sandbox.id));

  const events = await runtime.events.list({ resourceId: sandbox.id, limit: 1 }).toArray();
  assert.deepEqual(
    events.slice(-2).map(({ type }) => type),
    ["sandbox.running", "sandbox.created"],
  );
  assert.equal((await runtime.audit.list({ action: "key.created" })).events.length, 1);
});

test("a sandbox gets a secret's placeholder", async () => {
  const secret = await runtime.secrets.set("TOKEN", { value: "hidden", hosts: ["a.example.com", "b.example.com"] });
  await using sandbox = await runtime.sandboxes.create();
  assert.equal(await output(sandbox, "echo $TOKEN"), secret.placeholder);
  await runtime.secrets.narrow("TOKEN", { hosts: ["a.example.com"] });
  await runtime.secrets.scope("TOKEN", { sandboxes: [sandbox.id] });
  const [listed] = await runtime.secrets.list();
  assert.deepEqual([listed?.hosts, listed?.only?.sandboxes], [["a.example.com"], [sandbox.id]]);
  await runtime.secrets.delete("TOKEN");
  assert.deepEqual(await runtime.secrets.list(), []);
});
