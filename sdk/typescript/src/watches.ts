import { setTimeout as sleep } from "node:timers/promises";
import type { Api } from "./api.js";
import { refusal } from "./errors.js";
import { type CallOptions, type Cancellable, type RequestOptions, split } from "./options.js";
import type { FileEvent, Schemas } from "./types.js";

const EVENTS = "GET /v1/sandboxes/{sandbox}/files/watches/{watch}/events";
const KEPT_NOTICES = 100;
/** How long `stop` waits for the last changes to be delivered. */
const LAST_EVENTS_MS = 5_000;

/** Changes were missed, so look at the directory again. */
export type WatchNotice = Exclude<Schemas["WatchLine"], { k: "events" | "continue" | "end" | "paused" | "failure" }>;

interface WatchCallbacks {
  onEvent?: (event: FileEvent) => unknown;
  onNotice?: (notice: WatchNotice) => void;
  /** Delivery to `onEvent` has ended, with this `exitReason`. */
  onExit?: (reason: string) => void;
  /** Delivery to `onEvent` has failed. Default: a process warning. */
  onError?: (error: unknown) => void;
}

export type WatchOptions = Omit<Schemas["NewWatch"], "path"> & CallOptions & WatchCallbacks;

export class Watches {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  async start(path: string, { onEvent, onNotice, onExit, onError, ...fields }: WatchOptions = {}): Promise<Watch> {
    const info = await this.#api.json("POST /v1/sandboxes/{sandbox}/files/watches", ...split({ ...fields, path }));
    return new Watch(this.#api.at(info.id), info, { onEvent, onNotice, onExit, onError });
  }

  async list(options?: RequestOptions): Promise<Schemas["Watch"][]> {
    return (await this.#api.json("GET /v1/sandboxes/{sandbox}/files/watches", {}, options)).data;
  }

  stop(id: string, options?: RequestOptions): Promise<boolean> {
    return stop(this.#api.at(id), options);
  }
}

async function stop(watch: Api, options?: RequestOptions): Promise<boolean> {
  return (await watch.json("DELETE /v1/sandboxes/{sandbox}/files/watches/{watch}", {}, options)).stopped;
}

/** Reading a watch never wakes its sandbox, and loses nothing across a pause. `await using` stops it. */
export class Watch implements AsyncDisposable {
  readonly id: string;
  readonly path: string;
  /** Where the next read starts. */
  cursor: number;
  /** The latest notices that changes were missed. */
  readonly notices: WatchNotice[] = [];
  /** Why reading last ended: `stopped`, `timeout`, `root-removed`, `paused` or `error`. */
  exitReason: string | null = null;
  readonly #api: Api;
  readonly #callbacks: WatchCallbacks;
  readonly #stopping = new AbortController();
  /** Read from the server, and not yet handed over. */
  #unread: FileEvent[] = [];
  #delivery: Promise<void> | undefined;

  constructor(api: Api, info: Schemas["Watch"], callbacks: WatchCallbacks) {
    this.id = info.id;
    this.path = info.path;
    this.cursor = info.cursor;
    this.#api = api;
    this.#callbacks = callbacks;
    this.resume();
  }

  /** The changes since the last read, waiting up to `waitMs` (8,000 at most) for some. */
  async getNewEvents({ waitMs = 0, signal }: { waitMs?: number } & Cancellable = {}): Promise<FileEvent[]> {
    if (this.#unread.length > 0) return this.#unread.splice(0);
    const page = await this.#api.json(EVENTS, { cursor: this.cursor, waitMs: Math.min(waitMs, 8_000) }, { signal });
    this.exitReason = page.paused ? "paused" : page.ended ? (this.exitReason ?? "stopped") : null;
    if (page.lostBytes > 0) this.#note({ k: "lost", bytes: page.lostBytes, cursor: this.cursor });
    for (const notice of page.notices) this.#note(notice);
    this.cursor = page.nextCursor;
    return page.events;
  }

  /** Each change as it happens, until the watch ends or the sandbox pauses. A later call carries on. */
  async *events({ signal }: Cancellable = {}): AsyncGenerator<FileEvent> {
    this.exitReason = null;
    yield* this.#handOver();
    for await (const line of this.#api.resuming(signal, () => this.#lines(signal))) {
      this.#note(line);
      yield* this.#handOver();
      if (line.k === "end" || line.k === "paused") return;
    }
  }

  /** Delivers to `onEvent` again, once the sandbox has woken from a pause. */
  resume(): void {
    if (this.#callbacks.onEvent) this.#delivery ??= this.#deliver();
  }

  /** Ends the watch, after the changes so far have reached `onEvent`. Resolves to whether it was running. */
  async stop(options?: RequestOptions): Promise<boolean> {
    try {
      const wasRunning = await stop(this.#api, options);
      await Promise.race([this.#delivery, sleep(LAST_EVENTS_MS, undefined, { ref: false })]);
      this.exitReason ??= "stopped";
      return wasRunning;
    } finally {
      this.#stopping.abort();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // A watch that cannot be stopped ends with its sandbox, or at its timeout.
    await this.stop().catch(() => undefined);
  }

  async *#lines(signal: AbortSignal | undefined): AsyncGenerator<Schemas["WatchLine"]> {
    for await (const line of this.#api.lines(EVENTS, { cursor: this.cursor, follow: true }, { signal })) {
      if (line.k === "failure") throw refusal(line);
      this.cursor = line.cursor;
      yield line;
    }
  }

  *#handOver(): Generator<FileEvent> {
    for (let event; (event = this.#unread.shift()); ) yield event;
  }

  #note(line: Schemas["WatchLine"]): void {
    if (line.k === "events") this.#unread = line.events;
    else if (line.k === "end") this.exitReason = line.reason;
    else if (line.k === "paused") this.exitReason = "paused";
    else if (line.k !== "continue" && line.k !== "failure") {
      if (this.notices.push(line) > KEPT_NOTICES) this.notices.shift();
      this.#callbacks.onNotice?.(line);
    }
  }

  async #deliver(): Promise<void> {
    const { onEvent, onExit, onError } = this.#callbacks;
    const { signal } = this.#stopping;
    try {
      for await (const event of this.events({ signal })) await onEvent?.(event);
    } catch (error) {
      this.exitReason = signal.aborted ? "stopped" : "error";
      if (!signal.aborted && onError) onError(error);
      else if (!signal.aborted) process.emitWarning(`The watch of ${this.path} failed: ${String(error)}`);
    }
    this.#delivery = undefined;
    onExit?.(this.exitReason ?? "stopped");
  }
}
