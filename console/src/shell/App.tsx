import { Redirect, Route, Switch } from "wouter";

import { AccountContext } from "../api/account";
import { STEADY, useRead } from "../api/queries";
import { csrfToken } from "../api/token";
import type { Account, List } from "../api/types";
import { recall } from "../lib/preferences";
import { useStore } from "../lib/store";
import { Loaded, Skeleton } from "../ui/Loaded";
import { ChoosePassword, Door, SignIn } from "./Door";
import { Shell } from "./Shell";
import { arrival } from "./session";

export function App() {
  const token = useStore(csrfToken);
  const step = useStore(arrival);
  if (step === "checking") {
    return (
      <Door>
        <Skeleton />
      </Door>
    );
  }
  if (!token) return <SignIn />;
  return step === "needs-password" ? <ChoosePassword /> : <Accounts key={token} />;
}

function Accounts() {
  const query = useRead<List<Account>>("/accounts", { every: STEADY });
  if (!query.data) {
    return (
      <Door>
        <Loaded query={query}>{() => null}</Loaded>
      </Door>
    );
  }
  const accounts = query.data.data;
  const usual =
    accounts.find(({ id }) => id === recall("account")) ??
    accounts.find(({ name }) => name === "default") ??
    accounts[0];
  return (
    <Switch>
      {accounts.map((account) => (
        <Route key={account.id} path={`/accounts/${account.id}`} nest>
          <AccountContext value={account}>
            <Shell accounts={accounts} />
          </AccountContext>
        </Route>
      ))}
      {/* So `/console/keys` leads to the keys of the account that was open last. */}
      <Route path="/*?">
        {(parameters) => (
          <Redirect replace to={`/accounts/${usual?.id ?? ""}/${parameters["*"] ?? ""}${location.search}`} />
        )}
      </Route>
    </Switch>
  );
}
