import { send } from "../api/client";
import { keepToken } from "../api/token";
import type { Session } from "../api/types";
import { createStore } from "../lib/store";
import { complain } from "../ui/Toasts";

type SignedIn = Session & { csrfToken: string };

/** How far a one-time link has come. After a good one, a person with no password is asked for one. */
export const arrival = createStore<"none" | "checking" | "needs-password">("none");

export async function signIn(name: string, password: string): Promise<void> {
  keepToken((await send<SignedIn>("POST", "/session", { name, password })).csrfToken);
}

export async function signOut(): Promise<void> {
  await send("DELETE", "/session");
  keepToken("");
}

async function followLink(): Promise<void> {
  const token = new URLSearchParams(location.hash.slice(1)).get("link");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  arrival.set("checking");
  try {
    const { csrfToken, person } = await send<SignedIn>("POST", "/session/link", { token });
    keepToken(csrfToken);
    arrival.set(person.hasPassword ? "none" : "needs-password");
  } catch (error) {
    complain(error as Error);
    arrival.set("none");
  }
}

/** A link that is pasted into an open console changes only the fragment, and loads no page. */
export function watchForLinks(): void {
  void followLink();
  addEventListener("hashchange", () => void followLink());
}
