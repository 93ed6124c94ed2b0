//! Events and the audit log, written in the transaction of what they describe.

use stint_core::Timestamp;
use stint_core::event::{AuditEntry, Event};
use stint_core::time::DAY;

use crate::sql::{Result, record};
use crate::{Tx, values};

const EVENT_DAYS: u32 = 14;

impl Tx<'_> {
    pub fn append_event(&self, event: &Event) -> Result<()> {
        self.execute(
            "INSERT INTO events (account_id, owner_id, kind, resource_id, at, record) VALUES ($1, $2, $3, $4, $5, $6)",
            values![event.account, event.owner, event.kind.as_str(), event.resource.as_deref(), event.at, record(event)?],
        )
    }

    /// Removes the expired among the oldest `batch` events, and says whether there were any.
    pub fn expire_events(&self, now: Timestamp, batch: u32) -> Result<bool> {
        let removed = self.first(
            "DELETE FROM events WHERE at <= $1 AND seq IN (SELECT seq FROM events ORDER BY seq LIMIT $2) RETURNING seq",
            values![now - DAY * EVENT_DAYS, batch],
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
}
