// Runs a JavaScript context's cells. programs.rs explains the messages. Node 18 is enough for it.
"use strict";

const { closeSync, openSync, readFileSync, writeSync } = require("node:fs");
const { inspect, types } = require("node:util");
const { Worker } = require("node:worker_threads");

const { Cell, lendStreams } = require("./cell.cjs");
const { evaluate } = require("./evaluate.cjs");
const { formsOf, formsOfFile } = require("./forms.cjs");
const { IMPORT, rewriteImports } = require("./imports.cjs");
const { ASKED, FORCED, HEARD } = require("./listener.cjs");

/**
 * Leaves out the runner's frames, and those that led to it.
 * @param {string} text
 */
function withoutOwnFrames(text) {
  let isOwn = false;
  const lines = text.split("\n").flatMap((line) => {
    if (!/^\s+at /.test(line) || /\bcell-\d+:/.test(line)) isOwn = false;
    else if (line.includes(__dirname) || /node:inspector|\[eval\]/.test(line)) isOwn = true;
    // An error's properties open at the end of its last frame.
    return isOwn ? (line.match(/\{$/) ?? []) : [line];
  });
  return lines.join("\n");
}

/** @param {unknown} thrown */
function describe(thrown) {
  if (!types.isNativeError(thrown) && !(thrown instanceof Error)) {
    return { name: "Error", value: inspect(thrown), traceback: `${inspect(thrown)}\n` };
  }
  /** @type {{ name: unknown, message: unknown }} */
  const { name, message } = thrown;
  return { name: String(name), value: String(message), traceback: `${withoutOwnFrames(inspect(thrown))}\n` };
}

/** @param {(specifier: string) => Promise<unknown>} importModule Resolves from the working directory. */
module.exports = function serve(importModule) {
  const [, directory = "", results = ""] = process.argv.splice(1);
  /** @type {Cell | undefined} */
  let current;

  const reply = (/** @type {string} */ word, /** @type {string} */ id) => {
    const replies = openSync(`${directory}/replies`, "r+");
    writeSync(replies, `${word} ${id}\n`);
    closeSync(replies);
  };

  /**
   * @param {Cell} cell
   * @param {ReturnType<typeof describe>} [error]
   */
  function finish(cell, error) {
    if (cell !== current) return;
    try {
      if (error && cell.hasBegun) cell.fail(error);
    } catch {
      // The cell's process was killed.
    }
    lendStreams();
    reply(error ? "failed" : "passed", cell.id);
    current = undefined;
  }

  /**
   * @param {string} id
   * @param {string} pid
   * @param {string} count
   */
  async function run(id, pid, count) {
    const cell = (current = new Cell(id, results));
    try {
      lendStreams(pid);
      const code = readFileSync(`/proc/${pid}/fd/5`, "utf8");
      cell.report("start", Number(count));
      cell.hasBegun = true;
      reply("began", id);
      const value = await evaluate(rewriteImports(code), `cell-${count}`);
      // What the cell set off without waiting gets one turn to print or fail.
      await new Promise(setImmediate);
      if (cell === current && value !== undefined) cell.show(formsOf(value), true);
      finish(cell);
    } catch (thrown) {
      finish(cell, describe(thrown));
    }
  }

  /**
   * Adds a value, or the file that it names, to the cell's results.
   * @param {unknown} value
   * @param {string} [mime] Makes `value` the data of this type.
   */
  function display(value, mime) {
    const given = typeof mime === "string" && { "text/plain": `<${mime}>`, [mime]: value };
    current?.show(given || formsOfFile(value) || formsOf(value), false);
  }

  Object.defineProperty(globalThis, IMPORT, { value: importModule });
  Object.assign(globalThis, { display });
  // The same interrupt also comes as a request, which is the one that counts.
  process.on("SIGINT", () => undefined);
  process.on("uncaughtException", (thrown) => process.stderr.write(`Uncaught ${describe(thrown).traceback}`));

  const stop = new Int32Array(new SharedArrayBuffer(4));
  const listener = new Worker(`${__dirname}/listener.cjs`, { workerData: { directory, stop }, execArgv: [] });
  listener.on("error", (error) => {
    process.stderr.write(describe(error).traceback);
    process.exit(1);
  });
  listener.on("message", (/** @type {string} */ request) => {
    const [word, id = "", pid = "", count = ""] = request.split(" ");
    if (word === "ready") {
      process.stdout.write("stint: ready\n");
    } else if (word === "run") {
      void run(id, pid, count);
    } else if (Atomics.compareExchange(stop, 0, ASKED, HEARD) !== FORCED) {
      Atomics.notify(stop, 0);
      const value = "The cell was interrupted.";
      if (current?.id === id) finish(current, { name: "Interrupted", value, traceback: `Interrupted: ${value}\n` });
    }
  });
};
