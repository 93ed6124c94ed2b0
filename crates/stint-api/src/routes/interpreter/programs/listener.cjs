// A thread that passes requests on, and can break into a main thread that is too busy to hear one.
"use strict";

const { constants, openSync } = require("node:fs");
const { Session } = require("node:inspector");
const { Socket } = require("node:net");
const { createInterface } = require("node:readline");
const threads = require("node:worker_threads");

/** The states of a request to stop, which the two threads race to settle. */
const [HEARD, ASKED, FORCED] = [0, 1, 2];
const PATIENCE_MS = 250;

/**
 * @param {threads.MessagePort} main
 * @param {{ directory: string, stop: Int32Array }} shared
 */
async function listen(main, { directory, stop }) {
  const fd = openSync(`${directory}/requests`, constants.O_RDONLY | constants.O_NONBLOCK);
  main.postMessage("ready");
  for await (const request of createInterface({ input: new Socket({ fd, writable: false }) })) {
    const stops = request.startsWith("stop ");
    if (stops) Atomics.store(stop, 0, ASKED);
    main.postMessage(request);
    Atomics.wait(stop, 0, ASKED, PATIENCE_MS);
    if (Atomics.compareExchange(stop, 0, ASKED, FORCED) === ASKED) {
      const session = new Session();
      session.connectToMainThread();
      await new Promise((resolve) => session.post("Runtime.terminateExecution", resolve));
      session.disconnect();
      Atomics.store(stop, 0, HEARD);
      main.postMessage(request);
    }
  }
  process.kill(process.pid, "SIGKILL");
}

if (threads.parentPort) {
  /** @type {unknown} */
  const shared = threads.workerData;
  void listen(threads.parentPort, /** @type {Parameters<typeof listen>[1]} */ (shared));
}

module.exports = { ASKED, FORCED, HEARD };
