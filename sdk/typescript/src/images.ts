import type { Api } from "./api.js";
import { uploadContext, type UploadedContext } from "./build-context.js";
import { hasCode, refusal, RuntimeError } from "./errors.js";
import { type CallOptions, type Cancellable, type RequestOptions, split } from "./options.js";
import { type Listing, listing } from "./page.js";
import type { BuildLine, Image, Input, Schemas } from "./types.js";

export type ImageFields = Schemas["CreateImage"] &
  CallOptions & {
    /** A directory of this machine, as the context of `dockerfile`. Its `.dockerignore` applies. */
    contextDir?: string;
  };

type OnLog = (line: BuildLine) => unknown;

/** What sandboxes start from. A `ref` is an id, `name`, `name:tag` or `name@version`. */
export class Images {
  readonly registries: Registries;
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
    this.registries = new Registries(api);
  }

  /** Queues a build, and resolves at once. */
  async create({ contextDir, ...fields }: ImageFields, options?: RequestOptions): Promise<Image> {
    const [body, request] = split(fields, options);
    const sent = { dockerignore: body.dockerignore, signal: request.signal };
    const uploaded = contextDir === undefined ? {} : await this.uploadContext(contextDir, sent);
    return this.#api.json("POST /v1/images", { ...body, ...uploaded }, request);
  }

  /** Builds an image, and resolves once it is ready. Cancelling leaves the build running. */
  async build(
    { onLog, ...fields }: ImageFields & { onLog?: OnLog },
    options: RequestOptions & { onLog?: OnLog } = {},
  ): Promise<Image> {
    const { id } = await this.create(fields, options);
    const signal = options.signal ?? fields.signal;
    const image = await this.followLogs(id, options.onLog ?? onLog ?? (() => undefined), { signal });
    if (image.state === "ready") return image;
    throw new RuntimeError(`The image is ${image.state}. ${image.error ?? ""}`.trim(), {
      code: "image_build_failed",
      hint: `Read the log with images.logs("${id}").`,
      details: { imageId: id },
    });
  }

  /** Passes on a build's log until it ends, and resolves to the image. */
  async followLogs(id: string, onLog: OnLog, options: { after?: number } & Cancellable = {}): Promise<Image> {
    const [api, { signal }] = [this.#api.at(id), options];
    let { after = 0 } = options;
    const events = api.resuming(signal, async function* () {
      for await (const event of api.lines("GET /v1/images/{image}/logs", { after, follow: true }, { signal })) {
        if (event.type === "error") throw refusal(event.error);
        if (event.type === "line") after = event.seq;
        yield event;
      }
    });
    for await (const event of events) {
      if (event.type === "done") return event.image;
      if (event.type === "line") await onLog(event);
    }
    throw new RuntimeError("The build's log ended early.", { code: "stream_ended" });
  }

  logs(id: string, after = 0, options?: RequestOptions): Promise<Schemas["BuildLog"]> {
    return this.#api.at(id).json("GET /v1/images/{image}/logs", { after }, options);
  }

  uploadContext(
    directory: string,
    options: { dockerignore?: string | null } & Cancellable = {},
  ): Promise<UploadedContext> {
    return uploadContext(this.#api, directory, options);
  }

  get(id: string, options?: RequestOptions): Promise<Image> {
    return this.#api.at(id).json("GET /v1/images/{image}", {}, options);
  }

  resolve(ref: string, options?: RequestOptions): Promise<Image> {
    return isId(ref) ? this.get(ref, options) : this.#api.json("GET /v1/images/resolve", { ref }, options);
  }

  list(filter: Input<"GET /v1/images"> = {}, options?: RequestOptions): Listing<Image> {
    return listing((cursor) => this.#api.json("GET /v1/images", { ...filter, cursor }, options), filter.cursor);
  }

  /** Newest first. */
  versions(name: string, options?: RequestOptions): Listing<Image> {
    return this.list({ name }, options);
  }

  async tag(ref: string, tag: string, options?: RequestOptions): Promise<Image> {
    return this.#api.at(await this.#idOf(ref, options)).json("POST /v1/images/{image}:tag", { tag }, options);
  }

  async untag(ref: string, tag: string, options?: RequestOptions): Promise<Image> {
    return this.#api.at(await this.#idOf(ref, options)).json("POST /v1/images/{image}:untag", { tag }, options);
  }

  /** Deletes one version. A bare name means its `latest`, or else its only version. */
  async delete(ref: string, options?: RequestOptions): Promise<Image> {
    const id = await this.#idOf(ref, options).catch(async (error: unknown) => {
      if (!hasCode(error, "image_not_found") || /[:@]/.test(ref)) throw error;
      const [only, ...others] = await this.versions(ref, options).toArray(2);
      if (!only || others.length > 0) throw error;
      return only.id;
    });
    return this.#api.at(id).json("POST /v1/images/{image}:delete", {}, options);
  }

  async #idOf(ref: string, options?: RequestOptions): Promise<string> {
    return isId(ref) ? ref : (await this.resolve(ref, options)).id;
  }
}

function isId(ref: string): boolean {
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(ref);
}

/** This key's logins for pulling private images. */
export class Registries {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  set(login: Schemas["NewLogin"], options?: RequestOptions): Promise<Schemas["RegistryLogin"]> {
    return this.#api.json("POST /v1/images/registries", login, options);
  }

  async list(options?: RequestOptions): Promise<Schemas["RegistryLogin"][]> {
    return (await this.#api.json("GET /v1/images/registries", {}, options)).data;
  }

  delete(registry: string, options?: RequestOptions): Promise<Schemas["LoginDeleted"]> {
    return this.#api.json("POST /v1/images/registries:delete", { registry }, options);
  }
}
