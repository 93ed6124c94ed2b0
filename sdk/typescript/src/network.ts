import type { Api } from "./api.js";
import { type CallOptions, type RequestOptions, split } from "./options.js";
import type { Input, NetworkPolicy, NetworkRules, Preview, Schemas } from "./types.js";

/** Where a sandbox may connect. A change applies at once, to open connections too. */
export class Network {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  get(options?: RequestOptions): Promise<NetworkPolicy> {
    return this.#api.json("GET /v1/sandboxes/{sandbox}/network", {}, options) as Promise<NetworkPolicy>;
  }

  /** Replaces all the rules. */
  set(rules: NetworkRules & CallOptions, options?: RequestOptions): Promise<NetworkPolicy> {
    return this.#api.json("PUT /v1/sandboxes/{sandbox}/network", ...split(rules, options)) as Promise<NetworkPolicy>;
  }

  on(options?: RequestOptions): Promise<NetworkPolicy> {
    return this.set({ internet: true }, options);
  }

  off(options?: RequestOptions): Promise<NetworkPolicy> {
    return this.set({ internet: false }, options);
  }

  /** The destinations that it reached or was refused. */
  async log(options?: RequestOptions): Promise<Schemas["Destination"][]> {
    return (await this.#api.json("GET /v1/sandboxes/{sandbox}/network/log", {}, options)).data;
  }
}

/** A sandbox's HTTP ports, each on an origin of its own. */
export class Previews {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Shares a port, or changes how it is shared. It is private unless `visibility` says otherwise. */
  create(
    port: number,
    fields: Omit<Schemas["SharePort"], "port"> & CallOptions = {},
    options?: RequestOptions,
  ): Promise<Preview> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/previews", ...split({ ...fields, port }, options));
  }

  async list(options?: RequestOptions): Promise<Preview[]> {
    return (await this.#api.json("GET /v1/sandboxes/{sandbox}/previews", {}, options)).data;
  }

  get(
    port: number,
    token: Input<"GET /v1/sandboxes/{sandbox}/previews/{port}"> = {},
    options?: RequestOptions,
  ): Promise<Preview> {
    return this.#api.at(port).json("GET /v1/sandboxes/{sandbox}/previews/{port}", token, options);
  }

  /** Ends every token of the port, and gives a new one. */
  rotate(port: number, options?: RequestOptions): Promise<Preview> {
    return this.#api.at(port).json("POST /v1/sandboxes/{sandbox}/previews/{port}:rotate", {}, options);
  }

  delete(port: number, options?: RequestOptions): Promise<Schemas["DeletedPreview"]> {
    return this.#api.at(port).json("DELETE /v1/sandboxes/{sandbox}/previews/{port}", {}, options);
  }
}
