import { Ban, LockOpen } from "lucide-react";
import { useState } from "react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import type { Key } from "../../api/types";
import { share } from "../../lib/money";
import { ActionButton } from "../../ui/ActionButton";
import { Badge } from "../../ui/Badge";
import { DialogButton, FormDialog } from "../../ui/Dialog";
import { Switch } from "../../ui/Field";
import { FULL, NEARLY_FULL } from "../../ui/Meter";

export function KeyBadge({ of: key }: { of: Key }) {
  const used = key.dailyLimitMicros === null ? 0 : share(key.spentMicros, key.dailyLimitMicros);
  if (key.revokedAt) return <Badge>Revoked</Badge>;
  if (key.blocked) return <Badge tone="bad">Blocked</Badge>;
  if (used >= FULL) return <Badge tone="bad">At its limit</Badge>;
  return used >= NEARLY_FULL ? <Badge tone="warn">Near its limit</Badge> : <Badge tone="good">Active</Badge>;
}

/** Asks nothing first: it is for emergencies, and loses nothing. */
export function BlockButton({ of: key }: { of: Key }) {
  const path = useRoutes()(`/keys/${key.id}/block`);
  return key.blocked ? (
    <ActionButton icon={LockOpen} action={() => send("DELETE", path)} done={`${key.name} is unblocked`}>
      Unblock
    </ActionButton>
  ) : (
    <ActionButton
      variant="danger"
      icon={Ban}
      action={() => send("POST", path)}
      done={`${key.name} is blocked, and its sandboxes are paused`}
    >
      Pause all and block
    </ActionButton>
  );
}

export function RevokeButton({ of }: { of: Key }) {
  return (
    <DialogButton variant="danger" dialog={(close) => <RevokeDialog of={of} onClose={close} />}>
      Revoke
    </DialogButton>
  );
}

function RevokeDialog({ of: key, onClose }: { of: Key; onClose: () => void }) {
  const path = useRoutes()(`/keys/${key.id}/revoke`);
  const [deleteSandboxes, setDelete] = useState(false);
  return (
    <FormDialog
      destructive
      title={`Revoke ${key.name}?`}
      submit="Revoke key"
      action={() => send("POST", path, { deleteSandboxes })}
      done="Key revoked"
      onClose={onClose}
    >
      <p className="muted">
        The key never works again. Its sandboxes stop, and its secrets are deleted. To halt it for a while, block it
        instead.
      </p>
      <Switch
        label="Delete its sandboxes too"
        help="Otherwise their disks are kept, and billed."
        value={deleteSandboxes}
        onChange={setDelete}
      />
    </FormDialog>
  );
}
