import type { Named } from "../../api/types";
import type { Micros } from "../../lib/money";
import { Money } from "../../ui/Money";
import type { Column } from "../../ui/Table";
import { Ago } from "../../ui/Time";
import { KeyLink } from "./links";

type From = Column<unknown>["from"];

export function moneyColumn<Row>(title: string, amount: (row: Row) => Micros, from?: From): Column<Row> {
  return { title, kind: "number", from, cell: (row) => <Money aligned micros={amount(row)} /> };
}

export const KEY_COLUMN: Column<{ key: Named }> = {
  title: "Key",
  from: "tablet",
  cell: ({ key }) => <KeyLink of={key} />,
};

export const CREATED_COLUMN: Column<{ createdAt: string }> = {
  title: "Created",
  kind: "number",
  from: "desktop",
  cell: ({ createdAt }) => (
    <span className="muted">
      <Ago at={createdAt} />
    </span>
  ),
};
