import { RotateCw, Send } from "lucide-react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { STEADY, usePages } from "../../api/queries";
import { duration } from "../../lib/format";
import { useChoice } from "../../lib/hooks";
import { ActionButton } from "../../ui/ActionButton";
import { Badge } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { Empty, NoMatch } from "../../ui/Empty";
import { PagedTable } from "../../ui/PagedTable";
import { Select, optionsOf } from "../../ui/Select";
import { type Column, NONE, byId } from "../../ui/Table";
import { Ago, Moment } from "../../ui/Time";

const TONES = { pending: "warn", succeeded: "good", failed: "bad", cancelled: "neutral" } as const;
const STATES = {
  "": "Any state",
  pending: "Pending",
  succeeded: "Delivered",
  failed: "Failed",
  cancelled: "Cancelled",
};

interface Delivery {
  id: string;
  eventType: string;
  state: keyof typeof TONES;
  attempts: number;
  maxAttempts: number;
  nextAttemptAt: string | null;
  lastStatus: number | null;
  lastError: string | null;
  lastDurationMs: number | null;
  createdAt: string;
}

function answerOf({ lastStatus, lastError }: Delivery): string | null {
  return lastStatus === null ? lastError : `HTTP ${lastStatus}`;
}

/** Makes an attempt now, and fails if the receiver did. */
export async function attempt(path: string): Promise<void> {
  const delivery = await send<Delivery>("POST", path);
  if (delivery.state !== "succeeded") throw new Error(`Not delivered: ${answerOf(delivery) ?? "no answer yet"}`);
}

export function Deliveries({ webhookId }: { webhookId: string }) {
  const routes = useRoutes("/v1");
  const [state, setState] = useChoice("state", STATES, "");
  const pages = usePages<Delivery>(routes(`/webhooks/${webhookId}/deliveries`, { state }), { every: STEADY });
  const columns: Column<Delivery>[] = [
    { title: "Event", cell: ({ eventType }) => <code>{eventType}</code> },
    { title: "State", cell: ({ state }) => <Badge tone={TONES[state]}>{STATES[state]}</Badge> },
    {
      title: "Last answer",
      kind: "fill",
      from: "tablet",
      cell: (delivery) => (
        <span title={delivery.lastError ?? undefined}>
          {answerOf(delivery) ?? NONE}
          {delivery.lastDurationMs !== null && <span className="muted"> in {duration(delivery.lastDurationMs)}</span>}
        </span>
      ),
    },
    {
      title: "Attempts",
      kind: "number",
      from: "desktop",
      cell: ({ attempts, maxAttempts }) => `${attempts} of ${maxAttempts}`,
    },
    {
      title: "Next",
      kind: "number",
      from: "desktop",
      cell: ({ nextAttemptAt }) => (nextAttemptAt ? <Ago at={nextAttemptAt} /> : NONE),
    },
    { title: "Created", kind: "number", from: "tablet", cell: ({ createdAt }) => <Moment at={createdAt} /> },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ id }) => (
        <ActionButton
          variant="quiet"
          icon={RotateCw}
          label="Send again"
          action={() => attempt(routes(`/webhook-deliveries/${id}:retry`))}
          done="Delivered"
        />
      ),
    },
  ];
  return (
    <Card
      flush
      title="Deliveries"
      about="The last 14 days"
      actions={<Select aria-label="State" options={optionsOf(STATES)} value={state} onChange={setState} />}
    >
      <PagedTable
        label="Deliveries"
        pages={pages}
        columns={columns}
        rowKey={byId}
        empty={
          state ? (
            <NoMatch />
          ) : (
            <Empty icon={Send} title="No deliveries yet">
              Send a test to check the receiver.
            </Empty>
          )
        }
      />
    </Card>
  );
}
