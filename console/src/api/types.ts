// What the server sends. Times are ISO 8601, and money is microdollars.

import type { Micros } from "../lib/money";

export type Labels = Record<string, string>;

export interface List<Row> {
  data: Row[];
}

export interface Page<Row> extends List<Row> {
  nextCursor: string | null;
}

export interface Named {
  id: string;
  name: string;
}

export interface Session {
  person: Named & { hasPassword: boolean };
  expiresAt: string;
}

export interface ServerFacts {
  version: string;
  defaultBoundary: Boundary;
}

export interface Credit {
  state: "ok" | "low" | "empty";
  balanceMicros: Micros;
  availableMicros: Micros;
  dailyPaceMicros: Micros;
  runwayDays: number | null;
}

export interface Account extends Named {
  running: number;
  maxRunning: number;
  kept: number;
  maxKept: number;
  ownMaxRunning: number | null;
  ownMaxKept: number | null;
  /** Null while it is unlimited. */
  credit: Credit | null;
}

export type Boundary = "container" | "gvisor" | "microvm";

export interface NetworkRules {
  internet: boolean;
  allow: string[];
  deny: string[];
  connect: string[];
}

export type WholeCeiling =
  | "max_idle_seconds"
  | "max_sandboxes"
  | "max_vcpu"
  | "max_memory_mib"
  | "max_disk_mib"
  | "max_timeout_seconds"
  | "max_retention_days"
  | "max_stored_mib"
  | "max_traffic_mib_per_day";

/** The keys of a policy file. Its amounts are dollars. */
export interface Policy extends Record<WholeCeiling, number | null> {
  min_boundary: Boundary | null;
  max_cost_usd: string | null;
  allow_persistent: boolean;
  allow_webhooks: boolean;
  allow_public_previews: boolean;
  budget_per_label_usd: Record<string, string>;
  network: NetworkRules | null;
}

export interface Key extends Named {
  createdAt: string;
  readOnly: boolean;
  accountWide: boolean;
  revokedAt: string | null;
  blocked: { at: string; by: string } | null;
  /** The account's built-in key, which owns what people make here. */
  console: boolean;
  dailyLimitMicros: Micros | null;
  /** In the last 24 hours. */
  spentMicros: Micros;
  heldMicros: Micros;
  running: number;
  kept: number;
  storedBytes: number;
  policy: Policy | null;
}

export interface Costs {
  computeMicros: Micros;
  storageMicros: Micros;
  trafficMicros: Micros;
}

export interface Counts {
  running: number;
  paused: number;
  stopped: number;
}

export interface Warning {
  kind: "looping" | "at_limit" | "near_limit" | "blocked";
  key: Key;
  message: string;
}

export interface Overview {
  account: Account;
  now: Counts & { vcpu: number; memoryMiB: number; hourlyMicros: Micros };
  days: (Costs & { day: string; idleSavedMicros: Micros })[];
  totalMicros: Micros;
  idleSavedMicros: Micros;
  topKeys: (Named & { micros: Micros })[];
  topLabels: { name: string; value: string; micros: Micros }[];
  warnings: Warning[];
  catchingUp: boolean;
}

export type State = "starting" | "running" | "pausing" | "paused" | "resuming" | "stopping" | "stopped";

export interface Traffic {
  sentBytes: number;
  receivedBytes: number;
}

export interface Sandbox {
  id: string;
  name: string | null;
  labels: Labels;
  key: Named & { blocked: boolean; revoked: boolean };
  state: State;
  stopReason: string | null;
  image: string;
  boundary: Boundary;
  boundaryWarning?: string;
  vcpu: number;
  memoryMiB: number;
  diskMiB: number;
  cpuCores: number | null;
  memoryBytes: number | null;
  hourlyMicros: Micros;
  chargedMicros: Micros;
  maxTotalCostMicros: Micros | null;
  idlePauseSeconds: number;
  onIdle: "pause" | "stop";
  autoWake: boolean;
  deleteAfterStopSeconds: number;
  timeoutSeconds: number;
  traffic: Traffic;
  diskKept: boolean;
  saved: boolean;
  createdAt: string;
  lastActiveAt: string;
  endsAt: string | null;
  endedAt: string | null;
  deletedAt?: string;
}

export interface Hourly {
  waitingHourlyMicros: Micros;
  busyHourlyMicros: Micros;
}

export interface SandboxDetail extends Sandbox {
  cost: Costs & Hourly & { writtenOffMicros: Micros; runningMs: number; cpuMs: number };
  halt: { at: string; message: string; remedy: string | null } | null;
}
