import { Trash2 } from "lucide-react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import type { Labels as LabelMap, Named } from "../../api/types";
import { bytes, sentence } from "../../lib/format";
import type { Micros } from "../../lib/money";
import { Badge, Chips, Labels } from "../../ui/Badge";
import { ConfirmButton } from "../../ui/Dialog";
import { type Column, NONE } from "../../ui/Table";
import { Ago } from "../../ui/Time";
import { CREATED_COLUMN, KEY_COLUMN, moneyColumn } from "../shared/columns";
import { SandboxLink, nameOf } from "../shared/links";

export type Kind = "snapshot" | "volume" | "image";

export interface Stored {
  id: string;
  kind: Kind;
  name: string | null;
  labels: LabelMap;
  state: string;
  key: Named;
  bytes: number;
  monthlyMicros: Micros;
  createdAt: string;
  expiresAt: string | null;
  sourceSandboxId: string | null;
  mode: "memory" | "disk" | null;
  attachedTo: string[];
  version: number | null;
  tags: string[];
}

function Delete({ stored }: { stored: Stored }) {
  const { id, kind } = stored;
  const path = useRoutes()(`/v1/${kind}s/${id}:delete`);
  return (
    <ConfirmButton
      variant="quiet"
      icon={Trash2}
      label={`Delete ${nameOf(stored)}`}
      question={`Delete the ${kind} ${nameOf(stored)}?`}
      consequence="What it holds is gone for good, and its cost ends."
      confirm={`Delete ${kind}`}
      action={() => send("POST", path)}
      done={`${sentence(kind)} deleted`}
    />
  );
}

const OWN_COLUMNS: Record<Kind, Column<Stored>[]> = {
  snapshot: [
    { title: "Keeps", from: "desktop", cell: ({ mode }) => (mode === "memory" ? "Files and memory" : "Files") },
    {
      title: "Source",
      from: "desktop",
      cell: ({ sourceSandboxId: id }) => (id ? <SandboxLink sandbox={{ id }} /> : NONE),
    },
    { title: "Expires", from: "desktop", cell: ({ expiresAt }) => (expiresAt ? <Ago at={expiresAt} /> : NONE) },
  ],
  volume: [
    {
      title: "Attached to",
      from: "desktop",
      cell: ({ attachedTo: [id, ...others] }) =>
        id ? (
          <>
            <SandboxLink sandbox={{ id }} /> {others.length > 0 && `+${others.length}`}
          </>
        ) : (
          NONE
        ),
    },
  ],
  image: [
    { title: "Version", from: "tablet", cell: ({ version }) => version ?? NONE },
    { title: "Tags", from: "desktop", cell: ({ tags }) => <Chips items={tags} most={2} /> },
  ],
};

export function columnsOf(kind: Kind): Column<Stored>[] {
  return [
    {
      title: "Name",
      kind: "fill",
      cell: (stored) => (
        <div className="row single">
          <span className="clip name cell-title" title={stored.id}>
            {nameOf(stored)}
          </span>
          {stored.state !== "ready" && (
            <Badge tone={stored.state === "failed" ? "bad" : "info"}>{sentence(stored.state)}</Badge>
          )}
          <span className="beside-name" data-from="tablet">
            <Labels labels={stored.labels} most={1} />
          </span>
        </div>
      ),
    },
    KEY_COLUMN,
    ...OWN_COLUMNS[kind],
    { title: "Billed size", kind: "number", cell: (stored) => bytes(stored.bytes) },
    moneyColumn("Per month", (stored) => stored.monthlyMicros),
    CREATED_COLUMN,
    { title: "Actions", kind: "actions", cell: (stored) => <Delete stored={stored} /> },
  ];
}
