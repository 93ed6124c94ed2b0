import { type LucideIcon, Play } from "lucide-react";

import type { Sandbox } from "../../api/types";
import { ActionButton } from "../../ui/ActionButton";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { useRousing } from "./routes";

/** Stands in for what only a running sandbox can show. */
export function Halted({ sandbox, icon, purpose }: { sandbox: Sandbox; icon: LucideIcon; purpose: string }) {
  const rousing = useRousing(sandbox);
  const button = rousing && (
    <ActionButton variant="primary" icon={Play} action={rousing.rouse}>
      {rousing.verb} to {purpose}
    </ActionButton>
  );
  return (
    <Card flush>
      <Empty icon={icon} title={`This sandbox is ${sandbox.state}`} action={button}>
        Looking at it does not wake it. Once it runs, it is billed again.
      </Empty>
    </Card>
  );
}
