import { SquareTerminal } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";

import { Refusal, addressOf } from "../../api/client";
import { useAction } from "../../api/queries";
import type { Sandbox } from "../../api/types";
import type * as Session from "../../terminal/session";
import { Badge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Problem } from "../../ui/Notice";
import { useRousing, useSandboxRoutes } from "./routes";

type Connect = typeof Session.connect;

/** Opens only on a click, since a terminal wakes a sandbox and counts as using it. */
export function Terminal({ sandbox }: { sandbox: Sandbox }) {
  const rousing = useRousing(sandbox);
  const [shell, setShell] = useState<{ connect: Connect; number: number } | null>(null);
  const opening = useAction(async () => {
    const [session] = await Promise.all([import("../../terminal/session"), rousing?.rouse()]);
    await session.loadFont();
    setShell({ connect: session.connect, number: (shell?.number ?? 0) + 1 });
  });
  const open = (
    <Button variant="primary" busy={opening.busy} onClick={opening.run}>
      {rousing ? `${rousing.verb} and open a terminal` : "Open a terminal"}
    </Button>
  );
  if (shell)
    return (
      <Screen
        key={shell.number}
        sandbox={sandbox}
        connect={shell.connect}
        reopen={open}
        onClose={() => setShell(null)}
      />
    );
  return (
    <Card flush>
      <Empty icon={SquareTerminal} title="A shell in this sandbox" action={open}>
        Typing counts as using the sandbox. The shell ends when you leave its page.
      </Empty>
    </Card>
  );
}

interface ScreenProps {
  sandbox: Sandbox;
  connect: Connect;
  reopen: ReactNode;
  onClose: () => void;
}

function Screen({ sandbox, connect, reopen, onClose }: ScreenProps) {
  const address = addressOf(useSandboxRoutes(sandbox)("/terminal"));
  const screen = useRef<HTMLDivElement>(null);
  const close = useRef<HTMLButtonElement>(null);
  const [isReady, setReady] = useState(false);
  const [ending, setEnding] = useState<Session.Ending | null>(null);

  useEffect(() => {
    if (!screen.current) return undefined;
    const onLeave = () => close.current?.focus();
    return connect(screen.current, { address, onLeave, onReady: () => setReady(true), onEnd: setEnding });
  }, [connect, address]);

  const exit = ending?.type === "exit" && ending.exitCode !== null ? `Exited with ${ending.exitCode}` : "Disconnected";
  return (
    <div className="stack">
      {ending?.type === "error" && <Problem error={new Refusal(ending.error)} />}
      <div className="card console">
        <div className="row apart console-bar">
          <div className="row" role="status">
            {ending ? (
              <Badge>{exit}</Badge>
            ) : (
              <Badge tone={isReady ? "good" : "info"}>{isReady ? "Connected" : "Connecting"}</Badge>
            )}
            <span className="muted small" data-from="tablet">
              Press Ctrl and . to move the focus out
            </span>
          </div>
          <div className="row">
            {ending && reopen}
            <Button ref={close} onClick={onClose}>
              Close
            </Button>
          </div>
        </div>
        <div className="console-screen">
          <div ref={screen} />
        </div>
      </div>
    </div>
  );
}
