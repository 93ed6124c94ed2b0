import { Check, Copy } from "lucide-react";
import { useRef, useState } from "react";

import { Button } from "./Button";

/** Text to copy. `wrapped` is for what is read rather than run. */
export function Code({ text, label = "Code", wrapped }: { text: string; label?: string; wrapped?: boolean }) {
  const shown = useRef<HTMLPreElement>(null);
  const [copied, setCopied] = useState(false);

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
      setTimeout(() => setCopied(false), 1500);
    } catch {
      // A page served over plain HTTP has no clipboard, so the person gets the text selected.
      if (shown.current) getSelection()?.selectAllChildren(shown.current);
    }
  }

  return (
    <div className={wrapped ? "code wrapped" : "code"} role="group" aria-label={label}>
      <pre ref={shown}>{text}</pre>
      <Button
        variant="quiet"
        icon={copied ? Check : Copy}
        label={copied ? "Copied" : "Copy"}
        onClick={() => void copy()}
      />
    </div>
  );
}
