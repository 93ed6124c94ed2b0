import { STEADY, useRead } from "../../api/queries";
import type { Sandbox } from "../../api/types";
import { LoadChart } from "../../charts/LoadChart";
import { bytes, rounded } from "../../lib/format";
import { useChoice } from "../../lib/hooks";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Segments, optionsOf } from "../../ui/Select";
import { useSandboxRoutes } from "./routes";

const RANGES = { "15m": "15m", "1h": "1h", "6h": "6h", "24h": "24h", "7d": "7d", "30d": "30d" };
const HOURS = [0.25, 1, 6, 24, 168];

interface Point {
  at: string;
  cpuPercent: number | null;
  cpuPeakPercent: number | null;
  memoryBytes: number;
  memoryPeakBytes: number;
}

interface Metrics {
  since: string;
  until: string;
  stepSeconds: number;
  memoryLimitBytes: number;
  latest: Point | null;
  points: Point[];
}

/** The shortest range that reaches back to when it was last active. */
function rangeFor({ state, lastActiveAt }: Sandbox): keyof typeof RANGES {
  const hours = state === "running" ? 0 : (Date.now() - Date.parse(lastActiveAt)) / 3_600_000;
  return optionsOf(RANGES)[HOURS.findIndex((span) => hours < span)]?.[0] ?? "30d";
}

const LEAST_SPAN = 120_000;

/** The part of the range in which the sandbox existed, so that a short life is more than a sliver. */
function axisOf({ createdAt, deletedAt }: Sandbox, metrics: Metrics) {
  const step = metrics.stepSeconds * 1000;
  const [first, last] = [Date.parse(metrics.since), Date.parse(metrics.until)];
  const until = deletedAt ? Math.min(last, Date.parse(deletedAt) + step) : last;
  return { step, until, since: Math.min(Math.max(first, Date.parse(createdAt) - step), until - LEAST_SPAN) };
}

const percent = (value: number) => `${rounded(value)}%`;

export function Load({ sandbox }: { sandbox: Sandbox }) {
  const [range, setRange] = useChoice("range", RANGES, rangeFor(sandbox));
  const query = useRead<Metrics>(useSandboxRoutes(sandbox)("/metrics", { range }), { every: STEADY, keep: true });
  return (
    <Card
      title="CPU and memory"
      actions={<Segments label="Range" options={optionsOf(RANGES)} value={range} onChange={setRange} />}
    >
      <Loaded query={query}>
        {(metrics) => {
          const { memoryLimitBytes, latest, points } = metrics;
          const axis = axisOf(sandbox, metrics);
          const readings = (mean: keyof Omit<Point, "at">, peak: keyof Omit<Point, "at">) =>
            points.map((point) => ({ at: Date.parse(point.at), mean: point[mean], peak: point[peak] }));
          return (
            <>
              <figure className="load">
                <figcaption>
                  <span className="muted">CPU</span> {latest?.cpuPercent != null && percent(latest.cpuPercent)}
                </figcaption>
                <LoadChart
                  {...axis}
                  label="CPU"
                  color="series-1"
                  readings={readings("cpuPercent", "cpuPeakPercent")}
                  limit={100}
                  format={percent}
                />
              </figure>
              <figure className="load">
                <figcaption>
                  <span className="muted">Memory</span> {latest && bytes(latest.memoryBytes)}
                </figcaption>
                <LoadChart
                  {...axis}
                  label="Memory"
                  color="series-2"
                  readings={readings("memoryBytes", "memoryPeakBytes")}
                  limit={memoryLimitBytes}
                  format={bytes}
                />
              </figure>
              {points.length === 0 && (
                <p className="muted small">No samples in this range. A running sandbox is sampled every 5 seconds.</p>
              )}
            </>
          );
        }}
      </Loaded>
    </Card>
  );
}
