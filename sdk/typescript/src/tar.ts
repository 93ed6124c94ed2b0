// Packing a directory, in the POSIX (pax) tar format.

import { createReadStream, type Stats } from "node:fs";
import { lstat, readdir, readlink } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { createGzip } from "node:zlib";
import { RuntimeError } from "./errors.js";

export const BLOCK = 512;
const LARGEST_OCTAL = 8 ** 11 - 1;

export function padding(size: number): number {
  return (BLOCK - (size % BLOCK)) % BLOCK;
}

export interface Packing {
  /** Whether to leave out a path, and for a directory all that it holds. */
  skips?: (path: string, isDirectory: boolean) => boolean;
  /** Leaves out links, directories and times, so that equal files give equal bytes. */
  filesOnly?: boolean;
}

/** What `root` holds, as a tar.gz: files, directories and symbolic links. */
export function pack(root: string, packing: Packing = {}): AsyncIterable<Uint8Array> {
  async function* blocks() {
    yield* entries(root, "", packing);
    yield new Uint8Array(2 * BLOCK);
  }
  return {
    // The reader meets a failure, since it destroys the last stream.
    [Symbol.asyncIterator]: () => pipeline(blocks(), createGzip(), () => undefined)[Symbol.asyncIterator](),
  };
}

async function* entries(directory: string, prefix: string, packing: Packing): AsyncGenerator<Uint8Array> {
  for (const name of (await readdir(directory)).sort()) {
    const [local, path] = [join(directory, name), prefix + name];
    const stats = await lstat(local);
    if (packing.skips?.(path, stats.isDirectory())) continue;
    const entry = { path, mode: stats.mode & 0o777, time: packing.filesOnly ? 0 : stats.mtimeMs / 1_000 };
    if (stats.isDirectory()) {
      if (!packing.filesOnly) yield* headers({ ...entry, type: "5" });
      yield* entries(local, `${path}/`, packing);
    } else if (stats.isFile()) {
      yield* headers({ ...entry, type: "0", size: stats.size });
      yield* content(local, stats);
    } else if (stats.isSymbolicLink() && !packing.filesOnly) {
      yield* headers({ ...entry, type: "2", link: await readlink(local) });
    }
  }
}

async function* content(local: string, { size }: Stats): AsyncGenerator<Uint8Array> {
  if (size === 0) return;
  const stream = createReadStream(local, { end: size - 1 });
  yield* stream;
  if (stream.bytesRead < size) throw new RuntimeError(`${local} shrank while it was read.`, { code: "file_changed" });
  yield new Uint8Array(padding(size));
}

interface Entry {
  path: string;
  type: string;
  mode: number;
  time: number;
  size?: number;
  link?: string;
}

/** An entry's header, after an extended one for what does not fit in it. */
function* headers(entry: Entry): Generator<Uint8Array> {
  const { path, link = "", size = 0 } = entry;
  const extended = Buffer.from(
    (Buffer.byteLength(path) > 100 ? record("path", path) : "") +
      (Buffer.byteLength(link) > 100 ? record("linkpath", link) : "") +
      (size > LARGEST_OCTAL ? record("size", String(size)) : ""),
  );
  if (extended.length > 0) {
    yield header({ path: "PaxHeader", type: "x", mode: 0o644, time: 0, size: extended.length });
    yield Buffer.concat([extended], extended.length + padding(extended.length));
  }
  yield header(entry);
}

/** A record starts with its own length, the digits included. */
function record(name: string, value: string): string {
  const rest = ` ${name}=${value}\n`;
  const bytes = Buffer.byteLength(rest);
  return `${bytes + String(bytes + String(bytes).length).length}${rest}`;
}

function header({ path, type, mode, time, size = 0, link = "" }: Entry): Uint8Array {
  const block = Buffer.alloc(BLOCK);
  const octal = (value: number, at: number, width: number) => {
    const fitting = Math.min(Math.max(Math.floor(value), 0), LARGEST_OCTAL);
    block.write(fitting.toString(8).padStart(width - 1, "0"), at);
  };
  block.write(path, 0, 100);
  octal(mode, 100, 8);
  octal(0, 108, 8);
  octal(0, 116, 8);
  octal(size, 124, 12);
  octal(time, 136, 12);
  block.write(type, 156);
  block.write(link, 157, 100);
  block.write("ustar\x0000", 257);
  // The checksum counts its own field as spaces.
  const sum = block.fill(" ", 148, 156).reduce((total, byte) => total + byte);
  octal(sum, 148, 7);
  return block.fill(0, 154, 155);
}
