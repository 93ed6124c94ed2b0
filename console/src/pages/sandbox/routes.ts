import { type Routes, useRoutes } from "../../api/account";
import { send } from "../../api/client";
import type { Sandbox } from "../../api/types";

/** The sandbox's routes of the public API. The server lets no plain GET of a person's wake it. */
export function useSandboxRoutes({ id }: Sandbox): Routes {
  return useRoutes(`/v1/sandboxes/${id}`);
}

/** What makes a halted sandbox run, and the word for that. Null if it is not halted. */
export function useRousing(sandbox: Sandbox): { verb: string; rouse: () => Promise<unknown> } | null {
  const routes = useSandboxRoutes(sandbox);
  if (sandbox.state === "paused") return { verb: "Wake", rouse: () => send("POST", routes(":wake")) };
  if (sandbox.state === "stopped") return { verb: "Restart", rouse: () => send("POST", routes(":restart")) };
  return null;
}
