import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { verifyWebhook, WebhookVerificationError } from "stint-sdk";
import { all, eventually, refused, runtime } from "./support.js";

test("a delivery verifies with its secret only, and only while it is fresh", async (context) => {
  const posts: { body: Buffer; signature: string }[] = [];
  const receiver = http.createServer((request, response) => {
    void buffer(request).then((body) => {
      posts.push({ body, signature: String(request.headers["runtime-signature"]) });
      response.setHeader("connection", "close").end();
    });
  });
  context.after(() => receiver.close());
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  const { webhooks } = runtime;
  const { id, secret } = await webhooks.create({
    url: `http://127.0.0.1:${(receiver.address() as AddressInfo).port}/`,
  });
  const rotated = await webhooks.rotateSecret(id);
  const delivery = await webhooks.test(id);
  const { body, signature } = await eventually(() => posts[0]);

  for (const secrets of [secret, ["old", rotated.secret]]) {
    assert.equal((await verifyWebhook(body, signature, secrets)).id, delivery.eventId);
  }
  assert.equal((await verifyWebhook(body.toString(), signature, secret)).type, "webhook.test");
  const rejected = (call: Promise<unknown>) => refused(call, "invalid_signature", WebhookVerificationError);
  await rejected(verifyWebhook(body, signature, "other"));
  await rejected(verifyWebhook(`${body.toString()} `, signature, secret));
  await rejected(verifyWebhook(body, null, secret));
  await rejected(verifyWebhook(body, signature, secret, { now: Date.now() / 1_000 + 3_600 }));

  await webhooks.retry(delivery.id);
  await eventually(() => posts[1]);
  assert.deepEqual(
    (await all(webhooks.deliveries(id))).map((each) => each.id),
    [delivery.id],
  );
  await webhooks.update(id, { enabled: false });
  assert.equal((await webhooks.get(id)).enabled, false);
  assert.equal((await webhooks.list()).data.length, 1);
  await webhooks.delete(id);
  assert.deepEqual(await all(webhooks.list()), []);
});
