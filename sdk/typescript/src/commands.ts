import { randomUUID } from "node:crypto";
import type { Api } from "./api.js";
import { toBase64 } from "./bytes.js";
import { cancelled, CommandError, ConnectionError, throwIfCancelled } from "./errors.js";
import type { CallOptions } from "./options.js";
import { follow, gather, type OutputCallbacks, type Position } from "./output.js";
import type { CommandResult, OutputEvent, Schemas } from "./types.js";

const ROUTE = "POST /v1/sandboxes/{sandbox}:exec";
const DEFAULT_TIMEOUT_MS = 60_000;
const MAX_TIMEOUT_MS = 86_400_000;
const BUFFERED_BYTES = 65_536;
/** How long a cancelled call waits to learn which process to end, and then to end it. */
const GRACE_MS = 5_000;

/** A string for `bash -c`, or a program and its arguments. */
export type Command = string | readonly string[];

export interface StreamOptions extends Pick<Schemas["Exec"], "cwd" | "env" | "user">, CallOptions {
  /** Written to its input, which is then closed. */
  stdin?: string | Uint8Array;
  /** Kills it, and all that it started. Default 60,000, or 24 hours when its output streams. */
  timeoutMs?: number;
  /** Aborting it sends the command `SIGTERM`, and makes the call throw `cancelled`. */
  signal?: AbortSignal;
}

export interface ExecOptions extends StreamOptions, OutputCallbacks {
  /** Throws `CommandError` unless it exits with 0. */
  check?: boolean;
}

export function commandFields(command: Command, stdin: StreamOptions["stdin"]) {
  return {
    ...(typeof command === "string" ? { command } : { argv: [...command] }),
    ...(stdin instanceof Uint8Array ? { stdinBase64: toBase64(stdin) } : { stdin }),
  };
}

export async function exec(api: Api, command: Command, options: ExecOptions): Promise<CommandResult> {
  const { check, onStdout, onStderr, onArtifact, ...rest } = options;
  const isStreamed = Boolean(onStdout ?? onStderr ?? onArtifact) || (rest.timeoutMs ?? 0) > DEFAULT_TIMEOUT_MS;
  let result: CommandResult;
  // Only a stream names its process in time to end it.
  if (isStreamed || rest.signal) {
    const position: Position = { cursor: 0 };
    const timeoutMs = rest.timeoutMs ?? (isStreamed ? MAX_TIMEOUT_MS : undefined);
    const events = stream(api, command, { ...rest, timeoutMs }, position);
    result = await gather(events, position, options, isStreamed ? undefined : BUFFERED_BYTES);
  } else {
    const { stdin, idempotencyKey, ...fields } = rest;
    const request = { idempotencyKey, timeoutMs: (fields.timeoutMs ?? DEFAULT_TIMEOUT_MS) + 120_000 };
    const reply = await api.json(ROUTE, { ...fields, ...commandFields(command, stdin) }, request);
    result = { ...reply, exitCode: reply.exitCode ?? null, artifacts: reply.artifacts ?? [] };
  }
  if (check && (result.exitCode !== 0 || result.timedOut)) throw new CommandError(result);
  return result;
}

export function execStream(api: Api, command: Command, options: StreamOptions): AsyncGenerator<OutputEvent> {
  return stream(api, command, { ...options, timeoutMs: options.timeoutMs ?? MAX_TIMEOUT_MS }, { cursor: 0 });
}

async function* stream(
  api: Api,
  command: Command,
  { signal, stdin, idempotencyKey = randomUUID(), ...fields }: StreamOptions,
  position: Position,
): AsyncGenerator<OutputEvent> {
  throwIfCancelled(signal);
  const reading = new AbortController();
  const stopReading = () => {
    if (position.processId) reading.abort();
    else setTimeout(() => reading.abort(), GRACE_MS).unref();
  };
  const body = { ...fields, ...commandFields(command, stdin), stream: true };
  const start = () => api.lines(ROUTE, body, { idempotencyKey, signal: reading.signal });
  signal?.addEventListener("abort", stopReading);
  try {
    for await (const event of follow(api, position, { signal: reading.signal }, start)) {
      throwIfCancelled(signal);
      yield event;
    }
  } catch (error) {
    const { processId } = position;
    if (signal?.aborted) {
      if (processId) await terminate(api, processId);
      throw cancelled(signal, { processId });
    }
    if (!processId || !(error instanceof ConnectionError)) throw error;
    const hint = `It may still be running: see processes.get("${processId}").`;
    throw new ConnectionError("The command's output was lost.", { hint, details: { processId }, cause: error });
  } finally {
    signal?.removeEventListener("abort", stopReading);
  }
}

async function terminate(api: Api, processId: string): Promise<void> {
  const route = "POST /v1/sandboxes/{sandbox}/processes/{process}:signal";
  const sent = api.at(processId).json(route, { signal: "SIGTERM" }, { signal: AbortSignal.timeout(GRACE_MS) });
  // The caller hears of the cancellation, which names the process, whatever came of this.
  await sent.catch(() => undefined);
}
