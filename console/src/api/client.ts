import { csrfToken, keepToken } from "./token";

const ROOT = "/console/api";

export type Query = Record<string, string | number | null | undefined | string[]>;

export interface ErrorObject {
  code: string;
  status: number;
  message: string;
  hint?: string;
}

/** The server's refusal. Its status is 0 if the server gave no answer. */
export class Refusal extends Error {
  readonly code: string;
  readonly status: number;
  readonly hint?: string;

  constructor({ code, status, message, hint }: ErrorObject) {
    super(message);
    this.code = code;
    this.status = status;
    this.hint = hint;
  }
}

function unanswered(message: string): Refusal {
  return new Refusal({ code: "unanswered", status: 0, message, hint: "Check that Stint is running on its host." });
}

/** Leaves out empty values, and repeats the name of a list. */
export function withQuery(path: string, query: Query = {}): string {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value != null && value !== "") parameters.append(name, String(value));
  }
  return parameters.size > 0 ? `${path}${path.includes("?") ? "&" : "?"}${parameters.toString()}` : path;
}

/** For a download or a WebSocket, which cannot carry a header. */
export function addressOf(path: string): string {
  return location.origin + withQuery(ROOT + path, { csrf: csrfToken.get() });
}

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const token = csrfToken.get();
  const headers = new Headers(init.headers);
  if (token) headers.set("X-CSRF-Token", token);
  const response = await fetch(ROOT + path, { ...init, headers }).catch(() => {
    throw unanswered("The server does not answer.");
  });
  if (response.ok) return response;
  const isSignIn = init.method === "POST" && path.startsWith("/session");
  if (response.status === 401 && !isSignIn && token === csrfToken.get()) keepToken("");
  const reply = (await response.json().catch(() => null)) as { error?: ErrorObject } | null;
  throw reply?.error ? new Refusal(reply.error) : unanswered(`The request failed with status ${response.status}.`);
}

export async function read<T>(path: string, signal?: AbortSignal): Promise<T> {
  return (await (await request(path, { signal })).json()) as T;
}

/** `keyId` names the key that is to own what the request makes. */
export async function send<T>(method: "POST" | "PUT" | "DELETE", path: string, body?: object, keyId?: string) {
  const headers = { "Content-Type": "application/json", ...(keyId && { "X-Stint-Key": keyId }) };
  return (await (await request(path, { method, headers, body: body && JSON.stringify(body) })).json()) as T;
}
