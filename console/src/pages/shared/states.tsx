import type { Boundary, Sandbox, State } from "../../api/types";
import { mebibytes, sentence } from "../../lib/format";
import { Badge, type Tone } from "../../ui/Badge";

export const BOUNDARIES: Record<Boundary, string> = { container: "Container", gvisor: "gVisor", microvm: "MicroVM" };

export const STATE_TONES: Record<State, Tone> = {
  starting: "info",
  resuming: "info",
  running: "good",
  pausing: "warn",
  paused: "warn",
  stopping: "neutral",
  stopped: "neutral",
};

const REASONS: Record<string, string> = {
  requested: "On request",
  lifetime_cap: "Cost cap",
  spending_limit: "Daily limit",
  insufficient_funds: "No credit",
  paused_expired: "Retention ended",
  authority_revoked: "Key revoked",
};

export function reasonOf(stopReason: string): string {
  return REASONS[stopReason] ?? sentence(stopReason);
}

/** It can never run again. */
export function hasEnded({ state, diskKept, deletedAt }: Sandbox): boolean {
  return deletedAt != null || (state === "stopped" && !diskKept);
}

export function sizeOf({ vcpu, memoryMiB }: { vcpu: number; memoryMiB: number }): string {
  return `${vcpu} vCPU · ${mebibytes(memoryMiB)}`;
}

export function StateBadge({ sandbox }: { sandbox: Sandbox }) {
  const title = sandbox.deletedAt ? "Deleted" : hasEnded(sandbox) ? "Ended" : sentence(sandbox.state);
  return <Badge tone={STATE_TONES[sandbox.state]}>{title}</Badge>;
}
