import { KeyRound, Plus } from "lucide-react";

import { useAccount, useKeys } from "../../api/account";
import { STEADY } from "../../api/queries";
import type { Key } from "../../api/types";
import { bytes, count } from "../../lib/format";
import { useParameter } from "../../lib/hooks";
import { LinkButton } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Switch } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { Spending } from "../../ui/Meter";
import { Page } from "../../ui/Page";
import { type Column, NONE, Table, byId } from "../../ui/Table";
import { CREATED_COLUMN } from "../shared/columns";
import { KeyLink } from "../shared/links";
import { onHost } from "../shared/snippets";
import { KeyBadge } from "./KeyActions";

export function scopeOf(key: Key): string {
  if (key.console) return "Owns what people create in the console";
  if (key.readOnly) return "Reads the whole account";
  return key.accountWide ? "Sees the whole account" : "Sees only its own sandboxes";
}

const COLUMNS: Column<Key>[] = [
  {
    title: "Name",
    kind: "fill",
    cell: (key) => (
      <>
        <span className="clip cell-title">
          <KeyLink of={key} />
        </span>
        {(key.console || key.readOnly || key.accountWide) && <span className="clip muted small">{scopeOf(key)}</span>}
        {(key.blocked ?? key.revokedAt) && (
          <span data-only="phone">
            <KeyBadge of={key} />
          </span>
        )}
      </>
    ),
  },
  { title: "Status", from: "tablet", cell: (key) => <KeyBadge of={key} /> },
  {
    title: "Last 24 hours",
    cell: (key) => (key.readOnly ? NONE : <Spending used={key.spentMicros} limit={key.dailyLimitMicros} />),
  },
  { title: "Policy", from: "desktop", cell: ({ policy }) => (policy ? "Yes" : NONE) },
  { title: "Running", kind: "number", from: "tablet", cell: ({ running }) => count(running) },
  {
    title: "Stored",
    kind: "number",
    from: "desktop",
    cell: ({ storedBytes }) => (storedBytes ? bytes(storedBytes) : NONE),
  },
  CREATED_COLUMN,
];

export function Keys() {
  const account = useAccount();
  const query = useKeys(STEADY);
  const [revoked, setRevoked] = useParameter("revoked");
  const keys = query.data?.data ?? [];
  const shown = keys
    .filter((key) => revoked || !key.revokedAt)
    .toSorted((one, other) => Number(one.console) - Number(other.console));
  return (
    <Page
      title="Keys"
      about="A key can tighten its limits. Only a person can loosen them."
      actions={
        <LinkButton to="/keys/new" variant="primary" icon={Plus}>
          New key
        </LinkButton>
      }
    >
      {query.data && keys.every((key) => key.console) && (
        <Card flush>
          <Empty icon={KeyRound} title="No keys yet" code={onHost("key create agent --daily-limit 5", account.name)}>
            Give each agent a key of its own, with a daily limit. Make one here, or on the host.
          </Empty>
        </Card>
      )}
      <Card flush>
        <Loaded query={query}>{() => <Table label="Keys" columns={COLUMNS} rows={shown} rowKey={byId} />}</Loaded>
      </Card>
      {keys.some((key) => key.revokedAt) && (
        <Switch label="Show revoked keys" value={Boolean(revoked)} onChange={(on) => setRevoked(on ? "1" : "")} />
      )}
    </Page>
  );
}
