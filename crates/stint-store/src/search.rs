//! Finding an account's sandboxes, newest first, with work that does not grow with its history.
//!
//! The live ones, which the account's limits bound, are all looked at. Of the ended ones, a page looks at
//! those with a rare label, or else at a window of them, and so may be short although more follow.

use serde::Deserialize;
use stint_core::sandbox::Sandbox;
use stint_core::{AccountId, KeyId, SandboxId};

use crate::sql::{Query, Result};
use crate::{Label, Page, Tx, values};

const WINDOW: u32 = 10_000;
/// A label with fewer bearers than this is rare.
const RARE: u32 = 2_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Show {
    /// All that can still run.
    #[default]
    Live,
    Running,
    Paused,
    Stopped,
    /// Deleted, or without a disk.
    Ended,
    All,
}

#[derive(Debug, Clone, Default)]
pub struct Search {
    pub show: Show,
    pub key: Option<KeyId>,
    /// A part of the name, in any case, or the start of the id.
    pub text: Option<String>,
    /// All of these.
    pub labels: Vec<Label>,
    /// [`Page::next`] of the page before.
    pub before: Option<i64>,
    pub limit: u32,
}

impl Search {
    fn before(&self) -> i64 {
        self.before.unwrap_or(i64::MAX)
    }

    /// For a query in which `s` is a sandbox.
    fn restrict(&self, query: &mut Query) {
        query.push_some(" AND s.key_id = ?", self.key);
        if let Some(text) = &self.text {
            let literal = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            query.push(
                " AND (lower(s.name) LIKE lower(?) ESCAPE '!' OR s.id LIKE lower(?) ESCAPE '!')",
                values![format!("%{literal}%"), format!("{literal}%")],
            );
        }
        for (name, value) in &self.labels {
            // A value and not EXISTS, which a planner may turn into a walk of all the label's bearers.
            query.push(
                " AND (SELECT value FROM labels WHERE sandbox_id = s.id AND name = ?) = ?",
                values![name.as_str(), value.as_str()],
            );
        }
    }
}

impl Tx<'_> {
    pub fn search_sandboxes(&self, account: AccountId, search: &Search) -> Result<Page<Sandbox>> {
        let (mut found, unseen_before) = match search.show {
            Show::Ended | Show::All => self.search_ended(account, search)?,
            _ => (Vec::new(), None),
        };
        if search.show != Show::Ended {
            found.extend(self.search_live(account, search)?);
        }
        found.retain(|seq| unseen_before.is_none_or(|floor| *seq >= floor));
        found.sort_unstable_by(|a, b| b.cmp(a));
        let more = found.len() > search.limit as usize;
        found.truncate(search.limit as usize);
        let read = |seq: &i64| {
            self.one("SELECT record FROM sandboxes WHERE seq = $1", values![*seq], |row| row.record(0))
        };
        let next = if more { found.last().copied() } else { unseen_before };
        Ok(Page { items: found.iter().map(read).collect::<Result<_>>()?, next })
    }

    fn search_live(&self, account: AccountId, search: &Search) -> Result<Vec<i64>> {
        let mut query = Query::new("SELECT seq FROM sandboxes s WHERE gone = 0", &[]);
        let states = match search.show {
            Show::Running => " AND active = 1",
            Show::Paused => " AND state = 'paused'",
            Show::Stopped => " AND state = 'stopped'",
            Show::Live | Show::Ended | Show::All => "",
        };
        query.push(states, &[]);
        self.sorted(query, account, search)
    }

    /// Also returns where the window ended, if older ones were not looked at.
    fn search_ended(&self, account: AccountId, search: &Search) -> Result<(Vec<i64>, Option<i64>)> {
        if let Some(id) = search.text.as_deref().and_then(|text| text.parse::<SandboxId>().ok()) {
            let query = Query::new("SELECT seq FROM sandboxes s WHERE id = ? AND gone + 0 = 1", values![id]);
            let found = self.sorted(query, account, search)?;
            // Otherwise it may be a name.
            if !found.is_empty() {
                return Ok((found, None));
            }
        }
        for (name, value) in &search.labels {
            let label = values![name.as_str(), value.as_str(), RARE];
            let count =
                "SELECT COUNT(*) FROM (SELECT 1 FROM labels WHERE name = $1 AND value = $2 LIMIT $3) AS few";
            if self.one(count, label, |row| row.get::<u32>(0))? < RARE {
                let bearers = "SELECT seq FROM labels l CROSS JOIN sandboxes s
                               WHERE l.name = ? AND l.value = ? AND s.id = l.sandbox_id AND gone + 0 = 1";
                return Ok((self.sorted(Query::new(bearers, label), account, search)?, None));
            }
        }
        // A key's own index finds its few among the account's many.
        let older = || {
            let mut query = Query::new("SELECT seq FROM sandboxes s WHERE seq < ?", values![search.before()]);
            match search.key {
                Some(key) => query.push(" AND key_id = ?", values![key]),
                None => query.push(" AND account_id = ? AND gone = 1", values![account]),
            }
            query
        };
        let mut floor = None;
        if search.text.is_some() || !search.labels.is_empty() {
            let mut last = older();
            last.push(" ORDER BY seq DESC LIMIT 1 OFFSET ?", values![WINDOW - 1]);
            floor = self.first(&last.sql, &last.parameters, |row| row.get::<i64>(0))?;
        }
        let mut query = older();
        query.push_some(" AND seq >= ?", floor);
        query.push(" AND gone + 0 = 1 AND account_id = ?", values![account]);
        search.restrict(&mut query);
        query.push(" ORDER BY seq DESC LIMIT ?", values![search.limit + 1]);
        Ok((self.all(&query.sql, &query.parameters, |row| row.get(0))?, floor))
    }

    /// Sorts a few rows. `+ 0` keeps the planner from walking the whole table to get them in order.
    fn sorted(&self, mut query: Query, account: AccountId, search: &Search) -> Result<Vec<i64>> {
        query.push(" AND account_id = ? AND seq + 0 < ?", values![account, search.before()]);
        search.restrict(&mut query);
        query.push(" ORDER BY seq + 0 DESC LIMIT ?", values![search.limit + 1]);
        self.all(&query.sql, &query.parameters, |row| row.get(0))
    }

    /// The key behind the account's sandbox, snapshot, volume, image, webhook or delivery with this id.
    pub fn owner_of(&self, account: AccountId, id: uuid::Uuid) -> Result<Option<KeyId>> {
        let owners: Vec<(AccountId, KeyId)> = self.all(
            "SELECT account_id, key_id FROM sandboxes WHERE id = $1
             UNION ALL SELECT account_id, key_id FROM stored WHERE id = $1
             UNION ALL SELECT account_id, key_id FROM images WHERE id = $1
             UNION ALL SELECT account_id, key_id FROM webhooks
                       WHERE id IN ($1, (SELECT endpoint FROM deliveries WHERE id = $1))",
            values![id.to_string()],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        Ok(owners.into_iter().find(|(of, _)| *of == account).map(|(_, key)| key))
    }
}
