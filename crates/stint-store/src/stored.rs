//! Snapshots, volumes and images.

use stint_core::cluster::HostId;
use stint_core::sandbox::Sandbox;
use stint_core::stored::{Kind, Stored};
use stint_core::{AccountId, KeyId, Micros, SandboxId, StoredId, Timestamp};

use crate::members::home;
use crate::sql::{Query, Result, record};
use crate::{Page, Tx, values};

#[derive(Debug, Clone, Default)]
pub struct StoredFilter {
    /// As [`Stored::state`] names it. Without one, all that is not gone.
    pub state: Option<String>,
    pub name: Option<String>,
    pub source: Option<SandboxId>,
    /// [`Page::next`] of the page before.
    pub cursor: Option<i64>,
    pub limit: u32,
}

/// All of one kind that a key ever made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredTotal {
    pub kind: String,
    pub count: u64,
    pub charged: Micros,
}

impl Tx<'_> {
    pub fn stored(&self, id: StoredId) -> Result<Option<Stored>> {
        self.first("SELECT record FROM stored WHERE id = $1", values![id], |row| row.record(0))
    }

    /// Every record, gone or not, of what the host knows by this id.
    pub fn stored_on_host(&self, kind: Kind, host_id: &str) -> Result<Vec<Stored>> {
        let query = "SELECT record FROM stored WHERE host_id = $1 AND kind = $2 ORDER BY seq";
        self.all(query, values![host_id, kind.name()], |row| row.record(0))
    }

    pub fn has_snapshot_over(&self, image: &str) -> Result<bool> {
        let query = "SELECT seq FROM stored WHERE image_id = $1 AND gone = 0 LIMIT 1";
        Ok(self.first(query, values![image], |_| Ok(()))?.is_some())
    }

    pub fn key_has_snapshot_over(&self, key: KeyId, image: &str) -> Result<bool> {
        let query = "SELECT seq FROM stored WHERE image_id = $1 AND key_id = $2 AND gone = 0 LIMIT 1";
        Ok(self.first(query, values![image, key], |_| Ok(()))?.is_some())
    }

    /// Has the deleted images with this file tended, because something that needed it has gone.
    pub fn review_pinned(&self, image: &str, now: Timestamp) -> Result<()> {
        let query =
            "UPDATE stored SET due_at = $2 WHERE host_id = $1 AND kind = 'image' AND state = 'deleting'";
        self.execute(query, values![image, now])
    }

    /// Writes it over `before`, which is what this transaction last read or wrote of it.
    pub fn save_stored(&self, before: Option<&Stored>, stored: &Stored, now: Timestamp) -> Result<()> {
        self.execute(
            "INSERT INTO stored (id, account_id, key_id, kind, source_id, interim, host_id, name, state, gone,
                                 footprint_bytes, charged, due_at, record, image_id, home, awaits_upload)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
             ON CONFLICT (id) DO UPDATE SET host_id = $7, name = $8, state = $9, gone = $10,
                                            footprint_bytes = $11, charged = $12, due_at = $13, record = $14,
                                            home = $16, awaits_upload = $17",
            values![
                stored.id,
                stored.account,
                stored.key,
                stored.kind().name(),
                stored.snapshot().map(|snapshot| snapshot.source.id),
                stored.is_interim(),
                stored.host_id.as_deref(),
                stored.name.as_deref(),
                stored.state(),
                stored.is_gone(),
                stored.footprint_bytes(),
                stored.tally.charged,
                stored.due_at(now),
                record(stored)?,
                stored.snapshot().map(|snapshot| snapshot.source.image.as_str()),
                home(stored.tended_by()),
                stored.awaits_upload(),
            ],
        )?;
        // An image's file may be shared, and goes once nothing needs it.
        let has_parcel = |it: &Stored| it.kind() != Kind::Image && it.placement.is_durable() && !it.is_gone();
        if let Some(subject) =
            stored.subject().filter(|_| before.is_some_and(has_parcel) && !has_parcel(stored))
        {
            self.doom_parcel(&subject)?;
        }
        self.save_labels(stored.id.into(), before.map(|before| &before.labels), &stored.labels)?;
        let counts = |stored: &Stored| (stored.is_counted(), stored.footprint_bytes());
        let (old, new) = (before.map(counts).unwrap_or_default(), counts(stored));
        if old == new {
            return Ok(());
        }
        self.execute(
            "UPDATE fleets SET stored = stored - $3 + $4, footprint_bytes = footprint_bytes - $5 + $6
             WHERE owner_id IN ($1, $2)",
            values![stored.account, stored.key, old.0, new.0, old.1, new.1],
        )
    }

    /// Oldest first.
    pub fn list_stored(
        &self,
        kind: Kind,
        account: AccountId,
        owner: Option<KeyId>,
        filter: &StoredFilter,
    ) -> Result<Page<Stored>> {
        let mut query = Query::new(
            "SELECT seq, record FROM stored WHERE interim = 0 AND account_id = ? AND kind = ?",
            values![account, kind.name()],
        );
        query.push_some(" AND key_id = ?", owner);
        query.push_some(" AND name = ?", filter.name.as_deref());
        query.push_some(" AND source_id = ?", filter.source);
        query.push_some(" AND seq > ?", filter.cursor);
        match filter.state.as_deref() {
            Some(state) => query.push(" AND state = ?", values![state]),
            None => query.push(" AND gone = 0", &[]),
        }
        query.push(" ORDER BY seq", &[]);
        self.page(query, filter.limit, |row| row.record(1))
    }

    /// What needs tending, of a host or of none, most overdue first.
    pub fn stored_due(&self, host: Option<HostId>, now: Timestamp, limit: u32) -> Result<Vec<StoredId>> {
        let query = "SELECT id FROM stored WHERE due_at <= $1 AND home = $3 ORDER BY due_at, seq LIMIT $2";
        self.all(query, values![now, limit, home(host)], |row| row.get(0))
    }

    /// What a key ever made by kind, and the newest of it, deleted too, newest first.
    pub fn newest_stored(&self, key: KeyId, limit: u32) -> Result<(Vec<StoredTotal>, Vec<Stored>)> {
        let totals = self.all(
            "SELECT kind, COUNT(*), SUM(charged) FROM stored WHERE key_id = $1 AND interim = 0
             GROUP BY kind ORDER BY kind",
            values![key],
            |row| Ok(StoredTotal { kind: row.get(0)?, count: row.get(1)?, charged: row.get(2)? }),
        )?;
        let query = "SELECT record FROM stored WHERE key_id = $1 AND interim = 0 ORDER BY seq DESC LIMIT $2";
        Ok((totals, self.all(query, values![key, limit], |row| row.record(0))?))
    }

    /// Oldest first.
    pub fn volume_holders(&self, volume: StoredId) -> Result<Vec<Sandbox>> {
        self.all(
            "SELECT record FROM volume_holders JOIN sandboxes ON id = sandbox_id WHERE volume_id = $1 ORDER BY seq",
            values![volume],
            |row| row.record(0),
        )
    }

    pub(crate) fn save_volume_holds(&self, before: Option<&Sandbox>, sandbox: &Sandbox) -> Result<()> {
        let (old, new) = (before.map(Sandbox::held_volumes).unwrap_or_default(), sandbox.held_volumes());
        if old == new {
            return Ok(());
        }
        for (statement, mounts) in [
            ("DELETE FROM volume_holders WHERE volume_id = $1 AND sandbox_id = $2", old),
            ("INSERT INTO volume_holders (volume_id, sandbox_id) VALUES ($1, $2)", new),
        ] {
            mounts.iter().try_for_each(|mount| self.execute(statement, values![mount.volume, sandbox.id]))?;
        }
        Ok(())
    }
}
