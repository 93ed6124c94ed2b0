import { Waypoints } from "lucide-react";

import { send } from "../../api/client";
import { STEADY, useRead } from "../../api/queries";
import type { List, NetworkRules, Sandbox, Traffic } from "../../api/types";
import { bytes, count, sentence } from "../../lib/format";
import { useChoice, useDraft } from "../../lib/hooks";
import { Badge, Chips } from "../../ui/Badge";
import { Card, Fact, Facts } from "../../ui/Card";
import { DialogButton, FormDialog } from "../../ui/Dialog";
import { Empty, NoMatch } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { Segments, optionsOf } from "../../ui/Select";
import { type Column, NONE, Table } from "../../ui/Table";
import { Ago } from "../../ui/Time";
import { NetworkFields, draftOfNetwork, networkOf } from "../shared/NetworkFields";
import { useSandboxRoutes } from "./routes";

interface Destination extends Traffic {
  host: string;
  /** Null for a look-up. */
  port: number | null;
  refused: string | null;
  explanation: string | null;
  attempts: number;
  lastAt: string;
}

const VERDICTS = { all: "All", reached: "Reached", refused: "Refused" };

const COLUMNS: Column<Destination>[] = [
  {
    title: "Destination",
    kind: "fill",
    cell: ({ host, port }) => (
      <span title={host}>
        <code>{host}</code>
        {port === null ? <span className="muted small"> · look-up</span> : <code className="muted">:{port}</code>}
      </span>
    ),
  },
  {
    title: "Verdict",
    cell: ({ refused, explanation }) => (
      <div className="row single" title={explanation ?? undefined}>
        <Badge tone={refused ? "bad" : "good"}>{refused ? "Refused" : "Reached"}</Badge>
        <span className="muted small" data-from="tablet">
          {refused && sentence(refused)}
        </span>
      </div>
    ),
  },
  { title: "Attempts", kind: "number", cell: ({ attempts }) => count(attempts) },
  { title: "Sent", kind: "number", from: "tablet", cell: ({ sentBytes }) => (sentBytes ? bytes(sentBytes) : NONE) },
  {
    title: "Received",
    kind: "number",
    from: "tablet",
    cell: ({ receivedBytes }) => (receivedBytes ? bytes(receivedBytes) : NONE),
  },
  { title: "Last", kind: "number", from: "desktop", cell: ({ lastAt }) => <Ago at={lastAt} /> },
];

export function Network({ sandbox }: { sandbox: Sandbox }) {
  const routes = useSandboxRoutes(sandbox);
  const [verdict, setVerdict] = useChoice("verdict", VERDICTS, "all");
  const log = useRead<List<Destination>>(routes("/network/log"), { every: STEADY });
  const rules = useRead<NetworkRules & { ceiling: NetworkRules | null }>(routes("/network"), { every: STEADY });
  const present = rules.data;
  const edit = present && (
    <DialogButton dialog={(close) => <RulesDialog sandbox={sandbox} rules={present} onClose={close} />}>
      Edit rules
    </DialogButton>
  );
  return (
    <>
      <Card
        title="Rules"
        about={present?.ceiling && "A destination must also pass the policy of the sandbox's key."}
        actions={edit}
      >
        <Loaded query={rules}>
          {({ internet, allow, deny, connect }) => (
            <Facts>
              <Fact label="May reach">
                {allow.length > 0 ? (
                  <Chips items={[...allow, ...connect]} most={30} />
                ) : internet ? (
                  "The whole internet"
                ) : (
                  "Nothing"
                )}
              </Fact>
              {deny.length > 0 && (
                <Fact label="But never">
                  <Chips items={deny} most={30} />
                </Fact>
              )}
            </Facts>
          )}
        </Loaded>
      </Card>
      <Card
        flush
        title="Destinations"
        actions={<Segments label="Verdict" options={optionsOf(VERDICTS)} value={verdict} onChange={setVerdict} />}
      >
        <Loaded query={log}>
          {({ data }) => (
            <Table
              label="Destinations"
              columns={COLUMNS}
              rows={data.filter(({ refused }) => verdict === "all" || verdict === (refused ? "refused" : "reached"))}
              rowKey={({ host, port, refused }) => JSON.stringify([host, port, refused])}
              empty={
                data.length > 0 ? (
                  <NoMatch />
                ) : (
                  <Empty icon={Waypoints} title="No traffic yet">
                    Every host that the sandbox reaches, or is refused, is listed here.
                  </Empty>
                )
              }
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}

function RulesDialog({ sandbox, rules, onClose }: { sandbox: Sandbox; rules: NetworkRules; onClose: () => void }) {
  const routes = useSandboxRoutes(sandbox);
  const { values, bind } = useDraft({ network: draftOfNetwork(rules) });
  const save = () => send("PUT", routes("/network"), networkOf(values.network) ?? {});
  return (
    <FormDialog wide title="Edit network rules" submit="Save" action={save} done="Rules saved" onClose={onClose}>
      <NetworkFields label="It may reach" {...bind("network")} />
      <p className="muted small">Open connections that the new rules forbid are cut.</p>
    </FormDialog>
  );
}
