import { Pencil, Plus, Tags, Trash2 } from "lucide-react";
import { Link } from "wouter";

import { useKeys, useRoutes } from "../../api/account";
import { send, withQuery } from "../../api/client";
import { STEADY, usePages } from "../../api/queries";
import { useDraft } from "../../lib/hooks";
import { type Micros, parseDollars, plainDollars } from "../../lib/money";
import { Card } from "../../ui/Card";
import { ConfirmButton, DialogButton, FormDialog } from "../../ui/Dialog";
import { Empty } from "../../ui/Empty";
import { MoneyField, TextField } from "../../ui/Field";
import { Spending } from "../../ui/Meter";
import { Page } from "../../ui/Page";
import { PagedTable } from "../../ui/PagedTable";
import { type Column, byId } from "../../ui/Table";
import { KeyField } from "../shared/KeyChoice";
import { moneyColumn } from "../shared/columns";
import { KeyLink } from "../shared/links";

interface Budget {
  id: string;
  label: string;
  value: string;
  source: "person" | "key" | "policy";
  keyId: string | null;
  limitMicros: Micros;
  spentMicros: Micros;
  remainingMicros: Micros;
}

const titleOf = ({ label, value }: Budget) => `${label}=${value}`;

export function Budgets() {
  const routes = useRoutes();
  const keys = useKeys().data?.data;
  const pages = usePages<Budget>(routes("/v1/budgets"), { every: STEADY });
  const columns: Column<Budget>[] = [
    {
      title: "Label",
      kind: "fill",
      cell: (budget) => (
        <Link to={withQuery("/sandboxes", { show: "all", label: titleOf(budget) })} className="cell-title">
          {titleOf(budget)}
        </Link>
      ),
    },
    {
      title: "Covers",
      from: "tablet",
      cell: ({ keyId, source }) => {
        const key = keys?.find(({ id }) => id === keyId);
        return (
          <>
            {key ? <KeyLink of={key} /> : keyId ? "One key" : "The whole account"}
            {source === "policy" && <span className="muted">, by its policy</span>}
          </>
        );
      },
    },
    { title: "Spent", cell: ({ spentMicros, limitMicros }) => <Spending used={spentMicros} limit={limitMicros} /> },
    moneyColumn("Free", (budget) => budget.remainingMicros, "desktop"),
    {
      title: "Actions",
      kind: "actions",
      cell: (budget) =>
        budget.source !== "policy" && (
          <div className="row end single">
            <DialogButton
              variant="quiet"
              icon={Pencil}
              label={`Change ${titleOf(budget)}`}
              dialog={(close) => <BudgetDialog budget={budget} onClose={close} />}
            />
            <ConfirmButton
              variant="quiet"
              icon={Trash2}
              label={`Remove ${titleOf(budget)}`}
              question={`Remove the budget on ${titleOf(budget)}?`}
              consequence="Its sandboxes are then bound only by their other limits."
              confirm="Remove budget"
              action={() => {
                // An empty value is a value, which `routes` would leave out.
                const path = routes("/budgets", { label: budget.label, keyId: budget.keyId });
                return send("DELETE", `${path}&value=${encodeURIComponent(budget.value)}`);
              }}
              done="Budget removed"
            />
          </div>
        ),
    },
  ];
  return (
    <Page
      title="Budgets"
      about="The most that all sandboxes with one label may ever cost, deleted ones included."
      actions={
        <DialogButton variant="primary" icon={Plus} dialog={(close) => <BudgetDialog onClose={close} />}>
          New budget
        </DialogButton>
      }
    >
      <Card flush>
        <PagedTable
          label="Budgets"
          pages={pages}
          columns={columns}
          rowKey={byId}
          empty={
            <Empty icon={Tags} title="No budgets yet" code={'runtime.sandboxes.create(labels={"task": "42"})'}>
              Label sandboxes by task, team or customer. Then give a label a budget, and they halt when it is spent.
            </Empty>
          }
        />
      </Card>
    </Page>
  );
}

function BudgetDialog({ budget, onClose }: { budget?: Budget; onClose: () => void }) {
  const routes = useRoutes();
  const { values, bind } = useDraft({
    label: budget?.label ?? "",
    value: budget?.value ?? "",
    keyId: budget?.keyId ?? "",
    limit: budget ? plainDollars(budget.limitMicros) : "",
  });
  const { label, value, keyId, limit } = values;
  const save = () =>
    send("PUT", routes("/budgets"), { label, value, keyId: keyId || undefined, limitMicros: parseDollars(limit) });
  return (
    <FormDialog
      title={budget ? `Change ${titleOf(budget)}` : "New budget"}
      submit="Save budget"
      action={save}
      done="Budget saved"
      onClose={onClose}
    >
      {!budget && (
        <>
          <div className="fields">
            <TextField label="Label" placeholder="task" required {...bind("label")} />
            <TextField label="Value" placeholder="42" {...bind("value")} />
          </div>
          <KeyField
            label="Covers"
            none="The whole account"
            help="A key can lower a budget of its own, and never raise it."
            {...bind("keyId")}
          />
        </>
      )}
      <MoneyField
        label="Limit"
        help="What these sandboxes have cost so far counts toward it."
        required
        {...bind("limit")}
      />
    </FormDialog>
  );
}
