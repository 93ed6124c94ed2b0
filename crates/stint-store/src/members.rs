//! The hosts of a cluster, and what each of them tends.

use stint_core::cluster::{Charter, HostId, HostState, Member, Profile};
use stint_core::sandbox::Sandbox;
use stint_core::stored::Stored;
use stint_core::{KeyId, Timestamp};

use crate::sql::{Result, Row, Value, record};
use crate::{StoreError, Tx, values};

/// How a `home` column names a host, or none.
pub(crate) fn home(host: Option<HostId>) -> Value {
    host.map_or(Value::from(""), Value::from)
}

fn state(row: &Row, column: usize) -> Result<HostState> {
    let name: String = row.get(column)?;
    let state = HostState::ALL.into_iter().find(|state| state.name() == name);
    state.ok_or_else(|| StoreError::Corrupt("a host's state".to_owned()))
}

fn member(row: &Row) -> Result<Member> {
    Ok(Member { id: row.get(0)?, state: state(row, 1)?, seen_at: row.get(2)?, profile: row.record(3)? })
}

impl Tx<'_> {
    pub fn charter(&self) -> Result<Option<Charter>> {
        self.first("SELECT record FROM charter", &[], |row| row.record(0))
    }

    pub fn save_charter(&self, charter: &Charter) -> Result<()> {
        self.execute("INSERT INTO charter (id, record) VALUES (1, $1)", values![record(charter)?])
    }

    /// Adds a host or notes that it is there, which brings back one that was lost. Returns its state.
    pub fn beat(&self, id: HostId, profile: &Profile, now: Timestamp) -> Result<HostState> {
        self.one(
            "INSERT INTO members AS m (id, state, seen_at, record) VALUES ($1, 'active', $2, $3)
             ON CONFLICT (id) DO UPDATE SET seen_at = $2, record = $3,
                                            state = CASE m.state WHEN 'lost' THEN 'active' ELSE m.state END
             RETURNING state",
            values![id, now, record(profile)?],
            |row| state(row, 0),
        )
    }

    pub fn member(&self, id: HostId) -> Result<Option<Member>> {
        self.first("SELECT id, state, seen_at, record FROM members WHERE id = $1", values![id], member)
    }

    pub fn members(&self) -> Result<Vec<Member>> {
        self.all("SELECT id, state, seen_at, record FROM members ORDER BY id", &[], member)
    }

    /// The active hosts that were heard since then and follow `point`, in a ring of their ids.
    pub fn members_after(&self, point: HostId, since: Timestamp, limit: u32) -> Result<Vec<Member>> {
        self.all(
            "SELECT id, state, seen_at, record FROM members WHERE state = 'active' AND seen_at > $2
             ORDER BY id < $1, id LIMIT $3",
            values![point, since, limit],
            member,
        )
    }

    /// The one that does what only one host should.
    pub fn steward(&self, since: Timestamp) -> Result<Option<HostId>> {
        let query = "SELECT id FROM members WHERE state <> 'lost' AND seen_at > $1 ORDER BY id LIMIT 1";
        self.first(query, values![since], |row| row.get(0))
    }

    pub fn set_host_state(&self, id: HostId, state: HostState, until_restart: bool) -> Result<()> {
        let statement = "UPDATE members SET state = $2, until_restart = $3 WHERE id = $1";
        self.execute(statement, values![id, state.name(), until_restart])
    }

    /// Leaves a host alone whose drain a person has ended meanwhile.
    pub fn note_drain(&self, id: HostId, is_empty: bool) -> Result<()> {
        let state = if is_empty { HostState::Drained } else { HostState::Draining };
        let statement = "UPDATE members SET state = $2 WHERE id = $1 AND state IN ('draining', 'drained')";
        self.execute(statement, values![id, state.name()])
    }

    /// Clears what was to last only as long as the host's earlier server.
    pub fn note_restart(&self, id: HostId) -> Result<()> {
        self.execute("DELETE FROM turns WHERE home = $1", values![id])?;
        self.execute(
            "UPDATE members SET state = 'active', until_restart = 0 WHERE id = $1 AND until_restart = 1",
            values![id],
        )
    }

    /// Returns those that it gave up on. A drained host has nothing to lose but its turns.
    pub fn mark_lost(&self, silent_since: Timestamp) -> Result<Vec<Member>> {
        self.execute(
            "DELETE FROM turns WHERE home IN (SELECT id FROM members WHERE seen_at < $1)",
            values![silent_since],
        )?;
        self.all(
            "UPDATE members SET state = 'lost' WHERE state IN ('active', 'draining') AND seen_at < $1
             RETURNING id, state, seen_at, record",
            values![silent_since],
            member,
        )
    }

    pub fn delete_member(&self, id: HostId) -> Result<()> {
        self.execute("DELETE FROM members WHERE id = $1", values![id])
    }

    /// The sandboxes that can still run, of a host or of none.
    pub fn sandboxes_at(&self, host: Option<HostId>) -> Result<Vec<Sandbox>> {
        let query = "SELECT record FROM sandboxes WHERE gone = 0 AND home = $1 ORDER BY seq";
        self.all(query, &[home(host)], |row| row.record(0))
    }

    pub fn stored_at(&self, host: Option<HostId>) -> Result<Vec<Stored>> {
        let query = "SELECT record FROM stored WHERE gone = 0 AND home = $1 ORDER BY seq";
        self.all(query, &[home(host)], |row| row.record(0))
    }

    /// The sandboxes, and the stored things, that a host tends.
    pub fn count_at(&self, host: HostId) -> Result<(u64, u64)> {
        self.one(
            "SELECT (SELECT COUNT(*) FROM sandboxes WHERE gone = 0 AND home = $1),
                    (SELECT COUNT(*) FROM stored WHERE gone = 0 AND home = $1)",
            values![host],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }

    /// Lost hosts that still have something to their name.
    pub fn unsettled_losses(&self) -> Result<Vec<HostId>> {
        self.all(
            "SELECT m.id FROM members m WHERE m.state = 'lost'
                 AND (EXISTS (SELECT 1 FROM sandboxes WHERE gone = 0 AND home = m.id)
                      OR EXISTS (SELECT 1 FROM stored WHERE gone = 0 AND home = m.id)) ORDER BY m.id",
            &[],
            |row| row.get(0),
        )
    }

    /// Drops the turns and reviews that no host will come for. Whoever takes a sandbox reviews it anyway.
    pub fn drop_unclaimed(&self) -> Result<()> {
        self.execute(
            "DELETE FROM turns WHERE home NOT IN (SELECT id FROM members WHERE state <> 'lost')",
            &[],
        )?;
        self.execute(
            "DELETE FROM reviews WHERE home NOT IN (SELECT id FROM members WHERE state <> 'lost')",
            &[],
        )
    }

    /// What is reported as lost with some host.
    pub fn lost_stored(&self) -> Result<Vec<Stored>> {
        let query =
            "SELECT record FROM stored WHERE gone = 0 AND home = '' AND state = 'host_lost' ORDER BY seq";
        self.all(query, &[], |row| row.record(0))
    }

    pub fn homeless_volumes(&self) -> Result<Vec<Stored>> {
        self.all(
            "SELECT record FROM stored WHERE gone = 0 AND home = '' AND kind = 'volume' AND state = 'ready' ORDER BY seq",
            &[],
            |row| row.record(0),
        )
    }

    /// The host of a key's newest volume, and how many of its volumes are there.
    pub fn newest_volume_home(&self, key: KeyId) -> Result<Option<(HostId, u32)>> {
        self.first(
            "SELECT home, COUNT(*) FROM stored WHERE key_id = $1 AND interim = 0 AND kind = 'volume' AND gone = 0
                 AND home <> '' GROUP BY home ORDER BY MAX(seq) DESC LIMIT 1",
            values![key],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }
}
