import { ChartColumn, Download } from "lucide-react";
import { useState } from "react";

import { useRoutes } from "../../api/account";
import { addressOf } from "../../api/client";
import { useRead } from "../../api/queries";
import type { List } from "../../api/types";
import { count, duration, plural, sentence } from "../../lib/format";
import { useChoice, useParameter, useSettled } from "../../lib/hooks";
import { type Micros, share, sum } from "../../lib/money";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { SelectField, TextField } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { Meter } from "../../ui/Meter";
import { Money } from "../../ui/Money";
import { Page } from "../../ui/Page";
import { optionsOf } from "../../ui/Select";
import { type Column, NONE, Table } from "../../ui/Table";
import { moneyColumn } from "../shared/columns";
import { KeyLink } from "../shared/links";

const GROUPINGS = { key: "Key", label: "Label", product: "Product", day: "Day" };
const ROWS_AT_A_TIME = 100;
const DAY = 86_400_000;

interface Total {
  group: string | null;
  keyId?: string;
  resources: number;
  chargedMicros: Micros;
  billedMilliseconds: string;
  cpuMicroseconds: string;
}

/** The UTC date so many days after a time. Empty if that is no time. */
function dateAfter(at: number, days: number): string {
  return Number.isNaN(at) ? "" : new Date(at + days * DAY).toISOString().slice(0, 10);
}

export function Usage() {
  const routes = useRoutes();
  const [since, setSince] = useParameter("since", dateAfter(Date.now(), -29));
  const [last, setLast] = useParameter("last", dateAfter(Date.now(), 0));
  const [grouping, setGrouping] = useChoice("by", GROUPINGS, "key");
  const [label, setLabel] = useParameter("label", "task");
  const period = { since, until: dateAfter(Date.parse(last), 1) };
  const path = useSettled(
    routes("/v1/usage/summary", { ...period, by: grouping === "label" ? `label:${label}` : grouping }),
  );
  return (
    <Page
      title="Usage"
      about="Settled charges, in UTC days. Running time settles within minutes, and storage hourly."
      actions={
        <a className="button" href={addressOf(routes("/usage.csv", period))} download>
          <Download />
          Download CSV
        </a>
      }
    >
      <div className="fields filters">
        <TextField label="From" type="date" max={last} value={since} onChange={setSince} />
        <TextField label="To" type="date" min={since} value={last} onChange={setLast} />
        <SelectField label="Group by" options={optionsOf(GROUPINGS)} value={grouping} onChange={setGrouping} />
        {grouping === "label" && <TextField label="Label name" value={label} onChange={setLabel} />}
      </div>
      <Card flush>
        <Totals key={path} path={path} grouping={grouping} />
      </Card>
    </Page>
  );
}

function Totals({ path, grouping }: { path: string; grouping: keyof typeof GROUPINGS }) {
  const query = useRead<List<Total> & { truncated: boolean }>(path);
  const [shown, setShown] = useState(ROWS_AT_A_TIME);
  const totals = query.data?.data ?? [];
  const dearest = Math.max(1, ...totals.map((total) => Number(total.chargedMicros)));
  const time = (milliseconds: number) => (milliseconds > 0 ? duration(milliseconds) : NONE);
  const columns: Column<Total>[] = [
    {
      title: GROUPINGS[grouping],
      kind: "fill",
      cell: ({ group, keyId }) => {
        if (group === null) return <span className="muted">Without this label</span>;
        return (
          <span className="cell-title">
            {keyId ? <KeyLink of={{ id: keyId, name: group }} /> : grouping === "product" ? sentence(group) : group}
          </span>
        );
      },
    },
    {
      title: "Share",
      kind: "fill",
      from: "tablet",
      cell: ({ chargedMicros }) => <Meter value={share(chargedMicros, dearest)} label="Share of the dearest" />,
    },
    { title: "Resources", kind: "number", from: "desktop", cell: ({ resources }) => count(resources) },
    { title: "Running time", kind: "number", from: "tablet", cell: (total) => time(Number(total.billedMilliseconds)) },
    { title: "CPU time", kind: "number", from: "desktop", cell: (total) => time(Number(total.cpuMicroseconds) / 1000) },
    moneyColumn("Charged", (total) => total.chargedMicros),
  ];
  return (
    <Loaded query={query}>
      {({ truncated }) =>
        totals.length === 0 ? (
          <Empty icon={ChartColumn} title="Nothing was charged in this period">
            What sandboxes, storage and traffic cost will add up here, by key, label, product or day.
          </Empty>
        ) : (
          <>
            <Table
              label="Usage"
              columns={columns}
              rows={totals.slice(0, shown)}
              rowKey={({ group, keyId }) => JSON.stringify([group, keyId])}
            />
            <div className="card-foot row apart">
              <strong>{truncated ? `Total of the first ${plural(totals.length, "group")}` : "Total"}</strong>
              {totals.length > shown && <Button onClick={() => setShown(shown + ROWS_AT_A_TIME)}>Show more</Button>}
              <strong>
                <Money aligned micros={sum(totals.map((total) => total.chargedMicros))} />
              </strong>
            </div>
          </>
        )
      }
    </Loaded>
  );
}
