import { type ReactNode, useId } from "react";

interface CardProps {
  title?: string;
  about?: ReactNode;
  actions?: ReactNode;
  /** For a table or an empty state, which reach the card's edges. */
  flush?: boolean;
  children: ReactNode;
}

export function Card({ title, about, actions, flush, children }: CardProps) {
  const id = useId();
  return (
    <section className="card" aria-labelledby={title && id}>
      {title && (
        <header className="card-head">
          <div>
            <h2 id={id}>{title}</h2>
            {about && <p className="muted small">{about}</p>}
          </div>
          {actions && <div className="row">{actions}</div>}
        </header>
      )}
      {flush ? children : <div className="card-body stack">{children}</div>}
    </section>
  );
}

export function Stats({ children }: { children: ReactNode }) {
  return <dl className="card stats">{children}</dl>;
}

export function Stat({ label, note, children }: { label: string; note?: ReactNode; children: ReactNode }) {
  return (
    <div className="stat">
      <dt>{label}</dt>
      <dd className="stat-value">{children}</dd>
      {note && <dd className="stat-note">{note}</dd>}
    </div>
  );
}

export function Facts({ children }: { children: ReactNode }) {
  return <dl className="facts">{children}</dl>;
}

export function Fact({ label, children }: { label: ReactNode; children: ReactNode }) {
  return (
    <div>
      <dt>{label}</dt>
      <dd>{children}</dd>
    </div>
  );
}
