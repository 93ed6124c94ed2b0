//! Copying a single machine's database into a cluster's.

use crate::sql::{Result, Value};
use crate::{Tx, values};

const ROWS_AT_ONCE: usize = 1_000;

/// Copies every row of an SQLite database into an unused PostgreSQL one of the same format, and counts them.
pub fn copy_rows(from: &Tx<'_>, to: &Tx<'_>) -> Result<u64> {
    // In the order of their making, which puts a table after those that it refers to.
    let tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'
                  AND name <> 'migrations' ORDER BY rowid";
    from.all(tables, &[], |row| row.get::<String>(0))?.iter().map(|table| copy_table(from, to, table)).sum()
}

fn copy_table(from: &Tx<'_>, to: &Tx<'_>, table: &str) -> Result<u64> {
    let columns: Vec<String> =
        from.all("SELECT name FROM pragma_table_info($1)", values![table], |row| row.get(0))?;
    let (names, places) =
        (columns.join(", "), Vec::from_iter((1..=columns.len()).map(|at| format!("${at}"))));
    let select =
        format!("SELECT rowid, {names} FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT {ROWS_AT_ONCE}");
    let insert =
        format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE VALUES ({})", places.join(", "));
    // A migration may have put a row there.
    to.execute(&format!("DELETE FROM {table}"), &[])?;
    let (mut after, mut count) = (Value::Integer(i64::MIN), 0);
    loop {
        let rows = from.0.query(&select, &[after.clone()])?;
        for row in &rows {
            to.execute(&insert, &row.0[1..])?;
        }
        count += rows.len() as u64;
        match rows.last() {
            Some(last) => after = last.0[0].clone(),
            None => break,
        }
    }
    // Cursors that callers hold must stay behind every new row.
    let last = from
        .first("SELECT seq FROM sqlite_sequence WHERE name = $1", values![table], |row| row.get::<i64>(0))?;
    if let Some(last) = last.filter(|last| *last > 0) {
        to.execute("SELECT setval(pg_get_serial_sequence($1, 'seq'), $2)", values![table, last])?;
    }
    Ok(count)
}
