import { setTimeout as sleep } from "node:timers/promises";
import type { Api } from "./api.js";
import { MIB, toBase64, toBytes } from "./bytes.js";
import { type Command, commandFields } from "./commands.js";
import { type CallOptions, type Cancellable, type RequestOptions, split } from "./options.js";
import { follow, gather, type OutputCallbacks } from "./output.js";
import type { CommandResult, OutputEvent, ProcessInfo, Schemas } from "./types.js";

type Shared = "cwd" | "env" | "user" | "pty" | "timeoutMs" | "outputEncoding";

export interface SpawnOptions extends Pick<Schemas["StartProcess"], Shared>, CallOptions {
  /** `"pipe"` keeps its input open for `write`. Anything else is written to it, and it is then closed. */
  stdin?: string | Uint8Array;
}

export interface OutputOptions extends Cancellable {
  /** The offset to start at. Default 0. */
  cursor?: number;
}

export type ByteEvent =
  | { type: "stdout" | "stderr"; offset: number; data: Uint8Array }
  | Exclude<OutputEvent, { type: "stdout" | "stderr" }>;

export interface Processes {
  /** The Python SDK's form of `list`. */
  (options?: RequestOptions): Promise<ProcessInfo[]>;
  /** Those that run, and those that ended lately. */
  list(options?: RequestOptions): Promise<ProcessInfo[]>;
  get(id: string, options?: RequestOptions): Promise<Process>;
}

export function processesOf(api: Api): Processes {
  const list = async (options?: RequestOptions) =>
    (await api.json("GET /v1/sandboxes/{sandbox}/processes", {}, options)).data;
  const get = async (id: string, options?: RequestOptions) =>
    new Process(api, await api.at(id).json("GET /v1/sandboxes/{sandbox}/processes/{process}", {}, options));
  return Object.assign((options?: RequestOptions) => list(options), { list, get });
}

export async function spawn(api: Api, command: Command, { stdin, ...options }: SpawnOptions): Promise<Process> {
  const [fields, request] = split(options);
  const isPipe = stdin === "pipe";
  const body = {
    ...fields,
    ...commandFields(command, isPipe ? undefined : stdin),
    stdinMode: isPipe ? stdin : undefined,
  } as const;
  return new Process(api, await api.json("POST /v1/sandboxes/{sandbox}/processes", body, request));
}

/** A process in a sandbox. It outlives this object, and the sandbox keeps the last 1 MiB of its output. */
export class Process {
  /** What the server last said of it. */
  info: ProcessInfo;
  readonly #sandbox: Api;
  readonly #api: Api;
  /** Unknown after a write that failed, some of which may have arrived. */
  #inputOffset: number | undefined;
  #writing: Promise<unknown> = Promise.resolve();

  constructor(sandbox: Api, info: ProcessInfo) {
    this.info = info;
    this.#sandbox = sandbox;
    this.#api = sandbox.at(info.id);
    this.#inputOffset = info.stdinOffset;
  }

  get id(): string {
    return this.info.id;
  }

  get command(): string {
    return this.info.command;
  }

  get state(): ProcessInfo["state"] {
    return this.info.state;
  }

  get exitCode(): number | null {
    return this.info.exitCode ?? null;
  }

  /** Its events until it exits. Cancelling or leaving the loop leaves it running. */
  output({ cursor = 0, signal }: OutputOptions = {}): AsyncGenerator<OutputEvent> {
    return follow(this.#sandbox, { processId: this.id, cursor }, { signal });
  }

  /** The same, with the exact bytes in place of text. */
  async *outputBytes(options?: OutputOptions): AsyncGenerator<ByteEvent> {
    for await (const event of this.output(options)) {
      if (event.type === "stdout" || event.type === "stderr") {
        const data = event.base64 == null ? Buffer.from(event.data) : Buffer.from(event.base64, "base64");
        yield { type: event.type, offset: event.offset, data: new Uint8Array(data) };
      } else {
        yield event;
      }
    }
  }

  /** Resolves when it exits, with its output. */
  async wait(options: OutputCallbacks & Cancellable = {}): Promise<CommandResult> {
    const position = { processId: this.id, cursor: 0 };
    const result = await gather(follow(this.#sandbox, position, options), position, options);
    this.info = { ...this.info, state: result.state, exitCode: result.exitCode, outOfMemory: result.outOfMemory };
    return result;
  }

  /** Sends input, in the order of the calls. `eof` then closes it. */
  write(data: string | Uint8Array, options: { eof?: boolean } & Cancellable = {}): Promise<void> {
    const written = this.#writing.then(() => this.#write(toBytes(data), options));
    this.#writing = written.catch(() => (this.#inputOffset = undefined));
    return written;
  }

  /** Signals its process group. */
  async kill(signal = "SIGTERM", options?: RequestOptions): Promise<void> {
    this.info = await this.#api.json("POST /v1/sandboxes/{sandbox}/processes/{process}:signal", { signal }, options);
  }

  async resize(cols: number, rows: number, options?: RequestOptions): Promise<void> {
    await this.#api.json("POST /v1/sandboxes/{sandbox}/processes/{process}:resize", { cols, rows }, options);
  }

  async refresh(options?: RequestOptions): Promise<ProcessInfo> {
    return (this.info = await this.#api.json("GET /v1/sandboxes/{sandbox}/processes/{process}", {}, options));
  }

  async #write(bytes: Uint8Array, { eof = false, signal }: { eof?: boolean } & Cancellable): Promise<void> {
    const route = "POST /v1/sandboxes/{sandbox}/processes/{process}:write";
    const first = this.#inputOffset ?? (await this.refresh({ signal })).stdinOffset;
    for (let sent = 0, size = MIB; ; ) {
      const chunk = bytes.subarray(sent, sent + size);
      const body = { base64: toBase64(chunk), offset: first + sent, eof: eof && sent + chunk.length === bytes.length };
      const { offset } = await this.#api.json(route, body, { signal });
      const isFull = offset < body.offset + chunk.length;
      [this.#inputOffset, sent] = [offset, offset - first];
      if (sent >= bytes.length) return;
      // Offer less to a process that is not keeping up, so that the same bytes do not travel again and again.
      size = isFull ? 64 << 10 : Math.min(size * 2, MIB);
      if (offset === body.offset) await sleep(50);
    }
  }
}
