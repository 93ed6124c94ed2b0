import { recall, remember } from "../lib/preferences";
import { createStore } from "../lib/store";

/** The half of a session that scripts hold; the other is an HttpOnly cookie. Empty when signed out. */
export const csrfToken = createStore(recall("csrf") ?? "");

export function keepToken(token: string): void {
  remember("csrf", token);
  csrfToken.set(token);
}

// Signing in or out in one tab does so in all of them.
addEventListener("storage", () => csrfToken.set(recall("csrf") ?? ""));
