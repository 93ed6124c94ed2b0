import type { Api } from "./api.js";
import { MIB, toBytes } from "./bytes.js";
import type { Cancellable } from "./options.js";
import type { Input } from "./types.js";
import { WebSocket } from "./websocket.js";

export type TerminalOptions = Input<"GET /v1/sandboxes/{sandbox}/terminal"> &
  Cancellable & {
    /** Gets all that the terminal prints. Without it, read with `recv`. */
    onData?: (bytes: Uint8Array) => unknown;
  };

export class Terminal implements Disposable {
  readonly processId: string | undefined;
  /** Null until the program has exited. */
  exitCode: number | null = null;
  readonly #socket: WebSocket;
  #reading: Promise<unknown> = Promise.resolve();
  #exited: Promise<number | null> | undefined;

  constructor(socket: WebSocket, processId: string | undefined, onData: TerminalOptions["onData"]) {
    this.#socket = socket;
    this.processId = processId;
    // A failure is for whoever awaits `exited`, and must not end a program that does not.
    if (onData) (this.#exited = this.#drain(onData)).catch(() => this.close());
  }

  /** The exit code, or null if the terminal was closed first. Without `onData`, using this discards the output. */
  get exited(): Promise<number | null> {
    return (this.#exited ??= this.#drain(() => undefined));
  }

  write(data: string | Uint8Array): void {
    const bytes = toBytes(data);
    for (let at = 0; at < bytes.length; at += MIB) void this.#socket.send(bytes.subarray(at, at + MIB));
  }

  resize(cols: number, rows: number): void {
    void this.#socket.send({ type: "resize", cols, rows });
  }

  /** The next output, or null at the end. */
  recv(): Promise<Uint8Array | null> {
    const next = this.#reading.then(async () => {
      for (let message; (message = await this.#socket.receive()); ) {
        if (message instanceof Uint8Array) return message;
        if (message.type === "exit") this.exitCode = message.exitCode;
      }
      return null;
    });
    this.#reading = next.catch(() => undefined);
    return next;
  }

  /** Hangs up, which ends a program that this terminal started. */
  close(): void {
    this.#socket.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  async #drain(onData: (bytes: Uint8Array) => unknown): Promise<number | null> {
    for (let bytes; (bytes = await this.recv()); ) await onData(bytes);
    return this.exitCode;
  }
}

export async function openTerminal(api: Api, { onData, signal, ...query }: TerminalOptions): Promise<Terminal> {
  // Opening one has no idempotency key, so a second attempt could run its command twice.
  const options = { signal, maxRetries: query.processId ? undefined : 0 };
  const { socket, processId } = await WebSocket.open(api, "GET /v1/sandboxes/{sandbox}/terminal", query, options);
  return new Terminal(socket, processId, onData);
}
