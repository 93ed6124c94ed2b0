import { SquareChevronRight } from "lucide-react";

import { useRoutes } from "../../api/account";
import { LIVE, useRead } from "../../api/queries";
import type { List, Sandbox } from "../../api/types";
import { duration, sentence } from "../../lib/format";
import { Badge } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { type Column, NONE, Table } from "../../ui/Table";
import { Moment } from "../../ui/Time";
import { hasEnded } from "../shared/states";
import { reach } from "../shared/snippets";

interface Command {
  id: string;
  kind: string;
  command: string;
  startedAt: string;
  state: "running" | "exited" | "killed" | "timed_out" | "unknown";
  exitCode: number | null;
  durationMs: number | null;
}

function Outcome({ state, exitCode }: Command) {
  if (state === "exited") return <Badge tone={exitCode === 0 ? "good" : "bad"}>Exit {exitCode}</Badge>;
  return (
    <Badge tone={state === "running" ? "info" : state === "unknown" ? "neutral" : "warn"}>{sentence(state)}</Badge>
  );
}

const COLUMNS: Column<Command>[] = [
  { title: "Command", kind: "fill", cell: ({ command }) => <code title={command}>{command}</code> },
  { title: "Kind", from: "desktop", cell: ({ kind }) => <span className="muted">{sentence(kind)}</span> },
  { title: "Result", cell: Outcome },
  { title: "Duration", kind: "number", cell: ({ durationMs }) => (durationMs === null ? NONE : duration(durationMs)) },
  { title: "Started", kind: "number", from: "tablet", cell: ({ startedAt }) => <Moment at={startedAt} /> },
];

export function Commands({ sandbox }: { sandbox: Sandbox }) {
  const query = useRead<List<Command>>(useRoutes()(`/sandboxes/${sandbox.id}/commands`), { every: LIVE });
  const example = hasEnded(sandbox) ? undefined : `${reach(sandbox.id)}\nprint(sandbox.exec("uname -a").stdout)`;
  return (
    <Card flush>
      <Loaded query={query}>
        {({ data }) => (
          <Table
            label="Commands"
            columns={COLUMNS}
            rows={data}
            rowKey={({ id, startedAt }) => id + startedAt}
            empty={
              <Empty icon={SquareChevronRight} title="No commands on record" code={example}>
                The newest 100 are listed here, with how long each took.
              </Empty>
            }
          />
        )}
      </Loaded>
    </Card>
  );
}
