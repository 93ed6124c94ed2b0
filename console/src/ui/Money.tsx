import { type Micros, dollars, splitAmount } from "../lib/money";

/**
 * Never rounded: what follows the cents is only fainter, unless it is all there is.
 * `aligned` keeps all six decimals, for a column.
 */
export function Money({ micros, aligned }: { micros: Micros; aligned?: boolean }) {
  const [cents, rest] = splitAmount(micros);
  const digits = aligned ? rest : rest.replace(/0+$/, "");
  return (
    <span className="money">
      {cents}
      {cents === "$0.00" && rest !== "0000" ? digits : <span>{digits}</span>}
    </span>
  );
}

const BRIEF_FROM = 100_000n;

/** For a glance: only whole cents, unless the amount is small. Pointing at it gives all of it. */
export function BriefMoney({ micros }: { micros: Micros }) {
  if (BigInt(micros) < BRIEF_FROM) return <Money micros={micros} />;
  return (
    <span className="money" title={dollars(micros)}>
      {splitAmount(micros)[0]}
    </span>
  );
}
