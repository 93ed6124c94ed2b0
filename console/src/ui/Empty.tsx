import { type LucideIcon, SearchX } from "lucide-react";
import type { ReactNode } from "react";

import { Code } from "./Code";

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  action?: ReactNode;
  code?: string;
  children?: ReactNode;
}

export function Empty({ icon: Icon, title, action, code, children }: EmptyProps) {
  return (
    <div className="empty">
      <div className="empty-icon">
        <Icon />
      </div>
      <h3>{title}</h3>
      {children && <p>{children}</p>}
      {action}
      {code && <Code text={code} />}
    </div>
  );
}

export function NoMatch({ action }: { action?: ReactNode }) {
  return <Empty icon={SearchX} title="Nothing matches these filters" action={action} />;
}
