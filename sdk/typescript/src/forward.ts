import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import type { Api } from "./api.js";
import { concat, MIB, toBytes } from "./bytes.js";
import type { Cancellable } from "./options.js";
import { WebSocket } from "./websocket.js";

const ROUTE = "GET /v1/sandboxes/{sandbox}/tunnel";
/** How far the client may send beyond what the server has passed on. */
const WINDOW_BYTES = MIB;
const HEAD_BYTES = 5;

export interface ForwardOptions extends Cancellable {
  /** Default: the sandbox's port. 0 picks a free one. */
  localPort?: number;
  /** Default `127.0.0.1`. */
  host?: string;
}

export interface PortForward extends AsyncDisposable {
  readonly host: string;
  readonly localPort: number;
  /** Stops listening, and cuts the connections. */
  close(): Promise<void>;
}

export async function forwardPort(api: Api, port: number, options: ForwardOptions): Promise<PortForward> {
  const { localPort = port, host = "127.0.0.1" } = options;
  // A refusal belongs to this call, and not to the first connection.
  (await WebSocket.open(api, ROUTE, {}, options)).socket.close();
  const connections = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (local) => {
    connections.add(local);
    local.on("close", () => connections.delete(local)).on("error", () => undefined);
    carry(api, port, local).catch(() => local.destroy());
  });
  await once(server.listen(localPort, host), "listening");
  const close = async () => {
    for (const connection of connections) connection.destroy();
    await new Promise((closed) => server.close(closed));
  };
  return { host, localPort: (server.address() as AddressInfo).port, close, [Symbol.asyncDispose]: close };
}

/** Each connection has a tunnel of its own, so that a slow reader holds back no other. */
async function carry(api: Api, port: number, local: Socket): Promise<void> {
  const { socket } = await WebSocket.open(api, ROUTE, {}, {});
  if (local.destroyed) socket.close();
  const send = (kind: string, payload: Uint8Array = new Uint8Array()) =>
    void socket.send(concat([toBytes(`${kind}\0\0\0\x01`), payload]));
  let [sent, passedOn] = [0, 0];
  const hasRoom = () => sent - passedOn < WINDOW_BYTES / 2;

  send("o", toBytes(`tcp ${port}`));
  local.on("data", (data) => {
    send("d", data);
    sent += data.length;
    if (!hasRoom()) local.pause();
  });
  local.on("end", () => send("e"));
  // After an orderly end, the server closes the stream once it has passed on all that was sent.
  local.on("close", () => (local.readableEnded && local.writableFinished) || socket.close());

  for (let frame; (frame = await socket.receive()) instanceof Uint8Array; ) {
    const [kind, payload] = [String.fromCharCode(frame[0] ?? 0), Buffer.from(frame.buffer, HEAD_BYTES)];
    if (kind === "d") await new Promise((written) => local.write(payload, written));
    if (kind === "e") local.end();
    if (kind === "c") break;
    if (kind === "a") passedOn = Number(payload.readBigUInt64BE());
    if (hasRoom()) local.resume();
  }
  socket.close();
  local.destroySoon();
}
