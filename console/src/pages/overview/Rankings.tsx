import { Link } from "wouter";

import { withQuery } from "../../api/client";
import type { Overview } from "../../api/types";
import { type Micros, share } from "../../lib/money";
import { Card } from "../../ui/Card";
import { Meter } from "../../ui/Meter";
import { BriefMoney } from "../../ui/Money";

const SHOWN = 5;

interface Entry {
  title: string;
  to: string;
  micros: Micros;
}

function Ranking({ title, entries, all, empty }: { title: string; entries: Entry[]; all: string; empty: string }) {
  const dearest = entries[0]?.micros ?? 0;
  const more = (
    <Link to={all} className="link small" aria-label={`${title}: see all`}>
      See all
    </Link>
  );
  return (
    <Card title={title} actions={entries.length > 0 && more}>
      {entries.length === 0 ? (
        <p className="muted">{empty}</p>
      ) : (
        <ol className="ranking">
          {entries.slice(0, SHOWN).map(({ title, to, micros }) => (
            <li key={to}>
              <Link to={to} className="clip" title={title}>
                {title}
              </Link>
              <Meter value={share(micros, dearest)} label="Share of the dearest" />
              <BriefMoney micros={micros} />
            </li>
          ))}
        </ol>
      )}
    </Card>
  );
}

export function TopKeys({ figures: { topKeys, days } }: { figures: Overview }) {
  const entries = topKeys.map(({ id, name, micros }) => ({ title: name, to: `/keys/${id}`, micros }));
  const all = withQuery("/usage", { since: days[0]?.day });
  return <Ranking title="Top keys" entries={entries} all={all} empty="No key has been charged in this period." />;
}

export function TopLabels({ figures: { topLabels, days } }: { figures: Overview }) {
  const entries = topLabels.map(({ name, value, micros }) => {
    const title = `${name}=${value}`;
    return { title, to: withQuery("/sandboxes", { show: "all", label: title }), micros };
  });
  const all = withQuery("/usage", { since: days[0]?.day, by: "label", label: topLabels[0]?.name });
  const empty = "Give sandboxes labels, such as task=42, to see what each task costs.";
  return <Ranking title="Top labels" entries={entries} all={all} empty={empty} />;
}
