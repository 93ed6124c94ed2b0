import { Camera, Pause, Play, Square, Trash2 } from "lucide-react";

import { send } from "../../api/client";
import type { Sandbox } from "../../api/types";
import { useDraft } from "../../lib/hooks";
import { ActionButton } from "../../ui/ActionButton";
import { ConfirmButton, DialogButton, FormDialog } from "../../ui/Dialog";
import { SelectField, TextField } from "../../ui/Field";
import { nameOf } from "../shared/links";
import { hasEnded } from "../shared/states";
import { useRousing, useSandboxRoutes } from "./routes";

export function Actions({ sandbox }: { sandbox: Sandbox }) {
  const routes = useSandboxRoutes(sandbox);
  const rousing = useRousing(sandbox);
  if (sandbox.deletedAt) return null;
  return (
    <>
      {!hasEnded(sandbox) && (
        <>
          <ActionButton icon={rousing ? Play : Pause} action={rousing?.rouse ?? (() => send("POST", routes(":pause")))}>
            {rousing?.verb ?? "Pause"}
          </ActionButton>
          {sandbox.state !== "stopped" && (
            <ConfirmButton
              icon={Square}
              question={`Stop ${nameOf(sandbox)}?`}
              consequence="Its processes end, and what is in its memory is lost. Its files are kept, so it can be restarted."
              confirm="Stop sandbox"
              action={() => send("POST", routes(":stop"))}
              done="Sandbox stopped"
            >
              Stop
            </ConfirmButton>
          )}
          <DialogButton icon={Camera} dialog={(close) => <SnapshotDialog sandbox={sandbox} onClose={close} />}>
            Snapshot
          </DialogButton>
        </>
      )}
      <ConfirmButton
        variant="danger"
        icon={Trash2}
        label="Delete"
        question={`Delete ${nameOf(sandbox)}?`}
        consequence="Its processes and files are gone for good. Its snapshots, volumes and cost record stay."
        confirm="Delete sandbox"
        action={() => send("DELETE", routes(""))}
        done="Sandbox deleted"
      />
    </>
  );
}

function SnapshotDialog({ sandbox, onClose }: { sandbox: Sandbox; onClose: () => void }) {
  const routes = useSandboxRoutes(sandbox);
  const { values, bind } = useDraft({ name: "", mode: "disk" });
  const take = () => send("POST", routes(":snapshot"), { name: values.name.trim() || null, mode: values.mode });
  return (
    <FormDialog title="Take a snapshot" submit="Take snapshot" action={take} done="Snapshot taken" onClose={onClose}>
      <TextField label="Name" placeholder="Optional" {...bind("name")} />
      <SelectField
        label="What it keeps"
        help="It is billed as storage until it is deleted."
        options={[
          ["disk", "Files only"],
          ["memory", "Files, memory and processes"],
        ]}
        {...bind("mode")}
      />
    </FormDialog>
  );
}
