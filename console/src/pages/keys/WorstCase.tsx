import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { useSettled } from "../../lib/hooks";
import type { Micros } from "../../lib/money";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Money } from "../../ui/Money";
import { CEILINGS, type Limits } from "./limitsDraft";

interface Exposure {
  runaways: { runaway: string; case: string; worstMicros: Micros; stoppedBy: string | null }[];
  overall: { worstMicros: Micros; stoppedBy: string } | null;
}

/** The server names a ceiling by its key in a policy file; here it is the label of its field. */
function bound(name: string): string {
  const labels: Partial<Record<string, [string, string?]>> = {
    ...CEILINGS,
    max_cost_usd: ["Highest cost each"],
  };
  const label = labels[name]?.[0];
  return label ? `“${label}”` : name;
}

/** Prices a draft as it is typed. `children` are the form's buttons. */
export function WorstCase({ limits, readOnly, children }: { limits: Limits; readOnly: boolean; children: ReactNode }) {
  const path = useRoutes()("/exposure");
  const draft = useSettled(JSON.stringify({ ...limits, readOnly }));
  const query = useQuery({
    queryKey: [path, draft],
    queryFn: () => send<Exposure>("POST", path, JSON.parse(draft) as object),
    placeholderData: keepPreviousData,
  });
  return (
    <div className="sticky">
      <Card title="Worst case per day" about="With its largest sandboxes, always busy">
        <Loaded query={query}>
          {({ runaways, overall }) => (
            <>
              <div aria-live="polite">
                <div className="stat-value">{overall ? <Money micros={overall.worstMicros} /> : "Unbounded"}</div>
                <p className="muted small">
                  {overall
                    ? `All together, bounded by ${overall.stoppedBy}`
                    : "Only a daily limit or credit bounds the total"}
                </p>
              </div>
              <ul className="runaways">
                {runaways.map(({ runaway, case: priced, worstMicros, stoppedBy }) => (
                  <li key={runaway}>
                    <div className="row apart single">
                      <strong>{runaway}</strong>
                      <Money micros={worstMicros} />
                    </div>
                    <p className="muted small" title={priced}>
                      {stoppedBy ? `Bounded by ${bound(stoppedBy)}` : "Nothing stops it"}
                    </p>
                  </li>
                ))}
              </ul>
            </>
          )}
        </Loaded>
        {children}
      </Card>
    </div>
  );
}
