// Unpacking a sandbox's directory. The sandbox wrote the archive, so nothing in it is trusted.

import { link, lstat, mkdir, mkdtemp, readdir, rename, rm, symlink, unlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { ByteReader, MIB } from "./bytes.js";
import { BrokenReplyError, hasCode, RuntimeError } from "./errors.js";
import { BLOCK, padding } from "./tar.js";

const MAX_EXTENSION_BYTES = MIB;
const MAX_LINK_BYTES = 64 * MIB;

interface Entry {
  path: string;
  type: string;
  mode: number;
  size: number;
  link: string;
}

/** Merges a tar.gz into `target`, where nothing appears until all of it has arrived and been checked. */
export async function unpack(archive: AsyncIterable<Uint8Array>, target: string): Promise<void> {
  await mkdir(target, { recursive: true });
  const staging = await mkdtemp(join(target, ".stint-partial-"));
  const reader = new ByteReader(pipeline(archive, createGunzip(), () => undefined));
  try {
    await extract(reader, staging);
    // Reading on to the end is what checks gzip's checksum.
    await reader.read(MIB);
    await merge(staging, target);
  } catch (error) {
    throw hasCode(error, "Z_BUF_ERROR") ? cutShort() : error;
  } finally {
    await reader.close();
    await rm(staging, { recursive: true, force: true });
  }
}

async function extract(reader: ByteReader, root: string): Promise<void> {
  const links: [string, string][] = [];
  let linkBytes = 0;
  for (let entry; (entry = await nextEntry(reader)); ) {
    const parts = partsOf(entry.path);
    if (parts.length === 0 && entry.type !== "5") throw unsafe(entry.path, "is not a directory");
    const local = join(root, ...parts);
    await mkdir(entry.type === "5" ? local : dirname(local), { recursive: true });
    if (entry.type === "0") {
      await writeFile(local, reader.pieces(entry.size), { flag: "wx", mode: entry.mode & 0o777 });
      await exactly(reader, padding(entry.size));
    } else if (entry.type === "1") {
      await link(join(root, ...partsOf(entry.link)), local);
    } else if (entry.type === "2") {
      if (!staysInside(entry.link, parts.length - 1)) throw unsafe(entry.path, "is a link out of the directory");
      if ((linkBytes += entry.link.length + local.length) > MAX_LINK_BYTES)
        throw unsafe(entry.path, "is a link too many");
      links.push([entry.link, local]);
    } else if (entry.type !== "5") {
      throw unsafe(entry.path, "is not a file, a directory or a link");
    }
  }
  // Links come last, when their parents are all real directories, so nothing is written through one.
  for (const [to, local] of links) await symlink(to, local);
}

function partsOf(path: string): string[] {
  const parts = path.split("/").filter((part) => part !== "" && part !== ".");
  if (path.startsWith("/") || parts.some(leadsElsewhere)) throw unsafe(path, "leaves the directory");
  return parts;
}

function leadsElsewhere(part: string): boolean {
  return part === ".." || (process.platform === "win32" && /[\\:]/.test(part));
}

/** `..` may only come first: after a name that is itself a link, it could lead anywhere. */
function staysInside(target: string, depth: number): boolean {
  const parts = target.split("/").filter((part) => part !== "" && part !== ".");
  const firstName = parts.findIndex((part) => part !== "..");
  const ups = firstName < 0 ? parts.length : firstName;
  return !target.startsWith("/") && ups <= depth && !parts.slice(ups).some(leadsElsewhere);
}

/** Moves all that `from` holds into `to`, replacing a link there rather than following it. */
async function merge(from: string, to: string): Promise<void> {
  for (const entry of await readdir(from, { withFileTypes: true })) {
    const [source, target] = [join(from, entry.name), join(to, entry.name)];
    const existing = entry.isDirectory() ? await lstat(target).catch(() => undefined) : undefined;
    if (existing?.isDirectory()) {
      await merge(source, target);
    } else {
      if (existing) await unlink(target);
      await rename(source, target);
    }
  }
}

/** Reads headers up to an entry's content. Undefined at the archive's end. */
async function nextEntry(reader: ByteReader): Promise<Entry | undefined> {
  const extended: Partial<Entry> = {};
  for (;;) {
    const block = await exactly(reader, BLOCK);
    if (block.every((byte) => byte === 0)) return undefined;
    const prefix = block.toString("latin1", 257, 263) === "ustar\0" ? text(block.subarray(345, 500)) : "";
    const entry = {
      path: (prefix && `${prefix}/`) + text(block.subarray(0, 100)),
      type: text(block.subarray(156, 157)) || "0",
      mode: number(block.subarray(100, 108)),
      size: number(block.subarray(124, 136)),
      link: text(block.subarray(157, 257)),
    };
    const isExtension = "xgLK".includes(entry.type);
    if (!isExtension) Object.assign(entry, extended);
    if (!(entry.size >= 0 && entry.size <= (isExtension ? MAX_EXTENSION_BYTES : Number.MAX_SAFE_INTEGER))) {
      throw unsafe(entry.path, "has an impossible size");
    }
    if (!isExtension) return entry;

    const body = (await exactly(reader, entry.size + padding(entry.size))).subarray(0, entry.size);
    if (entry.type === "L") extended.path = text(body);
    if (entry.type === "K") extended.link = text(body);
    for (const [name, value] of entry.type === "x" ? records(body) : []) {
      if (name === "path") extended.path = value;
      if (name === "linkpath") extended.link = value;
      if (name === "size") extended.size = parseInt(value, 10);
    }
  }
}

function* records(body: Buffer): Generator<[string, string]> {
  for (let at = 0, length; (length = parseInt(body.toString("latin1", at, at + 10), 10)) > 0; at += length) {
    const [, name = "", value = ""] = /^\d+ ([^=]*)=(.*)\n$/s.exec(body.toString("utf8", at, at + length)) ?? [];
    yield [name, value];
  }
}

function text(field: Buffer): string {
  return field.toString("utf8", 0, field.includes(0) ? field.indexOf(0) : field.length);
}

/** Octal digits, or after a first byte of 128 a binary number. */
function number(field: Buffer): number {
  return field[0] === 0x80 ? field.readUIntBE(field.length - 6, 6) : parseInt(text(field).trim() || "0", 8);
}

async function exactly(reader: ByteReader, count: number): Promise<Buffer> {
  const bytes = await reader.read(count);
  if (bytes.length < count) throw cutShort();
  return Buffer.from(bytes.buffer);
}

function cutShort(): RuntimeError {
  return new BrokenReplyError("The directory's archive was cut short.", { code: "download_incomplete" });
}

function unsafe(path: string, problem: string): RuntimeError {
  return new RuntimeError(`In the directory's archive, ${JSON.stringify(path.slice(0, 200))} ${problem}.`, {
    code: "unsafe_archive",
    hint: "Remove it, or take the directory as bytes with files.archive().",
  });
}
