import { Upload as UploadIcon } from "lucide-react";
import { useId, useState } from "react";

import { request } from "../../api/client";
import type { Sandbox } from "../../api/types";
import { MIB } from "../../lib/format";
import { DialogButton, FormDialog } from "../../ui/Dialog";
import { Notice } from "../../ui/Notice";
import { useSandboxRoutes } from "./routes";

interface Props {
  sandbox: Sandbox;
  directory: string;
  /** The names that the directory has already. */
  taken: string[];
}

export function Upload(props: Props) {
  return (
    <DialogButton icon={UploadIcon} dialog={(close) => <UploadDialog {...props} onClose={close} />}>
      Upload
    </DialogButton>
  );
}

function UploadDialog({ sandbox, directory, taken, onClose }: Props & { onClose: () => void }) {
  const routes = useSandboxRoutes(sandbox);
  const [file, setFile] = useState<File>();
  const id = useId();

  async function upload() {
    if (!file) throw new Error("Choose a file.");
    if (file.size > MIB) throw new Error("The console uploads files of up to 1 MiB. Use `stint cp` for a larger one.");
    const path = `${directory.replace(/\/$/, "")}/${file.name}`;
    await request(routes("/files/content", { path }), {
      method: "PUT",
      body: file,
      headers: { "Content-Type": "application/octet-stream" },
    });
  }

  return (
    <FormDialog title={`Upload to ${directory}`} submit="Upload" action={upload} done="File uploaded" onClose={onClose}>
      <div className="field">
        <label className="field-label" htmlFor={id}>
          A file of up to 1 MiB
        </label>
        <input id={id} type="file" required onChange={(event) => setFile(event.target.files?.[0])} />
      </div>
      {file && taken.includes(file.name) && <Notice tone="warn" title={`This replaces ${file.name}.`} />}
    </FormDialog>
  );
}
