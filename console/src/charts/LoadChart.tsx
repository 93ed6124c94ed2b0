import type { ChartConfiguration } from "chart.js";

import { clock, day, moment } from "../lib/format";
import { colorOf } from "../lib/theme";
import { Canvas, look } from "./Canvas";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TICK_GAPS = [1, 2, 5, 15, 30, 120, 360, 720, 2880, 10_080].map((minutes) => minutes * MINUTE);

export interface Reading {
  at: number;
  mean: number | null;
  peak: number | null;
}

interface Props {
  label: string;
  color: string;
  readings: Reading[];
  since: number;
  until: number;
  /** The time between readings. A longer gap is left blank, since the sandbox was not running. */
  step: number;
  limit: number;
  format: (value: number) => string;
}

/** Round times of the local clock, five at most. */
function ticksBetween(since: number, until: number): { value: number }[] {
  const gap = TICK_GAPS.find((gap) => (until - since) / gap <= 5) ?? DAY;
  const offset = new Date(since).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((since - offset) / gap) * gap + offset;
  return Array.from({ length: Math.floor((until - first) / gap) + 1 }, (_, index) => ({ value: first + index * gap }));
}

export function LoadChart({ label, color, readings, since, until, step, limit, format }: Props) {
  const configure = (): ChartConfiguration<"line"> => {
    const { x, y, xTicks, yTicks, tooltip } = look();
    const stroke = colorOf(color);
    const faded = (opacity: number) => stroke.replace(")", `, ${opacity})`);
    const line = (field: "mean" | "peak") => ({
      data: readings.map((reading) => ({ x: reading.at, y: reading[field] ?? NaN })),
      spanGaps: step * 2.5,
      pointRadius: readings.length < 3 ? 2 : 0,
      pointBackgroundColor: stroke,
    });
    return {
      type: "line",
      data: {
        datasets: [
          {
            ...line("mean"),
            label: "Average",
            borderColor: stroke,
            borderWidth: 1.5,
            fill: true,
            backgroundColor: faded(0.14),
          },
          { ...line("peak"), label: "Peak", borderColor: faded(0.45), borderWidth: 1, borderDash: [3, 3] },
        ],
      },
      options: {
        interaction: { mode: "index", intersect: false },
        scales: {
          x: {
            ...x,
            type: "linear",
            min: since,
            max: until,
            afterBuildTicks: (axis) => (axis.ticks = ticksBetween(since, until)),
            ticks: { ...xTicks, callback: (at) => (until - since > 2 * DAY ? day(at) : clock(at)) },
          },
          y: {
            ...y,
            max: limit,
            // The same for every chart, so that their times line up.
            afterFit: (axis) => (axis.width = 64),
            ticks: { ...yTicks, stepSize: limit / 4, callback: (value) => format(Number(value)) },
          },
        },
        plugins: {
          tooltip: {
            ...tooltip,
            displayColors: false,
            callbacks: {
              title: ([item]) => moment(item?.parsed.x ?? since),
              label: ({ dataset, parsed }) => `${dataset.label ?? ""}  ${format(Number(parsed.y))}`,
            },
          },
        },
      },
    };
  };
  const peak = Math.max(0, ...readings.map((reading) => reading.peak ?? 0));
  return <Canvas label={`${label} over time, with a peak of ${format(peak)}`} configure={configure} />;
}
