import { createHmac, timingSafeEqual } from "node:crypto";
import type { Api } from "./api.js";
import { toBytes } from "./bytes.js";
import { RuntimeError } from "./errors.js";
import { type CallOptions, type RequestOptions, split } from "./options.js";
import { type Listing, listing } from "./page.js";
import type { Input, RuntimeEvent, Schemas, Webhook, WebhookDelivery } from "./types.js";

export class Webhooks {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Keep the answer's `secret`, which is not shown again. */
  create(
    fields: Schemas["CreateWebhook"] & CallOptions,
    options?: RequestOptions,
  ): Promise<Schemas["WebhookWithSecret"]> {
    return this.#api.json("POST /v1/webhooks", ...split(fields, options));
  }

  list(options?: RequestOptions): Listing<Webhook> {
    return listing(() => this.#api.json("GET /v1/webhooks", {}, options));
  }

  get(id: string, options?: RequestOptions): Promise<Webhook> {
    return this.#api.at(id).json("GET /v1/webhooks/{webhook}", {}, options);
  }

  update(id: string, fields: Schemas["UpdateWebhook"], options?: RequestOptions): Promise<Webhook> {
    return this.#api.at(id).json("POST /v1/webhooks/{webhook}:update", fields, options);
  }

  rotateSecret(
    id: string,
    fields: Schemas["RotateSecret"] = {},
    options?: RequestOptions,
  ): Promise<Schemas["WebhookWithSecret"]> {
    return this.#api.at(id).json("POST /v1/webhooks/{webhook}:rotate-secret", fields, options);
  }

  /** Sends a `webhook.test` event, and says how that went. */
  test(id: string, options?: RequestOptions): Promise<WebhookDelivery> {
    return this.#api.at(id).json("POST /v1/webhooks/{webhook}:test", {}, options);
  }

  deliveries(
    id: string,
    filter: Input<"GET /v1/webhooks/{webhook}/deliveries"> = {},
    options?: RequestOptions,
  ): Listing<WebhookDelivery> {
    const route = "GET /v1/webhooks/{webhook}/deliveries";
    return listing((cursor) => this.#api.at(id).json(route, { ...filter, cursor }, options), filter.cursor);
  }

  retry(deliveryId: string, options?: RequestOptions): Promise<WebhookDelivery> {
    return this.#api.at(deliveryId).json("POST /v1/webhook-deliveries/{delivery}:retry", {}, options);
  }

  delete(id: string, options?: RequestOptions): Promise<Webhook> {
    return this.#api.at(id).json("POST /v1/webhooks/{webhook}:delete", {}, options);
  }
}

export class WebhookVerificationError extends RuntimeError {}

export interface VerifyOptions {
  /** How far the signature's time may be from now. Default 300. */
  toleranceSeconds?: number;
  /** In Unix seconds. */
  now?: number;
}

/** The event in a delivery, if one of `secrets` signed it lately. `body` is the bytes as they came. */
// eslint-disable-next-line @typescript-eslint/require-await -- a failure must be a rejection, as from every other call
export async function verifyWebhook(
  body: string | Uint8Array,
  signatureHeader: string | null | undefined,
  secrets: string | readonly string[],
  { toleranceSeconds = 300, now = Math.floor(Date.now() / 1_000) }: VerifyOptions = {},
): Promise<RuntimeEvent> {
  const refuse = (message: string) => new WebhookVerificationError(message, { code: "invalid_signature" });
  const parts = (signatureHeader ?? "").split(",").map((part) => part.trim());
  const time = parts.find((part) => /^t=\d+$/.test(part))?.slice(2);
  const given = parts.filter((part) => /^v1=[\da-f]{64}$/.test(part)).map((part) => Buffer.from(part.slice(3), "hex"));
  if (!time || given.length === 0) throw refuse("The Runtime-Signature header is missing or malformed.");
  if (!(Math.abs(now - Number(time)) <= toleranceSeconds)) throw refuse("The signature's time is too far from now.");
  // An empty secret is an unset variable, with which anyone could sign.
  const isSigned = [secrets].flat().some((secret) => {
    const expected = createHmac("sha256", secret).update(`${time}.`).update(body).digest();
    return secret !== "" && given.some((signature) => timingSafeEqual(signature, expected));
  });
  if (!isSigned) throw refuse("The signature is not from this secret.");
  return JSON.parse(new TextDecoder().decode(toBytes(body))) as RuntimeEvent;
}
