import { Link } from "wouter";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { LIVE, useAction, useRead } from "../../api/queries";
import type { Key } from "../../api/types";
import { bytes, count } from "../../lib/format";
import { useDraft } from "../../lib/hooks";
import { dollars } from "../../lib/money";
import { Button } from "../../ui/Button";
import { Stat, Stats } from "../../ui/Card";
import { Money } from "../../ui/Money";
import { Notice, Problem } from "../../ui/Notice";
import { Page } from "../../ui/Page";
import { Ago } from "../../ui/Time";
import { Pending } from "../shared/Pending";
import { BlockButton, KeyBadge, RevokeButton } from "./KeyActions";
import { scopeOf } from "./Keys";
import { LimitsFields } from "./LimitsFields";
import { WorstCase } from "./WorstCase";
import { draftOf, limitsOf } from "./limitsDraft";

const PARENT = { to: "/keys", title: "Keys" };

export function KeyPage({ id }: { id: string }) {
  const query = useRead<Key>(useRoutes()(`/keys/${id}`), { every: LIVE });
  const key = query.data;
  if (!key) return <Pending title="Key" parent={PARENT} query={query} />;
  const limit = key.dailyLimitMicros;
  return (
    <Page
      title={key.name}
      parent={PARENT}
      badge={<KeyBadge of={key} />}
      about={
        <>
          {scopeOf(key)} · created <Ago at={key.createdAt} />
        </>
      }
      actions={
        !key.revokedAt &&
        !key.console && (
          <>
            {!key.readOnly && <BlockButton of={key} />}
            <RevokeButton of={key} />
          </>
        )
      }
    >
      <Problem error={query.error} />
      {key.blocked && !key.revokedAt && (
        <Notice tone="bad" title="This key is blocked">
          {key.blocked.by} blocked it <Ago at={key.blocked.at} />. It can only read, and nothing wakes its sandboxes.
        </Notice>
      )}
      <Stats>
        <Stat label="Last 24 hours" note={limit === null ? "No daily limit" : `Of a limit of ${dollars(limit)}`}>
          <Money micros={key.spentMicros} />
        </Stat>
        <Stat label="Held" note="Set aside for what is running">
          <Money micros={key.heldMicros} />
        </Stat>
        <Stat
          label="Running"
          note={
            <Link to={`/sandboxes?key=${key.id}`} className="link">
              See its sandboxes
            </Link>
          }
        >
          {count(key.running)}
        </Stat>
        <Stat label="Stored" note="Disks, snapshots, volumes, images">
          {bytes(key.storedBytes)}
        </Stat>
      </Stats>
      {!key.revokedAt && !key.readOnly && <Editor of={key} />}
    </Page>
  );
}

const same = (one: unknown, other: unknown) => JSON.stringify(one) === JSON.stringify(other);

function Editor({ of: key }: { of: Key }) {
  const routes = useRoutes(`/keys/${key.id}`);
  const draft = useDraft(draftOf(key));
  // What the draft began from. Only edits are sent, so another person's change to the other part stays.
  const base = useDraft(draft.values);
  const [wanted, before] = [limitsOf(draft.values), limitsOf(base.values)];

  async function save() {
    const { policy, dailyLimitMicros } = wanted;
    let saved = key;
    if (!same(policy, before.policy)) saved = await send<Key>("PUT", routes("/policy"), { policy });
    if (dailyLimitMicros !== before.dailyLimitMicros)
      saved = await send<Key>("PUT", routes("/limit"), { dailyLimitMicros });
    return saved;
  }
  const reset = (to: Key) => {
    draft.set(draftOf(to));
    base.set(draftOf(to));
  };
  const saving = useAction(save, { done: "Limits saved", inline: true, onDone: reset });

  return (
    <form className="with-aside" onSubmit={saving.submit}>
      <div className="stack">
        <LimitsFields draft={draft} />
      </div>
      <WorstCase limits={wanted} readOnly={false}>
        <Problem error={saving.error} />
        <div className="row end">
          {!same(draft.values, base.values) && <Button onClick={() => reset(key)}>Discard changes</Button>}
          <Button type="submit" variant="primary" busy={saving.busy}>
            Save limits
          </Button>
        </div>
      </WorstCase>
    </form>
  );
}
