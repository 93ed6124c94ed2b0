import type { ReactNode } from "react";

export type Tone = "neutral" | "good" | "warn" | "bad" | "info";

export function Badge({ tone = "neutral", children }: { tone?: Tone; children: ReactNode }) {
  return (
    <span className="badge" data-tone={tone}>
      {children}
    </span>
  );
}

/** Short values side by side. Those after the first `most` are only counted. */
export function Chips({ items, most = Infinity }: { items: string[]; most?: number }) {
  const hidden = items.slice(most);
  return (
    <span className="chips">
      {items.slice(0, most).map((item) => (
        <span key={item} className="chip" title={item}>
          {item}
        </span>
      ))}
      {hidden.length > 0 && (
        <span className="muted small" title={hidden.join("\n")}>
          +{hidden.length}
        </span>
      )}
    </span>
  );
}

export function Labels({ labels, most }: { labels: Record<string, string>; most?: number }) {
  return <Chips items={Object.entries(labels).map(([name, value]) => `${name}=${value}`)} most={most} />;
}
