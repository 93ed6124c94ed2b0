import { Monitor } from "lucide-react";
import { useEffect, useState } from "react";

import { send } from "../../api/client";
import { useAction, useRead } from "../../api/queries";
import type { Sandbox } from "../../api/types";
import { Button, LinkButton } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Switch } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { Halted } from "./Halted";
import { useSandboxRoutes } from "./routes";

interface Stream {
  streamUrl: string;
  width: number;
  height: number;
}

export function Desktop({ sandbox }: { sandbox: Sandbox }) {
  if (sandbox.state !== "running") return <Halted sandbox={sandbox} icon={Monitor} purpose="see its desktop" />;
  return <RunningDesktop sandbox={sandbox} />;
}

function RunningDesktop({ sandbox }: { sandbox: Sandbox }) {
  const routes = useSandboxRoutes(sandbox);
  const query = useRead<{ state: string }>(routes("/desktop"));
  const [stream, setStream] = useState<Stream | null>(null);
  const connecting = useAction(() => send<Stream>("POST", routes("/desktop:start"), {}), { onDone: setStream });
  if (stream) return <Viewer stream={stream} onClose={() => setStream(null)} />;
  return (
    <Card flush>
      <Loaded query={query}>
        {({ state }) =>
          state === "not_installed" ? (
            <Empty
              icon={Monitor}
              title="This image has no desktop"
              action={<LinkButton to="/sandboxes/new?image=desktop">New sandbox with a desktop</LinkButton>}
            >
              The image <code>desktop</code> has a screen, a mouse, a keyboard and a browser.
            </Empty>
          ) : (
            <Empty
              icon={Monitor}
              title={state === "running" ? "The desktop is running" : "The desktop is not running"}
              action={
                <Button variant="primary" busy={connecting.busy} onClick={connecting.run}>
                  {state === "running" ? "Watch the desktop" : "Start the desktop"}
                </Button>
              }
            >
              Watching keeps the sandbox awake, so it ends when you leave this tab.
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

function Viewer({ stream, onClose }: { stream: Stream; onClose: () => void }) {
  const [hasControl, setControl] = useState(false);
  useEffect(() => {
    document.addEventListener("visibilitychange", onClose);
    return () => document.removeEventListener("visibilitychange", onClose);
  }, [onClose]);
  return (
    <div className="card console">
      <div className="row apart console-bar">
        <Switch label="Use its mouse and keyboard" value={hasControl} onChange={setControl} />
        <Button onClick={onClose}>Close</Button>
      </div>
      {/* The page is the guest's. It keeps its own origin, and may neither leave its frame nor open another. */}
      <iframe
        key={String(hasControl)}
        title="Desktop"
        className="desktop"
        sandbox="allow-scripts allow-same-origin"
        src={stream.streamUrl + (hasControl ? "" : "&view-only")}
        style={{ aspectRatio: stream.width / stream.height }}
      />
    </div>
  );
}
