import { recall, remember } from "./preferences";
import { createStore } from "./store";

export type Theme = "system" | "light" | "dark";

const system = matchMedia("(prefers-color-scheme: dark)");
const stored = recall("theme");

export const theme = createStore<Theme>(stored === "light" || stored === "dark" ? stored : "system");
export const isDark = createStore(false);

export function chooseTheme(chosen: Theme): void {
  remember("theme", chosen);
  theme.set(chosen);
}

export function followTheme(): void {
  const apply = () => {
    document.documentElement.dataset.theme = theme.get();
    isDark.set(theme.get() === "system" ? system.matches : theme.get() === "dark");
  };
  theme.subscribe(apply);
  system.addEventListener("change", apply);
  apply();
}

/** A colour of tokens.css in the present theme, for a canvas. */
export function colorOf(token: string): string {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${token})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
