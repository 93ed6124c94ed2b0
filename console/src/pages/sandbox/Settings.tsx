import { useState } from "react";

import { send } from "../../api/client";
import type { Sandbox } from "../../api/types";
import { mebibytes, seconds, sentence } from "../../lib/format";
import { useDraft } from "../../lib/hooks";
import { Labels } from "../../ui/Badge";
import { Card, Fact, Facts } from "../../ui/Card";
import { Code } from "../../ui/Code";
import { DialogButton, FormDialog } from "../../ui/Dialog";
import { Ago } from "../../ui/Time";
import { LifecycleFields, lifecycleOf, settingsOf } from "../shared/LifecycleFields";
import { hasEnded } from "../shared/states";
import { useSandboxRoutes } from "./routes";

export function Settings({ sandbox }: { sandbox: Sandbox }) {
  const { idlePauseSeconds: idle, deleteAfterStopSeconds: grace, timeoutSeconds: limit, endsAt } = sandbox;
  const edit = <DialogButton dialog={(close) => <EditDialog sandbox={sandbox} onClose={close} />}>Edit</DialogButton>;
  return (
    <Card title="Settings" actions={!hasEnded(sandbox) && edit}>
      <Facts>
        <Fact label="Image">{sandbox.image}</Fact>
        <Fact label="Disk">{mebibytes(sandbox.diskMiB)}</Fact>
        <Fact label="When idle">{idle ? `${sentence(sandbox.onIdle)} after ${seconds(idle)}` : "Keep running"}</Fact>
        <Fact label="Wake on access">{sandbox.autoWake ? "Yes" : "No"}</Fact>
        <Fact label="After stopping">{grace ? `Delete after ${seconds(grace)}` : "Keep"}</Fact>
        <Fact label="Time limit">{endsAt ? <Ago at={endsAt} /> : limit ? seconds(limit) : "None"}</Fact>
        <Fact label="Last active">
          <Ago at={sandbox.lastActiveAt} />
        </Fact>
        {Object.keys(sandbox.labels).length > 0 && (
          <Fact label="Labels">
            <Labels labels={sandbox.labels} />
          </Fact>
        )}
      </Facts>
      <div className="compact">
        <Code label="Id" text={sandbox.id} />
      </div>
    </Card>
  );
}

function EditDialog({ sandbox, onClose }: { sandbox: Sandbox; onClose: () => void }) {
  const routes = useSandboxRoutes(sandbox);
  const [opened] = useState(lifecycleOf(sandbox));
  const draft = useDraft(opened);
  // Only what was changed is sent: a time limit that is sent again starts again.
  const save = () => {
    const before: Record<string, unknown> = settingsOf(opened);
    const changed = Object.entries(settingsOf(draft.values)).filter(([name, value]) => value !== before[name]);
    return send("POST", routes(":update"), Object.fromEntries(changed));
  };
  return (
    <FormDialog title="Edit settings" submit="Save" action={save} done="Settings saved" onClose={onClose}>
      <LifecycleFields draft={draft} />
    </FormDialog>
  );
}
