// A running cell's streams, and the records that go out among its output.
"use strict";

const { closeSync, constants, mkdirSync, openSync, writeFileSync, writeSync } = require("node:fs");
const { Writable } = require("node:stream");

const { contentOf, extensionOf, isJson, isText } = require("./forms.cjs");

// A pipe takes 4096 bytes in one piece, whatever else is writing to it.
const PIECE_BYTES = 4000;
const INLINE_VALUE_BYTES = 1 << 20;
const INLINE_CELL_BYTES = 4 << 20;
const SMALL_VALUE_BYTES = 1 << 10;
const ERROR_CHARS = 64 << 10;

const LENT = { stdout: 6, stderr: 7 };
const own = { stdout: openSync("/proc/self/fd/1", "a"), stderr: openSync("/proc/self/fd/2", "a") };
const standard = { stdout: 1, stderr: 2 };
/** Where the streams write. */
const descriptors = { ...own };
const STREAMS = /** @type {const} */ (["stdout", "stderr"]);

/**
 * @param {(typeof STREAMS)[number]} name
 * @param {string | Uint8Array} chunk
 * @param {unknown[]} options An encoding, a callback, or both.
 */
function write(name, chunk, ...options) {
  const encoding = /** @type {BufferEncoding | undefined} */ (options.find((option) => typeof option === "string"));
  const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
  try {
    for (let sent = 0; sent < bytes.length; ) sent += writeSync(descriptors[name], bytes, sent);
  } catch {
    // Nobody is reading.
  }
  const done = options.at(-1);
  if (typeof done === "function") process.nextTick(done);
  return true;
}

// Node's own streams would keep hold of the first pipes, write late, and stall after a write that was broken off.
for (const name of STREAMS) {
  const stream = new Writable();
  Object.assign(stream, { fd: standard[name], write: write.bind(null, name), end: () => stream });
  Object.defineProperty(process, name, { value: stream, configurable: true, enumerable: true });
}

/**
 * Points descriptors 1 and 2 at those of a cell's process, for children and native code too.
 * @param {string} [pid] Without one, they lead nowhere, and the streams write to the context's own output.
 */
function lendStreams(pid) {
  for (const name of STREAMS) {
    // Node has no dup2, but a new descriptor is the lowest that is free.
    if (standard[name] >= 0) closeSync(standard[name]);
    standard[name] = -1;
    standard[name] = openSync(pid ? `/proc/${pid}/fd/${LENT[name]}` : "/dev/null", constants.O_WRONLY);
    descriptors[name] = pid ? standard[name] : own[name];
  }
}

/**
 * Also replaces half a character, which JSON could hold and UTF-8 cannot.
 * @param {string} text
 */
function shorten(text) {
  const half = ERROR_CHARS / 2;
  return Buffer.from(
    text.length <= ERROR_CHARS ? text : `${text.slice(0, half)}\n...\n${text.slice(-half)}`,
  ).toString();
}

class Cell {
  hasBegun = false;
  #inlineBytes = 0;
  #files = 0;

  /**
   * @param {string} id
   * @param {string} results The directory for values that are too large to send.
   */
  constructor(id, results) {
    this.id = id;
    this.results = results;
  }

  /**
   * @param {string} kind
   * @param {unknown} value
   */
  report(kind, value) {
    const send = (/** @type {string} */ word, data = Buffer.alloc(0)) =>
      writeSync(descriptors.stdout, Buffer.concat([Buffer.from(`\x1e${this.id} ${word}`), data, Buffer.from("\n")]));
    const body = Buffer.from(JSON.stringify(value));
    send(`open ${kind}`);
    for (let start = 0; start < body.length; start += PIECE_BYTES)
      send("data ", body.subarray(start, start + PIECE_BYTES));
    send("close");
  }

  /** @param {{ name: string, value: string, traceback: string }} error */
  fail({ name, value, traceback }) {
    this.report("error", { name: shorten(name), value: shorten(value), traceback: shorten(traceback) });
  }

  /**
   * @param {import("./forms.cjs").Forms} forms
   * @param {boolean} main
   */
  show(forms, main) {
    /** @type {Record<"data" | "refs", Record<string, unknown>>} */
    const { data, refs } = { data: {}, refs: {} };
    for (const [mime, form] of Object.entries(forms)) {
      const content = contentOf(mime, form);
      const room = Math.min(INLINE_VALUE_BYTES, Math.max(INLINE_CELL_BYTES - this.#inlineBytes, SMALL_VALUE_BYTES));
      const text =
        content.length > room ? undefined : content.toString(isJson(mime) || isText(mime) ? "utf8" : "base64");
      /** @type {unknown} */
      const inline = text !== undefined && isJson(mime) ? JSON.parse(text) : text;
      const size = inline === undefined ? Infinity : Buffer.byteLength(JSON.stringify(inline));
      if (size <= room) {
        data[mime] = inline;
        this.#inlineBytes += size;
      } else {
        refs[mime] = this.#store(content, extensionOf(mime));
      }
    }
    this.report("result", { main, data, refs });
  }

  /**
   * @param {Buffer} content
   * @param {string} extension
   */
  #store(content, extension) {
    const path = `${this.results}/${this.id}-${++this.#files}${extension}`;
    mkdirSync(this.results, { recursive: true });
    writeFileSync(path, content);
    return {
      path,
      bytes: content.length,
      sha256: require("node:crypto").createHash("sha256").update(content).digest("hex"),
    };
  }
}

module.exports = { Cell, lendStreams };
