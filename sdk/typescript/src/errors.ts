import type { CommandResult } from "./types.js";

export interface ErrorFields {
  code?: string;
  status?: number;
  hint?: string | null;
  details?: Record<string, unknown> | null;
  requestId?: string | null;
  retryable?: boolean;
  retryAfterMs?: number | null;
  cause?: unknown;
}

/** Every failure of a call. Programs test `code`; `message` is the cause and `hint` the remedy. */
export class RuntimeError extends Error {
  readonly code: string;
  /** The HTTP status, or 0 if the failure is not the server's answer. */
  readonly status: number;
  readonly hint: string | undefined;
  readonly details: Record<string, unknown> | undefined;
  /** Finds the request in the server's log. */
  readonly requestId: string | undefined;
  /** Whether the same call may succeed later. */
  readonly retryable: boolean;
  readonly retryAfterMs: number | undefined;
  /** The key that a write was sent with. Sending it again cannot make the write happen twice. */
  idempotencyKey: string | undefined;

  constructor(message: string, fields: ErrorFields = {}) {
    super(message, fields.cause === undefined ? {} : { cause: fields.cause });
    this.name = new.target.name;
    this.code = fields.code ?? "request_failed";
    this.status = fields.status ?? 0;
    this.hint = fields.hint ?? undefined;
    this.details = fields.details ?? undefined;
    this.requestId = fields.requestId ?? undefined;
    this.retryable = fields.retryable ?? [429, 502, 503, 504].includes(this.status);
    this.retryAfterMs = fields.retryAfterMs ?? undefined;
  }
}

/** 400, 413 or 422. `details.issues` names the wrong fields. */
export class InvalidRequestError extends RuntimeError {}
/** 401, or no key at all. */
export class AuthenticationError extends RuntimeError {}
/** 402: a daily limit, a budget, a sandbox's cost cap or the credit is used up. */
export class SpendingLimitError extends RuntimeError {}
/** 403. If the key's policy forbids it, `details.ceiling` says which part. */
export class PermissionDeniedError extends RuntimeError {}
/** 404. */
export class NotFoundError extends RuntimeError {}
/** 409: the state of things forbids it. */
export class ConflictError extends RuntimeError {}
/** 429. */
export class RateLimitError extends RuntimeError {}
/** 500 and above. */
export class ServiceUnavailableError extends RuntimeError {}

/** No whole answer came, so a write may or may not have happened. */
export class ConnectionError extends RuntimeError {
  constructor(message: string, fields: ErrorFields = {}) {
    super(message, { code: "connection_error", retryable: true, ...fields });
  }
}

/** An answer began and did not end. */
export class BrokenReplyError extends ConnectionError {}

/** A command that was run with `check` did not exit with 0. */
export class CommandError extends RuntimeError {
  readonly result: CommandResult;
  readonly exitCode: number | null;
  readonly stdout: string;
  readonly stderr: string;

  constructor(result: CommandResult) {
    const { timedOut, outOfMemory, exitCode, stdout, stderr } = result;
    const cause = outOfMemory?.message ?? stderr.trim().slice(-500);
    super(timedOut ? "The command timed out." : `The command exited with ${String(exitCode)}. ${cause}`.trim(), {
      code: timedOut ? "command_timeout" : (outOfMemory?.code ?? "command_failed"),
      hint: outOfMemory?.hint,
    });
    this.result = result;
    this.exitCode = exitCode;
    this.stdout = stdout;
    this.stderr = stderr;
  }
}

const BY_STATUS: Record<number, typeof RuntimeError | undefined> = {
  400: InvalidRequestError,
  401: AuthenticationError,
  402: SpendingLimitError,
  403: PermissionDeniedError,
  404: NotFoundError,
  409: ConflictError,
  413: InvalidRequestError,
  422: InvalidRequestError,
  429: RateLimitError,
};

/** The error for one of the server's error objects. */
export function refusal(error: ErrorFields & { message: string }): RuntimeError {
  const status = error.status ?? 0;
  const Class = BY_STATUS[status] ?? (status >= 500 ? ServiceUnavailableError : RuntimeError);
  return new Class(error.message, error);
}

export function invalid(message: string, hint?: string): InvalidRequestError {
  return new InvalidRequestError(message, { code: "invalid_request", hint });
}

export function cancelled(signal: AbortSignal, details?: Record<string, unknown>): RuntimeError {
  return new RuntimeError("The call was cancelled.", { code: "cancelled", details, cause: signal.reason });
}

export function throwIfCancelled(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw cancelled(signal);
}

export function hasCode(error: unknown, code: string): boolean {
  return error instanceof Error && "code" in error && error.code === code;
}
