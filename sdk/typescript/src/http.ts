// One HTTP exchange. `fetch` cannot open a WebSocket, and gives up on a slow answer after a time of its own.

import http from "node:http";
import https from "node:https";
import { BrokenReplyError, cancelled, ConnectionError } from "./errors.js";

// The server closes a connection after 75 idle seconds. Idle ones do not keep Node running.
const POOL = { keepAlive: true, timeout: 60_000, autoSelectFamily: true };
const agents = { http: new http.Agent(POOL), https: new https.Agent(POOL) };
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface Request {
  method: string;
  url: URL;
  headers: Record<string, string>;
  body?: Uint8Array;
  /** The longest silence; 0 is none. Time that the reader takes between chunks does not count. */
  timeoutMs: number;
  signal?: AbortSignal;
}

export interface Reply {
  status: number;
  header(name: string): string | undefined;
  body: AsyncIterable<Uint8Array>;
  /** Sends on a connection that was upgraded. Resolves once the bytes have left, or cannot. */
  write(bytes: Uint8Array): Promise<void>;
  close(): void;
}

export function exchange(request: Request): Promise<Reply> {
  const { method, url, headers, signal } = request;
  return new Promise((resolve, reject) => {
    const outgoing =
      url.protocol === "https:"
        ? https.request(url, { method, headers, signal, agent: agents.https })
        : http.request(url, { method, headers, signal, agent: agents.http });
    const timer = afterSilence(request, outgoing);
    const answer = (response: http.IncomingMessage, source: Source) => {
      clearTimeout(timer);
      // The reader of the body meets the error.
      source.on("error", () => undefined);
      resolve({
        status: response.statusCode ?? 0,
        header: (name) => response.headers[name]?.toString(),
        body: chunks(request, source),
        write: (bytes) => new Promise((written) => response.socket.write(bytes, () => written())),
        close: () => source.destroy(),
      });
    };
    outgoing.on("response", (response) => answer(response, response));
    outgoing.on("upgrade", (response, socket, early) => {
      socket.unshift(early);
      answer(response, socket);
    });
    outgoing.on("error", (cause) => {
      clearTimeout(timer);
      const hint = "Check that the server is running there. STINT_URL or baseUrl names another.";
      const message = `No answer from ${url.origin}: ${cause.message || "it cannot be reached"}.`;
      reject(signal?.aborted ? cancelled(signal) : new ConnectionError(message, { hint, cause }));
    });
    outgoing.end(request.body);
  });
}

type Source = NodeJS.ReadableStream & { destroy(error?: Error): void };

function afterSilence({ timeoutMs }: Request, stream: Pick<Source, "destroy">): NodeJS.Timeout {
  const giveUp = () => stream.destroy(new Error(`nothing came for ${timeoutMs} ms`));
  return setTimeout(giveUp, Math.min(timeoutMs || Infinity, LONGEST_TIMER_MS));
}

async function* chunks(request: Request, source: Source): AsyncGenerator<Uint8Array> {
  let timer = afterSilence(request, source);
  try {
    for await (const chunk of source) {
      clearTimeout(timer);
      yield chunk as Uint8Array;
      timer = afterSilence(request, source);
    }
  } catch (cause) {
    if (request.signal?.aborted) throw cancelled(request.signal);
    throw new BrokenReplyError(`The answer from ${request.url.origin} broke off.`, { cause });
  } finally {
    clearTimeout(timer);
  }
}
