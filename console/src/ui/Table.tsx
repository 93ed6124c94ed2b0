import type { ReactNode } from "react";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ReactNode;
  /** The `fill` columns share the spare width. The title of `actions` is only read aloud. */
  kind?: "text" | "fill" | "number" | "actions";
  /** The smallest screen that has room for it. */
  from?: "tablet" | "desktop";
}

export interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  rowKey: (row: Row) => string;
  /** Stands in for a table with no rows. */
  empty?: ReactNode;
}

export function Table<Row>({ label, columns, rows, rowKey, empty }: TableProps<Row>) {
  if (rows.length === 0) return empty;
  const width = `${(columns.length > 5 ? 42 : 56) / columns.filter(({ kind }) => kind === "fill").length}%`;
  return (
    <div className="table-frame">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, kind = "text", from }) => (
              <th key={title} className={`column-${kind}`} data-from={from} style={kind === "fill" ? { width } : {}}>
                {kind === "actions" ? <span className="unseen">{title}</span> : title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={rowKey(row)}>
              {columns.map(({ title, cell, kind = "text", from }) => (
                <td key={title} className={`column-${kind}`} data-from={from}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export const byId = (row: { id: string }): string => row.id;

export const NONE = <span className="muted">–</span>;
