import { useEffect, useRef } from "react";
import { useLocation } from "wouter";

import { useAccount } from "../api/account";
import type { Account } from "../api/types";
import { remember } from "../lib/preferences";
import { Button } from "../ui/Button";
import { CrashGuard } from "./CrashGuard";
import { Routes } from "./Routes";
import { Sidebar } from "./Sidebar";

export function Shell({ accounts }: { accounts: Account[] }) {
  const { id } = useAccount();
  const [location] = useLocation();
  const main = useRef<HTMLElement>(null);
  // The tabs of a page keep the focus and the scroll position. Another page resets them, as a load would.
  const page = location.split("/", location.startsWith("/storage") ? 2 : 3).join("/");
  const shown = useRef(page);

  useEffect(() => remember("account", id), [id]);
  useEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [page]);

  return (
    <div className="shell">
      <div className="skip-link">
        <Button onClick={() => main.current?.focus()}>Skip to the page</Button>
      </div>
      <Sidebar accounts={accounts} />
      <main ref={main} tabIndex={-1}>
        <CrashGuard key={id + page}>
          <Routes />
        </CrashGuard>
      </main>
    </div>
  );
}
