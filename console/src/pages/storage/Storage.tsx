import { Camera, Database, Layers, Plus } from "lucide-react";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { STEADY, usePages, useRead } from "../../api/queries";
import { bytes, plural } from "../../lib/format";
import { useDraft } from "../../lib/hooks";
import type { Micros } from "../../lib/money";
import { Card, Stat, Stats } from "../../ui/Card";
import { DialogButton, FormDialog } from "../../ui/Dialog";
import { Empty } from "../../ui/Empty";
import { TextField, WholeField } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { Money } from "../../ui/Money";
import { Page, Tabs } from "../../ui/Page";
import { PagedTable } from "../../ui/PagedTable";
import { byId } from "../../ui/Table";
import { KeyField } from "../shared/KeyChoice";
import { type Kind, type Stored, columnsOf } from "./columns";

const TITLES = { snapshot: "Snapshots", volume: "Volumes", image: "Images", sandbox: "Halted sandboxes" };

interface Totals {
  monthlyMicros: Micros;
  kinds: { kind: keyof typeof TITLES; count: number; bytes: number; monthlyMicros: Micros }[];
}

const EMPTY = {
  snapshot: (
    <Empty
      icon={Camera}
      title="No snapshots yet"
      code={'snapshot = sandbox.snapshot(name="ready")\ncopy = runtime.sandboxes.create(snapshot=snapshot["id"])'}
    >
      A snapshot keeps a sandbox as it is, so that others can start from there.
    </Empty>
  ),
  volume: (
    <Empty icon={Database} title="No volumes yet" code={'volume = runtime.volumes.create(1024, name="data")'}>
      A volume is a disk that outlives every sandbox. It is billed by its full size.
    </Empty>
  ),
  image: (
    <Empty
      icon={Layers}
      title="No custom images yet"
      code={
        'runtime.images.build(name="data", recipe={"pip": ["pandas"]})\nsandbox = runtime.sandboxes.create(image="data")'
      }
    >
      An image has your tools installed already. The built-in ones cost nothing.
    </Empty>
  ),
};

export function Storage({ tab }: { tab?: string }) {
  const kind: Kind = tab === "volumes" ? "volume" : tab === "images" ? "image" : "snapshot";
  const totals = useRead<Totals>(useRoutes()("/storage"), { every: STEADY });
  return (
    <Page
      title="Storage"
      about="What is kept, and what 30 more days of it would cost."
      actions={
        <DialogButton icon={Plus} dialog={(close) => <VolumeDialog onClose={close} />}>
          New volume
        </DialogButton>
      }
    >
      <Loaded query={totals}>
        {({ monthlyMicros, kinds }) => (
          <Stats>
            <Stat label="Per month" note={`${bytes(kinds.reduce((total, kind) => total + kind.bytes, 0))} in all`}>
              <Money micros={monthlyMicros} />
            </Stat>
            {kinds.map((total) => (
              <Stat
                key={total.kind}
                label={TITLES[total.kind]}
                note={
                  total.count > 0
                    ? `${bytes(total.bytes)} in ${plural(total.count, total.kind === "sandbox" ? "disk" : total.kind)}`
                    : "None"
                }
              >
                <Money micros={total.monthlyMicros} />
              </Stat>
            ))}
          </Stats>
        )}
      </Loaded>
      <Tabs
        label="Storage"
        tabs={[
          ["/storage", TITLES.snapshot],
          ["/storage/volumes", TITLES.volume],
          ["/storage/images", TITLES.image],
        ]}
      />
      <StoredList key={kind} kind={kind} />
    </Page>
  );
}

function StoredList({ kind }: { kind: Kind }) {
  const pages = usePages<Stored>(useRoutes()(`/storage/${kind}`), { every: STEADY });
  return (
    <Card flush>
      <PagedTable label={TITLES[kind]} pages={pages} columns={columnsOf(kind)} rowKey={byId} empty={EMPTY[kind]} />
    </Card>
  );
}

function VolumeDialog({ onClose }: { onClose: () => void }) {
  const routes = useRoutes();
  const { values, bind } = useDraft({ name: "", size: "1024", key: "" });
  const create = () =>
    send("POST", routes("/v1/volumes"), { name: values.name.trim(), sizeMiB: Number(values.size) }, values.key);
  return (
    <FormDialog title="New volume" submit="Create volume" action={create} done="Volume created" onClose={onClose}>
      <div className="fields">
        <TextField label="Name" required {...bind("name")} />
        <WholeField label="Size" unit="MiB" required {...bind("size")} />
      </div>
      <KeyField label="Owner" none="The console" help="Only this key's sandboxes can mount it." {...bind("key")} />
    </FormDialog>
  );
}
