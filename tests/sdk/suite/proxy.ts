// A loopback proxy in front of the server, which spoils the exchanges that a test chooses.

import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { type ClientOptions, Runtime } from "stint-sdk";
import { serverUrl } from "./support.js";

export interface Seen {
  /** The method and the target. */
  line: string;
  idempotencyKey: unknown;
  body: Buffer;
}

export type Fault =
  /** The server does all its work, and the client hears nothing. */
  | "drop the reply"
  | "never answer"
  /** The connection breaks after this much of the reply's body. */
  | { cutAfter: number }
  /** The proxy answers, and the server hears nothing. */
  | { status: number; body: string | Buffer; headers?: Record<string, string> };

export async function startProxy(options: ClientOptions = {}) {
  const seen: Seen[] = [];
  const faults: { pattern: RegExp; fault: Fault }[] = [];

  async function pass(request: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    const { method = "", url = "", headers } = request;
    const [line, body] = [`${method} ${url}`, await buffer(request)];
    seen.push({ line, body, idempotencyKey: headers["idempotency-key"] });
    const index = faults.findIndex(({ pattern }) => pattern.test(line));
    const fault = index < 0 ? undefined : faults.splice(index, 1)[0]?.fault;
    if (fault === "never answer") return;
    if (typeof fault === "object" && "status" in fault) {
      response.writeHead(fault.status, fault.headers).end(fault.body);
      return;
    }
    const onward = http.request(serverUrl + url, { method, headers, agent: false }).end(body);
    const [reply] = (await once(onward, "response")) as [http.IncomingMessage];
    if (fault === "drop the reply") {
      await buffer(reply);
      response.destroy();
      return;
    }
    response.on("close", () => reply.destroy());
    response.writeHead(reply.statusCode ?? 0, reply.headers).flushHeaders();
    let left = fault?.cutAfter ?? Infinity;
    for await (const chunk of reply as AsyncIterable<Buffer>) {
      await new Promise((written) => response.write(chunk.subarray(0, left), written));
      if ((left -= chunk.length) <= 0) {
        response.socket?.end();
        return;
      }
    }
    response.end();
  }

  const server = http.createServer((request, response) => void pass(request, response).catch(() => response.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const baseUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    runtime: new Runtime({ ...options, baseUrl }),
    /** Each fault spoils the next request that matches. */
    spoil: (pattern: RegExp, ...list: Fault[]) => faults.push(...list.map((fault) => ({ pattern, fault }))),
    seen: (pattern: RegExp) => seen.filter(({ line }) => pattern.test(line)),
    [Symbol.dispose]() {
      server.close();
      server.closeAllConnections();
    },
  };
}

/** One of the server's refusals that may pass. */
export function passing(status: number, code: string, retryAfterMs = 1): Fault {
  return { status, body: JSON.stringify({ error: { code, status, message: code, retryable: true, retryAfterMs } }) };
}
