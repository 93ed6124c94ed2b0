// Evaluates code as a browser's console does: with `await` at the top, and `const` that a later cell may declare again.
"use strict";

const { Session } = require("node:inspector");

/** @typedef {import("node:inspector").Runtime.RemoteObject} RemoteObject */
/** @typedef {import("node:inspector").Runtime.EvaluateReturnType} Answer */

const session = new Session();
session.connect();
// Otherwise Node says at its exit that it waits for a debugger.
process.once("exit", () => session.disconnect());

// The inspector answers with handles. It gives up the value behind one by putting it in here.
/** @type {{ value?: unknown }} */
const box = {};
let boxId = "";
Object.assign(globalThis, { stintBox: box });
session.post("Runtime.evaluate", { expression: "stintBox" }, (_, answer) => (boxId = answer.result.objectId ?? ""));
Reflect.deleteProperty(globalThis, "stintBox");

/** @param {RemoteObject} handle */
function valueOf(handle) {
  const functionDeclaration = "function (value) { this.value = value; }";
  session.post("Runtime.callFunctionOn", { objectId: boxId, functionDeclaration, arguments: [handle] });
  const { value } = box;
  box.value = undefined;
  return value;
}

/**
 * Its last value, awaited if that is a promise.
 * @param {string} code
 * @param {string} name What stack traces call it.
 * @returns {Promise<unknown>}
 */
async function evaluate(code, name) {
  const request = {
    expression: `${code}\n//# sourceURL=${name}`,
    replMode: true,
    awaitPromise: true,
    objectGroup: name,
  };
  /** @type {Answer} */
  const { result, exceptionDetails } = await new Promise((resolve, reject) => {
    session.post("Runtime.evaluate", request, (error, answer) => {
      // Code that the listener broke off is reported by the listener.
      if (!error) resolve(/** @type {Answer} */ (answer));
      else if (!error.message.includes("terminated")) reject(error);
    });
  });
  const value = valueOf(exceptionDetails?.exception ?? result);
  session.post("Runtime.releaseObjectGroup", { objectGroup: name });
  if (!exceptionDetails) return value;
  // Code that does not parse has no frames to say where.
  if (
    value instanceof SyntaxError &&
    !exceptionDetails.text.includes("promise") &&
    !/\bcell-\d+:/.test(value.stack ?? "")
  ) {
    const place = `${name}:${exceptionDetails.lineNumber + 1}:${exceptionDetails.columnNumber + 1}`;
    value.stack = `SyntaxError: ${value.message}\n    at ${place}`;
  }
  throw value;
}

module.exports = { evaluate };
