import {
  Activity,
  Box,
  ChartColumn,
  CircleUser,
  Gauge,
  HardDrive,
  KeyRound,
  LayoutDashboard,
  LogOut,
  type LucideIcon,
  Menu,
  Moon,
  ScrollText,
  Sun,
  Tags,
  Wallet,
  Webhook,
  X,
} from "lucide-react";
import { useState } from "react";
import { Link, useLocation } from "wouter";

import { useAccount } from "../api/account";
import type { Account } from "../api/types";
import { useStore } from "../lib/store";
import { chooseTheme, isDark } from "../lib/theme";
import { ActionButton } from "../ui/ActionButton";
import { Button } from "../ui/Button";
import { Select } from "../ui/Select";
import { Brand } from "./Brand";
import { useSession } from "./PasswordForm";
import { signOut } from "./session";

const GROUPS: [heading: string, links: [section: string, title: string, icon: LucideIcon][]][] = [
  [
    "",
    [
      ["", "Overview", LayoutDashboard],
      ["sandboxes", "Sandboxes", Box],
      ["storage", "Storage", HardDrive],
      ["usage", "Usage", ChartColumn],
    ],
  ],
  [
    "Limits",
    [
      ["keys", "Keys", KeyRound],
      ["budgets", "Budgets", Tags],
      ["credit", "Credit", Wallet],
      ["limits", "Account limits", Gauge],
    ],
  ],
  [
    "Activity",
    [
      ["events", "Events", Activity],
      ["webhooks", "Webhooks", Webhook],
      ["audit", "Audit log", ScrollText],
    ],
  ],
];

export function Sidebar({ accounts }: { accounts: Account[] }) {
  const account = useAccount();
  const [location, navigate] = useLocation();
  const [open, setOpen] = useState(false);
  const dark = useStore(isDark);
  const person = useSession().data?.person;
  const current = location.split("/")[1] ?? "";
  const close = () => setOpen(false);

  return (
    <aside className="sidebar" data-open={open}>
      <div className="sidebar-inner">
        <div className="sidebar-top">
          <Brand />
          <Button
            variant="quiet"
            icon={open ? X : Menu}
            label="Menu"
            aria-expanded={open}
            onClick={() => setOpen(!open)}
          />
        </div>
        <div className="sidebar-body">
          {accounts.length > 1 && (
            <Select
              aria-label="Account"
              value={account.id}
              options={accounts.map(({ id, name }) => [id, name])}
              onChange={(id) => navigate(`~/console/accounts/${id}/${current}`)}
            />
          )}
          <nav className="nav" aria-label="Main">
            {GROUPS.map(([heading, links]) => (
              <div key={heading}>
                {heading && <p className="nav-heading">{heading}</p>}
                {links.map(([section, title, Icon]) => (
                  <Link
                    key={title}
                    to={`/${section}`}
                    aria-current={section === current ? "page" : undefined}
                    onClick={close}
                  >
                    <Icon />
                    {title}
                  </Link>
                ))}
              </div>
            ))}
          </nav>
          <div className="sidebar-foot">
            <Link to="/profile" className="nav-link" title="Your profile" onClick={close}>
              <CircleUser />
              <span className="clip">{person?.name ?? "Profile"}</span>
            </Link>
            <Button
              variant="quiet"
              icon={dark ? Sun : Moon}
              label={dark ? "Use the light theme" : "Use the dark theme"}
              onClick={() => chooseTheme(dark ? "light" : "dark")}
            />
            <ActionButton variant="quiet" icon={LogOut} label="Sign out" action={signOut} />
          </div>
        </div>
      </div>
    </aside>
  );
}
