import { Plus, Wallet } from "lucide-react";
import { useState } from "react";

import { useAccount, useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { useRead } from "../../api/queries";
import type { Credit as Balance, List } from "../../api/types";
import { plural } from "../../lib/format";
import { type Micros, dollars, parseDollars } from "../../lib/money";
import { Badge } from "../../ui/Badge";
import { Card, Stat, Stats } from "../../ui/Card";
import { ConfirmButton, DialogButton, FormDialog } from "../../ui/Dialog";
import { Empty } from "../../ui/Empty";
import { MoneyField } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { Money } from "../../ui/Money";
import { Page } from "../../ui/Page";
import { type Column, Table } from "../../ui/Table";
import { Moment } from "../../ui/Time";
import { onHost } from "../shared/snippets";

interface Grant {
  at: string;
  micros: Micros;
  by: string;
}

const COLUMNS: Column<Grant>[] = [
  { title: "Time", cell: ({ at }) => <Moment at={at} /> },
  { title: "Added by", kind: "fill", cell: ({ by }) => by },
  { title: "Amount", kind: "number", cell: ({ micros }) => <Money micros={micros} /> },
];

const BADGES = {
  ok: <Badge tone="good">Prepaid</Badge>,
  low: <Badge tone="warn">Low</Badge>,
  empty: <Badge tone="bad">Empty</Badge>,
};

export function runwayOf(credit: Balance | null): string {
  if (!credit) return "Unlimited";
  if (credit.state === "empty") return "None";
  if (credit.runwayDays === null || credit.runwayDays > 365) return "Over a year";
  return credit.runwayDays < 1 ? "< 1 day" : plural(Math.floor(credit.runwayDays), "day");
}

export function Credit() {
  const { credit, name } = useAccount();
  const path = useRoutes()("/credit");
  const grants = useRead<List<Grant>>(path);
  return (
    <Page
      title="Credit"
      badge={credit && BADGES[credit.state]}
      about="One ceiling over every key of the account. The balance never goes below zero."
      actions={
        <>
          {credit && (
            <ConfirmButton
              question="Make credit unlimited?"
              consequence={`The balance of ${dollars(credit.balanceMicros)} lapses. Only daily limits and budgets then bound what is spent.`}
              confirm="Make unlimited"
              action={() => send("DELETE", path)}
              done="Credit is unlimited"
            >
              Make unlimited
            </ConfirmButton>
          )}
          <DialogButton
            variant="primary"
            icon={Plus}
            dialog={(close) => <GrantDialog isFirst={!credit} path={path} onClose={close} />}
          >
            Add credit
          </DialogButton>
        </>
      }
    >
      {credit ? (
        <Stats>
          <Stat label="Balance" note={`${dollars(credit.availableMicros)} is free of holds`}>
            <Money micros={credit.balanceMicros} />
          </Stat>
          <Stat label="Daily pace" note="The last day or the week's average, if higher">
            <Money micros={credit.dailyPaceMicros} />
          </Stat>
          <Stat label="Runway" note="Under five days, an event warns you">
            {runwayOf(credit)}
          </Stat>
        </Stats>
      ) : (
        <Card flush>
          <Empty icon={Wallet} title="Credit is unlimited" code={onHost("credit add 20", name)}>
            Add credit to make the account prepaid. Its sandboxes then halt when the balance runs out.
          </Empty>
        </Card>
      )}
      <Loaded query={grants}>
        {({ data }) =>
          data.length > 0 && (
            <Card flush title="Credit added">
              <Table
                label="Credit added"
                columns={COLUMNS}
                rows={data}
                rowKey={(grant) => String(data.indexOf(grant))}
              />
            </Card>
          )
        }
      </Loaded>
    </Page>
  );
}

function GrantDialog({ isFirst, path, onClose }: { isFirst: boolean; path: string; onClose: () => void }) {
  const [amount, setAmount] = useState("");
  const help = isFirst ? "This makes the account prepaid: its sandboxes halt when the balance runs out." : undefined;
  return (
    <FormDialog
      title="Add credit"
      submit="Add credit"
      action={() => send("POST", path, { micros: parseDollars(amount) })}
      done="Credit added"
      onClose={onClose}
    >
      <MoneyField label="Amount" placeholder="20.00" help={help} required value={amount} onChange={setAmount} />
    </FormDialog>
  );
}
