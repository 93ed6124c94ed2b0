import { Link } from "wouter";

import { useRoutes } from "../../api/account";
import { STEADY, useRead } from "../../api/queries";
import type { List, Sandbox } from "../../api/types";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Table, byId } from "../../ui/Table";
import { RUNNING_COLUMNS } from "../sandboxes/columns";

export function RunningNow() {
  const query = useRead<List<Sandbox>>(useRoutes()("/sandboxes", { show: "running", limit: 5 }), { every: STEADY });
  const all = (
    <Link to="/sandboxes?show=running" className="link small" aria-label="Running now: see all">
      See all
    </Link>
  );
  return (
    <Card flush title="Running now" about="The newest five" actions={all}>
      <Loaded query={query}>
        {({ data }) => (
          <Table
            label="Running sandboxes"
            columns={RUNNING_COLUMNS}
            rows={data}
            rowKey={byId}
            empty={<p className="card-body muted">Nothing is running.</p>}
          />
        )}
      </Loaded>
    </Card>
  );
}
