// Bundles the console into dist/, which is committed so that building the binary needs no Node.
//
//   node build.mjs            writes dist/
//   node build.mjs --check    fails if dist/ is not what the sources give
//   node build.mjs --out DIR  writes DIR instead

import { mkdir, readFile, readdir, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

import { build } from "esbuild";

const here = path.dirname(fileURLToPath(import.meta.url));

/** @typedef {Map<string, Uint8Array>} Files */

/** @param {string} directory @returns {Promise<Files>} */
async function readAll(directory) {
  /** @type {Files} */
  const files = new Map();
  for (const name of await readdir(directory)) files.set(name, await readFile(path.join(directory, name)));
  return files;
}

/** The licence of every package that has code or a font in the bundle. @param {string[]} inputs */
async function notices(inputs) {
  const packages = new Set(inputs.flatMap((input) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(input) ?? []));
  const sections = [];
  for (const directory of [...packages].sort()) {
    const name = directory.replace(/^.*node_modules\//, "");
    const names = await readdir(path.join(here, directory));
    const file = names.sort().find((name) => /^(un)?licen[cs]e/i.test(name));
    const manifest = await readFile(path.join(here, directory, "package.json"), "utf8");
    if (!file && !manifest.includes('"license": "Unlicense"')) throw new Error(`${name} has no licence file`);
    const text = file ? await readFile(path.join(here, directory, file), "utf8") : "In the public domain (Unlicense).";
    sections.push(`${name}\n${"=".repeat(name.length)}\n\n${text.replaceAll("\r\n", "\n").trim()}\n`);
  }
  return ["Stint's console includes these packages.\n", ...sections].join("\n\n");
}

/** @returns {Promise<Files>} */
async function bundle() {
  const { outputFiles, metafile } = await build({
    absWorkingDir: here,
    entryPoints: { app: "src/main.tsx" },
    outdir: "dist",
    bundle: true,
    splitting: true,
    format: "esm",
    minify: true,
    target: ["chrome123", "firefox120", "safari17.5"],
    define: { "process.env.NODE_ENV": '"production"' },
    loader: { ".woff2": "file" },
    assetNames: "[name]",
    legalComments: "none",
    metafile: true,
    write: false,
  });
  const files = await readAll(path.join(here, "public"));
  for (const file of outputFiles) files.set(path.basename(file.path), file.contents);
  const inputs = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
  return files.set("LICENSES.txt", Buffer.from(await notices(inputs)));
}

/** The names that differ or that one side lacks. @param {Files} left @param {Files} right */
function differences(left, right) {
  return [...new Set([...left.keys(), ...right.keys()])].filter((name) => {
    const [one, other] = [left.get(name), right.get(name)];
    return !one || !other || Buffer.compare(one, other) !== 0;
  });
}

const { values } = parseArgs({ options: { check: { type: "boolean" }, out: { type: "string" } } });
const out = values.out ?? path.join(here, "dist");
const fresh = await bundle();
await mkdir(out, { recursive: true });
const stale = differences(fresh, await readAll(out));

if (values.check) {
  if (stale.length > 0) {
    console.error(`console/dist is stale (${stale.join(", ")}): run \`npm run build --workspace console\`.`);
    process.exitCode = 1;
  }
} else {
  // An unchanged file keeps its time, so Cargo has nothing to rebuild.
  for (const name of stale) {
    const contents = fresh.get(name);
    if (contents) await writeFile(path.join(out, name), contents);
    else if (/-[A-Z0-9]{8}\.js$/.test(name) || !values.out) await rm(path.join(out, name));
  }
}
