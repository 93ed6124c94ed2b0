import { Plus, Webhook as WebhookIcon } from "lucide-react";
import { Link } from "wouter";

import { useRoutes } from "../../api/account";
import { STEADY, useRead } from "../../api/queries";
import type { List } from "../../api/types";
import { Chips } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { DialogButton } from "../../ui/Dialog";
import { Empty } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { Page } from "../../ui/Page";
import { type Column, NONE, Table, byId } from "../../ui/Table";
import { Ago } from "../../ui/Time";
import { KEY_COLUMN } from "../shared/columns";
import { WebhookDialog } from "./WebhookDialog";
import { Health, type OwnedWebhook } from "./webhook";

const COLUMNS: Column<OwnedWebhook>[] = [
  {
    title: "URL",
    kind: "fill",
    cell: ({ id, url, description }) => (
      <>
        <Link to={`/webhooks/${id}`} className="clip cell-title">
          {url}
        </Link>
        <span className="clip muted small">{description}</span>
      </>
    ),
  },
  { title: "Status", cell: Health },
  {
    title: "Events",
    from: "desktop",
    cell: ({ events }) => (events.includes("*") ? "All" : <Chips items={events} most={1} />),
  },
  KEY_COLUMN,
  {
    title: "Last delivered",
    kind: "number",
    from: "tablet",
    cell: ({ lastSuccessAt }) => (lastSuccessAt ? <Ago at={lastSuccessAt} /> : NONE),
  },
];

export function Webhooks() {
  const query = useRead<List<OwnedWebhook>>(useRoutes()("/webhooks"), { every: STEADY });
  return (
    <Page
      title="Webhooks"
      about="Events, signed and sent to your own services. One that is made here gets those of the whole account."
      actions={
        <DialogButton variant="primary" icon={Plus} dialog={(close) => <WebhookDialog onClose={close} />}>
          New webhook
        </DialogButton>
      }
    >
      <Card flush>
        <Loaded query={query}>
          {({ data }) => (
            <Table
              label="Webhooks"
              columns={COLUMNS}
              rows={data}
              rowKey={byId}
              empty={
                <Empty
                  icon={WebhookIcon}
                  title="No webhooks yet"
                  code={
                    'runtime.webhooks.create(\n    url="https://example.com/hooks/stint", events=["sandbox.stopped"]\n)'
                  }
                >
                  Hear at once when a sandbox halts, a key loops or credit runs low.
                </Empty>
              }
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
