import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join, posix } from "node:path";
import type { Api } from "./api.js";
import { chunked, MIB } from "./bytes.js";
import { hasCode } from "./errors.js";
import type { Cancellable } from "./options.js";
import { inParallel } from "./parallel.js";
import { pack } from "./tar.js";
import type { Schemas } from "./types.js";

export interface UploadedContext {
  context: Schemas["BuildContext"];
  dockerignore: string | undefined;
}

/** Sends the files of `directory` that are not ignored, but for the chunks that the server has already. */
export async function uploadContext(
  api: Api,
  directory: string,
  { signal, ...given }: { dockerignore?: string | null } & Cancellable,
): Promise<UploadedContext> {
  const dockerignore = given.dockerignore ?? (await readIfPresent(join(directory, ".dockerignore")));
  const archive = pack(directory, { skips: ignoring(dockerignore ?? ".git"), filesOnly: true });
  const [whole, chunks] = [createHash("sha256"), [] as string[]];
  await inParallel(chunked(archive, MIB), async (chunk) => {
    const digest = createHash("sha256").update(chunk).digest("hex");
    whole.update(chunk);
    chunks.push(digest);
    const { missing } = await api.json("POST /v1/images/context/missing", { digests: [digest] }, { signal });
    if (missing.length > 0) await api.at(digest).put("PUT /v1/images/context/{digest}", {}, chunk, { signal });
  });
  return { context: { archive: { sha256: whole.digest("hex"), chunks } }, dockerignore };
}

async function readIfPresent(path: string): Promise<string | undefined> {
  try {
    return await readFile(path, "utf8");
  } catch (error) {
    // Going on without rules that could not be read would send what they hold back.
    if (!hasCode(error, "ENOENT")) throw error;
    return undefined;
  }
}

/** Docker's rules: the last pattern that matches a path or one of its parents decides, and `!` takes it back in. */
function ignoring(dockerignore: string): (path: string, isDirectory: boolean) => boolean {
  const rules = dockerignore
    .split("\n")
    .map((line) => line.trim())
    .filter((line) => line !== "" && !line.startsWith("#"))
    .map((line) => ({ keeps: line.startsWith("!"), pattern: patternOf(line.replace(/^!\s*/, "")) }));
  const hasExceptions = rules.some((rule) => rule.keeps);
  return (path, isDirectory) =>
    !(isDirectory && hasExceptions) && rules.findLast((rule) => rule.pattern.test(path))?.keeps === false;
}

const WILDCARDS: Record<string, string | undefined> = { "**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]" };

function patternOf(glob: string): RegExp {
  const path = posix.normalize(`/${glob}`).replace(/^\/|\/$/g, "");
  const source = path.replace(/\*\*\/?|\[[^\]]+]|\\?\W|\\\w/g, (token) => {
    if (token.startsWith("[") && token.length > 1) return token;
    return WILDCARDS[token] ?? token.slice(-1).replace(/\W/, "\\$&");
  });
  return new RegExp(`^${source}(/|$)`, "s");
}
