import { createHash, randomUUID } from "node:crypto";
import { collect } from "./bytes.js";
import { AuthenticationError, BrokenReplyError, invalid, refusal, RuntimeError, throwIfCancelled } from "./errors.js";
import { exchange, type Reply } from "./http.js";
import type { CapacityOptions, RequestOptions, Settings } from "./options.js";
import { resuming, retrying } from "./retry.js";
import type { Input, Line, Output, Route, Schemas } from "./types.js";

const JSON_TYPE = "application/json";
const BYTES_TYPE = "application/octet-stream";
/** The server ends a silent stream within two minutes. */
const STREAM_SILENCE_MS = 180_000;

export interface Call extends CapacityOptions {
  query?: object;
  /** Bytes are sent as they are, and anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  /** In place of the client's. */
  maxRetries?: number;
}

/**
 * The server's routes, typed by its OpenAPI document. The key is in a private field, where nothing that prints or
 * serializes an object can reach it.
 */
export class Api {
  readonly #settings: Settings;
  readonly #ids: string[];

  constructor(settings: Settings, ids: string[] = []) {
    this.#settings = settings;
    this.#ids = ids;
  }

  /** The same client, with `id` for the next `{name}` in a route. */
  at(id: string | number): Api {
    return new Api(this.#settings, [...this.#ids, encodeURIComponent(id)]);
  }

  /** Makes a call wait for room, as the client's settings say unless `options` does. */
  waitingForRoom(options: CapacityOptions): CapacityOptions {
    return { ...options, waitForCapacityMs: options.waitForCapacityMs ?? this.#settings.waitForCapacityMs };
  }

  json<R extends Route>(route: R, input: Input<R>, options?: CapacityOptions): Promise<Output<R>> {
    return this.send(route, callOf(route, input, options), readJson) as Promise<Output<R>>;
  }

  put<R extends Route>(route: R, query: Input<R>, body: Uint8Array, options?: RequestOptions): Promise<Output<R>> {
    return this.send(route, { ...options, query, body }, readJson) as Promise<Output<R>>;
  }

  bytes<R extends Route>(route: R, input: Input<R>, options?: RequestOptions): Promise<Uint8Array> {
    return this.download(route, input, options, collect);
  }

  /** `take` gets the body, which throws at its end if it was not whole. While `take` runs, that is retried. */
  download<R extends Route, T>(
    route: R,
    input: Input<R>,
    options: RequestOptions | undefined,
    take: (body: AsyncIterable<Uint8Array>, close: () => void) => T | Promise<T>,
  ): Promise<T> {
    const call = { ...callOf(route, input, options), headers: { accept: BYTES_TYPE } };
    return this.send(route, call, (reply) => take(verified(reply), () => reply.close()));
  }

  async *lines<R extends Route>(route: R, input: Input<R>, options: RequestOptions = {}): AsyncGenerator<Line<R>> {
    const timeoutMs = options.timeoutMs ?? STREAM_SILENCE_MS;
    const call = { ...callOf(route, input, options), timeoutMs, headers: { accept: "application/x-ndjson" } };
    const { body } = await this.send(route, call, (reply) => reply);
    const decoder = new TextDecoder();
    let unfinished = "";
    for await (const chunk of body) {
      const [first = "", ...later] = decoder.decode(chunk, { stream: true }).split("\n");
      const lines = [unfinished + first, ...later];
      unfinished = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.trim())) {
        throwIfCancelled(options.signal);
        yield parse(line) as Line<R>;
      }
    }
  }

