import { useState } from "react";

import type { Credit, Warning } from "../../api/types";
import type { Tone } from "../../ui/Badge";
import { Button, LinkButton } from "../../ui/Button";
import { Notice, Prose } from "../../ui/Notice";
import { runwayOf } from "../account/Credit";
import { BlockButton } from "../keys/KeyActions";

const FIRST_SHOWN = 3;

const KINDS: Record<Warning["kind"], [Tone, string]> = {
  looping: ["bad", "looks like it is looping"],
  at_limit: ["bad", "has reached its daily limit"],
  near_limit: ["warn", "is near its daily limit"],
  blocked: ["neutral", "is blocked"],
};

export function Warnings({ warnings, credit }: { warnings: Warning[]; credit: Credit | null }) {
  const [showsAll, setShowsAll] = useState(false);
  const shortage = credit && credit.state !== "ok" ? credit : null;
  if (warnings.length === 0 && !shortage) return null;
  return (
    <section className="stack tight" aria-label="Warnings">
      {shortage && (
        <Notice
          tone={shortage.state === "empty" ? "bad" : "warn"}
          title={shortage.state === "empty" ? "Credit has run out" : `Credit runs out in ${runwayOf(shortage)}`}
          actions={<LinkButton to="/credit">Add credit</LinkButton>}
        >
          Sandboxes cannot run without it.
        </Notice>
      )}
      {warnings.slice(0, showsAll ? undefined : FIRST_SHOWN).map(({ kind, key, message }) => (
        <Notice
          key={key.id}
          tone={KINDS[kind][0]}
          title={`${key.name} ${KINDS[kind][1]}`}
          actions={
            <>
              <LinkButton to={`/keys/${key.id}`}>Review limits</LinkButton>
              {!key.console && <BlockButton of={key} />}
            </>
          }
        >
          <Prose text={message} />
        </Notice>
      ))}
      {!showsAll && warnings.length > FIRST_SHOWN && (
        <Button variant="quiet" onClick={() => setShowsAll(true)}>
          Show all {warnings.length} warnings
        </Button>
      )}
    </section>
  );
}
