import { invalid, type RuntimeError } from "./errors.js";

export interface ClientOptions {
  /** Default: `STINT_KEY`, then `RUNTIME_API_KEY`. */
  apiKey?: string;
  /** Default: `STINT_URL`, then `RUNTIME_API_URL`, then `http://127.0.0.1:7420`. */
  baseUrl?: string;
  /** Allows plain HTTP to another machine, which shows the key to the network. */
  allowHttp?: boolean;
  /** How long the server may be silent before an attempt is given up. Default 300,000. */
  timeoutMs?: number;
  /** Default 4. */
  maxRetries?: number;
  /** How long a create, wake or restart waits for room. Default 120,000; 0 fails at once. */
  waitForCapacityMs?: number;
}

export interface Cancellable {
  /** Aborting it makes the call throw `cancelled`. A write that the server has received still happens. */
  signal?: AbortSignal;
}

/** What may stand among a call's own fields. */
export interface CallOptions extends Cancellable {
  /** Default: a new one. Give your own to make a write happen once even across runs of your program. */
  idempotencyKey?: string;
}

export interface RequestOptions extends CallOptions, Pick<ClientOptions, "timeoutMs"> {}

export interface WaitOptions extends RequestOptions {
  /** Stint answers once a change has settled, whatever this says. */
  wait?: boolean;
}

export interface CapacityOptions extends WaitOptions, Pick<ClientOptions, "waitForCapacityMs"> {
  /** Called before each wait for room. */
  onCapacityWait?: (refusal: RuntimeError, waitMs: number) => void;
}

/** Parts a call's own fields from the options that stand among them. */
export function split<T extends CallOptions>(
  { signal, idempotencyKey, ...fields }: T,
  options?: RequestOptions,
): [Omit<T, keyof CallOptions>, RequestOptions] {
  return [fields, { signal, idempotencyKey, ...options }];
}

export interface Settings {
  apiKey: string;
  baseUrl: string;
  timeoutMs: number;
  maxRetries: number;
  waitForCapacityMs: number;
}

export function settingsOf(options: ClientOptions): Settings {
  const { timeoutMs = 300_000, maxRetries = 4, waitForCapacityMs = 120_000 } = options;
  for (const [name, value] of Object.entries({ timeoutMs, maxRetries, waitForCapacityMs })) {
    if (!(value >= 0)) throw invalid(`${name} must be a number, and not negative.`);
  }
  const { env } = process;
  const apiKey = (options.apiKey ?? (env.STINT_KEY || env.RUNTIME_API_KEY || "")).trim();
  if (/[^!-~]/.test(apiKey)) throw invalid("The API key has a space, or a character that no key has.");
  const address = options.baseUrl ?? (env.STINT_URL || env.RUNTIME_API_URL || "http://127.0.0.1:7420");
  return { apiKey, baseUrl: originOf(address, options.allowHttp), timeoutMs, maxRetries, waitForCapacityMs };
}

function originOf(address: string, allowHttp = false): string {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  // The address is not shown, since it may hold a password, or be a key in the wrong place.
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`) {
    throw invalid("The server's URL must be a scheme, a host and a port only, such as https://stint.example.com.");
  }
  if (url.protocol === "http:" && !allowHttp && !/^(localhost|127(\.\d+){3}|\[::1])$/.test(url.hostname)) {
    throw invalid(
      `Plain HTTP would show the key to the network on its way to ${url.host}.`,
      "Use https, or pass allowHttp: true on a network that you trust.",
    );
  }
  return url.origin;
}
