import type { ReactNode } from "react";

import { useAction } from "../api/queries";
import { useDraft, useTitle } from "../lib/hooks";
import { Button } from "../ui/Button";
import { Card } from "../ui/Card";
import { Code } from "../ui/Code";
import { TextField } from "../ui/Field";
import { Loaded } from "../ui/Loaded";
import { Problem } from "../ui/Notice";
import { Brand } from "./Brand";
import { PasswordForm, useSession } from "./PasswordForm";
import { arrival, signIn } from "./session";

/** The frame of what is shown before the console itself. */
export function Door({ children }: { children: ReactNode }) {
  return (
    <main className="door">
      <div className="stack">
        <Brand />
        {children}
      </div>
    </main>
  );
}

export function SignIn() {
  useTitle("Sign in");
  const { values, bind } = useDraft({ name: "", password: "" });
  const sending = useAction(() => signIn(values.name, values.password), { inline: true });
  return (
    <Door>
      <Card>
        <h1>Sign in</h1>
        <form className="stack" onSubmit={sending.submit}>
          <TextField label="Name" autoComplete="username" required autoFocus {...bind("name")} />
          <TextField label="Password" type="password" autoComplete="current-password" required {...bind("password")} />
          <Problem error={sending.error} />
          <Button type="submit" variant="primary" busy={sending.busy}>
            Sign in
          </Button>
        </form>
      </Card>
      <div className="stack tight">
        <p className="muted small">No password yet? Get a one-time link on the host:</p>
        <Code text="sudo stint person link" />
        <p className="muted small">
          For a forgotten password, run <code>stint person reset NAME</code>.
        </p>
      </div>
    </Door>
  );
}

export function ChoosePassword() {
  useTitle("Choose a password");
  const session = useSession();
  const enter = () => arrival.set("none");
  return (
    <Door>
      <Card>
        <h1>Choose a password</h1>
        <Loaded query={session}>
          {({ person }) => (
            <>
              <p className="muted">
                The link worked once. With a password, you can sign in again as <strong>{person.name}</strong>.
              </p>
              <PasswordForm person={person} onDone={enter} autoFocus>
                <Button onClick={enter}>Not now</Button>
              </PasswordForm>
            </>
          )}
        </Loaded>
      </Card>
    </Door>
  );
}
