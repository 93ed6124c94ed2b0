/// <reference lib="esnext.disposable" preserve="true" />

import { Api } from "./api.js";
import { type Command, exec, type ExecOptions, execStream, type StreamOptions } from "./commands.js";
import { Desktop } from "./desktop.js";
import { hasCode, NotFoundError, RuntimeError } from "./errors.js";
import { Files } from "./files.js";
import { forwardPort, type ForwardOptions, type PortForward } from "./forward.js";
import { Interpreter } from "./interpreter.js";
import { keepAlive, type KeepAliveOptions } from "./keep-alive.js";
import { Network, Previews } from "./network.js";
import {
  type CallOptions,
  type CapacityOptions,
  type RequestOptions,
  settingsOf,
  split,
  type WaitOptions,
} from "./options.js";
import { type Process, type Processes, processesOf, spawn, type SpawnOptions } from "./processes.js";
import type { Runtime } from "./runtime.js";
import type { SnapshotOptions } from "./storage.js";
import { openTerminal, type Terminal, type TerminalOptions } from "./terminal.js";
import type { CommandResult, Input, OutputEvent, SandboxInfo, SandboxState, Schemas, Snapshot } from "./types.js";

interface Keep {
  /** Makes `await using` stop the sandbox, keeping its disk, instead of deleting it. */
  keep?: boolean;
}

interface Client {
  /** Default: one with the environment's URL and key. */
  client?: Runtime;
}

export type CreateFields = Schemas["CreateSandbox"] &
  CallOptions &
  Keep & {
    /** Starts `keepAlive` at once. */
    keepAlive?: boolean | KeepAliveOptions;
  };
export type CreateOptions = CapacityOptions & Keep;
export type ForkOptions = Omit<Schemas["ForkSandbox"], "count"> & CallOptions & Keep;

/** A Linux machine. `await using` deletes one that the call made, and stops one that it found. */
export class Sandbox implements AsyncDisposable {
  /** What the server last said of it. `refresh` reads it again. */
  info: SandboxInfo;
  readonly files: Files;
  readonly processes: Processes;
  readonly interpreter: Interpreter;
  readonly desktop: Desktop;
  readonly network: Network;
  readonly previews: Previews;
  readonly #client: Api;
  readonly #api: Api;
  readonly #isTemporary: boolean;
  #endKeepAlive: (() => void) | undefined;

