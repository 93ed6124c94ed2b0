// A cell is a script, which cannot import. This turns its imports into calls, on the same lines.
"use strict";

const { Script } = require("node:vm");

/** The global that takes the place of `import()`. */
const IMPORT = "__import";
const CLAUSE = String.raw`(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?\s*from`;
const IMPORTS = new RegExp(
  String.raw`(?<![.\w$#])import\b(?:(?=\s*\()|\s*(?:${CLAUSE}\s*)?("[^"\n]*"|'[^'\n]*'))`,
  "g",
);

/** @param {RegExpMatchArray} match */
function asCall([text, main, namespace, names, specifier]) {
  if (!specifier) return IMPORT;
  const module = `await ${IMPORT}(${specifier})`;
  const picked = [main && `default: ${main}`, names?.replace(/\/\/.*/g, "").replace(/\s+as\s+/g, ": ")].filter(Boolean);
  const bindings = [namespace, picked.length > 0 && `{ ${picked.join(", ").replace(/\s+/g, " ")} }`].filter(Boolean);
  const statement =
    bindings.length > 0 ? `const ${bindings.map((to) => `${String(to)} = ${module}`).join(", ")}` : `void (${module})`;
  return `${statement};${text.replace(/[^\n]/g, "")}`;
}

/** @param {string} code */
function compiles(code) {
  try {
    return Boolean(new Script(`async () => {${code}\n}`));
  } catch {
    return false;
  }
}

/** @param {string} code */
function rewriteImports(code) {
  const matches = [...code.matchAll(IMPORTS)];
  const rewrite = (/** @type {string[]} */ texts) => code.replace(IMPORTS, () => texts.shift() ?? "");
  const calls = matches.map(asCall);
  // Inside a string, a comment or a pattern, a stray character is no error. There the text stays as it is.
  const isText = (/** @type {number} */ index) =>
    compiles(rewrite(calls.map((call, other) => (other === index ? `@${call}` : call))));
  return rewrite(matches.map((match, index) => (isText(index) ? match[0] : asCall(match))));
}

module.exports = { IMPORT, rewriteImports };
