import type { Api } from "./api.js";
import { BrokenReplyError, invalid, refusal } from "./errors.js";
import { type CallOptions, type RequestOptions, split } from "./options.js";
import type { CellError, CellResult, Execution, InterpreterContext, Schemas } from "./types.js";

const RUN = "POST /v1/sandboxes/{sandbox}/interpreter:run";

export interface RunOptions extends Omit<Schemas["RunCell"], "code" | "stream">, CallOptions {
  /** Aborting it interrupts the cell, unless `interruptOnDisconnect` is false. */
  signal?: AbortSignal;
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  onResult?: (result: CellResult) => unknown;
  onError?: (error: CellError) => unknown;
}

/** Runs cells as a notebook does: variables last from one to the next, through pauses and forks. */
export class Interpreter {
  readonly contexts: InterpreterContexts;
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
    this.contexts = new InterpreterContexts(api);
  }

  /** Python, unless `language` or `context` says otherwise. An exception in the cell is a result. */
  async run(code: string, { onStdout, onStderr, onResult, onError, ...rest }: RunOptions = {}): Promise<Execution> {
    const [cell, options] = split({ ...rest, code });
    // The server says something within two minutes, however long the cell takes.
    if (!(onStdout ?? onStderr ?? onResult ?? onError))
      return this.#api.json(RUN, cell, { ...options, timeoutMs: 180_000 });
    for await (const line of this.#api.lines(RUN, { ...cell, stream: true }, options)) {
      if (line.k === "execution") return line.execution;
      if (line.k === "failure") throw refusal(line);
      if (line.k === "stdout") await onStdout?.(line.text);
      if (line.k === "stderr") await onStderr?.(line.text);
      if (line.k === "result") await onResult?.({ main: line.main, data: line.data, refs: line.refs });
      if (line.k === "error") await onError?.({ name: line.name, value: line.value, traceback: line.traceback });
    }
    throw new BrokenReplyError("The cell's output ended before its result.", { code: "stream_ended" });
  }

  /** The bytes of an entry in a result's `refs`, which was too big to come inline. */
  async result(ref: string | { path: string }, options?: RequestOptions): Promise<Uint8Array> {
    const path = typeof ref === "string" ? ref : ref.path;
    const [, context, file] = /^\/workspace\/\.runtime\/interpreter\/([^/]+)\/out\/([^/]+)$/.exec(path) ?? [];
    if (!context || !file) throw invalid(`${path} is not the path of a cell's result.`);
    const route = "GET /v1/sandboxes/{sandbox}/interpreter/contexts/{context}/results/{file}";
    return this.#api.at(context).at(file).bytes(route, {}, options);
  }
}

/** Interpreters with variables of their own. A language's name is also its default context. */
export class InterpreterContexts {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  create(fields: Schemas["CreateContext"] & CallOptions = {}, options?: RequestOptions): Promise<InterpreterContext> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/interpreter/contexts", ...split(fields, options));
  }

  async list(options?: RequestOptions): Promise<InterpreterContext[]> {
    return (await this.#api.json("GET /v1/sandboxes/{sandbox}/interpreter/contexts", {}, options)).data;
  }

  /** Clears its variables. */
  restart(id: string, options?: RequestOptions): Promise<InterpreterContext> {
    return this.#api.at(id).json("POST /v1/sandboxes/{sandbox}/interpreter/contexts/{context}:restart", {}, options);
  }

  /** Ends the running cell and keeps the variables. Resolves to whether one was running. */
  async interrupt(id: string, options?: RequestOptions): Promise<boolean> {
    const route = "POST /v1/sandboxes/{sandbox}/interpreter/contexts/{context}:interrupt";
    return (await this.#api.at(id).json(route, {}, options)).interrupted;
  }

  async remove(id: string, options?: RequestOptions): Promise<boolean> {
    const route = "DELETE /v1/sandboxes/{sandbox}/interpreter/contexts/{context}";
    return (await this.#api.at(id).json(route, {}, options)).deleted;
  }
}
