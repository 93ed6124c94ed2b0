import { type Micros, splitAmount } from "../lib/money";

/** Never rounded: what follows the cents is only fainter. `aligned` keeps all six decimals, for a column. */
export function Money({ micros, aligned }: { micros: Micros; aligned?: boolean }) {
  const [cents, rest] = splitAmount(micros);
  return (
    <span className="money">
      {cents}
      <span>{aligned ? rest : rest.replace(/0+$/, "")}</span>
    </span>
  );
}
