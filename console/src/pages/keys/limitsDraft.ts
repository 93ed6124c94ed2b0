import type { Boundary, Key, Policy, WholeCeiling } from "../../api/types";
import { pairLines, pairs } from "../../lib/format";
import { parseDollars, plainDollars } from "../../lib/money";
import { wholeOrNull } from "../../ui/Field";
import { type NetworkDraft, draftOfNetwork, networkOf } from "../shared/NetworkFields";

export const CEILINGS: Record<WholeCeiling, [label: string, unit?: string]> = {
  max_idle_seconds: ["Longest idle time", "s"],
  max_sandboxes: ["Sandboxes at once"],
  max_vcpu: ["vCPUs each"],
  max_memory_mib: ["Memory each", "MiB"],
  max_disk_mib: ["Disk each", "MiB"],
  max_timeout_seconds: ["Longest running time", "s"],
  max_retention_days: ["Longest retention", "days"],
  max_stored_mib: ["Stored in all", "MiB"],
  max_traffic_mib_per_day: ["Traffic a day, per sandbox", "MiB"],
};

function eachCeiling<T>(value: (name: WholeCeiling) => T): Record<WholeCeiling, T> {
  const names = Object.keys(CEILINGS) as WholeCeiling[];
  return Object.fromEntries(names.map((name) => [name, value(name)])) as Record<WholeCeiling, T>;
}

/** A key's daily limit and policy as they are typed. */
export interface LimitsDraft extends Record<WholeCeiling, string> {
  dailyLimit: string;
  hasPolicy: boolean;
  costCap: string;
  boundary: Boundary | "";
  persistent: boolean;
  webhooks: boolean;
  publicPreviews: boolean;
  labelBudgets: string;
  network: NetworkDraft;
}

export type Limits = Pick<Key, "dailyLimitMicros" | "policy">;

export function draftOf({ dailyLimitMicros, policy }: Limits): LimitsDraft {
  return {
    ...eachCeiling((name) => String(policy?.[name] ?? "")),
    dailyLimit: dailyLimitMicros === null ? "" : plainDollars(dailyLimitMicros),
    hasPolicy: policy !== null,
    costCap: policy?.max_cost_usd ?? "",
    boundary: policy?.min_boundary ?? "",
    persistent: policy?.allow_persistent ?? false,
    webhooks: policy?.allow_webhooks ?? false,
    publicPreviews: policy?.allow_public_previews ?? false,
    labelBudgets: pairLines(policy?.budget_per_label_usd ?? {}),
    network: draftOfNetwork(policy?.network ?? null),
  };
}

export function limitsOf(draft: LimitsDraft): Limits {
  const policy: Policy = {
    ...eachCeiling((name) => wholeOrNull(draft[name])),
    max_cost_usd: draft.costCap.trim() || null,
    min_boundary: draft.boundary || null,
    allow_persistent: draft.persistent,
    allow_webhooks: draft.webhooks,
    allow_public_previews: draft.publicPreviews,
    budget_per_label_usd: pairs(draft.labelBudgets),
    network: networkOf(draft.network),
  };
  return { dailyLimitMicros: parseDollars(draft.dailyLimit), policy: draft.hasPolicy ? policy : null };
}

/** A fair start for a coding agent. */
export const SUGGESTED: Partial<LimitsDraft> = {
  max_idle_seconds: "600",
  max_sandboxes: "10",
  max_vcpu: "2",
  max_memory_mib: "4096",
  max_disk_mib: "10240",
  max_timeout_seconds: "14400",
  costCap: "1.00",
  max_retention_days: "7",
  max_stored_mib: "102400",
  max_traffic_mib_per_day: "10240",
};
