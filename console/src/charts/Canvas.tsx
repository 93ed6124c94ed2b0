import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  type ChartConfiguration,
  Filler,
  LineController,
  LineElement,
  LinearScale,
  PointElement,
  Tooltip,
} from "chart.js";
import { useEffect, useRef } from "react";

import { useStore } from "../lib/store";
import { colorOf, isDark } from "../lib/theme";

Chart.register(
  BarController,
  BarElement,
  CategoryScale,
  Filler,
  LineController,
  LineElement,
  LinearScale,
  PointElement,
  Tooltip,
);
Chart.defaults.font.family = "Inter, system-ui, sans-serif";
Chart.defaults.font.size = 11;
Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;

/** The look that all charts share, in the present theme. */
export function look() {
  const [muted, line] = [colorOf("muted"), colorOf("line")];
  return {
    x: { grid: { display: false }, border: { color: line } },
    y: { beginAtZero: true, grid: { color: line, drawTicks: false }, border: { display: false } },
    xTicks: { color: muted, maxRotation: 0, autoSkipPadding: 28 },
    yTicks: { color: muted, maxTicksLimit: 5, padding: 8 },
    tooltip: {
      backgroundColor: colorOf("surface"),
      borderColor: colorOf("line-strong"),
      borderWidth: 1,
      titleColor: colorOf("text"),
      bodyColor: muted,
      footerColor: colorOf("text"),
      bodyFont: { size: 12 },
      bodySpacing: 4,
      padding: 10,
      boxWidth: 8,
      boxHeight: 8,
      boxPadding: 4,
      multiKeyBackground: "transparent",
    },
  };
}

interface Props {
  /** What a person who cannot see it is told. */
  label: string;
  /** Called again when the theme changes. */
  configure: () => ChartConfiguration<"bar"> | ChartConfiguration<"line">;
}

export function Canvas({ label, configure }: Props) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const chart = useRef<Chart>(null);
  const dark = useStore(isDark);

  useEffect(() => {
    const configuration = configure() as ChartConfiguration;
    if (chart.current) {
      chart.current.data = configuration.data;
      chart.current.options = configuration.options ?? {};
      chart.current.update();
    } else if (canvas.current) {
      chart.current = new Chart(canvas.current, configuration);
      void document.fonts.ready.then(() => chart.current?.update());
    }
  }, [configure, dark]);

  useEffect(
    () => () => {
      chart.current?.destroy();
      chart.current = null;
    },
    [],
  );

  return (
    <div className="chart">
      <canvas ref={canvas} role="img" aria-label={label} />
    </div>
  );
}
