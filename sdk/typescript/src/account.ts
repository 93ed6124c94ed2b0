import type { Api } from "./api.js";
import { type CallOptions, type RequestOptions, split } from "./options.js";
import { type Listing, listing } from "./page.js";
import type { Budget, Input, KeyLimits, RuntimeEvent, Schemas, Secret } from "./types.js";

/** What binds this key. Only a person can raise any of it. */
export class Limits {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  get(options?: RequestOptions): Promise<KeyLimits> {
    return this.#api.json("GET /v1/limits", {}, options) as Promise<KeyLimits>;
  }

  /** The key's ceilings, or null if it has no policy. */
  async policy(options?: RequestOptions): Promise<Record<string, unknown> | null> {
    return (await this.#api.json("GET /v1/policy", {}, options)).policy ?? null;
  }
}

/** Limits on all that the sandboxes with a label ever cost. */
export class Budgets {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Creates this key's budget for a label's value, or lowers it. Only a person can raise or remove one. */
  set(fields: Schemas["SetBudget"] & CallOptions, options?: RequestOptions): Promise<Budget> {
    return this.#api.json("POST /v1/budgets", ...split(fields, options));
  }

  list(filter: Input<"GET /v1/budgets"> = {}, options?: RequestOptions): Listing<Budget> {
    return listing((cursor) => this.#api.json("GET /v1/budgets", { ...filter, cursor }, options), filter.cursor);
  }
}

export class Events {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** What happened, newest first. */
  list(filter: Input<"GET /v1/events"> = {}, options?: RequestOptions): Listing<RuntimeEvent> {
    return listing((cursor) => this.#api.json("GET /v1/events", { ...filter, cursor }, options), filter.cursor);
  }
}

export class Audit {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Who changed what, newest first. Pass `next` back as `before` for older entries. */
  list(filter: Input<"GET /v1/audit"> = {}, options?: RequestOptions): Promise<Schemas["AuditPage"]> {
    return this.#api.json("GET /v1/audit", filter, options);
  }
}

/** Values that the gateway puts in a sandbox's HTTPS requests. The sandbox sees only a placeholder. */
export class Secrets {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  set(name: string, fields: Schemas["SetSecret"] & CallOptions, options?: RequestOptions): Promise<Secret> {
    return this.#api.at(name).json("PUT /v1/egress-secrets/{name}", ...split(fields, options));
  }

  list(options?: RequestOptions): Promise<Secret[]> {
    return listing(async (after) => {
      const page = await this.#api.json("GET /v1/egress-secrets", { after }, options);
      return { data: page.secrets, nextCursor: page.next };
    }).toArray();
  }

  /** Chooses the sandboxes that get it; `{}` is all. */
  scope(name: string, only: Schemas["SecretScope"], options?: RequestOptions): Promise<Secret> {
    return this.#api.at(name).json("PUT /v1/egress-secrets/{name}/sandboxes", only, options);
  }

  narrow(name: string, fields: Schemas["NarrowSecret"], options?: RequestOptions): Promise<Secret> {
    return this.#api.at(name).json("PUT /v1/egress-secrets/{name}/rules", fields, options);
  }

  delete(name: string, options?: RequestOptions): Promise<Schemas["DeletedSecret"]> {
    return this.#api.at(name).json("DELETE /v1/egress-secrets/{name}", {}, options);
  }
}
