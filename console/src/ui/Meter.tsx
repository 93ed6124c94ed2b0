import { type Micros, dollars, share } from "../lib/money";
import { Money } from "./Money";

export const NEARLY_FULL = 0.8;
export const FULL = 0.98;

/** A bar filled to `value`, from 0 to 1. One that shows a `limit` changes colour as it fills. */
export function Meter({ value, label, limit }: { value: number; label: string; limit?: boolean }) {
  const percent = Math.min(100, value * 100);
  const tone = !limit || value < NEARLY_FULL ? "neutral" : value < FULL ? "warn" : "bad";
  return (
    <div className="meter" data-tone={tone} role="meter" aria-label={label} aria-valuenow={Math.round(percent)}>
      <div style={{ width: `${percent}%` }} />
    </div>
  );
}

export function Spending({ used, limit }: { used: Micros; limit: Micros | null }) {
  return (
    <div className="spending">
      <div className="row apart single">
        <Money micros={used} />
        <span className="muted small">{limit === null ? "no limit" : `of ${dollars(limit)}`}</span>
      </div>
      {limit !== null && <Meter limit value={share(used, limit)} label="Share of the limit used" />}
    </div>
  );
}
