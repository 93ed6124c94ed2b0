export const MIB = 1 << 20;

export function count(value: number): string {
  return value.toLocaleString("en-US");
}

export function plural(value: number, one: string, many = `${one}s`): string {
  return `${count(value)} ${value === 1 ? one : many}`;
}

export function rounded(value: number, decimals = 1): string {
  return value.toLocaleString("en-US", { maximumFractionDigits: decimals });
}

export function bytes(value: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${rounded(value / 1024 ** power)} ${units[power] ?? ""}`;
}

export function mebibytes(value: number): string {
  return bytes(value * MIB);
}

/** In its two largest units: `340 ms`, `2.5 s`, `3 min 20 s`, `2 d 4 h`. */
export function duration(milliseconds: number): string {
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (milliseconds < 59_950) return `${rounded(milliseconds / 1000)} s`;
  const seconds = Math.round(milliseconds / 1000);
  const both = (large: number, largeUnit: string, small: number, smallUnit: string) => {
    const rest = Math.floor((seconds % large) / small);
    return `${count(Math.floor(seconds / large))} ${largeUnit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
  };
  if (seconds < 3600) return both(60, "min", 1, "s");
  return seconds < 86_400 ? both(3600, "h", 60, "min") : both(86_400, "d", 3600, "h");
}

export function seconds(value: number): string {
  return duration(value * 1000);
}

export function relative(at: number, now: number): string {
  const minutes = Math.floor(Math.abs(now - at) / 60_000);
  if (minutes < 1) return at > now + 5000 ? "within a minute" : "just now";
  const hours = Math.floor(minutes / 60);
  const span = hours < 1 ? `${minutes} min` : hours < 48 ? `${hours} h` : `${Math.floor(hours / 24)} d`;
  return at > now ? `in ${span}` : `${span} ago`;
}

const MOMENT = new Intl.DateTimeFormat("en-US", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});
const CLOCK = new Intl.DateTimeFormat("en-US", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric" });
const UTC_DAY = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });

export const moment = (at: string | number): string => MOMENT.format(new Date(at));
export const clock = (at: string | number): string => CLOCK.format(new Date(at));
export const day = (at: string | number): string => DAY.format(new Date(at));
export const utcDay = (at: string | number): string => UTC_DAY.format(new Date(at));

/** `start_failed` becomes `Start failed`. */
export function sentence(word: string): string {
  return word.charAt(0).toUpperCase() + word.slice(1).replace(/[_-]/g, " ");
}

export function shortId(id: string): string {
  return id.slice(0, 8);
}

/** The entries of a list that was typed with commas, spaces or new lines between them. */
export function entries(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** `name=value` as a pair. The value may hold further equals signs. */
export function pair(text: string): [string, string] {
  const [name = "", ...value] = text.split("=");
  return [name.trim(), value.join("=").trim()];
}

export function pairs(lines: string): Record<string, string> {
  const filled = lines.split("\n").filter((line) => line.trim());
  return Object.fromEntries(filled.map(pair));
}

export function pairLines(record: Record<string, string>): string {
  return Object.entries(record)
    .map(([name, value]) => `${name}=${value}`)
    .join("\n");
}
