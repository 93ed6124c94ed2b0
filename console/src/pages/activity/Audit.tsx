import { ScrollText } from "lucide-react";
import { useState } from "react";

import { useKeys, useRoutes } from "../../api/account";
import { read, withQuery } from "../../api/client";
import { type ReadPage, STEADY, usePages } from "../../api/queries";
import type { Page as PageOf } from "../../api/types";
import { sentence, shortId } from "../../lib/format";
import { useChoice } from "../../lib/hooks";
import { dollars } from "../../lib/money";
import { Card } from "../../ui/Card";
import { Empty, NoMatch } from "../../ui/Empty";
import { Page } from "../../ui/Page";
import { PagedTable } from "../../ui/PagedTable";
import { Segments, Select, optionsOf } from "../../ui/Select";
import { type Column, byId } from "../../ui/Table";
import { Moment } from "../../ui/Time";
import { InspectButton, Inspector } from "./Inspect";

interface Entry {
  id: string;
  at: string;
  action: string;
  actor: { kind: string; name: string | null };
  target: { id: string };
  detail: Record<string, unknown> | null;
  via: string;
}

const SCOPES = { account: "This account", people: "People" };
const GROUPS = {
  "": "Any action",
  "key.": "Keys",
  "budget.": "Budgets",
  "credit.": "Credit",
  "account.": "Account limits",
  "sandbox.": "Sandboxes",
  "preview.": "Previews",
  "secret.": "Secrets",
  "webhook.": "Webhooks",
  "console.": "Console requests",
};
const VIA: Record<string, string> = { api: "API key", cli: "Host", console: "Console", runtime: "Automatic" };

const IDS = /\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b/g;

const readPage: ReadPage<PageOf<Entry>> = async (path, before, signal) => {
  const { events, next } = await read<{ events: Entry[]; next: string | null }>(withQuery(path, { before }), signal);
  return { data: events, nextCursor: next };
};

/** The plain values of an entry's detail, in a line. The rest is a click away. */
function summary({ detail }: Entry): string {
  const shown = Object.entries<unknown>({ name: null, ...detail }).flatMap(([name, value]) => {
    const words = name.replace(/(.)Micros$/, "$1").replace(/[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);
    if (name === "micros" && typeof value === "number") return dollars(value);
    if (typeof value === "number") return `${words} ${name.endsWith("Micros") ? dollars(value) : value}`;
    if (typeof value === "string") return ["name", "method", "route"].includes(name) ? value : `${words} ${value}`;
    return value === true ? words : [];
  });
  return shown.join(" · ");
}

export function Audit() {
  const routes = useRoutes();
  const keys = useKeys().data?.data;
  const [scope, setScope] = useChoice("scope", SCOPES, "account");
  const [action, setAction] = useChoice("action", GROUPS, "");
  const [inspected, inspect] = useState<Entry | null>(null);
  const pages = usePages<Entry>(scope === "people" ? "/audit" : routes("/v1/audit", { action }), {
    every: STEADY,
    readPage,
  });
  const columns: Column<Entry>[] = [
    { title: "Action", cell: ({ action }) => <span className="cell-title">{sentence(action.replace(".", " "))}</span> },
    {
      title: "Detail",
      kind: "fill",
      from: "tablet",
      cell: (entry) => {
        const key = entry.detail?.name ? undefined : keys?.find(({ id }) => id === entry.target.id);
        const line = [key?.name, summary(entry)].filter(Boolean).join(" · ") || entry.target.id;
        return (
          <span className="muted" title={line}>
            {line.replace(IDS, shortId)}
          </span>
        );
      },
    },
    { title: "By", from: "tablet", cell: ({ actor }) => actor.name ?? "Stint" },
    { title: "Through", from: "desktop", cell: ({ via }) => <span className="muted">{VIA[via] ?? via}</span> },
    { title: "Time", kind: "number", cell: ({ at }) => <Moment at={at} /> },
    {
      title: "Details",
      kind: "actions",
      cell: (entry) => <InspectButton title={entry.action} onClick={() => inspect(entry)} />,
    },
  ];
  return (
    <Page
      title="Audit log"
      about="Who changed what. Entries are never removed."
      actions={
        <>
          {scope === "account" && (
            <Select aria-label="Action" options={optionsOf(GROUPS)} value={action} onChange={setAction} />
          )}
          <Segments label="Log" options={optionsOf(SCOPES)} value={scope} onChange={setScope} />
        </>
      }
    >
      <Card flush>
        <PagedTable
          label="Audit entries"
          pages={pages}
          columns={columns}
          rowKey={byId}
          empty={
            action ? (
              <NoMatch />
            ) : (
              <Empty icon={ScrollText} title="Nothing on record yet">
                Making a key, changing a limit and adding credit each leave an entry.
              </Empty>
            )
          }
        />
      </Card>
      {inspected && <Inspector title={inspected.action} record={inspected} onClose={() => inspect(null)} />}
    </Page>
  );
}
