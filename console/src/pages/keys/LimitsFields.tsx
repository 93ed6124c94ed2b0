import type { ReactNode } from "react";

import type { WholeCeiling } from "../../api/types";
import type { Draft } from "../../lib/hooks";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { LinesField, MoneyField, SelectField, Switch, WholeField } from "../../ui/Field";
import { optionsOf } from "../../ui/Select";
import { NetworkFields } from "../shared/NetworkFields";
import { BOUNDARIES } from "../shared/states";
import { CEILINGS, type LimitsDraft, SUGGESTED } from "./limitsDraft";

function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <div className="section stack" role="group" aria-label={title}>
      <h3 className="section-title">{title}</h3>
      {children}
    </div>
  );
}

/** The policy's ceilings, grouped by the waste that each one stops. */
export function LimitsFields({ draft: { values, bind, set } }: { draft: Draft<LimitsDraft> }) {
  const ceilings = (...names: WholeCeiling[]) =>
    names.map((name) => (
      <WholeField key={name} label={CEILINGS[name][0]} unit={CEILINGS[name][1]} placeholder="Any" {...bind(name)} />
    ));
  return (
    <>
      <Card title="Spending" about="Charges in any 24 hours never pass the limit. Sandboxes halt before they would.">
        <div className="fields">
          <MoneyField label="Daily limit" placeholder="No limit" {...bind("dailyLimit")} />
        </div>
      </Card>
      <Card title="Policy">
        <div className="row apart">
          <Switch
            label="Bind this key with a policy"
            help="Ceilings that it cannot lift. One that is left blank does not bind."
            {...bind("hasPolicy")}
          />
          {values.hasPolicy && <Button onClick={() => set(SUGGESTED)}>Use suggested values</Button>}
        </div>
        {values.hasPolicy && (
          <>
            <Section title="A forgotten sandbox">
              <div className="fields">{ceilings("max_idle_seconds")}</div>
              <Switch label="Allow persistent sandboxes" {...bind("persistent")} />
            </Section>
            <Section title="A loop on create">
              <div className="fields">{ceilings("max_sandboxes", "max_vcpu", "max_memory_mib", "max_disk_mib")}</div>
            </Section>
            <Section title="A process that never ends">
              <div className="fields">
                {ceilings("max_timeout_seconds")}
                <MoneyField label="Highest cost each" placeholder="Any" {...bind("costCap")} />
              </div>
              <LinesField
                label="Budgets per label"
                help="One label=dollars a line. Each value of the label gets that budget, and every sandbox must carry the label."
                placeholder="task=2.00"
                {...bind("labelBudgets")}
              />
            </Section>
            <Section title="Storage piling up">
              <div className="fields">{ceilings("max_retention_days", "max_stored_mib")}</div>
            </Section>
            <Section title="Traffic out">
              <div className="fields">{ceilings("max_traffic_mib_per_day")}</div>
              <NetworkFields label="Widest network" unset="No ceiling" {...bind("network")} />
              <Switch
                label="Allow webhooks"
                help="They carry text that the key chose off the host."
                {...bind("webhooks")}
              />
              <Switch
                label="Allow public previews"
                help="They serve a sandbox's data to anyone."
                {...bind("publicPreviews")}
              />
            </Section>
            <Section title="Isolation">
              <SelectField<LimitsDraft["boundary"]>
                label="Weakest boundary"
                help="Sandboxes that are below it are paused. Any choice rules out emulation."
                options={[["", "Any"], ...optionsOf(BOUNDARIES)]}
                {...bind("boundary")}
              />
            </Section>
          </>
        )}
      </Card>
    </>
  );
}
