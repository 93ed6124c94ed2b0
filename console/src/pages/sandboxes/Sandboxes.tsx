import { Box, Plus, Search } from "lucide-react";
import { useEffect, useRef } from "react";

import { useRoutes } from "../../api/account";
import { read, withQuery } from "../../api/client";
import { LIVE, type ReadPage, usePages } from "../../api/queries";
import type { Counts, Page as PageOf, Sandbox } from "../../api/types";
import { count, pair } from "../../lib/format";
import { useChoice, useParameter, useSettled } from "../../lib/hooks";
import { LinkButton } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Empty, NoMatch } from "../../ui/Empty";
import { Page } from "../../ui/Page";
import { PagedTable } from "../../ui/PagedTable";
import { Select, optionsOf } from "../../ui/Select";
import { byId } from "../../ui/Table";
import { KeyFilter } from "../shared/KeyChoice";
import { FIRST_SANDBOX } from "../shared/snippets";
import { LIST_COLUMNS } from "./columns";

const PAGE_ROWS = 50;
const MOST_SEARCHES = 30;

const SHOWS = {
  live: "Live",
  running: "Running",
  paused: "Paused",
  stopped: "Stopped",
  ended: "Ended",
  all: "Live and ended",
};

type SandboxPage = PageOf<Sandbox> & { counts: Counts };

/** The server searches only so many ended sandboxes at a time, so one page may take several requests. */
const readPage: ReadPage<SandboxPage> = async (path, first, signal) => {
  const data: Sandbox[] = [];
  for (let cursor = first, searches = 1; ; searches++) {
    const page: SandboxPage = await read(withQuery(path, { cursor, limit: PAGE_ROWS - data.length }), signal);
    data.push(...page.data);
    if (!page.nextCursor || data.length === PAGE_ROWS || searches === MOST_SEARCHES) return { ...page, data };
    cursor = page.nextCursor;
  }
};

export function Sandboxes() {
  const [show, setShow] = useChoice("show", SHOWS, "live");
  const [text, setText] = useParameter("q");
  const [key, setKey] = useParameter("key");
  const [label, setLabel] = useParameter("label");
  const filters = { q: useSettled(text).trim(), key, label: labelFilter(useSettled(label)) };
  const isFiltered = Object.values(filters).some(Boolean);
  // A search of all history is too much work to repeat unasked.
  const every = isFiltered && (show === "ended" || show === "all") ? undefined : LIVE;
  const pages = usePages<Sandbox, SandboxPage>(useRoutes()("/sandboxes", { show, ...filters }), { every, readPage });
  const counts = pages.query.data?.counts;

  return (
    <Page
      title="Sandboxes"
      about={
        counts
          ? `${count(counts.running)} running · ${count(counts.paused)} paused · ${count(counts.stopped)} stopped`
          : "\u00a0"
      }
      actions={
        <LinkButton to="/sandboxes/new" variant="primary" icon={Plus}>
          New sandbox
        </LinkButton>
      }
    >
      <div className="toolbar" role="search">
        <SearchBox value={text} onChange={setText} />
        <input
          className="input"
          aria-label="Label"
          placeholder="Label, as task=42"
          autoCapitalize="off"
          value={label}
          onChange={(event) => setLabel(event.target.value)}
        />
        <KeyFilter value={key} onChange={setKey} />
        <Select aria-label="State" options={optionsOf(SHOWS)} value={show} onChange={setShow} />
      </div>
      <Card flush>
        <PagedTable
          label="Sandboxes"
          pages={pages}
          columns={LIST_COLUMNS}
          rowKey={byId}
          empty={
            isFiltered || show !== "live" ? (
              <NoMatch action={<LinkButton to="/sandboxes">Clear filters</LinkButton>} />
            ) : (
              <Empty icon={Box} title="No live sandboxes" code={FIRST_SANDBOX}>
                Create one here, or from a program that has a key.
              </Empty>
            )
          }
        />
      </Card>
    </Page>
  );
}

/** A label filters nothing until its equals sign is typed. */
function labelFilter(text: string): string {
  return text.includes("=") ? pair(text).join(":") : "";
}

function SearchBox({ value, onChange }: { value: string; onChange: (value: string) => void }) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const focusOnSlash = (event: KeyboardEvent) => {
      if (event.key !== "/" || document.activeElement?.matches("input, select, textarea")) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", focusOnSlash);
    return () => removeEventListener("keydown", focusOnSlash);
  }, []);
  return (
    <div className="search">
      <Search />
      <input
        ref={input}
        className="input"
        type="search"
        aria-label="Search"
        aria-keyshortcuts="/"
        placeholder="Search by name or id"
        value={value}
        onChange={(event) => onChange(event.target.value)}
      />
    </div>
  );
}
