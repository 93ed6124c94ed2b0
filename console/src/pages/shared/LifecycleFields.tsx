import type { Sandbox } from "../../api/types";
import type { Draft } from "../../lib/hooks";
import { parseDollars, plainDollars } from "../../lib/money";
import { MoneyField, SelectField, Switch, WholeField, wholeOrNull } from "../../ui/Field";

/** Blank times and amounts stand for the default, which a key's policy may lower. */
export const DEFAULT_LIFECYCLE = {
  haltsWhenIdle: true,
  onIdle: "pause" as Sandbox["onIdle"],
  idleSeconds: "",
  autoWake: true,
  deletes: false,
  deleteSeconds: "3600",
  timeoutSeconds: "",
  costCap: "",
};

export type Lifecycle = typeof DEFAULT_LIFECYCLE;

export function lifecycleOf(sandbox: Sandbox): Lifecycle {
  return {
    haltsWhenIdle: sandbox.idlePauseSeconds > 0,
    onIdle: sandbox.onIdle,
    idleSeconds: String(sandbox.idlePauseSeconds || 300),
    autoWake: sandbox.autoWake,
    deletes: sandbox.deleteAfterStopSeconds > 0,
    deleteSeconds: String(sandbox.deleteAfterStopSeconds || 3600),
    timeoutSeconds: String(sandbox.timeoutSeconds || ""),
    costCap: sandbox.maxTotalCostMicros === null ? "" : plainDollars(sandbox.maxTotalCostMicros),
  };
}

/** As fields of a create or an update. */
export function settingsOf(lifecycle: Lifecycle) {
  return {
    idlePauseSeconds: lifecycle.haltsWhenIdle ? (wholeOrNull(lifecycle.idleSeconds) ?? undefined) : 0,
    onIdle: lifecycle.onIdle,
    autoWake: lifecycle.autoWake,
    deleteAfterStopSeconds: lifecycle.deletes ? Number(lifecycle.deleteSeconds) : 0,
    timeoutSeconds: wholeOrNull(lifecycle.timeoutSeconds),
    maxTotalCostMicros: parseDollars(lifecycle.costCap),
  };
}

export function LifecycleFields({ draft: { values, bind } }: { draft: Draft<Lifecycle> }) {
  return (
    <>
      <Switch
        label="Pause or stop when idle"
        help="It then pays only for its disk. A pause keeps its processes, and a stop only its files."
        {...bind("haltsWhenIdle")}
      />
      {values.haltsWhenIdle && (
        <div className="fields under-switch">
          <SelectField<Sandbox["onIdle"]>
            label="When idle"
            options={[
              ["pause", "Pause"],
              ["stop", "Stop"],
            ]}
            {...bind("onIdle")}
          />
          <WholeField label="Idle after" unit="s" placeholder="Default" {...bind("idleSeconds")} />
        </div>
      )}
      <Switch
        label="Wake on access"
        help="A command, a file call or a visit to a preview resumes it."
        {...bind("autoWake")}
      />
      <Switch label="Delete after stopping" help="Its disk goes too. Volumes stay." {...bind("deletes")} />
      {values.deletes && (
        <div className="fields under-switch">
          <WholeField
            label="Delete after"
            unit="s"
            pattern="[1-9]\d{0,8}"
            title="A whole number from 1"
            required
            {...bind("deleteSeconds")}
          />
        </div>
      )}
      <div className="fields">
        <WholeField label="Time limit" unit="s" placeholder="None" {...bind("timeoutSeconds")} />
        <MoneyField label="Cost cap" placeholder="None" {...bind("costCap")} />
      </div>
    </>
  );
}
