import type { Api } from "./api.js";
import { invalid } from "./errors.js";
import type { Cancellable, RequestOptions } from "./options.js";
import { type Listing, listing } from "./page.js";
import { inParallel } from "./parallel.js";
import { createSandbox, type CreateFields, type CreateOptions, getSandbox, Sandbox } from "./sandbox.js";
import type { Input, SandboxInfo, SandboxState } from "./types.js";

export interface SandboxFilter extends Omit<Input<"GET /v1/sandboxes">, "label" | "state"> {
  /** All must match. With `includeStopped`, those deleted in the last 7 days are listed too, with their cost. */
  labels?: Record<string, string>;
  state?: SandboxState | SandboxState[];
}

interface Labelled extends Cancellable {
  labels: Record<string, string>;
}

export interface Failure {
  id: string;
  error: unknown;
}

export class Sandboxes {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Resolves once the sandbox is running. */
  create(fields: CreateFields = {}, options: CreateOptions = {}): Promise<Sandbox> {
    return createSandbox(this.#api, fields, options);
  }

  /** The sandbox with this name, running. `fields` apply only if it has to be made; `info.reused` says if not. */
  getOrCreate(name: string, fields: CreateFields = {}, options?: CreateOptions): Promise<Sandbox> {
    return this.create({ ...fields, name, getOrCreate: true }, options);
  }

  get(id: string, options?: RequestOptions): Promise<Sandbox> {
    return getSandbox(this.#api, id, options);
  }

  /** Oldest first. */
  list({ labels = {}, state = [], ...rest }: SandboxFilter = {}, options?: RequestOptions): Listing<Sandbox> {
    const query = { ...rest, state: [state].flat(), label: Object.entries(labels).map((pair) => pair.join(":")) };
    return listing(async (cursor) => {
      const page = await this.#api.json("GET /v1/sandboxes", { ...query, cursor }, options);
      return { ...page, data: page.data.map((info) => new Sandbox(this.#api, info)) };
    }, rest.cursor);
  }

  delete(id: string, options?: RequestOptions): Promise<SandboxInfo> {
    return this.#api.at(id).json("DELETE /v1/sandboxes/{sandbox}", {}, options) as Promise<SandboxInfo>;
  }

  /** Stops every sandbox that has all the labels. One that fails does not hold back the others. */
  async stopAll(which: Labelled, options?: Cancellable): Promise<{ stopped: string[]; failed: Failure[] }> {
    const [stopped, failed] = await this.#each("stop", { ...which, ...options });
    return { stopped, failed };
  }

  /** Deletes every sandbox that has all the labels, stopped ones too. */
  async deleteAll(which: Labelled, options?: Cancellable): Promise<{ deleted: string[]; failed: Failure[] }> {
    const [deleted, failed] = await this.#each("delete", { ...which, ...options });
    return { deleted, failed };
  }

  async #each(verb: "stop" | "delete", { labels = {}, signal }: Partial<Labelled>): Promise<[string[], Failure[]]> {
    if (Object.keys(labels).length === 0) throw invalid(`${verb}All needs at least one label.`);
    const listed = await this.list({ labels, includeStopped: verb === "delete", limit: 1_000 }, { signal }).toArray();
    const sandboxes = listed.filter(({ info }) => info.status !== "deleted");
    const errors = new Map<string, unknown>();
    await inParallel(sandboxes, (sandbox) =>
      sandbox[verb]({ signal }).catch((error: unknown) => errors.set(sandbox.id, error)),
    );
    const ids = sandboxes.map(({ id }) => id);
    const failed = ids.filter((id) => errors.has(id)).map((id) => ({ id, error: errors.get(id) }));
    return [ids.filter((id) => !errors.has(id)), failed];
  }
}
