import { X } from "lucide-react";

import { Refusal } from "../api/client";
import { createStore, useStore } from "../lib/store";
import { Button } from "./Button";
import { Notice, Prose } from "./Notice";

interface Toast {
  id: number;
  tone: "good" | "bad";
  title: string;
  hint?: string;
}

const MOST_SHOWN = 3;
const SUCCESS_MS = 4000;

const toasts = createStore<Toast[]>([]);
let lastId = 0;

function show(toast: Omit<Toast, "id">): number {
  toasts.set([...toasts.get(), { ...toast, id: ++lastId }].slice(-MOST_SHOWN));
  return lastId;
}

function dismiss(id: number): void {
  toasts.set(toasts.get().filter((toast) => toast.id !== id));
}

export function announce(title: string): void {
  const id = show({ tone: "good", title });
  setTimeout(() => dismiss(id), SUCCESS_MS);
}

/** Stays until it is dismissed. */
export function complain(error: Error): void {
  show({ tone: "bad", title: error.message, hint: error instanceof Refusal ? error.hint : undefined });
}

export function Toasts() {
  return (
    <div className="toasts" role="status">
      {useStore(toasts).map(({ id, tone, title, hint }) => (
        <Notice
          key={id}
          tone={tone}
          title={tone === "bad" ? <Prose text={title} /> : title}
          actions={tone === "bad" && <Button variant="quiet" icon={X} label="Dismiss" onClick={() => dismiss(id)} />}
        >
          {hint && <Prose text={hint} />}
        </Notice>
      ))}
    </div>
  );
}
