import { LoaderCircle, type LucideIcon } from "lucide-react";
import type { ComponentProps, ReactNode } from "react";
import { Link } from "wouter";

export type Variant = "plain" | "primary" | "danger" | "destructive" | "quiet";

export interface ButtonProps extends ComponentProps<"button"> {
  variant?: Variant;
  icon?: LucideIcon;
  /** Ignores presses. Unlike a disabled button, it keeps the focus. */
  busy?: boolean;
  /** The name of a button that shows only its icon. */
  label?: string;
}

export function Button({ variant = "plain", icon: Icon, busy, label, children, onClick, ...rest }: ButtonProps) {
  return (
    <button
      type="button"
      className={`button ${variant} ${children ? "" : "square"}`}
      aria-label={label}
      title={label}
      aria-disabled={busy}
      onClick={busy ? (event) => event.preventDefault() : onClick}
      {...rest}
    >
      {busy ? <LoaderCircle className="spin" /> : Icon && <Icon />}
      {children}
    </button>
  );
}

interface LinkButtonProps {
  to: string;
  variant?: Variant;
  icon?: LucideIcon;
  children: ReactNode;
}

export function LinkButton({ to, variant = "plain", icon: Icon, children }: LinkButtonProps) {
  return (
    <Link to={to} className={`button ${variant}`}>
      {Icon && <Icon />}
      {children}
    </Link>
  );
}
