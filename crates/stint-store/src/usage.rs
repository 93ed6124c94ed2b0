//! Reading the ledger: line by line, or added up.

use std::str::FromStr;

use stint_core::key::Key;
use stint_core::meter::{Reading, Tally};
use stint_core::sandbox::Sandbox;
use stint_core::stored::Stored;
use stint_core::{AccountId, KeyId, Refusal, Timestamp};

use crate::sql::{Query, Result, Row, Value};
use crate::{Page, Tx, values};

/// Which lines of the ledger to read.
#[derive(Debug, Clone, Copy, Default)]
pub struct UsageScope {
    pub account: Option<AccountId>,
    pub key: Option<KeyId>,
    /// Settled then or later.
    pub since: Option<Timestamp>,
    /// Settled before then.
    pub until: Option<Timestamp>,
}

impl UsageScope {
    /// All that a key may see.
    pub fn of(key: &Key) -> Self {
        Self { account: Some(key.account), key: key.only_own(), since: None, until: None }
    }

    fn restrict(self, query: &mut Query) {
        query.push(" WHERE 1 = 1", &[]);
        // Naming the key alone leads the planner to the narrower index.
        query.push_some(" AND l.account_id = ?", self.account.filter(|_| self.key.is_none()));
        query.push_some(" AND l.key_id = ?", self.key);
        query.push_some(" AND l.at >= ?", self.since);
        query.push_some(" AND l.at < ?", self.until);
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grouping {
    Key,
    Product,
    /// In UTC.
    Day,
    /// By the value that each sandbox has now, or had when it was deleted.
    Label(String),
}

impl FromStr for Grouping {
    type Err = Refusal;

    fn from_str(text: &str) -> std::result::Result<Self, Refusal> {
        match (text, text.strip_prefix("label:")) {
            ("key", _) => Ok(Self::Key),
            ("product", _) => Ok(Self::Product),
            ("day", _) => Ok(Self::Day),
            (_, Some(name)) if !name.is_empty() => Ok(Self::Label(name.to_owned())),
            _ => Err(Refusal::invalid("by", "must be `key`, `product`, `day` or `label:NAME`")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UsageGroup {
    /// Absent for what lacks the label.
    pub name: Option<String>,
    /// When grouped by key, since a revoked key's name can be used again.
    pub key: Option<KeyId>,
    pub amount: Tally,
    pub used: Reading,
    pub resources: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LedgerLine {
    pub seq: i64,
    pub at: Timestamp,
    pub key: Key,
    pub resource: String,
    pub product: String,
    pub amount: Tally,
    pub used: Reading,
    pub sandbox: Option<Sandbox>,
    pub stored: Option<Stored>,
}

fn amount_and_use(row: &Row, first: usize) -> Result<(Tally, Reading)> {
    Ok((
        Tally { charged: row.get(first)?, written_off: row.get(first + 1)? },
        Reading { running_ms: row.get(first + 2)?, cpu_us: row.get(first + 3)? },
    ))
}

impl Tx<'_> {
    /// Revoked ones too, oldest first.
    pub fn keys_of(&self, account: AccountId) -> Result<Vec<Key>> {
        let query = "SELECT record FROM keys WHERE account_id = $1 ORDER BY seq";
        self.all(query, values![account], |row| row.record(0))
    }

    /// Oldest first.
    pub fn ledger_lines(
        &self,
        scope: UsageScope,
        cursor: Option<i64>,
        limit: u32,
    ) -> Result<Page<LedgerLine>> {
        let mut query = Query::new(
            "SELECT l.seq, l.at, k.record, resource_id, product, l.charged, written_off, running_ms, cpu_us,
                    s.record, t.record
             FROM ledger l JOIN keys k ON k.id = l.key_id LEFT JOIN sandboxes s ON s.id = resource_id
             LEFT JOIN stored t ON t.id = resource_id",
            &[],
        );
        scope.restrict(&mut query);
        query.push_some(" AND (l.at, l.seq) > (SELECT at, seq FROM ledger WHERE seq = ?)", cursor);
        query.push(" ORDER BY l.at, l.seq", &[]);
        self.page(query, limit, |row| {
            let (amount, used) = amount_and_use(row, 5)?;
            Ok(LedgerLine {
                seq: row.get(0)?,
                at: row.get(1)?,
                key: row.record(2)?,
                resource: row.get(3)?,
                product: row.get(4)?,
                amount,
                used,
                sandbox: (row.0.get(9) != Some(&Value::Null)).then(|| row.record(9)).transpose()?,
                stored: (row.0.get(10) != Some(&Value::Null)).then(|| row.record(10)).transpose()?,
            })
        })
    }

    /// Days come in order, and other groups dearest first.
    pub fn usage_by(&self, scope: UsageScope, grouping: &Grouping, limit: u32) -> Result<Vec<UsageGroup>> {
        let column = match grouping {
            Grouping::Key => "SELECT l.key_id",
            Grouping::Product => "SELECT product",
            Grouping::Day => "SELECT l.at / 86400000 * 86400000",
            Grouping::Label(_) => "SELECT value",
        };
        let mut query = Query::new(column, &[]);
        query.push(
            ", SUM(charged), SUM(written_off), SUM(running_ms), SUM(cpu_us), COUNT(DISTINCT resource_id)
             FROM ledger l",
            &[],
        );
        if let Grouping::Label(name) = grouping {
            query.push(" LEFT JOIN labels ON sandbox_id = resource_id AND name = ?", values![name.as_str()]);
        }
        scope.restrict(&mut query);
        let by_day = *grouping == Grouping::Day;
        query.push(
            if by_day { " GROUP BY 1 ORDER BY 1" } else { " GROUP BY 1 ORDER BY 2 DESC, 1 NULLS FIRST" },
            &[],
        );
        query.push(" LIMIT ?", values![limit]);
        self.all(&query.sql, &query.parameters, |row| {
            let (name, key) = match grouping {
                Grouping::Key => self.key(row.get(0)?).map(|key| (Some(key.name), Some(key.id)))?,
                Grouping::Day => {
                    (row.get::<Timestamp>(0)?.to_string().split('T').next().map(Into::into), None)
                }
                Grouping::Product | Grouping::Label(_) => (row.get(0)?, None),
            };
            let (amount, used) = amount_and_use(row, 1)?;
            Ok(UsageGroup { name, key, amount, used, resources: row.get(5)? })
        })
    }

    /// How many sandboxes a key has ever made, and the newest of them, deleted ones too, newest first.
    pub fn newest_sandboxes(&self, key: KeyId, limit: u32) -> Result<(u64, Vec<Sandbox>)> {
        let count =
            self.one("SELECT COUNT(*) FROM sandboxes WHERE key_id = $1", values![key], |row| row.get(0))?;
        let query = "SELECT record FROM sandboxes WHERE key_id = $1 ORDER BY seq DESC LIMIT $2";
        Ok((count, self.all(query, values![key, limit], |row| row.record(0))?))
    }
}
