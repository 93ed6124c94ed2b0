import { useRoutes } from "../../api/account";
import { LIVE, useRead } from "../../api/queries";
import type { SandboxDetail } from "../../api/types";
import { Notice, Problem, Prose } from "../../ui/Notice";
import { Page, Tabs } from "../../ui/Page";
import { Ago } from "../../ui/Time";
import { Pending } from "../shared/Pending";
import { KeyLink, nameOf } from "../shared/links";
import { BOUNDARIES, StateBadge, hasEnded, sizeOf } from "../shared/states";
import { Actions } from "./Actions";
import { Commands } from "./Commands";
import { Desktop } from "./Desktop";
import { Files } from "./Files";
import { Network } from "./Network";
import { Previews } from "./Previews";
import { Summary } from "./Summary";
import { Terminal } from "./Terminal";

const PARENT = { to: "/sandboxes", title: "Sandboxes" };

const RECORD_TABS = { "": "Summary", commands: "Commands" };
const TABS = {
  ...RECORD_TABS,
  terminal: "Terminal",
  files: "Files",
  previews: "Previews",
  desktop: "Desktop",
  network: "Network",
};

/** Halts that are part of ordinary use. The others mean that a limit or a fault stepped in. */
const ORDINARY = ["idle", "requested"];

export function SandboxPage({ id, tab: asked = "" }: { id: string; tab?: string }) {
  const query = useRead<SandboxDetail>(useRoutes()(`/sandboxes/${id}`), { every: LIVE });
  const sandbox = query.data;
  if (!sandbox) return <Pending title="Sandbox" parent={PARENT} query={query} />;
  const tabs = hasEnded(sandbox) ? RECORD_TABS : TABS;
  const tab = Object.hasOwn(tabs, asked) ? asked : "";
  const { halt, stopReason } = sandbox;

  return (
    <Page
      title={nameOf(sandbox)}
      parent={PARENT}
      badge={<StateBadge sandbox={sandbox} />}
      about={
        <>
          {sizeOf(sandbox)} · {BOUNDARIES[sandbox.boundary]} · <KeyLink of={sandbox.key} /> · created{" "}
          <Ago at={sandbox.createdAt} />
        </>
      }
      actions={<Actions sandbox={sandbox} />}
    >
      <Problem error={query.error} />
      {sandbox.boundaryWarning && <Notice tone="warn" title={sandbox.boundaryWarning} />}
      {halt && (
        <Notice
          tone={!stopReason || ORDINARY.includes(stopReason) ? "neutral" : "warn"}
          title={<Prose text={halt.message} />}
          actions={
            <span className="muted small">
              <Ago at={halt.at} />
            </span>
          }
        >
          {halt.remedy && <Prose text={halt.remedy} />}
        </Notice>
      )}
      <Tabs
        label="Sandbox"
        tabs={Object.entries(tabs).map(([name, title]) => [`/sandboxes/${id}${name && "/"}${name}`, title])}
      />
      {tab === "" && <Summary sandbox={sandbox} />}
      {tab === "commands" && <Commands sandbox={sandbox} />}
      {tab === "files" && <Files sandbox={sandbox} />}
      {tab === "previews" && <Previews sandbox={sandbox} />}
      {tab === "desktop" && <Desktop sandbox={sandbox} />}
      {tab === "network" && <Network sandbox={sandbox} />}
      {/* It stays mounted, so that a look at another tab does not end the shell. */}
      <div hidden={tab !== "terminal"}>{!hasEnded(sandbox) && <Terminal sandbox={sandbox} />}</div>
    </Page>
  );
}
