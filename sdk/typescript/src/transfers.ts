// Moving more bytes than one request holds.

import { createHash } from "node:crypto";
import type { Api } from "./api.js";
import { type ByteSource, chunked, collect, MIB } from "./bytes.js";
import type { Cancellable } from "./options.js";
import { inParallel } from "./parallel.js";
import type { Route, Schemas } from "./types.js";

const ABORT_MS = 5_000;

export interface Content {
  size: number;
  /** Called once for the digest and once for the upload. */
  open(): ByteSource;
}

export async function sendFile(
  api: Api,
  path: string,
  content: Content,
  { mode: bits, signal }: { mode?: number } & Cancellable,
): Promise<Schemas["Written"]> {
  const [mode, { size }] = [bits === undefined ? undefined : octal(bits), content];
  if (size <= MIB) {
    const bytes = await collect(chunked(content.open(), MIB));
    return api.put("PUT /v1/sandboxes/{sandbox}/files/content", { path, mode }, bytes, { signal });
  }
  const hash = createHash("sha256");
  for await (const chunk of chunked(content.open(), MIB)) hash.update(chunk);
  const file = { path, size, mode, sha256: hash.digest("hex") };
  const { uploadId, chunkBytes } = await api.json("POST /v1/sandboxes/{sandbox}/uploads", file, { signal });
  const upload = api.at(uploadId);
  try {
    await inParallel(chunked(content.open(), chunkBytes), (chunk, index) =>
      upload.put("PUT /v1/sandboxes/{sandbox}/uploads/{upload}", { offset: index * chunkBytes }, chunk, { signal }),
    );
    await upload.json("POST /v1/sandboxes/{sandbox}/uploads/{upload}:commit", {}, { signal });
  } catch (error) {
    await abort(upload, "POST /v1/sandboxes/{sandbox}/uploads/{upload}:abort");
    throw error;
  }
  return { path, size };
}

export async function sendArchive(
  api: Api,
  target: Schemas["BeginArchiveUpload"],
  archive: ByteSource,
  { signal }: Cancellable,
): Promise<void> {
  const base = "/v1/sandboxes/{sandbox}/files/archive/uploads";
  const { uploadId, chunkBytes } = await api.json(`POST ${base}`, target, { signal });
  const upload = api.at(uploadId);
  try {
    let offset = 0;
    for await (const chunk of chunked(archive, chunkBytes)) {
      await upload.put(`PUT ${base}/{upload}`, { offset }, chunk, { signal });
      offset += chunk.length;
    }
    await upload.json(`POST ${base}/{upload}:commit`, {}, { signal });
  } catch (error) {
    await abort(upload, `POST ${base}/{upload}:abort`);
    throw error;
  }
}

/** The failure that led here is the one to report, and an upload that is left expires. */
async function abort(upload: Api, route: Route & `${string}:abort`): Promise<void> {
  await upload.json(route, {}, { signal: AbortSignal.timeout(ABORT_MS) }).catch(() => undefined);
}

export function octal(mode: number): string {
  return (mode & 0o777).toString(8).padStart(3, "0");
}