  resuming<T>(signal: AbortSignal | undefined, open: () => AsyncIterable<T>): AsyncGenerator<T, never> {
    return resuming({ maxRetries: this.#settings.maxRetries, signal }, open);
  }

  /** Sends `METHOD /path`, always with one idempotency key, until `read` has had a successful reply. */
  async send<T>(route: string, call: Call, read: (reply: Reply) => T | Promise<T>): Promise<T> {
    const { apiKey, baseUrl, maxRetries, timeoutMs } = this.#settings;
    if (!apiKey) {
      const hint = "Make one with `stint key create NAME`, and set STINT_KEY or pass apiKey.";
      throw new AuthenticationError("There is no API key.", { code: "missing_api_key", hint });
    }
    const [method = "", path = ""] = route.split(/ (.*)/);
    const ids = [...this.#ids];
    // A URL would resolve these, and so name another route.
    if (ids.some((id) => /^\.{0,2}$/.test(id))) throw invalid("An id or a name cannot be empty, or only dots.");
    const url = new URL(baseUrl + path.replace(/{\w+}/g, (name) => ids.shift() ?? name));
    for (const [name, value] of Object.entries(call.query ?? {})) {
      for (const item of [value ?? []].flat()) url.searchParams.append(name, String(item));
    }

    const headers: Record<string, string> = { accept: JSON_TYPE, ...call.headers, authorization: `Bearer ${apiKey}` };
    const idempotencyKey = method === "GET" ? undefined : (call.idempotencyKey ?? randomUUID());
    if (idempotencyKey !== undefined) {
      if (!/^[a-z\d][\w.:-]{0,127}$/i.test(idempotencyKey)) {
        throw invalid("idempotencyKey must be 1 to 128 of A-Za-z0-9_.:- and start with a letter or digit.");
      }
      headers["idempotency-key"] = idempotencyKey;
    }
    let body: Uint8Array | undefined;
    if (call.body !== undefined) {
      body = call.body instanceof Uint8Array ? call.body : Buffer.from(JSON.stringify(call.body));
      headers["content-type"] = body === call.body ? BYTES_TYPE : JSON_TYPE;
    }

    const request = { method, url, headers, body, signal: call.signal, timeoutMs: call.timeoutMs ?? timeoutMs };
    try {
      return await retrying({ ...call, maxRetries: call.maxRetries ?? maxRetries }, async () => {
        const reply = await exchange(request);
        try {
          if (reply.status >= 300) throw await refusalIn(reply);
          return await read(reply);
        } catch (error) {
          reply.close();
          throw error;
        }
      });
    } catch (error) {
      if (error instanceof RuntimeError) error.idempotencyKey = idempotencyKey;
      throw error;
    }
  }
}

function callOf(route: Route, input: object, options: CapacityOptions = {}): Call {
  const hasBody = route.startsWith("POST") || route.startsWith("PUT");
  return { ...options, query: hasBody ? undefined : input, body: hasBody ? input : undefined };
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    const hint = "Check that the URL is that of a Stint server.";
    throw new RuntimeError("The answer is not JSON.", { code: "invalid_response", hint });
  }
}

function errorIn(body: unknown): Schemas["ErrorObject"] | undefined {
  const { error, ...rest } = (body ?? {}) as { error?: Partial<Schemas["ErrorObject"]> };
  // A success can have an `error` too, such as a cell's, but never alone.
  return typeof error?.code === "string" && Object.keys(rest).length === 0
    ? (error as Schemas["ErrorObject"])
    : undefined;
}

export async function readJson(reply: Reply): Promise<unknown> {
  const body = parse(new TextDecoder().decode(await collect(reply.body)));
  // The status of a long call is sent before its outcome is known.
  const late = reply.header("runtime-late-answer") === "true" && errorIn(body);
  if (late) throw refusal(late);
  return body;
}

async function refusalIn(reply: Reply): Promise<RuntimeError> {
  const { status } = reply;
  const error = errorIn(await readJson(reply).catch(() => undefined));
  if (error) return refusal({ ...error, status });
  // Something in front of the server answered. Its page may repeat the request, key included, so it is not shown.
  const retryAfterMs = Number(reply.header("retry-after")) * 1_000 || undefined;
  return refusal({ message: `The answer was HTTP ${status}, with no reason.`, status, retryAfterMs });
}

async function* verified(reply: Reply): AsyncGenerator<Uint8Array> {
  const [length, digest] = [reply.header("x-content-length"), reply.header("x-content-sha256")];
  const hash = digest ? createHash("sha256") : undefined;
  let received = 0;
  for await (const chunk of reply.body) {
    received += chunk.length;
    hash?.update(chunk);
    yield chunk;
  }
  if ((length && received !== Number(length)) || (hash && hash.digest("hex") !== digest)) {
    throw new BrokenReplyError("The download is not what the server announced.", { code: "download_incomplete" });
  }
}
