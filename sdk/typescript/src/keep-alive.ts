import { setTimeout as sleep } from "node:timers/promises";
import { NotFoundError } from "./errors.js";
import type { Sandbox } from "./sandbox.js";

export interface KeepAliveOptions {
  /** How often to look. Default 60; 10 at least. */
  everySeconds?: number;
  /** How much of the time limit to keep ahead. Default 600; from 60 to 3,600. */
  marginSeconds?: number;
}

export function keepAlive(sandbox: Sandbox, { everySeconds = 60, marginSeconds = 600 }: KeepAliveOptions): () => void {
  const ending = new AbortController();
  const { signal } = ending;
  const margin = Math.min(Math.max(marginSeconds, 60), 3_600);

  async function renew(): Promise<void> {
    const { state, endsAt } = (await sandbox.refresh({ signal })).info;
    if (state === "stopped" || state === "stopping") ending.abort();
    if (state !== "running" || !endsAt) return;
    const seconds = Math.ceil(margin - (Date.parse(endsAt) - Date.now()) / 1_000);
    if (seconds > 0) await sandbox.extend(seconds, { signal });
  }

  void (async () => {
    while (!signal.aborted) {
      // After any other failure the next round tries again, and the margin leaves time for it.
      await renew().catch((error: unknown) => error instanceof NotFoundError && ending.abort());
      await sleep(Math.max(everySeconds, 10) * 1_000, undefined, { signal, ref: false }).catch(() => undefined);
    }
  })();
  return () => ending.abort();
}
