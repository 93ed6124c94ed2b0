import { Send, Trash2 } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { STEADY, useRead } from "../../api/queries";
import { ActionButton } from "../../ui/ActionButton";
import { Chips } from "../../ui/Badge";
import { Card, Fact, Facts } from "../../ui/Card";
import { ConfirmButton, DialogButton, FormDialog } from "../../ui/Dialog";
import { Notice, Problem } from "../../ui/Notice";
import { Page } from "../../ui/Page";
import { Ago } from "../../ui/Time";
import { Pending } from "../shared/Pending";
import { Deliveries, attempt } from "./Deliveries";
import { WebhookDialog } from "./WebhookDialog";
import { Health, SecretDialog, type Webhook, type WithSecret } from "./webhook";

const PARENT = { to: "/webhooks", title: "Webhooks" };

export function WebhookPage({ id }: { id: string }) {
  const routes = useRoutes(`/v1/webhooks/${id}`);
  const [, navigate] = useLocation();
  const query = useRead<Webhook>(routes(""), { every: STEADY });
  const webhook = query.data;
  if (!webhook) return <Pending title="Webhook" parent={PARENT} query={query} />;
  const { enabled, events, failingSince } = webhook;

  return (
    <Page
      title={webhook.url}
      parent={PARENT}
      badge={<Health {...webhook} />}
      about={webhook.description}
      actions={
        <>
          <ActionButton icon={Send} action={() => attempt(routes(":test"))} done="Test event delivered">
            Send a test
          </ActionButton>
          <ActionButton action={() => send("POST", routes(":update"), { enabled: !enabled })}>
            {enabled ? "Disable" : "Enable"}
          </ActionButton>
          <DialogButton dialog={(close) => <WebhookDialog webhook={webhook} onClose={close} />}>Edit</DialogButton>
          <ConfirmButton
            variant="danger"
            icon={Trash2}
            label="Delete"
            question="Delete this webhook?"
            consequence="Its deliveries go too, those that are still waiting included."
            confirm="Delete webhook"
            action={() => send("POST", routes(":delete")).then(() => navigate("/webhooks"))}
            done="Webhook deleted"
          />
        </>
      }
    >
      <Problem error={query.error} />
      {enabled && failingSince && (
        <Notice tone="bad" title="Deliveries are failing">
          That began <Ago at={failingSince} />. Each is tried ten times, over about three days.
        </Notice>
      )}
      <Card>
        <Facts>
          <Fact label="Events">{events.includes("*") ? "All" : <Chips items={events} />}</Fact>
          <Fact label="Secret">
            <span className="row end">
              <code>…{webhook.secretHint}</code>
              <DialogButton dialog={(close) => <RotateDialog path={routes(":rotate-secret")} onClose={close} />}>
                Rotate
              </DialogButton>
            </span>
          </Fact>
        </Facts>
      </Card>
      <Deliveries webhookId={id} />
    </Page>
  );
}

function RotateDialog({ path, onClose }: { path: string; onClose: () => void }) {
  const [secret, setSecret] = useState("");
  if (secret) return <SecretDialog secret={secret} onClose={onClose} />;
  return (
    <FormDialog
      title="Rotate the secret?"
      submit="Rotate secret"
      action={() => send<WithSecret>("POST", path)}
      onDone={(rotated) => setSecret(rotated.secret)}
      onClose={onClose}
    >
      <p className="muted">
        The old secret signs beside the new one for a day, so that the receiver has time to change.
      </p>
    </FormDialog>
  );
}
