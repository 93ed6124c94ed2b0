import type { Named } from "../../api/types";
import { Badge } from "../../ui/Badge";
import { Code } from "../../ui/Code";
import { CloseRow, Dialog } from "../../ui/Dialog";
import { Notice } from "../../ui/Notice";

export interface Webhook {
  id: string;
  url: string;
  description: string | null;
  events: string[];
  enabled: boolean;
  secretHint: string;
  createdAt: string;
  lastSuccessAt: string | null;
  failingSince: string | null;
}

export type OwnedWebhook = Webhook & { key: Named };
export type WithSecret = Webhook & { secret: string };

export function Health({ enabled, failingSince, lastSuccessAt }: Webhook) {
  if (!enabled) return <Badge>Disabled</Badge>;
  if (failingSince) return <Badge tone="bad">Failing</Badge>;
  return lastSuccessAt ? <Badge tone="good">Delivering</Badge> : <Badge tone="info">Waiting</Badge>;
}

export function SecretDialog({ secret, onClose }: { secret: string; onClose: () => void }) {
  return (
    <Dialog wide title="The webhook's secret" onClose={onClose}>
      <Notice tone="warn" title="Copy it now. It is shown only this once." />
      <Code wrapped label="Secret" text={secret} />
      <p className="muted">The receiver checks each delivery with it:</p>
      <Code text={'event = withruntime.verify_webhook(body, headers["Runtime-Signature"], secret)'} />
      <CloseRow onClose={onClose} />
    </Dialog>
  );
}
