import { QueryClient, type UseQueryResult, keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import { type SyntheticEvent, useState } from "react";

import { announce, complain } from "../ui/Toasts";
import { Refusal, read, withQuery } from "./client";
import type { Page } from "./types";

/** Milliseconds between polls. Nothing is polled while the tab is hidden. */
export const LIVE = 2000;
export const STEADY = 5000;

export const cache = new QueryClient({
  defaultOptions: {
    queries: {
      // The server is often on this machine, where being offline means nothing.
      networkMode: "always",
      retry: (failures, error) => failures < 1 && error instanceof Refusal && [0, 502, 503].includes(error.status),
    },
    mutations: { networkMode: "always", gcTime: 0 },
  },
});

interface ReadOptions {
  every?: number;
  /** Shows the last path's data until the new path's arrives. */
  keep?: boolean;
}

export function useRead<T>(path: string, { every, keep }: ReadOptions = {}): UseQueryResult<T> {
  return useQuery({
    queryKey: [path],
    queryFn: ({ signal }) => read<T>(path, signal),
    refetchInterval: every,
    placeholderData: keep ? keepPreviousData : undefined,
  });
}

export interface Pages<Row> {
  query: UseQueryResult<Page<Row>>;
  number: number;
  previous?: () => void;
  next?: () => void;
}

export type ReadPage<P> = (path: string, cursor: string | undefined, signal: AbortSignal) => Promise<P>;

interface PageOptions<P> {
  every?: number;
  readPage?: ReadPage<P>;
}

/** A list's present page. Another path, as after a change of filters, starts at its first. */
export function usePages<Row, P extends Page<Row> = Page<Row>>(
  path: string,
  { every, readPage = (path, cursor, signal) => read(withQuery(path, { cursor }), signal) }: PageOptions<P> = {},
): Pages<Row> & { query: UseQueryResult<P> } {
  const [trail, setTrail] = useState({ path, cursors: [] as string[] });
  if (trail.path !== path) setTrail({ path, cursors: [] });
  const cursors = trail.path === path ? trail.cursors : [];
  const query = useQuery<P>({
    queryKey: [path, "page", cursors.at(-1)],
    queryFn: ({ signal }) => readPage(path, cursors.at(-1), signal),
    refetchInterval: every,
    placeholderData: (last) => last,
  });
  const following = query.data?.nextCursor;
  const advance = (cursor: string) => {
    if (!query.isPlaceholderData) setTrail({ path, cursors: [...cursors, cursor] });
  };
  return {
    query,
    number: cursors.length + 1,
    previous: cursors.length > 0 ? () => setTrail({ path, cursors: cursors.slice(0, -1) }) : undefined,
    next: following ? () => advance(following) : undefined,
  };
}

interface ActionOptions<T> {
  /** Announced on success. */
  done?: string;
  onDone?: (result: T) => void;
  /** The caller shows the error, which is otherwise announced. */
  inline?: boolean;
}

/** A change on the server. It stays busy until what is on the page has been read again. */
export function useAction<T>(action: () => Promise<T>, { done, onDone, inline }: ActionOptions<T> = {}) {
  const { mutate, isPending, error } = useMutation({
    mutationFn: action,
    async onSuccess(result) {
      if (done) announce(done);
      onDone?.(result);
      await cache.invalidateQueries();
    },
    onError: inline ? undefined : complain,
  });
  const run = () => {
    if (!isPending) mutate();
  };
  const submit = (event: SyntheticEvent) => {
    event.preventDefault();
    event.stopPropagation();
    run();
  };
  return { run, submit, busy: isPending, error };
}
