import { Activity } from "lucide-react";
import { useState } from "react";

import { useRoutes } from "../../api/account";
import { STEADY, usePages } from "../../api/queries";
import type { Named } from "../../api/types";
import { useParameter } from "../../lib/hooks";
import { Card } from "../../ui/Card";
import { Empty, NoMatch } from "../../ui/Empty";
import { Page } from "../../ui/Page";
import { PagedTable } from "../../ui/PagedTable";
import { Select } from "../../ui/Select";
import { type Column, NONE, byId } from "../../ui/Table";
import { Moment } from "../../ui/Time";
import { KeyLink, SandboxLink, nameOf } from "../shared/links";
import { FIRST_SANDBOX } from "../shared/snippets";
import { reasonOf } from "../shared/states";
import { InspectButton, Inspector } from "./Inspect";
import { EVENT_TYPES, EventBadge } from "./eventTypes";

interface Resource {
  id: string;
  name: string | null;
  stopReason?: string | null;
}

interface Event {
  id: string;
  type: string;
  createdAt: string;
  owner: Named | null;
  data: { sandbox?: Resource; snapshot?: Resource; volume?: Resource; image?: Resource };
}

const TYPES: [string, string][] = [
  ["", "Any type"],
  ...["sandbox", "snapshot", "volume", "image", "credit"].map((group): [string, string] => [`${group}.`, `${group}.*`]),
  ...Object.keys(EVENT_TYPES).map((type): [string, string] => [type, type]),
];

function Subject({ data: { sandbox, snapshot, volume, image }, owner }: Event) {
  const stored = snapshot ?? volume ?? image;
  if (!sandbox) return stored ? nameOf(stored) : (owner?.name ?? "The account");
  return (
    <div className="row single">
      <span className="clip">
        <SandboxLink sandbox={sandbox} />
      </span>
      <span className="muted small" data-from="tablet">
        {sandbox.stopReason && reasonOf(sandbox.stopReason)}
      </span>
    </div>
  );
}

export function Events() {
  const [type, setType] = useParameter("type");
  const [inspected, inspect] = useState<Event | null>(null);
  const pages = usePages<Event>(useRoutes()("/v1/events", { type }), { every: STEADY });
  const columns: Column<Event>[] = [
    { title: "Type", cell: ({ type }) => <EventBadge type={type} /> },
    {
      title: "About",
      kind: "fill",
      cell: (event) => (
        <>
          <Subject {...event} />
          <div className="small" data-only="phone">
            <Moment at={event.createdAt} />
          </div>
        </>
      ),
    },
    { title: "Key", from: "tablet", cell: ({ owner }) => (owner ? <KeyLink of={owner} /> : NONE) },
    { title: "Time", kind: "number", from: "tablet", cell: ({ createdAt }) => <Moment at={createdAt} /> },
    {
      title: "Details",
      kind: "actions",
      cell: (event) => <InspectButton title={event.type} onClick={() => inspect(event)} />,
    },
  ];
  return (
    <Page
      title="Events"
      about="What happened in the last 14 days."
      actions={<Select aria-label="Type" options={TYPES} value={type} onChange={setType} />}
    >
      <Card flush>
        <PagedTable
          label="Events"
          pages={pages}
          columns={columns}
          rowKey={byId}
          empty={
            type ? (
              <NoMatch />
            ) : (
              <Empty icon={Activity} title="No events yet" code={FIRST_SANDBOX}>
                Every sandbox that starts, pauses or stops makes one.
              </Empty>
            )
          }
        />
      </Card>
      {inspected && <Inspector title={inspected.type} record={inspected} onClose={() => inspect(null)} />}
    </Page>
  );
}
