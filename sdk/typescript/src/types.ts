// Names for the generated types.

import type { components } from "./schema.js";

/** Every schema of the server's OpenAPI document, by name. */
export type Schemas = components["schemas"];

type Routes = Schemas["Routes"];
export type Route = keyof Routes;
/** A route's JSON body, or else its query. */
export type Input<R extends Route> = Routes[R]["input"];
export type Output<R extends Route> = Routes[R] extends { reply: infer Reply } ? Reply : never;
export type Line<R extends Route> = Routes[R] extends { line: infer Item } ? Item : never;

/** Marks fields that are always sent. The document calls every field optional that may be null. */
type Sent<T, K extends keyof T> = Omit<T, K> & Required<Pick<T, K>>;
/** Marks fields that are neither absent nor null. */
type Filled<T, K extends keyof T> = Omit<T, K> & { [Name in K]-?: NonNullable<T[Name]> };

export type SandboxState = Schemas["State"];
export type SandboxInfo = Sent<
  Schemas["Sandbox"],
  "name" | "stopReason" | "readyAt" | "endsAt" | "endedAt" | "pausedAt" | "pausedExpiresAt" | "maxTotalCostMicros"
>;
export type KeyLimits = Omit<Schemas["Limits"], "daily"> & {
  daily: Sent<Schemas["DailyLimit"], "limitMicros" | "remainingMicros">;
};
export type CommandResult = Filled<Sent<Schemas["ExecResult"], "exitCode">, "artifacts">;
export type OutputEvent = Schemas["OutputEvent"];
export type Artifact = Schemas["Artifact"];
export type ProcessInfo = Schemas["Process"];
export type FileEntry = Schemas["Entry"];
export type FileStat = Schemas["Stat"];
export type FileEvent = Schemas["FileEvent"];
export type FileLink = Schemas["FileLink"];
export type Execution = Schemas["Execution"];
export type CellResult = Schemas["CellResult"];
export type CellError = Schemas["CellError"];
export type InterpreterContext = Schemas["InterpreterContext"];
export type DesktopWindow = Schemas["DesktopWindow"];
export type NetworkRules = Schemas["NetworkRules"];
export type NetworkPolicy = Filled<Schemas["NetworkPolicy"], "internet" | "allow" | "deny" | "connect">;
export type Preview = Schemas["PreviewObject"];
export type Snapshot = Schemas["Snapshot"];
export type Volume = Schemas["Volume"];
export type Image = Schemas["Image"];
export type BuildLine = Schemas["BuildLine"];
export type Budget = Schemas["Budget"];
export type Secret = Schemas["Secret"];
export type RuntimeEvent = Schemas["EventObject"];
export type Webhook = Schemas["WebhookObject"];
export type WebhookDelivery = Schemas["DeliveryObject"];
