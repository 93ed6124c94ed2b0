import { useAction } from "../api/queries";
import { Button, type ButtonProps } from "./Button";

/** Acts at once, so it is for what can be undone. */
export function ActionButton({
  action,
  done,
  ...button
}: ButtonProps & { action: () => Promise<unknown>; done?: string }) {
  const { run, busy } = useAction(action, { done });
  return <Button {...button} busy={busy} onClick={run} />;
}
