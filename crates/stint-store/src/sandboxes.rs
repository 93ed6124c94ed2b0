//! Sandbox records, their labels, and the counts kept of them.

use stint_core::cluster::HostId;
use stint_core::funding::shortest_hold;
use stint_core::policy::Fleet;
use stint_core::sandbox::{Sandbox, State};
use stint_core::settings::Labels;
use stint_core::{AccountId, KeyId, SandboxId, Timestamp};
use stint_wire::parcel::Subject;

use crate::members::home;
use crate::sql::{Query, Result, Value, record};
use crate::{Page, Tx, values};

#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Any of these, or any at all if empty.
    pub states: Vec<State>,
    /// All of these.
    pub labels: Vec<(String, String)>,
    pub name: Option<String>,
    /// Adds those that stopped without a disk and, with a label filter, those deleted lately.
    pub include_stopped: bool,
    /// [`Page::next`] of the page before.
    pub cursor: Option<i64>,
    pub limit: u32,
}

impl Tx<'_> {
    /// Finds what `work` would answer, and takes back all that it wrote.
    pub fn rehearse<T>(&self, work: impl FnOnce(&Self) -> T) -> Result<T> {
        self.execute("SAVEPOINT rehearsal", &[])?;
        let answer = work(self);
        self.execute("ROLLBACK TO SAVEPOINT rehearsal", &[])?;
        self.execute("RELEASE SAVEPOINT rehearsal", &[])?;
        Ok(answer)
    }

    pub fn sandbox(&self, id: SandboxId) -> Result<Option<Sandbox>> {
        self.first("SELECT record FROM sandboxes WHERE id = $1", values![id], |row| row.record(0))
    }

    /// The sandbox that holds a name, which it does for as long as it can run.
    pub fn sandbox_named(&self, account: AccountId, name: &str) -> Result<Option<Sandbox>> {
        self.first(
            "SELECT record FROM sandboxes WHERE account_id = $1 AND name = $2 AND gone = 0",
            values![account, name],
            |row| row.record(0),
        )
    }

    pub fn kept_sandboxes_of(&self, account: AccountId) -> Result<Vec<Sandbox>> {
        let query = "SELECT record FROM sandboxes WHERE account_id = $1 AND gone = 0 ORDER BY key_id, seq";
        self.all(query, values![account], |row| row.record(0))
    }

    /// Only a cluster's rows are sure to name their image.
    pub fn key_has_sandbox_over(&self, key: KeyId, image: &str) -> Result<bool> {
        let query = "SELECT seq FROM sandboxes WHERE image_id = $1 AND key_id = $2 AND gone = 0 LIMIT 1";
        Ok(self.first(query, values![image, key], |_| Ok(()))?.is_some())
    }

    pub fn active_sandboxes(&self, account: AccountId) -> Result<Vec<Sandbox>> {
        let query = "SELECT record FROM sandboxes WHERE account_id = $1 AND gone = 0 AND active = 1";
        self.all(query, values![account], |row| row.record(0))
    }

    /// Writes a sandbox over `before`, which is what this transaction last read or wrote of it.
    pub fn save_sandbox(&self, before: Option<&Sandbox>, sandbox: &Sandbox) -> Result<()> {
        let statement = match before {
            None => {
                "INSERT INTO sandboxes (id, name, state, active, gone, deleted_at, footprint_bytes, charged, held,
                                        renewal_reserve, record, account_id, key_id, home, image_id)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)"
            }
            Some(_) => {
                "UPDATE sandboxes SET name = $2, state = $3, active = $4, gone = $5, deleted_at = $6,
                        footprint_bytes = $7, charged = $8, held = $9, renewal_reserve = $10, record = $11,
                        home = $14, image_id = $15
                 WHERE id = $1 AND account_id = $12 AND key_id = $13"
            }
        };
        self.execute(
            statement,
            values![
                sandbox.id,
                sandbox.settings.name.as_deref(),
                sandbox.state.name(),
                sandbox.state.is_active(),
                sandbox.is_gone(),
                sandbox.deleted_at,
                sandbox.footprint_bytes(),
                sandbox.meter.charged(),
                sandbox.meter.held(),
                sandbox.meter.hold.map(|_| shortest_hold(sandbox)),
                record(sandbox)?,
                sandbox.account,
                sandbox.key,
                home(sandbox.placement.home),
                sandbox.image.as_str(),
            ],
        )?;
        if before.is_some_and(|it| it.placement.is_durable()) && !sandbox.placement.is_durable() {
            self.doom_parcel(&Subject::Sandbox(sandbox.id.to_string()))?;
        }
        self.save_labels(sandbox.id.into(), before.map(|it| &it.settings.labels), &sandbox.settings.labels)?;
        self.save_volume_holds(before, sandbox)?;
        self.recount(before, sandbox)
    }

    pub(crate) fn save_labels(&self, id: Value, before: Option<&Labels>, labels: &Labels) -> Result<()> {
        match before {
            Some(before) if before == labels => return Ok(()),
            Some(_) => self.execute("DELETE FROM labels WHERE sandbox_id = $1", values![id.clone()])?,
            None => {}
        }
        labels.iter().try_for_each(|(name, value)| {
            self.execute(
                "INSERT INTO labels (sandbox_id, name, value) VALUES ($1, $2, $3)",
                values![id.clone(), name.as_str(), value.as_str()],
            )
        })
    }

    fn recount(&self, before: Option<&Sandbox>, sandbox: &Sandbox) -> Result<()> {
        let counts =
            |sandbox: &Sandbox| (sandbox.state.is_active(), !sandbox.is_gone(), sandbox.footprint_bytes());
        let (old, new) = (before.map(counts).unwrap_or_default(), counts(sandbox));
        if old == new {
            return Ok(());
        }
        self.execute(
            "UPDATE fleets SET active = active - $3 + $4, kept = kept - $5 + $6,
                               footprint_bytes = footprint_bytes - $7 + $8
             WHERE owner_id IN ($1, $2)",
            values![sandbox.account, sandbox.key, old.0, new.0, old.1, new.1, old.2, new.2],
        )
    }

    /// What the sandboxes of an account or a key take together.
    pub fn fleet(&self, owner: impl Into<Value>) -> Result<Fleet> {
        self.one(
            "SELECT active, kept, footprint_bytes, stored FROM fleets WHERE owner_id = $1",
            values![owner.into()],
            |row| {
                Ok(Fleet {
                    active: row.get(0)?,
                    kept: row.get(1)?,
                    footprint_bytes: row.get(2)?,
                    stored: row.get(3)?,
                })
            },
        )
    }

    /// Oldest first. Sandboxes deleted since `deleted_since` appear only as [`Filter::include_stopped`] says.
    pub fn list_sandboxes(
        &self,
        account: AccountId,
        owner: Option<KeyId>,
        filter: &Filter,
        deleted_since: Timestamp,
    ) -> Result<Page<Sandbox>> {
        let mut query =
            Query::new("SELECT seq, record FROM sandboxes WHERE account_id = ?", values![account]);
        query.push_some(" AND key_id = ?", owner);
        query.push_some(" AND name = ?", filter.name.as_deref());
        query.push_some(" AND seq > ?", filter.cursor);
        match (filter.include_stopped, filter.labels.is_empty()) {
            (false, _) => query.push(" AND gone = 0", &[]),
            (true, true) => query.push(" AND deleted_at IS NULL", &[]),
            (true, false) => {
                query.push(" AND (deleted_at IS NULL OR deleted_at >= ?)", values![deleted_since])
            }
        }
        for (name, value) in &filter.labels {
            query.push(
                " AND id IN (SELECT sandbox_id FROM labels WHERE name = ? AND value = ?)",
                values![name.as_str(), value.as_str()],
            );
        }
        if let Some((first, others)) = filter.states.split_first() {
            query.push(" AND state IN (?", values![first.name()]);
            others.iter().for_each(|state| query.push(", ?", values![state.name()]));
            query.push(")", &[]);
        }
        query.push(" ORDER BY seq", &[]);
        self.page(query, filter.limit, |row| row.record(1))
    }

    /// Asks the server to look again at the sandboxes of an account, a key or a budget, and at all that
    /// a key has stored.
    pub fn request_review(&self, purse: impl Into<Value>) -> Result<()> {
        let purse = purse.into();
        self.execute(
            "UPDATE stored SET due_at = 0 WHERE key_id = $1 AND interim = 0 AND gone = 0",
            values![purse.clone()],
        )?;
        self.execute(
            "INSERT INTO reviews (sandbox_id, home)
             SELECT id, home FROM sandboxes WHERE gone = 0 AND (account_id = $1 OR key_id = $1
                 OR EXISTS (SELECT 1 FROM budget_members WHERE sandbox_id = sandboxes.id AND budget_id = $1))",
            values![purse],
        )
    }

    /// Has a host look at a sandbox that has come to it, or left it.
    pub fn request_review_at(&self, host: HostId, sandbox: SandboxId) -> Result<()> {
        self.execute("INSERT INTO reviews (sandbox_id, home) VALUES ($1, $2)", values![sandbox, host])
    }

    pub fn has_reviews(&self, host: Option<HostId>) -> Result<bool> {
        Ok(self
            .first("SELECT seq FROM reviews WHERE home = $1 LIMIT 1", &[home(host)], |_| Ok(()))?
            .is_some())
    }

    /// If the server dies before it has acted on these, it reviews every sandbox as it starts.
    pub fn take_reviews(&self, host: Option<HostId>) -> Result<Vec<SandboxId>> {
        self.all("DELETE FROM reviews WHERE home = $1 RETURNING sandbox_id", &[home(host)], |row| row.get(0))
    }
}
