import { Braces } from "lucide-react";

import { Button } from "../../ui/Button";
import { Code } from "../../ui/Code";
import { CloseRow, Dialog } from "../../ui/Dialog";

export function InspectButton({ title, onClick }: { title: string; onClick: () => void }) {
  return (
    <Button variant="quiet" icon={Braces} label={`Details of ${title}`} aria-haspopup="dialog" onClick={onClick} />
  );
}

/** A record whole, as the API gives it. It belongs to the page, since its row may scroll out of a live list. */
export function Inspector({ title, record, onClose }: { title: string; record: object; onClose: () => void }) {
  return (
    <Dialog wide title={title} onClose={onClose}>
      <Code wrapped label="Record" text={JSON.stringify(record, null, 2)} />
      <CloseRow onClose={onClose} />
    </Dialog>
  );
}
