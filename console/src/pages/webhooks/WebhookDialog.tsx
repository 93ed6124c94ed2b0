import { useState } from "react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { useDraft } from "../../lib/hooks";
import { FormDialog } from "../../ui/Dialog";
import { Switch, TextField } from "../../ui/Field";
import { EVENT_TYPES } from "../activity/eventTypes";
import { SecretDialog, type Webhook, type WithSecret } from "./webhook";

const EVERY_EVENT = "*";

/** Changes `webhook`, or without one makes a new one and then shows its secret. */
export function WebhookDialog({ webhook, onClose }: { webhook?: Webhook; onClose: () => void }) {
  const routes = useRoutes("/v1/webhooks");
  const [secret, setSecret] = useState("");
  const { values, bind, set } = useDraft({
    url: webhook?.url ?? "",
    description: webhook?.description ?? "",
    takesAll: webhook?.events.includes(EVERY_EVENT) ?? true,
    events: webhook?.events.filter((type) => type !== EVERY_EVENT) ?? [],
  });
  if (secret) return <SecretDialog secret={secret} onClose={onClose} />;

  const { url, description, takesAll, events } = values;
  const body = { url: url.trim(), description: description.trim() || null, events: takesAll ? [EVERY_EVENT] : events };
  const toggle = (type: string, on: boolean) =>
    set({ events: on ? [...events, type] : events.filter((other) => other !== type) });
  return (
    <FormDialog
      wide
      title={webhook ? "Edit webhook" : "New webhook"}
      submit={webhook ? "Save" : "Create webhook"}
      action={() => send<WithSecret>("POST", routes(webhook ? `/${webhook.id}:update` : ""), body)}
      done={webhook && "Webhook saved"}
      onDone={webhook ? onClose : (made) => setSecret(made.secret)}
      onClose={onClose}
    >
      <TextField
        label="URL"
        type="url"
        placeholder="https://example.com/hooks/stint"
        help="HTTPS, on a public address."
        required
        {...bind("url")}
      />
      <TextField label="Description" placeholder="Optional" {...bind("description")} />
      <Switch label="Send every event" {...bind("takesAll")} />
      {!takesAll && (
        <fieldset className="checks" aria-label="Events">
          {Object.keys(EVENT_TYPES).map((type) => (
            <label key={type} className="mono">
              <input
                type="checkbox"
                checked={events.includes(type)}
                onChange={(event) => toggle(type, event.target.checked)}
              />
              {type}
            </label>
          ))}
        </fieldset>
      )}
    </FormDialog>
  );
}
