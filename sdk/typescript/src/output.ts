// Following a process's output, and gathering it into a result.

import type { Api } from "./api.js";
import { MIB } from "./bytes.js";
import { refusal, RuntimeError } from "./errors.js";
import type { Cancellable } from "./options.js";
import type { Artifact, CommandResult, OutputEvent } from "./types.js";

/** A command that prints without end must not use up this program's memory. */
const KEPT_BYTES = 64 * MIB;

/** Where a reader is. It is brought up to date as events pass. */
export interface Position {
  processId?: string;
  cursor: number;
}

/** Events up to `exit`, none lost or repeated, over any number of connections. `start` opens the first. */
export async function* follow(
  api: Api,
  position: Position,
  { signal }: Cancellable,
  start?: () => AsyncIterable<OutputEvent>,
): AsyncGenerator<OutputEvent> {
  const route = "GET /v1/sandboxes/{sandbox}/processes/{process}/output";
  const events = api.resuming(signal, async function* () {
    const { processId, cursor } = position;
    const lines =
      processId === undefined && start
        ? start()
        : api.at(processId ?? "").lines(route, { cursor, follow: true }, { signal });
    for await (const event of lines) {
      if (event.type === "error") throw refusal(event.error);
      if (event.type === "start") position.processId = event.processId;
      position.cursor = cursorAfter(event) ?? position.cursor;
      yield event;
    }
  });
  let lastArtifact = 0;
  for await (const event of events) {
    if (event.type === "continue" || (event.type === "artifact" && event.sequence <= lastArtifact)) continue;
    if (event.type === "artifact") lastArtifact = event.sequence;
    yield event;
    if (event.type === "exit") return;
  }
}

function cursorAfter(event: OutputEvent): number | undefined {
  switch (event.type) {
    case "stdout":
    case "stderr":
      return event.offset + Buffer.byteLength(event.base64 ?? event.data, event.base64 == null ? "utf8" : "base64");
    case "truncated":
      return event.resumeAt;
    case "continue":
      return event.cursor;
    default:
      return undefined;
  }
}

/** A callback that returns a promise holds the command back until it settles. */
export interface OutputCallbacks {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  /** A file under `/workspace/output` was written. */
  onArtifact?: (artifact: Artifact) => unknown;
}

export async function gather(
  events: AsyncIterable<OutputEvent>,
  position: Position,
  { onStdout, onStderr, onArtifact }: OutputCallbacks,
  keptBytes = KEPT_BYTES,
): Promise<CommandResult> {
  const [stdout, stderr] = [new Beginning(keptBytes), new Beginning(keptBytes)];
  let replayed: boolean | undefined;
  let hasGap = false;
  for await (const event of events) {
    if (event.type === "start") replayed = event.replayed;
    if (event.type === "truncated") hasGap = true;
    if (event.type === "artifact") await onArtifact?.(untagged(event));
    if (event.type === "stdout" || event.type === "stderr") {
      (event.type === "stdout" ? stdout : stderr).add(event.data);
      await (event.type === "stdout" ? onStdout : onStderr)?.(event.data);
    }
    if (event.type === "exit") {
      return {
        ...untagged(event),
        exitCode: event.exitCode ?? null,
        artifacts: event.artifacts ?? [],
        processId: position.processId ?? "",
        stdout: stdout.text,
        stderr: stderr.text,
        stdoutTruncated: hasGap || stdout.isCut,
        stderrTruncated: hasGap || stderr.isCut,
        ...(replayed && { replayed }),
      };
    }
  }
  throw new RuntimeError("The command's output ended before its exit.", { code: "stream_ended" });
}

function untagged<T extends { type: string }>(event: T): Omit<T, "type"> {
  const fields: Omit<T, "type"> & { type?: string } = { ...event };
  delete fields.type;
  return fields;
}

/** The first bytes of a text, in whole characters. */
class Beginning {
  text = "";
  isCut = false;
  #room: number;

  constructor(bytes: number) {
    this.#room = bytes;
  }

  add(text: string): void {
    if (this.isCut) return;
    const bytes = Buffer.byteLength(text);
    this.isCut = bytes > this.#room;
    this.text += this.isCut ? text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(this.#room)).read) : text;
    this.#room -= bytes;
  }
}
