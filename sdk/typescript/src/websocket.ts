// The client's side of RFC 6455, which Node has only from version 22.

import { randomBytes } from "node:crypto";
import type { Api, Call } from "./api.js";
import { ByteReader, concat, toBytes } from "./bytes.js";
import { BrokenReplyError, refusal, throwIfCancelled } from "./errors.js";
import type { Reply } from "./http.js";
import type { Input, Route, Schemas } from "./types.js";

const OPCODE = { text: 1, binary: 2, close: 8, ping: 9, pong: 10 };
const FINAL = 0x80;
const MASKED = 0x80;
/** The server pings after 30 s of silence. */
const SILENCE_MS = 180_000;

type Notice =
  | { type: "ready"; processId?: string }
  | { type: "exit"; exitCode: number | null }
  | { type: "error"; error: Schemas["ErrorObject"] };
export type Message = Uint8Array | Exclude<Notice, { type: "error" }>;

export class WebSocket {
  readonly #reply: Reply;
  readonly #reader: ByteReader;
  #isClosed = false;

  private constructor(reply: Reply) {
    this.#reply = reply;
    this.#reader = new ByteReader(reply.body);
  }

  /** Resolves once the server says that it is ready. `signal` covers the time until then. */
  static async open<R extends Route>(
    api: Api,
    route: R,
    query: Input<R>,
    { signal, maxRetries }: Pick<Call, "signal" | "maxRetries">,
  ): Promise<{ socket: WebSocket; processId: string | undefined }> {
    const headers = {
      connection: "Upgrade",
      upgrade: "websocket",
      "sec-websocket-version": "13",
      "sec-websocket-key": randomBytes(16).toString("base64"),
    };
    const socket = await api.send(route, { query, headers, signal, maxRetries, timeoutMs: SILENCE_MS }, (reply) => {
      if (reply.status === 101) return new WebSocket(reply);
      throw refusal({ message: "The WebSocket was not accepted.", hint: "A proxy in front must pass upgrades." });
    });
    const abandon = () => socket.close();
    signal?.addEventListener("abort", abandon);
    const first = await socket.receive().finally(() => signal?.removeEventListener("abort", abandon));
    if (first && "type" in first && first.type === "ready") return { socket, processId: first.processId };
    socket.close();
    throwIfCancelled(signal);
    throw new BrokenReplyError("The WebSocket closed before it was ready.");
  }

  /** Sends bytes as they are, and anything else as JSON. */
  send(message: Uint8Array | object): Promise<void> {
    return message instanceof Uint8Array
      ? this.#frame(OPCODE.binary, message)
      : this.#frame(OPCODE.text, toBytes(JSON.stringify(message)));
  }

  /** The next message, or null once either side has closed. Throws the server's refusals. */
  async receive(): Promise<Message | null> {
    try {
      const message = await this.#message();
      if (message === null) this.close();
      return message;
    } catch (error) {
      if (this.#isClosed) return null;
      this.close();
      throw error;
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#reply.close();
  }

  async #message(): Promise<Message | null> {
    const parts = [];
    for (let isText = false; ; ) {
      const head = await this.#read(2);
      const [first, short] = [head.readUInt8(0), head.readUInt8(1)];
      let length = short;
      if (short === 126) length = (await this.#read(2)).readUInt16BE();
      if (short === 127) length = Number((await this.#read(8)).readBigUInt64BE());
      const [opcode, payload] = [first & 0x0f, await this.#read(length)];
      if (opcode === OPCODE.close) return null;
      if (opcode === OPCODE.ping) void this.#frame(OPCODE.pong, payload);
      if (opcode > OPCODE.close) continue;
      isText ||= opcode === OPCODE.text;
      parts.push(payload);
      if (!(first & FINAL)) continue;
      if (!isText) return concat(parts);
      const notice = JSON.parse(Buffer.concat(parts).toString()) as Notice;
      if (notice.type === "error") throw refusal(notice.error);
      return notice;
    }
  }

  async #read(count: number): Promise<Buffer> {
    const bytes = await this.#reader.read(count);
    if (bytes.length < count) throw new BrokenReplyError("The WebSocket broke off.");
    return Buffer.from(bytes.buffer);
  }

  #frame(opcode: number, payload: Uint8Array): Promise<void> {
    const { length } = payload;
    const [short, extra] = length < 126 ? [length, 0] : length < 2 ** 16 ? [126, 2] : [127, 8];
    const head = Buffer.alloc(10);
    head.set([FINAL | opcode, MASKED | short]);
    if (extra === 2) head.writeUInt16BE(length, 2);
    if (extra === 8) head.writeBigUInt64BE(BigInt(length), 2);
    const mask = randomBytes(4);
    const masked = payload.map((byte, index) => byte ^ (mask[index % 4] ?? 0));
    return this.#reply.write(concat([head.subarray(0, 2 + extra), mask, masked]));
  }
}
