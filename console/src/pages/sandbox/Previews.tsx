import { ExternalLink, Globe, Plus, RotateCw, Trash2 } from "lucide-react";

import { send } from "../../api/client";
import { useRead } from "../../api/queries";
import type { List, Sandbox } from "../../api/types";
import { sentence } from "../../lib/format";
import { useDraft } from "../../lib/hooks";
import { Badge } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { ConfirmButton, DialogButton, FormDialog } from "../../ui/Dialog";
import { Empty } from "../../ui/Empty";
import { Switch, WholeField } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { type Column, Table, byId } from "../../ui/Table";
import { CREATED_COLUMN } from "../shared/columns";
import { reach } from "../shared/snippets";
import { useSandboxRoutes } from "./routes";

interface Preview {
  id: string;
  port: number;
  visibility: "private" | "public";
  url: string;
  urlWithToken: string | null;
  createdAt: string;
}

export function Previews({ sandbox }: { sandbox: Sandbox }) {
  const routes = useSandboxRoutes(sandbox);
  const query = useRead<List<Preview>>(routes("/previews"));
  const columns: Column<Preview>[] = [
    { title: "Port", cell: ({ port }) => <span className="cell-title">{port}</span> },
    {
      title: "Address",
      kind: "fill",
      cell: ({ url, urlWithToken }) => (
        <a className="row single link" href={urlWithToken ?? url} target="_blank" rel="noopener noreferrer">
          <span className="clip">{url}</span>
          <ExternalLink />
        </a>
      ),
    },
    {
      title: "Access",
      cell: ({ visibility }) => (
        <Badge tone={visibility === "public" ? "warn" : "neutral"}>{sentence(visibility)}</Badge>
      ),
    },
    CREATED_COLUMN,
    {
      title: "Actions",
      kind: "actions",
      cell: ({ port, visibility }) => (
        <div className="row end single">
          {visibility === "private" && (
            <ConfirmButton
              variant="quiet"
              icon={RotateCw}
              label={`End the links to port ${port}`}
              question={`End the links to port ${port}?`}
              consequence="Every link that was given out stops working, and open connections are cut. This page then has a new one."
              confirm="End links"
              action={() => send("POST", routes(`/previews/${port}:rotate`))}
              done="Links ended"
            />
          )}
          <ConfirmButton
            variant="quiet"
            icon={Trash2}
            label={`Stop sharing port ${port}`}
            question={`Stop sharing port ${port}?`}
            consequence="Its links stop working, and open connections are cut."
            confirm="Stop sharing"
            action={() => send("DELETE", routes(`/previews/${port}`))}
            done="Port no longer shared"
          />
        </div>
      ),
    },
  ];
  const share = (
    <DialogButton icon={Plus} dialog={(close) => <ShareDialog sandbox={sandbox} onClose={close} />}>
      Share a port
    </DialogButton>
  );
  return (
    <Card flush title="Previews" about="A visit wakes the sandbox, and keeps it awake." actions={share}>
      <Loaded query={query}>
        {({ data }) => (
          <Table
            label="Previews"
            columns={columns}
            rows={data}
            rowKey={byId}
            empty={
              <Empty
                icon={Globe}
                title="No port is shared"
                code={`${reach(sandbox.id)}\nprint(sandbox.previews.create(3000)["urlWithToken"])`}
              >
                A preview gives a web server in the sandbox an address of its own.
              </Empty>
            }
          />
        )}
      </Loaded>
    </Card>
  );
}

function ShareDialog({ sandbox, onClose }: { sandbox: Sandbox; onClose: () => void }) {
  const routes = useSandboxRoutes(sandbox);
  const { values, bind } = useDraft({ port: "", isPublic: false });
  const share = () =>
    send("POST", routes("/previews"), {
      port: Number(values.port),
      visibility: values.isPublic ? "public" : "private",
    });
  return (
    <FormDialog title="Share a port" submit="Share" action={share} done="Port shared" onClose={onClose}>
      <WholeField label="Port" placeholder="3000" required {...bind("port")} />
      <Switch
        label="Public"
        help="Anyone with the address can visit, and so keep the sandbox running."
        {...bind("isPublic")}
      />
    </FormDialog>
  );
}
