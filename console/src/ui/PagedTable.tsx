import { ChevronLeft, ChevronRight } from "lucide-react";

import type { Pages } from "../api/queries";
import { Button } from "./Button";
import { Loaded } from "./Loaded";
import { Table, type TableProps } from "./Table";

/** One page of a list at a time, so that its length never matters. */
export function PagedTable<Row>({ pages, ...table }: { pages: Pages<Row> } & Omit<TableProps<Row>, "rows">) {
  const { query, number, previous, next } = pages;
  return (
    <>
      <Loaded query={query}>{(page) => <Table {...table} rows={page.data} />}</Loaded>
      {(previous ?? next) && (
        <nav className="card-foot row apart" aria-label={`Pages of ${table.label.toLowerCase()}`}>
          <span className="muted small">Page {number}</span>
          <div className="row">
            <Button icon={ChevronLeft} label="Previous page" aria-disabled={!previous} onClick={previous} />
            <Button icon={ChevronRight} label="Next page" aria-disabled={!next} onClick={next} />
          </div>
        </nav>
      )}
    </>
  );
}
