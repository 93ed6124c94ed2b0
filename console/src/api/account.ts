import { createContext, use } from "react";

import { type Query, withQuery } from "./client";
import { useRead } from "./queries";
import type { Account, Key, List } from "./types";

export const AccountContext = createContext<Account | null>(null);

/** The account that the page is about. */
export function useAccount(): Account {
  const account = use(AccountContext);
  if (!account) throw new Error("This page needs an account.");
  return account;
}

export type Routes = (path: string, query?: Query) => string;

/** Makes the paths of the account's routes, or of those beneath `base`. */
export function useRoutes(base = ""): Routes {
  const { id } = useAccount();
  return (path, query) => withQuery(`/accounts/${id}${base}${path}`, query);
}

export function useKeys(every?: number) {
  return useRead<List<Key>>(useRoutes()("/keys"), { every });
}
