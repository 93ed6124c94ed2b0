// A value in each MIME type that it has.
"use strict";

const { existsSync, readFileSync } = require("node:fs");
const path = require("node:path");
const { inspect, isDeepStrictEqual } = require("node:util");

/** @typedef {Record<string, unknown>} Forms */

/** @type {Record<string, string | undefined>} */
const FILE_TYPES = {
  ".csv": "text/csv",
  ".gif": "image/gif",
  ".html": "text/html",
  ".jpg": "image/jpeg",
  ".jpeg": "image/jpeg",
  ".json": "application/json",
  ".md": "text/markdown",
  ".pdf": "application/pdf",
  ".png": "image/png",
  ".svg": "image/svg+xml",
  ".txt": "text/plain",
  ".webp": "image/webp",
};

const isJson = (/** @type {string} */ mime) => /[/+]json$/.test(mime);
const isText = (/** @type {string} */ mime) => /^text\/|\+xml$|\/javascript$/.test(mime);

/** @param {string} mime */
function extensionOf(mime) {
  return (
    Object.keys(FILE_TYPES).find((extension) => FILE_TYPES[extension] === mime) ?? (isJson(mime) ? ".json" : ".bin")
  );
}

/**
 * A form as a file would hold it.
 * @param {string} mime
 * @param {unknown} form
 */
function contentOf(mime, form) {
  if (form instanceof Uint8Array) return Buffer.from(form);
  return isJson(mime) ? Buffer.from(JSON.stringify(form)) : Buffer.from(String(form), isText(mime) ? "utf8" : "base64");
}

/**
 * For a string that names a file of a known type.
 * @param {unknown} value
 * @returns {Forms | undefined}
 */
function formsOfFile(value) {
  if (typeof value !== "string") return undefined;
  const mime = FILE_TYPES[path.extname(value).toLowerCase()];
  return mime && existsSync(value) ? { "text/plain": value, [mime]: readFileSync(value) } : undefined;
}

/**
 * Whether it is an object or array that JSON holds without loss.
 * @param {unknown} value
 */
function isData(value) {
  const isPlain = Array.isArray(value) || (value instanceof Object && value.constructor === Object);
  try {
    return isPlain && isDeepStrictEqual(JSON.parse(JSON.stringify(value)), value);
  } catch {
    return false;
  }
}

/**
 * @param {unknown} value
 * @returns {Forms}
 */
function formsOf(value) {
  return { "text/plain": inspect(value, { depth: 4 }), ...(isData(value) && { "application/json": value }) };
}

module.exports = { contentOf, extensionOf, formsOf, formsOfFile, isJson, isText };
