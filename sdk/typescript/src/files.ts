import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { mkdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Api } from "./api.js";
import { toBytes } from "./bytes.js";
import { invalid } from "./errors.js";
import { type CallOptions, type Cancellable, type RequestOptions, split } from "./options.js";
import { pack } from "./tar.js";
import { octal, sendArchive, sendFile } from "./transfers.js";
import type { FileEntry, FileEvent, FileLink, FileStat, Input, Schemas } from "./types.js";
import { unpack } from "./untar.js";
import { type Watch, Watches, type WatchOptions } from "./watches.js";

export interface TransferOptions extends Cancellable {
  /** Whose rights a directory is read or written with. Default `sandbox`. */
  user?: Schemas["User"];
}

type ListOptions = Omit<Input<"GET /v1/sandboxes/{sandbox}/files/list">, "path"> & Cancellable;
type ArchiveOptions = Omit<Input<"GET /v1/sandboxes/{sandbox}/files/archive">, "path"> & Cancellable;
type LinkOptions<K extends keyof Schemas["NewFileLink"]> = Pick<
  Schemas["NewFileLink"],
  "expiresInSeconds" | "wake" | K
> &
  CallOptions;

/** A sandbox's files, by absolute path and with its user's rights. */
export class Files {
  readonly watches: Watches;
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
    this.watches = new Watches(api);
  }

  /** The whole file, never a part of it. */
  read(path: string, options?: RequestOptions): Promise<Uint8Array> {
    return this.#api.bytes("GET /v1/sandboxes/{sandbox}/files/content", { path }, options);
  }

  async readText(path: string, options?: RequestOptions): Promise<string> {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(await this.read(path, options));
  }

  /** The file as it arrives. If it falls short, the stream fails. */
  readStream(path: string, options?: RequestOptions): Promise<ReadableStream<Uint8Array> & AsyncIterable<Uint8Array>> {
    return this.#api.download("GET /v1/sandboxes/{sandbox}/files/content", { path }, options, (body, close) => {
      const chunks = body[Symbol.asyncIterator]();
      return new ReadableStream<Uint8Array>({
        async pull(stream) {
          const next = await chunks.next();
          if (next.done) stream.close();
          else stream.enqueue(next.value);
        },
        cancel: close,
      });
    });
  }

  /** Replaces a file of any size in one step, making its parents. `mode` is a number, such as `0o755`. */
  write(
    path: string,
    data: string | Uint8Array,
    options: { mode?: number } & Cancellable = {},
  ): Promise<Schemas["Written"]> {
    const bytes = toBytes(data);
    return sendFile(this.#api, path, { size: bytes.length, open: () => [bytes] }, options);
  }

  async list(path = "/workspace", options: ListOptions = {}): Promise<FileEntry[]> {
    return (await this.#api.json("GET /v1/sandboxes/{sandbox}/files/list", ...split({ ...options, path }))).data;
  }

  glob(pattern: string, root = "/workspace", options?: ListOptions): Promise<FileEntry[]> {
    return this.list(root, { ...options, glob: pattern });
  }

  stat(path: string, options?: RequestOptions): Promise<FileStat> {
    return this.#api.json("GET /v1/sandboxes/{sandbox}/files/stat", { path }, options);
  }

  async exists(path: string, options?: RequestOptions): Promise<boolean> {
    return (await this.stat(path, options)).exists;
  }

  /** Makes its parents too, unless `parents` is false. */
  async mkdir(
    path: string,
    { parents = true, ...options }: { parents?: boolean } & RequestOptions = {},
  ): Promise<void> {
    await this.#api.json("POST /v1/sandboxes/{sandbox}/files:mkdir", { path, parents }, options);
  }

  /** Resolves to whether it was there. */
  async remove(
    path: string,
    { recursive, ...options }: { recursive?: boolean } & RequestOptions = {},
  ): Promise<boolean> {
    return (await this.#api.json("POST /v1/sandboxes/{sandbox}/files:remove", { path, recursive }, options)).removed;
  }

  async rename(
    from: string,
    to: string,
    { overwrite, ...options }: { overwrite?: boolean } & RequestOptions = {},
  ): Promise<void> {
    await this.#api.json("POST /v1/sandboxes/{sandbox}/files:rename", { from, to, overwrite }, options);
  }

  async chmod(path: string, mode: number, options?: RequestOptions): Promise<void> {
    await this.#api.json("POST /v1/sandboxes/{sandbox}/files:chmod", { path, mode: octal(mode) }, options);
  }

  /** Copies a file or a directory in, with its modes, without holding it in memory. */
  async upload(localPath: string, path: string, { user, signal }: TransferOptions = {}): Promise<void> {
    const local = await stat(localPath);
    if (local.isDirectory()) return sendArchive(this.#api, { path, user, gzip: true }, pack(localPath), { signal });
    if (user === "root") throw invalid("Only a directory can be uploaded as root.");
    if (!local.isFile()) throw invalid(`${localPath} is neither a file nor a directory.`);
    const content = { size: local.size, open: () => createReadStream(localPath) };
    await sendFile(this.#api, path, content, { mode: local.mode, signal });
  }

  /** Copies a file or a directory out. Nothing appears until all has arrived, and nothing outside `localPath`. */
  async download(path: string, localPath: string, { user, signal }: TransferOptions = {}): Promise<void> {
    const found = user === "root" ? undefined : await this.stat(path, { signal });
    if (!found || (found.exists && found.type === "directory")) {
      const route = "GET /v1/sandboxes/{sandbox}/files/archive";
      return this.#api.download(route, { path, user, gzip: true }, { signal }, (body) => unpack(body, localPath));
    }
    const partial = join(dirname(localPath), `.stint-partial-${randomUUID()}`);
    try {
      await this.#api.download("GET /v1/sandboxes/{sandbox}/files/content", { path }, { signal }, async (body) => {
        await mkdir(dirname(localPath), { recursive: true });
        await writeFile(partial, body);
      });
      await rename(partial, localPath);
    } finally {
      await rm(partial, { force: true });
    }
  }

  /** What a directory holds, as a tar.gz unless `gzip` is false. */
  archive(path: string, { gzip = true, ...options }: ArchiveOptions = {}): Promise<Uint8Array> {
    return this.#api.bytes("GET /v1/sandboxes/{sandbox}/files/archive", ...split({ ...options, path, gzip }));
  }

  /** Merges a tar or a tar.gz into a directory. */
  unarchive(path: string, data: Uint8Array, { user, signal }: TransferOptions = {}): Promise<void> {
    return sendArchive(this.#api, { path, user, gzip: data[0] === 0x1f && data[1] === 0x8b }, [data], { signal });
  }

  /** A link that reads the file with no key, for an hour by default. `archive` takes a directory, as a tar.gz. */
  downloadUrl(path: string, options: LinkOptions<"filename" | "archive"> = {}): Promise<FileLink> {
    return this.#link({ ...options, path, method: "GET" });
  }

  /** A link that takes a `PUT` of the file with no key. */
  uploadUrl(path: string, options: LinkOptions<"maxBytes"> = {}): Promise<FileLink> {
    return this.#link({ ...options, path, method: "PUT" });
  }

  /** Ends every link to this sandbox's files, those of artifacts too. */
  revokeLinks(options?: RequestOptions): Promise<Schemas["RevokedLinks"]> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/files:revoke-links", {}, options);
  }

  /** Watches a directory. Changes go to `onEvent`, or else wait for `events` or `getNewEvents`. */
  watch(path: string, options?: WatchOptions): Promise<Watch>;
  watch(path: string, onEvent: (event: FileEvent) => unknown, options?: WatchOptions): Promise<Watch>;
  watch(path: string, first?: WatchOptions | WatchOptions["onEvent"], second?: WatchOptions): Promise<Watch> {
    return this.watches.start(path, typeof first === "function" ? { ...second, onEvent: first } : first);
  }

  #link(fields: Schemas["NewFileLink"] & CallOptions): Promise<FileLink> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/files:link", ...split(fields));
  }
}
