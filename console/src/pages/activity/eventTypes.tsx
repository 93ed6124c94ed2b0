import type { ReactNode } from "react";

import { Badge, type Tone } from "../../ui/Badge";

export const EVENT_TYPES: Record<string, Tone> = {
  "sandbox.created": "info",
  "sandbox.running": "good",
  "sandbox.paused": "warn",
  "sandbox.woken": "good",
  "sandbox.stopped": "neutral",
  "sandbox.deleted": "neutral",
  "sandbox.saved": "neutral",
  "sandbox.resized": "info",
  "sandbox.start_failed": "bad",
  "sandbox.wake_failed": "bad",
  "sandbox.save_failed": "bad",
  "snapshot.ready": "good",
  "snapshot.failed": "bad",
  "snapshot.deleted": "neutral",
  "volume.ready": "good",
  "volume.failed": "bad",
  "volume.deleted": "neutral",
  "image.ready": "good",
  "image.failed": "bad",
  "image.deleted": "neutral",
  "key.burst": "bad",
  "credit.low": "warn",
  "credit.empty": "bad",
};

export function EventBadge({ type, children = type }: { type: string; children?: ReactNode }) {
  return <Badge tone={EVENT_TYPES[type]}>{children}</Badge>;
}
