import { ChevronLeft } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { useTitle } from "../lib/hooks";

interface PageProps {
  title: string;
  badge?: ReactNode;
  about?: ReactNode;
  parent?: { to: string; title: string };
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, badge, about, parent, actions, children }: PageProps) {
  useTitle(title);
  return (
    <div className="page">
      <header className="page-head">
        <div className="page-title">
          {parent && (
            <Link to={parent.to} className="back">
              <ChevronLeft />
              {parent.title}
            </Link>
          )}
          <div className="row">
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <p className="muted">{about}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </header>
      {children}
    </div>
  );
}

function reveal(link: HTMLAnchorElement | null): void {
  link?.parentElement?.scrollTo({ left: link.offsetLeft - innerWidth / 2 });
}

/** Each tab is an address of its own. */
export function Tabs({ label, tabs }: { label: string; tabs: [to: string, title: string][] }) {
  const [location] = useLocation();
  return (
    <nav className="tabs" aria-label={label}>
      {tabs.map(([to, title]) => (
        <Link key={to} to={to} {...(to === location && { "aria-current": "page", ref: reveal })}>
          {title}
        </Link>
      ))}
    </nav>
  );
}
