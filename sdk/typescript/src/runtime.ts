import { Audit, Budgets, Events, Limits, Secrets } from "./account.js";
import { Api, readJson } from "./api.js";
import { invalid } from "./errors.js";
import { Images } from "./images.js";
import { type ClientOptions, type RequestOptions, settingsOf } from "./options.js";
import { Sandboxes } from "./sandboxes.js";
import { Snapshots, Volumes } from "./storage.js";
import type { Input, Schemas } from "./types.js";
import { Webhooks } from "./webhooks.js";

/** A client of one Stint server, with one key. It holds nothing that needs closing. */
export class Runtime {
  readonly baseUrl: string;
  readonly sandboxes: Sandboxes;
  readonly snapshots: Snapshots;
  readonly volumes: Volumes;
  readonly images: Images;
  readonly limits: Limits;
  readonly budgets: Budgets;
  readonly secrets: Secrets;
  readonly events: Events;
  readonly webhooks: Webhooks;
  readonly audit: Audit;
  readonly #api: Api;

  constructor(options: ClientOptions = {}) {
    const settings = settingsOf(options);
    const api = (this.#api = new Api(settings));
    this.baseUrl = settings.baseUrl;
    this.sandboxes = new Sandboxes(api);
    this.snapshots = new Snapshots(api);
    this.volumes = new Volumes(api);
    this.images = new Images(api);
    this.limits = new Limits(api);
    this.budgets = new Budgets(api);
    this.secrets = new Secrets(api);
    this.events = new Events(api);
    this.webhooks = new Webhooks(api);
    this.audit = new Audit(api);
  }

  /** Whose key this is. */
  me(options?: RequestOptions): Promise<Schemas["Identity"]> {
    return this.#api.json("GET /v1/me", {}, options);
  }

  /** The balance, and what each resource has cost. Money is microdollars, in decimal strings. */
  usage(options?: RequestOptions): Promise<Schemas["Usage"]> {
    return this.#api.json("GET /v1/usage", {}, options);
  }

  /** Settled charges, added up by key, product, day or label. */
  usageSummary(query: Input<"GET /v1/usage/summary">, options?: RequestOptions): Promise<Schemas["UsageSummary"]> {
    return this.#api.json("GET /v1/usage/summary", query, options);
  }

  /** One page of the ledger, as objects and as CSV. */
  usageExport(query: Input<"GET /v1/usage/export">, options?: RequestOptions): Promise<Schemas["UsageExport"]> {
    return this.#api.json("GET /v1/usage/export", query, options);
  }

  /** What is running now, and its cost by the hour. */
  async usageLive(options?: RequestOptions): Promise<Schemas["LiveSandbox"][]> {
    return (await this.#api.json("GET /v1/usage/live", {}, options)).data;
  }

  /** Any route that answers JSON, with this client's key, retries and errors. */
  async request<T = unknown>(
    method: "GET" | "POST" | "PUT" | "DELETE",
    path: string,
    call: RequestOptions & { query?: object; body?: unknown } = {},
  ): Promise<T> {
    // Anything else would run on into the host's name, and take the key elsewhere.
    if (!path.startsWith("/")) throw invalid("The path must start with a slash.");
    return (await this.#api.send(`${method} ${path}`, call, readJson)) as T;
  }
}
