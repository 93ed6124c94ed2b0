import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { CommandError } from "stint-sdk";
import { all, assertSameBytes, eventually, MIB, output, refused, runtime, untilFile } from "./support.js";

const sandbox = await runtime.sandboxes.create();

test("a string runs in a shell, and an array in none", async () => {
  const result = await sandbox.exec("echo $PWD $A $USER; cat >&2; exit 3", {
    cwd: "/tmp",
    env: { A: "a" },
    user: "root",
    stdin: "in",
  });
  assert.deepEqual([result.stdout, result.stderr, result.exitCode, result.artifacts], ["/tmp a root\n", "in", 3, []]);
  assert.equal((await sandbox.exec(["echo", "$HOME; *"])).stdout, "$HOME; *\n");
  assert.equal(
    (await sandbox.exec("od -An -tx1", { stdin: new Uint8Array([1, 255, 0]).subarray(1) })).stdout,
    " ff 00\n",
  );
});

test("a failure or a timeout is a result, unless it is checked", async () => {
  const { timedOut, exitCode } = await sandbox.exec("sleep 600", { timeoutMs: 100 });
  assert.deepEqual([timedOut, exitCode], [true, null]);
  await refused(sandbox.exec("sleep 600", { timeoutMs: 100, check: true }), "command_timeout", CommandError);
  const failed = await refused(sandbox.exec("echo why >&2; exit 2", { check: true }), "command_failed", CommandError);
  assert.deepEqual(
    [failed.exitCode, failed.result.stderr, failed.message],
    [2, "why\n", "The command exited with 2. why"],
  );
});

test("callbacks get output while the command runs", async () => {
  const seen: string[] = [];
  const result = await sandbox.exec(`echo one; ${untilFile("go")}; echo two >&2`, {
    onStdout: (text) => seen.push(text) && sandbox.files.write("/workspace/go", ""),
    onStderr: (text) => seen.push(text),
  });
  assert.deepEqual([seen, result.stdout, result.stderr, result.exitCode], [["one\n", "two\n"], "one\n", "two\n", 0]);
  assert.equal((await sandbox.processes.get(result.processId)).info.timeoutMs, 86_400_000);
  assert.deepEqual(
    (await all(sandbox.execStream("echo a"))).map(({ type }) => type),
    ["start", "stdout", "exit"],
  );
});

test("a result is cut at 64 KiB, with or without a signal, unless it streams", async () => {
  const command = "yes €€€€€€€€€€ | tr -d '\\n' | head -c 300000";
  const { signal } = new AbortController();
  for (const options of [{}, { signal }]) {
    const { stdout, stdoutTruncated, stderrTruncated, processId } = await sandbox.exec(command, options);
    assert.deepEqual([stdout === "€".repeat(21_845), stdoutTruncated, stderrTruncated], [true, true, false]);
    assert.equal((await sandbox.processes.get(processId)).info.timeoutMs, 60_000);
  }
  const { stdout, stdoutTruncated } = await sandbox.exec(command, { timeoutMs: 120_000 });
  assert.deepEqual([stdout === "€".repeat(100_000), stdoutTruncated], [true, false]);
});

test("aborting ends the command, even before it is known to have started", async () => {
  for (const isEarly of [false, true]) {
    const stop = new AbortController();
    const call = sandbox.exec("echo up; sleep 600", { signal: stop.signal, onStdout: () => stop.abort("enough") });
    if (isEarly) setImmediate(() => stop.abort("enough"));
    const error = await refused(call, "cancelled");
    assert.equal(error.cause, "enough");
    assert.equal((await (await sandbox.processes.get(String(error.details?.processId))).wait()).exitCode, -15);
  }
  await refused(sandbox.exec("touch never", { signal: AbortSignal.abort() }), "cancelled");
  assert.equal(await sandbox.files.exists("/workspace/never"), false);
});

