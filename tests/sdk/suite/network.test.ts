import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { connect } from "node:net";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import type { Preview } from "stint-sdk";
import { assertSameBytes, eventually, MIB, refused, runtime, serverUrl } from "./support.js";

const sandbox = await runtime.sandboxes.create({ network: { internet: false } });

async function serve(program: string): Promise<void> {
  const server = await sandbox.spawn(["python3", "-u", "-c", program]);
  for await (const event of server.output()) if (event.type === "stdout") return;
  assert.fail("the server did not start");
}

test("rules, and the log of what they refused", async () => {
  assert.equal((await sandbox.network.get()).internet, false);
  // With the internet off, the gateway refuses this name itself.
  await sandbox.exec("getent hosts refused.invalid");
  assert.ok(
    (await eventually(async () => (await sandbox.network.log()).find(({ host }) => host === "refused.invalid")))
      .refused,
  );
  await sandbox.network.set({ internet: true, allow: ["example.com"] });
  assert.deepEqual((await sandbox.network.get()).allow, ["example.com"]);
  await refused(sandbox.network.set({ internet: true, allow: ["not a host"] }), "invalid_request");
  assert.deepEqual((await sandbox.network.on()).allow, []);
  assert.equal((await sandbox.network.off()).internet, false);
});

async function visit({ url, token }: Preview): Promise<number | undefined> {
  const headers = { host: new URL(url).host, "x-runtime-preview-token": token ?? "" };
  const [reply] = (await once(http.get(serverUrl, { headers, agent: false }), "response")) as [http.IncomingMessage];
  return reply.resume().statusCode;
}

test("a preview is private until it is made public", async () => {
  await serve(
    "from http.server import *; s = HTTPServer(('127.0.0.1', 8000), SimpleHTTPRequestHandler); print(); s.serve_forever()",
  );
  const first = await sandbox.previews.create(8000);
  assert.deepEqual([await visit(first), await visit({ ...first, token: null })], [200, 401]);
  await sandbox.previews.rotate(8000);
  assert.deepEqual([await visit(first), await visit(await sandbox.previews.get(8000, { ttlSeconds: 60 }))], [401, 200]);
  assert.equal(await visit(await sandbox.previews.create(8000, { visibility: "public" })), 200);
  assert.deepEqual(
    (await sandbox.previews.list()).map(({ port }) => port),
    [8000],
  );
  await sandbox.previews.delete(8000);
  assert.equal(await visit(first), 404);
});

test("a forwarded port carries more than its window, and a half-close", async () => {
  await serve(`
import socket
server = socket.create_server(("127.0.0.1", 9000))
print()
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read()[::-1])`);
  await using forward = await sandbox.forwardPort(9000, { localPort: 0 });
  for (const bytes of [randomBytes(3 * MIB), randomBytes(1)]) {
    assertSameBytes(await buffer(connect(forward.localPort, forward.host).end(bytes)), Buffer.from(bytes).reverse());
  }
  await using unheard = await sandbox.forwardPort(9001, { localPort: 0 });
  assert.equal((await buffer(connect(unheard.localPort, unheard.host))).length, 0);
  await sandbox.stop();
  await refused(sandbox.forwardPort(9000, { localPort: 0 }), "sandbox_stopped");
});
