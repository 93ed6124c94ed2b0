import type { ReactNode } from "react";

import { send } from "../api/client";
import { useAction, useRead } from "../api/queries";
import type { Session } from "../api/types";
import { useDraft } from "../lib/hooks";
import { Button } from "../ui/Button";
import { TextField } from "../ui/Field";
import { Problem } from "../ui/Notice";

const BLANK = { current: "", password: "" };

export function useSession() {
  return useRead<Session>("/session");
}

interface Props {
  person: Session["person"];
  autoFocus?: boolean;
  onDone?: () => void;
  /** Further buttons. */
  children?: ReactNode;
}

export function PasswordForm({ person, autoFocus, onDone, children }: Props) {
  const { values, bind, set } = useDraft(BLANK);
  const body = { password: values.password, currentPassword: person.hasPassword ? values.current : undefined };
  const sending = useAction(() => send("PUT", "/password", body), {
    done: "Password saved",
    inline: true,
    onDone() {
      set(BLANK);
      onDone?.();
    },
  });
  return (
    <form className="stack" onSubmit={sending.submit}>
      {/* Tells a password manager whose password it is. */}
      <input hidden readOnly autoComplete="username" value={person.name} />
      {person.hasPassword && (
        <TextField
          label="Current password"
          type="password"
          autoComplete="current-password"
          required
          {...bind("current")}
        />
      )}
      <TextField
        label="New password"
        help="At least 12 characters."
        type="password"
        autoComplete="new-password"
        autoFocus={autoFocus}
        minLength={12}
        required
        {...bind("password")}
      />
      <Problem error={sending.error} />
      <div className="row end">
        {children}
        <Button type="submit" variant="primary" busy={sending.busy}>
          Save password
        </Button>
      </div>
    </form>
  );
}
