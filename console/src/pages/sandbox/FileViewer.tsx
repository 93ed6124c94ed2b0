import { useQuery } from "@tanstack/react-query";
import { Download } from "lucide-react";

import { addressOf, request } from "../../api/client";
import type { Sandbox } from "../../api/types";
import { MIB, bytes } from "../../lib/format";
import { Code } from "../../ui/Code";
import { CloseRow, Dialog } from "../../ui/Dialog";
import { Loaded } from "../../ui/Loaded";
import type { Entry } from "./Files";
import { useSandboxRoutes } from "./routes";

const TEXT_BYTES = MIB / 4;
const IMAGE_BYTES = 8 * MIB;
/** No SVG, which can hold a script. It is shown as the text that it is. */
const IMAGE = /\.(png|jpe?g|gif|webp)$/i;

type Content = { image: string } | { text: string; isCut: boolean } | { binary: true };

/** A file's stated size is the guest's word, so the reading itself is bounded. */
async function beginning(response: Response, most: number): Promise<Blob> {
  const reader = response.body?.getReader();
  const chunks: BlobPart[] = [];
  for (let size = 0; reader && size <= most; ) {
    const { value } = await reader.read();
    if (!value) break;
    chunks.push(value);
    size += value.length;
  }
  await reader?.cancel();
  return new Blob(chunks);
}

function asDataUrl(blob: Blob): Promise<string> {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.readAsDataURL(blob);
  });
}

async function load(path: string, name: string, signal: AbortSignal): Promise<Content> {
  const isImage = IMAGE.test(name);
  const blob = await beginning(await request(path, { signal }), isImage ? IMAGE_BYTES : TEXT_BYTES);
  if (isImage) return blob.size > IMAGE_BYTES ? { binary: true } : { image: await asDataUrl(blob) };
  const text = await blob.slice(0, TEXT_BYTES).text();
  return text.includes("\0") ? { binary: true } : { text, isCut: blob.size > TEXT_BYTES };
}

export function FileViewer({ sandbox, entry, onClose }: { sandbox: Sandbox; entry: Entry; onClose: () => void }) {
  const path = useSandboxRoutes(sandbox)("/files/content", { path: entry.path });
  const query = useQuery({ queryKey: [path], queryFn: ({ signal }) => load(path, entry.name, signal), gcTime: 0 });
  return (
    <Dialog wide title={entry.name} onClose={onClose}>
      <Loaded query={query}>
        {(content) =>
          "image" in content ? (
            <img className="picture" src={content.image} alt={entry.name} />
          ) : "text" in content ? (
            <>
              {content.text ? (
                <Code label="Contents" text={content.text} />
              ) : (
                <p className="muted">This file is empty.</p>
              )}
              {content.isCut && <p className="muted small">Only the first {bytes(TEXT_BYTES)} are shown.</p>}
            </>
          ) : (
            <p className="muted">This file cannot be shown here. Download it instead.</p>
          )
        }
      </Loaded>
      <CloseRow onClose={onClose}>
        <a className="button" href={addressOf(path)} download={entry.name}>
          <Download />
          Download
        </a>
      </CloseRow>
    </Dialog>
  );
}
