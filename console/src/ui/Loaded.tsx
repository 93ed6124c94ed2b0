import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { Problem } from "./Notice";

export function Skeleton() {
  return (
    <div className="skeleton" aria-busy="true">
      <span className="unseen">Loading</span>
      <div />
      <div />
      <div />
      <div />
    </div>
  );
}

/** Shows a query's data. When a refresh fails, the last data stays beneath the error. */
export function Loaded<T>({ query, children }: { query: UseQueryResult<T>; children: (data: T) => ReactNode }) {
  return (
    <>
      <Problem error={query.error} onRetry={() => void query.refetch()} />
      {query.data !== undefined ? children(query.data) : !query.error && <Skeleton />}
    </>
  );
}
