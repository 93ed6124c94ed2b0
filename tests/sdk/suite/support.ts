import assert from "node:assert/strict";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { Runtime, RuntimeError, type Sandbox } from "stint-sdk";

export const MIB = 1 << 20;
export const serverUrl = process.env.STINT_URL ?? assert.fail("pytest runs this suite: see tests/sdk/test_sdk.py");
export const apiKey = process.env.STINT_KEY ?? "";
/** It retries nothing, so that a passing fault fails a test. */
export const runtime = new Runtime({ maxRetries: 0, waitForCapacityMs: 0 });

export async function eventually<T>(probe: () => T | Promise<T>): Promise<NonNullable<T>> {
  const deadline = Date.now() + 60_000 * Number(process.env.SLOWDOWN ?? 1);
  for (;;) {
    const found: unknown = await probe();
    if (found) return found as NonNullable<T>;
    assert.ok(Date.now() < deadline, `waited in vain for ${probe.toString()}`);
    await sleep(25);
  }
}

/** The error of a call that must fail with this class and code. */
export async function refused<E extends RuntimeError>(
  call: Promise<unknown>,
  code: string,
  Class: abstract new (...args: never[]) => E = RuntimeError as never,
): Promise<E> {
  const error: unknown = await call.then(
    () => assert.fail(`no ${code}`),
    (thrown: unknown) => thrown,
  );
  assert.ok(error instanceof Class && error.code === code, `not a ${Class.name} with ${code}: ${inspect(error)}`);
  return error;
}

export async function output(sandbox: Sandbox, command: string): Promise<string> {
  return (await sandbox.exec(command, { check: true })).stdout.trim();
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

export function scratch(): Promise<string> {
  return mkdtemp(join(tmpdir(), "scratch-"));
}

export function untilFile(path: string): string {
  return `until [ -e ${path} ]; do sleep 0.05; done`;
}

export function assertSameBytes(actual: Uint8Array, expected: Uint8Array): void {
  assert.ok(
    Buffer.compare(actual, expected) === 0,
    `${actual.length} bytes differ from the ${expected.length} expected`,
  );
}
