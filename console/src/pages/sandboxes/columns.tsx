import type { Sandbox } from "../../api/types";
import { bytes, rounded } from "../../lib/format";
import { Labels } from "../../ui/Badge";
import { type Column, NONE } from "../../ui/Table";
import { CREATED_COLUMN, KEY_COLUMN, moneyColumn } from "../shared/columns";
import { SandboxLink } from "../shared/links";
import { StateBadge, reasonOf, sizeOf } from "../shared/states";

const NAME: Column<Sandbox> = {
  title: "Name",
  kind: "fill",
  cell: (sandbox) => (
    <div className="row single">
      <span className="clip name">
        <SandboxLink sandbox={sandbox} />
      </span>
      <span className="beside-name" data-from="tablet">
        <Labels labels={sandbox.labels} most={2} />
      </span>
    </div>
  ),
};

const STATE: Column<Sandbox> = {
  title: "State",
  cell: (sandbox) => (
    <div className="row single">
      <StateBadge sandbox={sandbox} />
      {sandbox.stopReason && sandbox.stopReason !== "requested" && !sandbox.deletedAt && (
        <span className="muted small" data-from="tablet">
          {reasonOf(sandbox.stopReason)}
        </span>
      )}
    </div>
  ),
};

const SIZE: Column<Sandbox> = {
  title: "Size",
  from: "desktop",
  cell: (sandbox) => <span className="muted">{sizeOf(sandbox)}</span>,
};

const CPU: Column<Sandbox> = {
  title: "CPU",
  kind: "number",
  from: "tablet",
  cell: ({ cpuCores, vcpu }) => (cpuCores === null ? NONE : `${rounded(Math.min(100, (cpuCores / vcpu) * 100), 0)}%`),
};

const MEMORY: Column<Sandbox> = {
  title: "Memory",
  kind: "number",
  from: "desktop",
  cell: ({ memoryBytes }) => (memoryBytes === null ? NONE : bytes(memoryBytes)),
};

const COST = moneyColumn<Sandbox>("Cost", (sandbox) => sandbox.chargedMicros);
const HOURLY = moneyColumn<Sandbox>("Per hour", (sandbox) => sandbox.hourlyMicros);

export const LIST_COLUMNS: Column<Sandbox>[] = [NAME, STATE, KEY_COLUMN, SIZE, CPU, COST, CREATED_COLUMN];
export const RUNNING_COLUMNS: Column<Sandbox>[] = [NAME, KEY_COLUMN, SIZE, CPU, MEMORY, HOURLY, COST];
