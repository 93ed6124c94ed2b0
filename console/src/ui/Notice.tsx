import { CircleAlert, CircleCheck, Info, TriangleAlert } from "lucide-react";
import type { ReactNode } from "react";

import { Refusal } from "../api/client";
import type { Tone } from "./Badge";
import { Button } from "./Button";

const ICONS = { neutral: Info, info: Info, good: CircleCheck, warn: TriangleAlert, bad: CircleAlert };

interface NoticeProps {
  tone: Tone;
  title: ReactNode;
  actions?: ReactNode;
  role?: "alert";
  children?: ReactNode;
}

export function Notice({ tone, title, actions, role, children }: NoticeProps) {
  const Icon = ICONS[tone];
  return (
    <div className="notice" data-tone={tone} role={role}>
      <div className="notice-text">
        <Icon />
        <div>
          <strong>{title}</strong>
          {children && <div className="muted">{children}</div>}
        </div>
      </div>
      {actions && <div className="row">{actions}</div>}
    </div>
  );
}

/** The server's messages put names and commands between backticks. */
export function Prose({ text }: { text: string }) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

/** What went wrong and what to do about it, in the server's words. */
export function Problem({ error, onRetry }: { error: Error | null; onRetry?: () => void }) {
  if (!error) return null;
  const retry = onRetry && <Button onClick={onRetry}>Try again</Button>;
  return (
    <Notice tone="bad" role="alert" title={<Prose text={error.message} />} actions={retry}>
      {error instanceof Refusal && error.hint && <Prose text={error.hint} />}
    </Notice>
  );
}
