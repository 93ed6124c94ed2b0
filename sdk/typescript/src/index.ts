export { Runtime } from "./runtime.js";
export { Sandbox } from "./sandbox.js";
export { Page } from "./page.js";
export { Process } from "./processes.js";
export { verifyWebhook, WebhookVerificationError } from "./webhooks.js";
export {
  AuthenticationError,
  CommandError,
  ConflictError,
  ConnectionError,
  ConnectionError as RuntimeConnectionError,
  InvalidRequestError,
  NotFoundError,
  PermissionDeniedError,
  RateLimitError,
  RuntimeError,
  RuntimeError as RuntimeAPIError,
  ServiceUnavailableError,
  SpendingLimitError,
} from "./errors.js";

export type { Command, ExecOptions, StreamOptions } from "./commands.js";
export type { Desktop } from "./desktop.js";
export type { Files, TransferOptions } from "./files.js";
export type { ForwardOptions, PortForward } from "./forward.js";
export type { ImageFields } from "./images.js";
export type { Interpreter, RunOptions } from "./interpreter.js";
export type { KeepAliveOptions } from "./keep-alive.js";
export type { CallOptions, CapacityOptions, ClientOptions, RequestOptions } from "./options.js";
export type { Listing } from "./page.js";
export type { ByteEvent, SpawnOptions } from "./processes.js";
export type { CreateFields, CreateOptions, ForkOptions } from "./sandbox.js";
export type { SandboxFilter } from "./sandboxes.js";
export type { Terminal, TerminalOptions } from "./terminal.js";
export type * from "./types.js";
export type { Watch, WatchNotice, WatchOptions } from "./watches.js";
