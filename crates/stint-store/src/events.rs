//! Events and the audit log, written in the transaction of what they describe.

use std::time::Duration;

use stint_core::event::{AuditEntry, Event};
use stint_core::key::Key;
use stint_core::published::{AuditObject, EventObject};
use stint_core::time::DAY;
use stint_core::{AccountId, KeyId, Timestamp};

use crate::sql::{Query, Result, Row, record};
use crate::{Page, Tx, values};

pub(crate) const KEPT_FOR: Duration = DAY.saturating_mul(14);

/// Whose records to read. The default is everyone's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Audience {
    pub account: Option<AccountId>,
    pub key: Option<KeyId>,
}

impl From<&Key> for Audience {
    /// What the key may see.
    fn from(key: &Key) -> Self {
        Self { account: Some(key.account), key: key.only_own() }
    }
}

#[derive(Debug, Clone, Default)]
pub struct LogFilter {
    pub audience: Audience,
    /// An event's type or an entry's action, or the start of one up to a dot.
    pub kind: Option<String>,
    pub before: Option<i64>,
    pub limit: u32,
}

impl LogFilter {
    /// From a query whose rows have an `account_id` and a `kind`.
    fn apply_to(&self, select: &'static str) -> Query {
        let mut query = Query::new(select, &[]);
        query.push(" WHERE 1 = 1", &[]);
        query.push_some(" AND account_id = ?", self.audience.account);
        match self.kind.as_deref() {
            // LIKE would take an underscore for a wildcard, and ignores case in SQLite.
            Some(start) if start.ends_with('.') => {
                query.push(" AND substr(kind, 1, length(CAST(? AS TEXT))) = ?", values![start, start]);
            }
            kind => query.push_some(" AND kind = ?", kind),
        }
        query
    }
}

impl Tx<'_> {
    /// Also queues its deliveries, so that both are committed or neither is.
    pub fn append_event(&self, event: &Event) -> Result<()> {
        self.execute(
            "INSERT INTO events (account_id, owner_id, kind, resource_id, at, record) VALUES ($1, $2, $3, $4, $5, $6)",
            values![event.account, event.owner, event.kind.as_str(), event.resource.as_deref(), event.at, record(event)?],
        )?;
        self.queue_deliveries(event)
    }

    pub fn events(&self, filter: &LogFilter, resource: Option<&str>) -> Result<Page<EventObject>> {
        let mut query = filter.apply_to("SELECT seq, record FROM events");
        query.push_some(" AND (owner_id = ? OR owner_id IS NULL)", filter.audience.key);
        query.push_some(" AND resource_id = ?", resource);
        self.newest_first(query, filter.before, filter.limit, |row| self.publish(row.record(1)?))
    }

    pub fn latest_event_at(&self, resource: &str, kind: &str) -> Result<Option<Timestamp>> {
        let query = "SELECT at FROM events WHERE resource_id = $1 AND kind = $2 ORDER BY seq DESC LIMIT 1";
        self.first(query, values![resource, kind], |row| row.get(0))
    }

    pub(crate) fn publish(&self, event: Event) -> Result<EventObject> {
        let [owner, caused_by] =
            [event.owner, event.caused_by].map(|id| id.map(|id| self.key(id)).transpose());
        Ok(EventObject::new(event, owner?, caused_by?))
    }

    /// Removes the expired among the oldest `batch` events, and says whether there were any.
    pub fn expire_events(&self, now: Timestamp, batch: u32) -> Result<bool> {
        let removed = self.first(
            "DELETE FROM events WHERE at <= $1 AND seq IN (SELECT seq FROM events ORDER BY seq LIMIT $2) RETURNING seq",
            values![now - KEPT_FOR, batch],
            |_| Ok(()),
        );
        Ok(removed?.is_some())
    }

    pub fn append_audit(&self, entry: &AuditEntry) -> Result<()> {
        self.execute(
            "INSERT INTO audit (account_id, key_id, action, record) VALUES ($1, $2, $3, $4)",
            values![entry.account, entry.key, entry.action.as_str(), record(entry)?],
        )
    }

    pub fn audit_log(&self, filter: &LogFilter) -> Result<Page<AuditObject>> {
        let mut query = filter.apply_to(
            "SELECT seq, record FROM (SELECT seq, account_id, key_id, action AS kind, record FROM audit) AS entries",
        );
        query.push_some(" AND key_id = ?", filter.audience.key);
        let read = |row: &Row| Ok(AuditObject::new(row.get(0)?, row.record(1)?));
        self.newest_first(query, filter.before, filter.limit, read)
    }

    pub(crate) fn newest_first<T>(
        &self,
        mut query: Query,
        before: Option<i64>,
        limit: u32,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Page<T>> {
        query.push_some(" AND seq < ?", before);
        query.push(" ORDER BY seq DESC", &[]);
        self.page(query, limit, read)
    }
}
