import { useState } from "react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { useAction } from "../../api/queries";
import type { Key } from "../../api/types";
import { useDraft } from "../../lib/hooks";
import { Button, LinkButton } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Code } from "../../ui/Code";
import { SelectField, TextField } from "../../ui/Field";
import { Notice, Problem } from "../../ui/Notice";
import { Page } from "../../ui/Page";
import { FIRST_SANDBOX, environmentFor } from "../shared/snippets";
import { LimitsFields } from "./LimitsFields";
import { WorstCase } from "./WorstCase";
import { draftOf, limitsOf } from "./limitsDraft";

const PARENT = { to: "/keys", title: "Keys" };
const NO_LIMITS = { dailyLimitMicros: null, policy: null };

type MadeKey = Key & { secret: string };

export function NewKey() {
  const routes = useRoutes();
  const { values, bind } = useDraft({ name: "", scope: "own" });
  const draft = useDraft(draftOf({ ...NO_LIMITS, dailyLimitMicros: 5_000_000 }));
  const [made, setMade] = useState<MadeKey | null>(null);
  const readOnly = values.scope === "read";
  const limits = readOnly ? NO_LIMITS : limitsOf(draft.values);
  const body = { ...limits, name: values.name.trim(), readOnly, accountWide: values.scope === "account" };
  const creating = useAction(() => send<MadeKey>("POST", routes("/keys"), body), { inline: true, onDone: setMade });
  if (made) return <Secret of={made} />;

  return (
    <Page title="New key" parent={PARENT}>
      <form className="with-aside" onSubmit={creating.submit}>
        <div className="stack">
          <Card title="Identity">
            <div className="fields">
              <TextField label="Name" placeholder="coding-agent" required autoFocus {...bind("name")} />
              <SelectField
                label="Access"
                options={[
                  ["own", "Its own sandboxes"],
                  ["account", "Its own, and sees the whole account"],
                  ["read", "Only reads the whole account"],
                ]}
                {...bind("scope")}
              />
            </div>
          </Card>
          {!readOnly && <LimitsFields draft={draft} />}
        </div>
        <WorstCase limits={limits} readOnly={readOnly}>
          <Problem error={creating.error} />
          <Button type="submit" variant="primary" busy={creating.busy}>
            Create key
          </Button>
        </WorstCase>
      </form>
    </Page>
  );
}

function focusCopy(element: HTMLElement | null): void {
  scrollTo(0, 0);
  element?.querySelector("button")?.focus();
}

function Secret({ of: key }: { of: MadeKey }) {
  return (
    <Page title={`${key.name} is ready`} parent={PARENT}>
      <div className="stack narrow" ref={focusCopy}>
        <Card title="Its secret">
          <Notice tone="warn" title="Copy it now. It is shown only this once.">
            Stint keeps only a hash of it.
          </Notice>
          <Code wrapped label="Secret" text={key.secret} />
        </Card>
        <Card title="Use it">
          <Code text={environmentFor(key.secret)} />
          {!key.readOnly && <Code text={FIRST_SANDBOX} />}
        </Card>
        <div className="row end">
          <LinkButton to={`/keys/${key.id}`} variant="primary">
            Done
          </LinkButton>
        </div>
      </div>
    </Page>
  );
}
