import { Download, File, FileSymlink, Folder, FolderOpen, RefreshCw, Trash2 } from "lucide-react";
import { Fragment, useState } from "react";
import { Link, useLocation } from "wouter";

import { addressOf, read, send, withQuery } from "../../api/client";
import { useRead } from "../../api/queries";
import type { List, Sandbox } from "../../api/types";
import { bytes, count } from "../../lib/format";
import { useParameter } from "../../lib/hooks";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { ConfirmButton } from "../../ui/Dialog";
import { Empty } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { type Column, NONE, Table } from "../../ui/Table";
import { Ago } from "../../ui/Time";
import { FileViewer } from "./FileViewer";
import { Halted } from "./Halted";
import { Upload } from "./Upload";
import { useSandboxRoutes } from "./routes";

const MOST_ENTRIES = 1000;
const ICONS = { directory: Folder, symlink: FileSymlink, file: File, other: File };

export interface Entry {
  name: string;
  path: string;
  type: keyof typeof ICONS;
  size: number;
  mode: string;
  modifiedAt: string;
  symlinkTarget?: string;
}

export function Files({ sandbox }: { sandbox: Sandbox }) {
  if (sandbox.state !== "running") return <Halted sandbox={sandbox} icon={FolderOpen} purpose="browse its files" />;
  return <Browser sandbox={sandbox} />;
}

function Browser({ sandbox }: { sandbox: Sandbox }) {
  const routes = useSandboxRoutes(sandbox);
  const [page, navigate] = useLocation();
  const [directory] = useParameter("path", "/workspace");
  const [viewed, setViewed] = useState<Entry | null>(null);
  const query = useRead<List<Entry> & { truncated: boolean }>(
    routes("/files/list", { path: directory, limit: MOST_ENTRIES }),
  );
  const pageOf = (path: string) => withQuery(page, { path });

  /** Only a try tells whether a link leads to a directory. */
  const open = (entry: Entry) => {
    if (entry.type === "file") setViewed(entry);
    else {
      read(routes("/files/list", { path: entry.path, limit: 1 })).then(
        () => navigate(pageOf(entry.path)),
        () => setViewed(entry),
      );
    }
  };

  const columns: Column<Entry>[] = [
    {
      title: "Name",
      kind: "fill",
      cell: (entry) => {
        const Icon = ICONS[entry.type];
        return (
          <div className="row single">
            <Icon className="muted" />
            {entry.type === "directory" ? (
              <Link to={pageOf(entry.path)} className="clip cell-title">
                {entry.name}
              </Link>
            ) : entry.type === "other" ? (
              <span className="clip">{entry.name}</span>
            ) : (
              <button type="button" className="text-button clip" onClick={() => open(entry)}>
                {entry.name}
              </button>
            )}
            {entry.symlinkTarget && <span className="clip muted">to {entry.symlinkTarget}</span>}
          </div>
        );
      },
    },
    { title: "Mode", from: "desktop", cell: ({ mode }) => <code className="muted">{mode}</code> },
    { title: "Size", kind: "number", cell: ({ type, size }) => (type === "file" ? bytes(size) : NONE) },
    { title: "Modified", kind: "number", from: "tablet", cell: ({ modifiedAt }) => <Ago at={modifiedAt} /> },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ name, path, type }) => (
        <div className="row end single">
          {type === "file" && (
            <a
              className="button quiet square"
              href={addressOf(routes("/files/content", { path }))}
              download={name}
              aria-label={`Download ${name}`}
              title="Download"
            >
              <Download />
            </a>
          )}
          <ConfirmButton
            variant="quiet"
            icon={Trash2}
            label={`Delete ${name}`}
            question={`Delete ${name}?`}
            consequence={
              type === "directory" ? "The directory and all that it holds are gone for good." : "It is gone for good."
            }
            confirm="Delete"
            action={() => send("POST", routes("/files:remove"), { path, recursive: type === "directory" })}
            done="Deleted"
          />
        </div>
      ),
    },
  ];

  const parts = directory.split("/").filter(Boolean);
  return (
    <Card flush>
      <div className="card-head">
        <nav className="crumbs mono" aria-label="Directory">
          <Link to={pageOf("/")} aria-label="Root directory">
            /
          </Link>
          {parts.map((part, index) => (
            <Fragment key={index}>
              {index > 0 && <span className="muted">/</span>}
              <Link to={pageOf(`/${parts.slice(0, index + 1).join("/")}`)}>{part}</Link>
            </Fragment>
          ))}
        </nav>
        <div className="row">
          <Button icon={RefreshCw} label="Refresh" busy={query.isRefetching} onClick={() => void query.refetch()} />
          <Upload sandbox={sandbox} directory={directory} taken={query.data?.data.map(({ name }) => name) ?? []} />
        </div>
      </div>
      <Loaded query={query}>
        {({ data, truncated }) => (
          <>
            <Table
              label="Files"
              columns={columns}
              rows={data.toSorted(
                (one, other) => Number(other.type === "directory") - Number(one.type === "directory"),
              )}
              rowKey={({ path }) => path}
              empty={<Empty icon={FolderOpen} title="This directory is empty" />}
            />
            {truncated && (
              <p className="card-foot muted small">Only the first {count(MOST_ENTRIES)} entries are shown.</p>
            )}
          </>
        )}
      </Loaded>
      {viewed && <FileViewer sandbox={sandbox} entry={viewed} onClose={() => setViewed(null)} />}
    </Card>
  );
}
