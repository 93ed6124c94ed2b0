import { useLocation } from "wouter";

import { useRoutes } from "../../api/account";
import { send } from "../../api/client";
import { useAction, useRead } from "../../api/queries";
import type { Hourly, Sandbox } from "../../api/types";
import { pairs } from "../../lib/format";
import { useDraft, useParameter, useSettled } from "../../lib/hooks";
import { Button } from "../../ui/Button";
import { Card, Fact, Facts } from "../../ui/Card";
import { LinesField, TextField, WholeField, wholeOrNull } from "../../ui/Field";
import { Loaded } from "../../ui/Loaded";
import { Money } from "../../ui/Money";
import { Problem } from "../../ui/Notice";
import { Page } from "../../ui/Page";
import { KeyField } from "../shared/KeyChoice";
import { DEFAULT_LIFECYCLE, LifecycleFields, settingsOf } from "../shared/LifecycleFields";
import { NetworkFields, draftOfNetwork, networkOf } from "../shared/NetworkFields";
import { sizeOf } from "../shared/states";
import { BoundaryField, ImageField } from "./MachineFields";

type Quote = Hourly & Pick<Sandbox, "vcpu" | "memoryMiB" | "diskMiB">;

export function NewSandbox() {
  const routes = useRoutes();
  const [, navigate] = useLocation();
  const [image] = useParameter("image", "base");
  const { values, bind } = useDraft({
    name: "",
    labels: "",
    key: "",
    vcpu: "",
    memoryMiB: "",
    diskMiB: "",
    image,
    boundary: "",
    network: draftOfNetwork(null),
  });
  const lifecycle = useDraft(DEFAULT_LIFECYCLE);
  const size = {
    vcpu: wholeOrNull(values.vcpu),
    memoryMiB: wholeOrNull(values.memoryMiB),
    diskMiB: wholeOrNull(values.diskMiB),
  };
  const quote = useRead<Quote>(useSettled(routes("/quote", { ...size, key: values.key })), { keep: true });
  const defaults = useRead<Quote>(routes("/quote", { key: values.key }), { keep: true }).data;

  const body = {
    ...size,
    ...settingsOf(lifecycle.values),
    name: values.name.trim() || null,
    labels: pairs(values.labels),
    image: values.image,
    boundary: values.boundary || null,
    network: networkOf(values.network),
  };
  const creating = useAction(() => send<Sandbox>("POST", routes("/v1/sandboxes"), body, values.key), {
    inline: true,
    onDone: ({ id }) => navigate(`/sandboxes/${id}`),
  });

  return (
    <Page title="New sandbox" parent={{ to: "/sandboxes", title: "Sandboxes" }}>
      <form className="with-aside" onSubmit={creating.submit}>
        <div className="stack">
          <Card title="Identity">
            <div className="fields">
              <TextField label="Name" placeholder="Optional" {...bind("name")} />
              <KeyField
                label="Owner"
                none="The console"
                help="This key pays, and its policy applies."
                {...bind("key")}
              />
            </div>
            <LinesField label="Labels" help="One name=value a line." placeholder="task=42" {...bind("labels")} />
          </Card>
          <Card title="Machine">
            <div className="fields">
              <WholeField label="vCPUs" placeholder={String(defaults?.vcpu ?? "")} {...bind("vcpu")} />
              <WholeField
                label="Memory"
                unit="MiB"
                placeholder={String(defaults?.memoryMiB ?? "")}
                {...bind("memoryMiB")}
              />
              <WholeField label="Disk" unit="MiB" placeholder={String(defaults?.diskMiB ?? "")} {...bind("diskMiB")} />
            </div>
            <div className="fields">
              <ImageField keyId={values.key} {...bind("image")} />
              <BoundaryField {...bind("boundary")} />
            </div>
            <NetworkFields label="Network" unset="As much as the key allows" {...bind("network")} />
          </Card>
          <Card title="Lifecycle">
            <LifecycleFields draft={lifecycle} />
          </Card>
        </div>
        <div className="sticky">
          <Card title="Cost per hour" about={quote.data && sizeOf(quote.data)}>
            <Loaded query={quote}>
              {({ waitingHourlyMicros, busyHourlyMicros }) => (
                <Facts>
                  <Fact label="Waiting">
                    <Money micros={waitingHourlyMicros} />
                  </Fact>
                  <Fact label="Busy on every vCPU">
                    <Money micros={busyHourlyMicros} />
                  </Fact>
                  <Fact label="Paused or stopped">Only its disk</Fact>
                </Facts>
              )}
            </Loaded>
            <Problem error={creating.error} />
            <Button type="submit" variant="primary" busy={creating.busy}>
              Create sandbox
            </Button>
          </Card>
        </div>
      </form>
    </Page>
  );
}
