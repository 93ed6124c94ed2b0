import assert from "node:assert/strict";
import { test } from "node:test";
import type { Execution } from "stint-sdk";
import { refused, runtime } from "./support.js";

const { interpreter } = await runtime.sandboxes.create();
const valueOf = ({ results }: Execution) => results.find(({ main }) => main)?.data["text/plain"];

test("variables last, and an exception is a result", async () => {
  await interpreter.run("x = 21");
  assert.equal(valueOf(await interpreter.run("x * 2")), "42");
  const { status, error } = await interpreter.run("1 / 0");
  assert.deepEqual([status, error?.name], ["error", "ZeroDivisionError"]);
  assert.equal(valueOf(await interpreter.run("[1, 2].length", { language: "javascript" })), "2");
  await refused(interpreter.run("1", { context: "absent" }), "context_not_found");
});

test("callbacks get what the execution has", async () => {
  const heard = { stdout: "", stderr: "", results: [] as unknown[], error: null as unknown };
  for (const code of ["import sys; print('out'); print('err', file=sys.stderr); 7", "raise ValueError('no')"]) {
    Object.assign(heard, { stdout: "", stderr: "", results: [] });
    const { stdout, stderr, results, error } = await interpreter.run(code, {
      onStdout: (text) => (heard.stdout += text),
      onStderr: (text) => (heard.stderr += text),
      onResult: (result) => heard.results.push(result),
      onError: (thrown) => (heard.error = thrown),
    });
    assert.deepEqual(heard, { stdout, stderr, results, error });
    assert.ok(error ? error.value === "no" : stdout === "out\n" && stderr === "err\n" && results.length === 1);
  }
});

test("a big result comes by reference", async () => {
  const { results } = await interpreter.run("class Big:\n  def _repr_html_(self): return 'x' * 2_000_000\nBig()");
  assert.equal((await interpreter.result(results[0]?.refs["text/html"] ?? "")).length, 2_000_000);
  await refused(interpreter.result("/etc/passwd"), "invalid_request");
});

test("a context can be interrupted, cancelled, restarted and removed", async () => {
  const { contexts } = interpreter;
  const { id: context } = await contexts.create({ env: { WHO: "own" } });
  const code = "import os, time; who = os.environ['WHO']; print(who); time.sleep(600)";
  const interrupted = await interpreter.run(code, { context, onStdout: () => contexts.interrupt(context) });
  assert.equal(interrupted.status, "interrupted");
  const stop = new AbortController();
  await refused(
    interpreter.run(code, { context, timeoutMs: 0, signal: stop.signal, onStdout: () => stop.abort() }),
    "cancelled",
  );
  assert.equal(valueOf(await interpreter.run("who", { context })), "'own'");
  await contexts.restart(context);
  assert.equal((await interpreter.run("who", { context })).error?.name, "NameError");
  assert.ok((await contexts.list()).some(({ id }) => id === context));
  assert.equal(await contexts.remove(context), true);
  assert.ok(!(await contexts.list()).some(({ id }) => id === context));
});
