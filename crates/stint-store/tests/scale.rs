//! The work behind the console's list and overview does not grow with the history. It is counted in steps
//! of SQLite's virtual machine, which no other load on the host changes.

use std::cell::Cell;

use rusqlite::StatementStatus;
use stint_core::key::Key;
use stint_core::lifecycle::Blueprint;
use stint_core::policy::Policy;
use stint_core::price::RateCard;
use stint_core::sandbox::Sandbox;
use stint_core::settings::{Settings, SizeRequest};
use stint_core::{AccountId, KeyId, Timestamp};
use stint_store::sql::{Connection, Result, Row, Value, record};
use stint_store::{Dialect, Filter, Grouping, LogFilter, Search, Show, Tx, UsageScope, migrate, values};
use uuid::Uuid;

const ACCOUNT: AccountId = AccountId(Uuid::from_u128(1));
const KEY: KeyId = KeyId(Uuid::from_u128(2));
const DAY: Timestamp = Timestamp(20_000 * 86_400_000);
const LIVE: u32 = 1_000;

struct Counting {
    database: rusqlite::Connection,
    steps: Cell<i64>,
}

impl Connection for Counting {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let mut statement = self.database.prepare_cached(&sql.replace('$', "?")).unwrap();
        let columns = statement.column_count();
        let read =
            |row: &rusqlite::Row<'_>| Ok(Row((0..columns).map(|column| row.get_unwrap(column)).collect()));
        let rows = statement.query_map(rusqlite::params_from_iter(parameters), read).unwrap();
        let rows = rows.map(|row| row.unwrap()).collect();
        self.steps.set(self.steps.get() + i64::from(statement.reset_status(StatementStatus::VmStep)));
        Ok(rows)
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.database.execute_batch(sql).unwrap();
        Ok(())
    }
}

fn id(number: u32) -> String {
    format!("00000000-0000-0000-0000-{number:012}")
}

/// Adds sandboxes, each with a common label, a label of its own, a ledger line and an event.
fn grow(tx: &Tx<'_>, numbers: std::ops::RangeInclusive<u32>, gone: bool) {
    let key = serde_json::json!({
        "id": KEY, "account": ACCOUNT, "name": "agent", "read_only": false, "account_wide": false, "created_at": 0,
    });
    let blueprint = Blueprint {
        isolation: Default::default(),
        image: "base".to_owned(),
        size: SizeRequest::default().resolve(&Policy::OPEN).unwrap(),
        settings: Settings::defaults(&Policy::OPEN),
        rates: RateCard::active(),
    };
    let key: Key = serde_json::from_value(key).unwrap();
    let sandbox = Sandbox::create(Uuid::nil().into(), &key, blueprint, DAY).unwrap();
    let (first, last) = numbers.into_inner();
    tx.execute(
        "WITH RECURSIVE numbers (n) AS (SELECT $1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $2)
         INSERT INTO sandboxes (id, account_id, key_id, name, state, active, gone, footprint_bytes, charged, held, record)
         SELECT printf('00000000-0000-0000-0000-%012d', n), $3, $4, 'job-' || n, 'stopped', 0, $5, 0, n, 0, $6 FROM numbers",
        values![first, last, ACCOUNT, KEY, gone, record(&sandbox).unwrap()],
    )
    .unwrap();
    for statement in [
        "INSERT INTO labels SELECT id, 'team', 'platform' FROM sandboxes WHERE seq >= $1",
        "INSERT INTO labels SELECT id, 'task', seq FROM sandboxes WHERE seq >= $1",
        "INSERT INTO events (account_id, kind, resource_id, at, record)
         SELECT account_id, 'sandbox.created', id, 0, '' FROM sandboxes WHERE seq >= $1",
        "INSERT INTO ledger (at, account_id, key_id, resource_id, product, charged, written_off, running_ms, cpu_us, key_total)
         SELECT 20000 * 86400000, account_id, key_id, id, 'compute', charged, 0, 0, 0, 0 FROM sandboxes WHERE seq >= $1",
    ] {
        tx.execute(statement, values![first]).unwrap();
    }
    // All but the newest lines are added up, as on a running server.
    while let Some(sums) = tx.unsummed_spend(4_999).unwrap().filter(|sums| sums.is_partial) {
        tx.add_to_daily_spend(&sums).unwrap();
    }
}

fn steps(connection: &Counting) -> Vec<(String, i64)> {
    let (tx, mut counted) = (Tx(connection), Vec::new());
    let mut count = |name: &str, work: &dyn Fn() -> Result<()>| {
        connection.steps.set(0);
        work().unwrap();
        counted.push((name.to_owned(), connection.steps.get()));
    };
    let label = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let (common, rare) = (label("team", "platform"), label("task", "1500"));
    for show in [Show::Live, Show::Paused, Show::Ended, Show::All] {
        for key in [None, Some(KEY)] {
            for text in [None, Some("no such name".to_owned()), Some(id(1_500))] {
                for labels in [vec![], vec![common.clone()], vec![common.clone(), rare.clone()]] {
                    let search = Search { show, key, text: text.clone(), labels, before: None, limit: 50 };
                    count(&format!("{search:?}"), &|| tx.search_sandboxes(ACCOUNT, &search).map(drop));
                }
            }
        }
    }
    let (timeline, of_a_key) =
        (LogFilter { limit: 50, ..LogFilter::default() }, Filter { limit: 50, ..Filter::default() });
    count("the newest lines", &|| tx.unsummed_spend(10).map(drop));
    count("the days", &|| tx.daily_spend(ACCOUNT, DAY).map(drop));
    count("the dearest labels", &|| tx.dearest_labels(ACCOUNT, DAY, 25).map(drop));
    count("a label's total", &|| tx.label_spend(ACCOUNT, &common, DAY).map(drop));
    count("a key's latest burst", &|| tx.latest_event_at(&KEY.to_string(), "key.burst").map(drop));
    count("a timeline", &|| tx.events(&timeline, Some(&id(0))).map(drop));
    count("an owner", &|| tx.owner_of(ACCOUNT, id(1_500).parse().unwrap()).map(drop));
    count("a block", &|| tx.request_review(KEY));
    count("a key's own list", &|| tx.list_sandboxes(ACCOUNT, Some(KEY), &of_a_key, DAY).map(drop));
    count("the whole ledger", &|| tx.usage_by(UsageScope::default(), &Grouping::Product, 9).map(drop));
    counted
}

#[test]
fn a_hundred_thousand_ended_sandboxes_take_no_more_work_than_fifteen_thousand() {
    let connection =
        Counting { database: rusqlite::Connection::open_in_memory().unwrap(), steps: Cell::new(0) };
    let tx = Tx(&connection);
    migrate(&tx, Dialect::Sqlite).unwrap();
    // The live ones are the oldest, which is the worst place for a walk from the newest.
    grow(&tx, 1..=LIVE, false);
    grow(&tx, LIVE + 1..=LIVE + 15_000, true);
    let before = steps(&connection);
    grow(&tx, LIVE + 15_001..=LIVE + 100_000, true);
    let grew = |((_, before), (_, after)): &((String, i64), (String, i64))| *after > before + before / 10;
    let grown: Vec<_> =
        before.into_iter().zip(steps(&connection)).filter(grew).map(|((name, _), _)| name).collect();
    assert_eq!(grown, ["the whole ledger"], "which is the control");
}
