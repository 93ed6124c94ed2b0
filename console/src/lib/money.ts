/** Microdollars. The server sends totals as decimal strings, which may be too large for a number. */
export type Micros = string | number | bigint;

const PER_DOLLAR = 1_000_000n;

/** An amount as far as its cents, and the four digits that follow. */
export function splitAmount(amount: Micros): [cents: string, rest: string] {
  const micros = BigInt(amount);
  const size = micros < 0n ? -micros : micros;
  const decimals = String(size % PER_DOLLAR).padStart(6, "0");
  const whole = (size / PER_DOLLAR).toLocaleString("en-US");
  return [`${micros < 0n ? "−" : ""}$${whole}.${decimals.slice(0, 2)}`, decimals.slice(2)];
}

/** Exact, and as short as it can be: `$5.00`, `$0.03125`. */
export function dollars(amount: Micros): string {
  const [cents, rest] = splitAmount(amount);
  return cents + rest.replace(/0+$/, "");
}

/** As a person would type it. */
export function plainDollars(amount: Micros): string {
  return dollars(amount).replace(/[$,]/g, "");
}

export const DOLLARS_PATTERN = String.raw`\s*\$?(\d{1,9}(\.\d{0,6})?|\.\d{1,6})\s*`;

/** Null unless the text is an amount. The pattern keeps it small enough to be exact as a number. */
export function parseDollars(text: string): number | null {
  if (!new RegExp(`^${DOLLARS_PATTERN}$`).test(text)) return null;
  const [whole = "", decimals = ""] = text.trim().replace("$", "").split(".");
  return Number(whole + decimals.padEnd(6, "0"));
}

export function sum(amounts: Micros[]): bigint {
  return amounts.reduce<bigint>((total, amount) => total + BigInt(amount), 0n);
}

/** For drawing only. Anything fills a whole of zero. */
export function share(part: Micros, whole: Micros): number {
  return Number(whole) > 0 ? Number(part) / Number(whole) : 1;
}
