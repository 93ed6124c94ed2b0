import type { Api } from "./api.js";
import { type CallOptions, type RequestOptions, split } from "./options.js";
import { type Listing, listing } from "./page.js";
import type { Input, Schemas, Snapshot, Volume } from "./types.js";

export type SnapshotOptions = Schemas["CreateSnapshot"] & CallOptions;

/** Captures of sandboxes. Start from one with `sandboxes.create({ snapshot: id })`. */
export class Snapshots {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  create(sandboxId: string, fields: SnapshotOptions = {}, options?: RequestOptions): Promise<Snapshot> {
    return this.#api.at(sandboxId).json("POST /v1/sandboxes/{sandbox}:snapshot", ...split(fields, options));
  }

  get(id: string, options?: RequestOptions): Promise<Snapshot> {
    return this.#api.at(id).json("GET /v1/snapshots/{snapshot}", {}, options);
  }

  list(filter: Input<"GET /v1/snapshots"> = {}, options?: RequestOptions): Listing<Snapshot> {
    return listing((cursor) => this.#api.json("GET /v1/snapshots", { ...filter, cursor }, options), filter.cursor);
  }

  update(id: string, fields: Schemas["UpdateSnapshot"] & CallOptions, options?: RequestOptions): Promise<Snapshot> {
    return this.#api.at(id).json("POST /v1/snapshots/{snapshot}:update", ...split(fields, options));
  }

  /** Keeps it for this many days from now. */
  extend(id: string, retentionDays: number, options?: RequestOptions): Promise<Snapshot> {
    return this.#api.at(id).json("POST /v1/snapshots/{snapshot}:extend", { retentionDays }, options);
  }

  delete(id: string, options?: RequestOptions): Promise<Snapshot> {
    return this.#api.at(id).json("POST /v1/snapshots/{snapshot}:delete", {}, options);
  }
}

/** Disks that outlive sandboxes. Mount one with `sandboxes.create({ volumes: [{ volumeId, path }] })`. */
export class Volumes {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  create(fields: Schemas["CreateVolume"] & CallOptions, options?: RequestOptions): Promise<Volume> {
    return this.#api.json("POST /v1/volumes", ...split(fields, options));
  }

  get(id: string, options?: RequestOptions): Promise<Volume> {
    return this.#api.at(id).json("GET /v1/volumes/{volume}", {}, options);
  }

  list(filter: Input<"GET /v1/volumes"> = {}, options?: RequestOptions): Listing<Volume> {
    return listing((cursor) => this.#api.json("GET /v1/volumes", { ...filter, cursor }, options), filter.cursor);
  }

  delete(id: string, options?: RequestOptions): Promise<Volume> {
    return this.#api.at(id).json("POST /v1/volumes/{volume}:delete", {}, options);
  }
}
