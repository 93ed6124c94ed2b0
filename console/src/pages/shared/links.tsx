import { Link } from "wouter";

import type { Named } from "../../api/types";
import { shortId } from "../../lib/format";

interface MaybeNamed {
  id: string;
  name?: string | null;
}

export function nameOf({ id, name }: MaybeNamed): string {
  return name ?? shortId(id);
}

export function SandboxLink({ sandbox }: { sandbox: MaybeNamed }) {
  return (
    <Link
      to={`/sandboxes/${sandbox.id}`}
      className={sandbox.name ? "cell-title" : "mono"}
      title={sandbox.name ?? sandbox.id}
    >
      {nameOf(sandbox)}
    </Link>
  );
}

export function KeyLink({ of }: { of: Named }) {
  return <Link to={`/keys/${of.id}`}>{of.name}</Link>;
}
