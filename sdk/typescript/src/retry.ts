import { setTimeout as sleep } from "node:timers/promises";
import { BrokenReplyError, RuntimeError, throwIfCancelled } from "./errors.js";
import type { CapacityOptions } from "./options.js";

const MINUTE_MS = 60_000;
/** Refusals that end when a sandbox stops. */
const NO_ROOM = new Set(["no_capacity", "quota_exceeded", "volume_releasing"]);
/** Refusals that did nothing and pass by themselves, and how long each is waited out. */
const PATIENCE_MS = new Map([
  ["busy", 5 * MINUTE_MS],
  ["guest_busy", 5 * MINUTE_MS],
  ["rate_limited", 5 * MINUTE_MS],
  ["image_building", 15 * MINUTE_MS],
]);
/** How long a stream goes on reconnecting. A command runs on through a restart of the server. */
const OUTAGE_MS = 5 * MINUTE_MS;
/** A connection that broke after this long was sound, even if it had nothing to say. */
const SOUND_CONNECTION_MS = 10_000;

export interface RetryPolicy extends CapacityOptions {
  maxRetries: number;
}

function isPassing(error: unknown): error is RuntimeError {
  return error instanceof RuntimeError && error.retryable && (error.retryAfterMs ?? 0) <= MINUTE_MS;
}

function delayMs(failures: number, error: RuntimeError): number {
  return Math.max(error.retryAfterMs ?? 0, Math.min(250 * 2 ** failures, 5_000) * (0.5 + Math.random()));
}

async function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => throwIfCancelled(signal));
}

/** Repeats `attempt` while it fails in a way that may pass. */
export async function retrying<T>(policy: RetryPolicy, attempt: () => Promise<T>): Promise<T> {
  const began = performance.now();
  for (let failures = 0, retries = 0; ; failures++) {
    throwIfCancelled(policy.signal);
    try {
      return await attempt();
    } catch (error) {
      if (!isPassing(error)) throw error;
      const roomMs = NO_ROOM.has(error.code) ? policy.waitForCapacityMs : undefined;
      const patienceMs = roomMs ?? PATIENCE_MS.get(error.code);
      const leftMs = (patienceMs ?? Infinity) - (performance.now() - began);
      if (leftMs <= 0 || (patienceMs === undefined && retries++ >= policy.maxRetries)) throw error;
      const waitMs = Math.ceil(Math.min(delayMs(failures, error), leftMs));
      if (roomMs !== undefined) policy.onCapacityWait?.(error, waitMs);
      await pause(waitMs, policy.signal);
    }
  }
}

/** One endless stream from the many that `open` gives, each from its own cursor. The reader ends it. */
export async function* resuming<T>(policy: RetryPolicy, open: () => AsyncIterable<T>): AsyncGenerator<T, never> {
  let lastSound: number | undefined;
  for (let failures = 0; ; ) {
    const opened = performance.now();
    try {
      let isEmpty = true;
      for await (const item of open()) {
        yield item;
        [isEmpty, failures, lastSound] = [false, 0, performance.now()];
      }
      if (isEmpty) throw new BrokenReplyError("A stream ended before it said anything.");
    } catch (error) {
      const now = performance.now();
      if (error instanceof BrokenReplyError && (lastSound === undefined || now - opened > SOUND_CONNECTION_MS)) {
        [failures, lastSound] = [0, now];
      }
      // A stream that never began has had its retries as a request.
      const isOver = lastSound === undefined || now - lastSound > OUTAGE_MS || policy.maxRetries === 0;
      if (isOver || !isPassing(error)) throw error;
      await pause(delayMs(failures++, error), policy.signal);
    }
  }
}