  constructor(client: Api, info: Schemas["Sandbox"], isTemporary = false) {
    const api = (this.#api = client.at(info.id));
    this.#client = client;
    this.#isTemporary = isTemporary;
    this.info = info as SandboxInfo;
    this.files = new Files(api);
    this.processes = processesOf(api);
    this.interpreter = new Interpreter(api);
    this.desktop = new Desktop(api);
    this.network = new Network(api);
    this.previews = new Previews(api);
  }

  /** Short for `new Runtime().sandboxes.create(...)`. */
  static async create(
    { client, ...fields }: CreateFields & Client = {},
    options: CreateOptions & Client = {},
  ): Promise<Sandbox> {
    client ??= options.client;
    return client ? client.sandboxes.create(fields, options) : createSandbox(new Api(settingsOf({})), fields, options);
  }

  static getOrCreate(name: string, fields?: CreateFields & Client, options?: CreateOptions & Client): Promise<Sandbox> {
    return Sandbox.create({ ...fields, name, getOrCreate: true }, options);
  }

  /** An existing sandbox, as it is. */
  static async connect(id: string, { client, ...options }: RequestOptions & Client = {}): Promise<Sandbox> {
    return client ? client.sandboxes.get(id, options) : getSandbox(new Api(settingsOf({})), id, options);
  }

  get id(): string {
    return this.info.id;
  }

  get state(): SandboxState {
    return this.info.state;
  }

  /** Runs a string with `bash -c`, or an array with no shell. A failure or a timeout is a result, unless `check`. */
  exec(command: Command, options: ExecOptions = {}): Promise<CommandResult> {
    return exec(this.#api, command, options);
  }

  /** A command's events as they happen, from `start` to `exit`. Leaving the loop early leaves it running. */
  execStream(command: Command, options: StreamOptions = {}): AsyncGenerator<OutputEvent> {
    return execStream(this.#api, command, options);
  }

  /** Starts a process in the background. */
  spawn(command: Command, options: SpawnOptions = {}): Promise<Process> {
    return spawn(this.#api, command, options);
  }

  /** The Python SDK's name for `processes.get`. */
  process(id: string, options?: RequestOptions): Promise<Process> {
    return this.processes.get(id, options);
  }

  terminal(options: TerminalOptions = {}): Promise<Terminal> {
    return openTerminal(this.#api, options);
  }

  /** Listens on this machine, and carries each connection to `port` in the sandbox. */
  forwardPort(port: number, options: ForwardOptions = {}): Promise<PortForward> {
    return forwardPort(this.#api, port, options);
  }

  refresh(options?: RequestOptions): Promise<this> {
    return this.#become(this.#api.json("GET /v1/sandboxes/{sandbox}", {}, options));
  }

  /** Resolves when it is in `state`, cannot get there, or the time is up (60 s; 120 at most). `state` says which. */
  waitFor(state: SandboxState, options: { timeoutSeconds?: number } & CallOptions = {}): Promise<this> {
    const { timeoutSeconds = 60, signal } = options;
    const request = { signal, timeoutMs: (timeoutSeconds + 60) * 1_000 };
    return this.#become(this.#api.json("GET /v1/sandboxes/{sandbox}", { waitFor: state, timeoutSeconds }, request));
  }

  /** Changes what is given. Null drops the cost cap, or one variable of `env`. */
  update(fields: Schemas["UpdateSandbox"] & CallOptions, options?: RequestOptions): Promise<this> {
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:update", ...split(fields, options)));
  }

  /** Freezes it, keeping its processes, memory and files. */
  pause(options?: WaitOptions): Promise<this> {
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:pause", {}, options));
  }

  /** Waking one that is awake is no error, unless a new time limit was asked for. */
  async wake({ timeoutSeconds, ...options }: Schemas["Wake"] & CapacityOptions = {}): Promise<this> {
    const request = this.#api.waitingForRoom(options);
    try {
      return await this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:wake", { timeoutSeconds }, request));
    } catch (error) {
      if (!hasCode(error, "not_paused") || timeoutSeconds != null) throw error;
      const { state } = await this.refresh(options);
      if (state !== "running" && state !== "starting") throw error;
      return this;
    }
  }

  /** Ends its processes, keeping its files. */
  stop(options?: WaitOptions): Promise<this> {
    this.stopKeepAlive();
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:stop", {}, options));
  }

  /** Boots a stopped sandbox from its files. */
  restart(options: CapacityOptions = {}): Promise<this> {
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:restart", {}, this.#api.waitingForRoom(options)));
  }

  /** Boots it again at another size, keeping its files. */
  resize(fields: Schemas["ResizeSandbox"] & CallOptions, options?: RequestOptions): Promise<this> {
    const request = split({ ...fields, restart: fields.restart ?? true }, options);
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:resize", ...request));
  }

  /** Moves the end of its time limit later. */
  extend(seconds: number, options?: RequestOptions): Promise<this> {
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:extend", { seconds }, options));
  }

  /** How long it is kept while paused or stopped. Null is for good. */
  setRetention(days: number | null, options?: RequestOptions): Promise<this> {
    return this.#become(this.#api.json("POST /v1/sandboxes/{sandbox}:retention", { days }, options));
  }

  /** Deletes it with its files. The answer has its final cost. */
  async delete(options?: RequestOptions): Promise<SandboxInfo> {
    this.stopKeepAlive();
    return (await this.#become(this.#api.json("DELETE /v1/sandboxes/{sandbox}", {}, options))).info;
  }

  /** Keeps extending its time limit while this program runs. Returns a function that ends that. */
  keepAlive(options: KeepAliveOptions = {}): () => void {
    this.stopKeepAlive();
    return (this.#endKeepAlive = keepAlive(this, options));
  }

  stopKeepAlive(): void {
    this.#endKeepAlive?.();
  }

  snapshot(fields: SnapshotOptions = {}, options?: RequestOptions): Promise<Snapshot> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}:snapshot", ...split(fields, options));
  }

  /** Running copies, with its files, memory and processes: an array if `count` is given, and else one. */
  fork(fields?: ForkOptions & { count?: undefined }, options?: RequestOptions): Promise<Sandbox>;
  fork(fields: ForkOptions & { count: number }, options?: RequestOptions): Promise<Sandbox[]>;
  fork(count: number, options?: ForkOptions): Promise<Sandbox[]>;
  async fork(first: number | (ForkOptions & { count?: number }) = {}, second?: ForkOptions | RequestOptions) {
    const isCount = typeof first === "number";
    const { keep, ...fields }: Exclude<typeof first, number> = isCount ? { ...second, count: first } : first;
    const [body, options] = split(fields, isCount ? {} : second);
    const request = { ...options, waitForCapacityMs: 0 };
    const { sandboxes } = await this.#api.json("POST /v1/sandboxes/{sandbox}:fork", body, request);
    const copies = sandboxes.map((info) => new Sandbox(this.#client, info, !keep));
    return body.count === undefined ? copies[0] : copies;
  }

  /** Its use of CPU and memory. Reading it wakes nothing. */
  metrics(
    query: Input<"GET /v1/sandboxes/{sandbox}/metrics"> = {},
    options?: RequestOptions,
  ): Promise<Schemas["Metrics"]> {
    return this.#api.json("GET /v1/sandboxes/{sandbox}/metrics", query, options);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      if (this.info.status !== "deleted") await (this.#isTemporary ? this.delete() : this.stop());
    } catch (error) {
      // Throwing would hide the block's own outcome, and silence a sandbox that still costs money.
      if (!(error instanceof NotFoundError)) process.emitWarning(`Sandbox ${this.id} may live on: ${String(error)}`);
    }
  }

  async #become(reply: Promise<Schemas["Sandbox"]>): Promise<this> {
    const info = (await reply) as SandboxInfo;
    // Only the reply to a boot says how the image's start command went.
    this.info = this.info.start ? { start: this.info.start, ...info } : info;
    return this;
  }
}

export async function createSandbox(api: Api, fields: CreateFields, options: CreateOptions): Promise<Sandbox> {
  const { keep = options.keep, keepAlive, ...rest } = fields;
  const [body, request] = split(rest, options);
  const info = await api.json("POST /v1/sandboxes", body, api.waitingForRoom(request));
  const sandbox = new Sandbox(api, info, !keep && !info.reused);
  if (info.state === "starting" || info.state === "resuming") await sandbox.waitFor("running", request);
  if (sandbox.state !== "running" && options.wait !== false) {
    const hint = info.replayed
      ? "An earlier call with this idempotency key made it. Use a new key for a new sandbox."
      : "Its stopReason says why.";
    const details = { sandboxId: info.id, stopReason: sandbox.info.stopReason };
    throw new RuntimeError(`Sandbox ${info.id} is ${sandbox.state}.`, { code: "start_failed", hint, details });
  }
  if (keepAlive) sandbox.keepAlive(keepAlive === true ? {} : keepAlive);
  return sandbox;
}

export async function getSandbox(api: Api, id: string, options?: RequestOptions): Promise<Sandbox> {
  return new Sandbox(api, await api.at(id).json("GET /v1/sandboxes/{sandbox}", {}, options));
}
