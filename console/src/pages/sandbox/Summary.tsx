import type { SandboxDetail } from "../../api/types";
import { bytes, duration } from "../../lib/format";
import { dollars } from "../../lib/money";
import { Card, Fact, Facts, Stat, Stats } from "../../ui/Card";
import { Money } from "../../ui/Money";
import { Load } from "./Load";
import { Settings } from "./Settings";
import { Timeline } from "./Timeline";

export function Summary({ sandbox }: { sandbox: SandboxDetail }) {
  const { cost, traffic, maxTotalCostMicros: cap } = sandbox;
  return (
    <>
      <Stats>
        <Stat label="Cost so far" note={cap === null ? "No cap" : `Capped at ${dollars(cap)}`}>
          <Money micros={sandbox.chargedMicros} />
        </Stat>
        <Stat
          label="Per hour now"
          note={`${dollars(cost.waitingHourlyMicros)} waiting · ${dollars(cost.busyHourlyMicros)} busy`}
        >
          <Money micros={sandbox.hourlyMicros} />
        </Stat>
        <Stat label="Time running" note={`${duration(cost.cpuMs)} of CPU`}>
          {duration(cost.runningMs)}
        </Stat>
        <Stat label="Traffic out" note={`${bytes(traffic.receivedBytes)} in`}>
          {bytes(traffic.sentBytes)}
        </Stat>
      </Stats>
      <div className="with-aside">
        <div className="stack">
          <Load sandbox={sandbox} />
          <Timeline sandbox={sandbox} />
        </div>
        <div className="stack">
          <Settings sandbox={sandbox} />
          <Card title="Cost">
            <Facts>
              <Fact label="Compute">
                <Money aligned micros={cost.computeMicros} />
              </Fact>
              <Fact label="Storage">
                <Money aligned micros={cost.storageMicros} />
              </Fact>
              <Fact label="Traffic">
                <Money aligned micros={cost.trafficMicros} />
              </Fact>
              {Number(cost.writtenOffMicros) > 0 && (
                <Fact label="Written off, never charged">
                  <Money aligned micros={cost.writtenOffMicros} />
                </Fact>
              )}
            </Facts>
          </Card>
        </div>
      </div>
    </>
  );
}
