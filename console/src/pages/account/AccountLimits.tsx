import { Plus } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";

import { useAccount, useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { cache, useAction } from "../../api/queries";
import type { Account } from "../../api/types";
import { count } from "../../lib/format";
import { useDraft } from "../../lib/hooks";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { DialogButton, FormDialog } from "../../ui/Dialog";
import { TextField, WholeField, wholeOrNull } from "../../ui/Field";
import { Meter } from "../../ui/Meter";
import { Problem } from "../../ui/Notice";
import { Page } from "../../ui/Page";

function Use({ used, most }: { used: number; most: number }) {
  return (
    <div className="stack tight">
      <p>
        <span className="stat-value">{count(used)}</span> <span className="muted">of {count(most)}</span>
      </p>
      <Meter limit value={used / most} label="Share of the limit used" />
    </div>
  );
}

export function AccountLimits() {
  const account = useAccount();
  const path = useRoutes()("/limits");
  const { values, bind } = useDraft({
    running: String(account.ownMaxRunning ?? ""),
    kept: String(account.ownMaxKept ?? ""),
  });
  const body = { maxRunning: wholeOrNull(values.running), maxKept: wholeOrNull(values.kept) };
  const saving = useAction(() => send("PUT", path, body), { done: "Limits saved", inline: true });
  return (
    <Page
      title="Account limits"
      about={`These bind all keys of the account “${account.name}” together. A lower limit halts nothing; it refuses what comes next.`}
      actions={
        <DialogButton icon={Plus} dialog={(close) => <AccountDialog onClose={close} />}>
          New account
        </DialogButton>
      }
    >
      <form className="stack" onSubmit={saving.submit}>
        <div className="halves">
          <Card title="Running at once" about="A loop on create ends here.">
            <Use used={account.running} most={account.maxRunning} />
            <WholeField label="Most running" placeholder="The server's setting" {...bind("running")} />
          </Card>
          <Card title="Kept" about="Sandboxes that have a disk, snapshots, volumes and images.">
            <Use used={account.kept} most={account.maxKept} />
            <WholeField label="Most kept" placeholder="The server's setting" {...bind("kept")} />
          </Card>
        </div>
        <Problem error={saving.error} />
        <div className="row end">
          <Button type="submit" variant="primary" busy={saving.busy}>
            Save limits
          </Button>
        </div>
      </form>
    </Page>
  );
}

function AccountDialog({ onClose }: { onClose: () => void }) {
  const [name, setName] = useState("");
  const [, navigate] = useLocation();
  async function create() {
    const { id } = await send<Account>("POST", "/accounts", { name: name.trim() });
    // The account's address leads nowhere until the list has it.
    await cache.refetchQueries({ queryKey: ["/accounts"] });
    navigate(`~/console/accounts/${id}/`);
  }
  return (
    <FormDialog title="New account" submit="Create account" action={create} done="Account created" onClose={onClose}>
      <TextField
        label="Name"
        help="An account has its own keys, credit and limits. Its keys see nothing of the others."
        required
        value={name}
        onChange={setName}
      />
    </FormDialog>
  );
}
