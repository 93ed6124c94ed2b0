import type { ChartConfiguration } from "chart.js";

import type { Costs } from "../api/types";
import { utcDay } from "../lib/format";
import { dollars, sum } from "../lib/money";
import { colorOf } from "../lib/theme";
import { BriefMoney } from "../ui/Money";
import { Canvas, look } from "./Canvas";

const PRODUCTS: [field: keyof Costs, title: string, color: string][] = [
  ["computeMicros", "Compute", "series-1"],
  ["storageMicros", "Storage", "series-2"],
  ["trafficMicros", "Traffic", "series-3"],
];

type Day = Costs & { day: string };

export function totalOf(costs: Costs): bigint {
  return sum(PRODUCTS.map(([field]) => costs[field]));
}

export function SpendLegend({ days }: { days: Day[] }) {
  return (
    <ul className="legend">
      {PRODUCTS.map(([field, title, color]) => (
        <li key={field}>
          <i style={{ background: `var(--${color})` }} />
          <span className="muted">{title}</span>
          <BriefMoney micros={sum(days.map((day) => day[field]))} />
        </li>
      ))}
    </ul>
  );
}

export function SpendChart({ days }: { days: Day[] }) {
  const configure = (): ChartConfiguration<"bar"> => {
    const { x, y, xTicks, yTicks, tooltip } = look();
    return {
      type: "bar",
      data: {
        labels: days.map(({ day }) => utcDay(day)),
        datasets: PRODUCTS.map(([field, label, color]) => ({
          label,
          data: days.map((day) => Number(day[field])),
          backgroundColor: colorOf(color),
          borderRadius: 3,
          maxBarThickness: 48,
        })),
      },
      options: {
        interaction: { mode: "index", intersect: false },
        scales: {
          x: { ...x, stacked: true, ticks: xTicks },
          y: { ...y, stacked: true, ticks: { ...yTicks, precision: 0, callback: (micros) => dollars(micros) } },
        },
        plugins: {
          tooltip: {
            ...tooltip,
            callbacks: {
              label: ({ dataset, raw }) => `${dataset.label ?? ""}  ${dollars(raw as number)}`,
              footer: (items) => `Total  ${dollars(sum(items.map(({ raw }) => raw as number)))}`,
            },
          },
        },
      },
    };
  };
  const label = `Spend on each of ${days.length} days. The usage page has these figures as a table.`;
  return <Canvas label={label} configure={configure} />;
}
