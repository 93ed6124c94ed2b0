import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";
import { createPortal } from "react-dom";

import { useAction } from "../api/queries";
import { Button, type ButtonProps } from "./Button";
import { Problem } from "./Notice";

interface DialogProps {
  title: string;
  wide?: boolean;
  onClose: () => void;
  children: ReactNode;
}

/** Open for as long as it is mounted. The browser keeps the focus inside, and gives it back on closing. */
export function Dialog({ title, wide, onClose, children }: DialogProps) {
  const element = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, []);
  return createPortal(
    <dialog ref={element} className={wide ? "wide" : undefined} aria-labelledby={id} onClose={onClose}>
      <div className="dialog-content stack">
        <h2 id={id}>{title}</h2>
        {children}
      </div>
    </dialog>,
    document.body,
  );
}

interface FormDialogProps<T> extends DialogProps {
  submit: string;
  destructive?: boolean;
  action: () => Promise<T>;
  /** Announced on success. */
  done?: string;
  /** Takes the place of closing. */
  onDone?: (result: T) => void;
}

/** Stays open with the server's reason if the action is refused. */
export function FormDialog<T>({ submit, destructive, action, done, onDone, children, ...dialog }: FormDialogProps<T>) {
  const sending = useAction(action, { done, onDone: onDone ?? dialog.onClose, inline: true });
  return (
    <Dialog {...dialog}>
      <form className="stack" onSubmit={sending.submit}>
        {children}
        <Problem error={sending.error} />
        <div className="row end">
          <Button onClick={dialog.onClose}>Cancel</Button>
          <Button type="submit" variant={destructive ? "destructive" : "primary"} busy={sending.busy}>
            {submit}
          </Button>
        </div>
      </form>
    </Dialog>
  );
}

/** A button, and the dialog that it opens. */
export function DialogButton({ dialog, ...button }: ButtonProps & { dialog: (close: () => void) => ReactNode }) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <Button {...button} aria-haspopup="dialog" onClick={() => setOpen(true)} />
      {open && dialog(() => setOpen(false))}
    </>
  );
}

interface ConfirmProps extends ButtonProps {
  question: string;
  consequence: ReactNode;
  confirm: string;
  action: () => Promise<unknown>;
  done: string;
}

/** For what cannot be undone. The focus starts on Cancel. */
export function ConfirmButton({ question, consequence, confirm, action, done, ...button }: ConfirmProps) {
  return (
    <DialogButton
      {...button}
      dialog={(close) => (
        <FormDialog destructive title={question} submit={confirm} action={action} done={done} onClose={close}>
          <p className="muted">{consequence}</p>
        </FormDialog>
      )}
    />
  );
}

export function CloseRow({ onClose, children }: { onClose: () => void; children?: ReactNode }) {
  return (
    <div className="row end">
      {children}
      <Button variant="primary" onClick={onClose}>
        Done
      </Button>
    </div>
  );
}