test("artifacts arrive as events and in the result, with a link that needs no key", async () => {
  const heard: string[] = [];
  const command = "mkdir -p output; printf 'a,b' > output/table.csv";
  const streamed = await sandbox.exec(command, { onArtifact: ({ path }) => heard.push(path) });
  assert.deepEqual([...new Set(heard)], ["/workspace/output/table.csv"]);
  for (const { artifacts } of [streamed, await sandbox.exec(command)]) {
    assert.deepEqual(
      artifacts.map(({ size, contentType }) => [size, contentType.split(";")[0]]),
      [[3, "text/csv"]],
    );
    assert.equal(await (await fetch(artifacts[0]?.url ?? "")).text(), "a,b");
  }
});

test("writes reach a process whole and in order, however slowly it reads", async () => {
  const [first, second] = [randomBytes(3 * MIB), randomBytes(10)];
  const cat = await sandbox.spawn(`${untilFile("drain")}; cat > input`, { stdin: "pipe" });
  const writes = Promise.all([cat.write(first), cat.write(second), cat.write("", { eof: true })]);
  await eventually(async () => (await sandbox.process(cat.id)).info.stdinOffset >= MIB);
  await sandbox.files.write("/workspace/drain", "");
  await writes;
  assert.deepEqual([(await cat.wait()).exitCode, cat.state, cat.exitCode], [0, "exited", 0]);
  assertSameBytes(await sandbox.files.read("/workspace/input"), Buffer.concat([first, second]));
});

test("a process's output can be read from a cursor, and as bytes", async () => {
  const printer = await sandbox.spawn(["printf", "ab\\377é"]);
  await printer.wait();
  const events = await all(printer.outputBytes({ cursor: 1 }));
  assert.deepEqual(
    events.flatMap((event) => (event.type === "stdout" ? [...event.data] : [])),
    [98, 255, 195, 169],
  );

  const flood = await sandbox.spawn("yes | head -c 3000000");
  await eventually(async () => (await flood.refresh()).state === "exited");
  assert.equal((await flood.wait()).stdoutTruncated, true);
});

test("a process can be listed, resized and killed, and outlives a cancelled wait", async () => {
  const shell = await sandbox.spawn("read; stty size; sleep 600", { pty: { cols: 10, rows: 10 }, stdin: "pipe" });
  await shell.resize(100, 30);
  await shell.write("\n");
  const stop = new AbortController();
  let screen = "";
  const onStdout = (text: string) => (screen += text).includes("30 100") && stop.abort();
  await refused(shell.wait({ signal: stop.signal, onStdout }), "cancelled");
  for (const listed of [await sandbox.processes.list(), await sandbox.processes()]) {
    assert.equal(listed.find(({ id }) => id === shell.id)?.state, "running");
  }
  await shell.kill("SIGKILL");
  assert.equal((await shell.wait()).exitCode, -9);
});

test("a terminal", async () => {
  let screen = "";
  const command = "stty raw -echo; echo ready; head -c 70300 > typed; stty size; head -c 70000 /dev/zero; exit 7";
  const terminal = await sandbox.terminal({ command, onData: (bytes) => (screen += Buffer.from(bytes).toString()) });
  await eventually(() => screen.includes("ready"));
  terminal.resize(120, 40);
  // A frame's length takes one of three forms.
  for (const size of [100, 200, 70_000]) terminal.write("k".repeat(size));
  assert.equal(await terminal.exited, 7);
  assert.ok(screen === `ready\n40 120\n${"\0".repeat(70_000)}`, screen.slice(0, 50));
  assert.equal(await output(sandbox, "tr -cd k < typed | wc -c"), "70300");

  const pulled = await sandbox.terminal({ command: "printf x; sleep 600" });
  assert.deepEqual(await pulled.recv(), new Uint8Array([120]));
  pulled.close();
  assert.equal(await pulled.exited, null);
  await refused(sandbox.terminal({ cwd: "/absent" }), "cwd_not_found");
});
