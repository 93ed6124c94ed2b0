import { useRoutes } from "../../api/account";
import { STEADY, usePages } from "../../api/queries";
import type { Sandbox, State } from "../../api/types";
import { duration, sentence } from "../../lib/format";
import { Card } from "../../ui/Card";
import { PagedTable } from "../../ui/PagedTable";
import { type Column, NONE } from "../../ui/Table";
import { Moment } from "../../ui/Time";
import { EventBadge } from "../activity/eventTypes";
import { moneyColumn } from "../shared/columns";
import { STATE_TONES, hasEnded, reasonOf } from "../shared/states";

interface Change {
  at: string;
  type: string;
  state: State;
  stopReason: string | null;
  causedBy: string | null;
  chargedMicros: number;
}

function cause({ stopReason, causedBy }: Change): string | null {
  if (stopReason && stopReason !== "requested") return reasonOf(stopReason);
  return causedBy && `By ${causedBy}`;
}

const COLUMNS: Column<Change>[] = [
  {
    title: "Change",
    cell: ({ type }) => <EventBadge type={type}>{sentence(type.replace("sandbox.", ""))}</EventBadge>,
  },
  { title: "Cause", kind: "fill", cell: (change) => cause(change) ?? NONE },
  moneyColumn("Cost by then", (change) => change.chargedMicros, "tablet"),
  { title: "Time", kind: "number", cell: ({ at }) => <Moment at={at} /> },
];

/** The states side by side, each as wide as it lasted. `changes` are newest first. */
function Band({ changes, until }: { changes: Change[]; until: number }) {
  const spans = changes.map(({ at, state }, index) => {
    const next = changes[index - 1];
    return { state, length: Math.max(0, (next ? Date.parse(next.at) : until) - Date.parse(at)) };
  });
  const totals = (["running", "paused", "stopped"] as const)
    .map((state) => ({
      state,
      length: spans.reduce((total, span) => total + (span.state === state ? span.length : 0), 0),
    }))
    .filter(({ length }) => length > 0);
  return (
    <div className="card-body stack tight">
      <div className="band" aria-hidden>
        {spans.toReversed().map(({ state, length }, index) => (
          <div
            key={index}
            data-tone={STATE_TONES[state]}
            style={{ flexGrow: length }}
            title={`${sentence(state)}, ${duration(length)}`}
          />
        ))}
      </div>
      <ul className="legend">
        {totals.map(({ state, length }) => (
          <li key={state}>
            <i data-tone={STATE_TONES[state]} />
            <span className="muted">{sentence(state)}</span>
            {duration(length)}
          </li>
        ))}
      </ul>
    </div>
  );
}

export function Timeline({ sandbox }: { sandbox: Sandbox }) {
  const pages = usePages<Change>(useRoutes()(`/sandboxes/${sandbox.id}/timeline`), { every: STEADY });
  const changes = pages.query.data?.data ?? [];
  const newest = changes[0];
  const goesOn = pages.number === 1 && !hasEnded(sandbox);
  return (
    <Card flush title="Timeline">
      {newest && <Band changes={changes} until={goesOn ? Date.now() : Date.parse(newest.at)} />}
      <div className="bounded">
        <PagedTable
          label="Changes of state"
          pages={pages}
          columns={COLUMNS}
          rowKey={(change) => String(changes.length - changes.indexOf(change))}
          empty={
            <p className="card-body muted">
              Nothing has changed in the last 14 days, which is as long as changes are kept.
            </p>
          }
        />
      </div>
    </Card>
  );
}
