//! What the runway of prepaid credit is worked out from, and the warnings given about it.

use stint_core::credit::{CreditState, PACE_DAYS, Spending};
use stint_core::exposure::Terms;
use stint_core::key::Account;
use stint_core::time::DAY;
use stint_core::{AccountId, Micros, Timestamp};

use crate::sql::{Result, record};
use crate::{Tx, values};

/// The latest top-up of an account.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub seq: i64,
    pub by: String,
    /// The worst state that has been announced since.
    pub announced: CreditState,
}

impl Tx<'_> {
    pub fn prepaid_accounts(&self) -> Result<Vec<Account>> {
        self.all(
            "SELECT record FROM accounts a CROSS JOIN purses p WHERE p.id = a.id AND limit_micros IS NOT NULL",
            &[],
            |row| row.record(0),
        )
    }

    pub fn spending(&self, account: AccountId, now: Timestamp) -> Result<Spending> {
        let keys = self.keys_of(account)?;
        let charged_by = |at| keys.iter().map(|key| self.charged_by(key.id, at)).sum::<Result<Micros>>();
        let spent = self.credit(account)?.spent;
        Ok(Spending {
            last_day: spent - charged_by(now - DAY)?,
            last_week: spent - charged_by(now - DAY * PACE_DAYS)?,
        })
    }

    pub fn latest_grant(&self, account: AccountId) -> Result<Option<Grant>> {
        let query =
            "SELECT seq, granted_by FROM credit_grants WHERE account_id = $1 ORDER BY seq DESC LIMIT 1";
        let Some((seq, by)) = self.first(query, values![account], |row| Ok((row.get(0)?, row.get(1)?)))?
        else {
            return Ok(None);
        };
        let notices: Vec<String> =
            self.all("SELECT state FROM credit_notices WHERE grant_seq = $1", values![seq], |row| {
                row.get(0)
            })?;
        let announced = [CreditState::Empty, CreditState::Low]
            .into_iter()
            .find(|state| notices.iter().any(|notice| notice == state.name()));
        Ok(Some(Grant { seq, by, announced: announced.unwrap_or(CreditState::Ok) }))
    }

    /// When, how much and by whom, newest first.
    pub fn credit_grants(&self, account: AccountId, limit: u32) -> Result<Vec<(Timestamp, Micros, String)>> {
        let query = "SELECT at, micros, granted_by FROM credit_grants WHERE account_id = $1 ORDER BY seq DESC LIMIT $2";
        self.all(query, values![account, limit], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))
    }

    pub fn record_credit_notice(&self, grant: &Grant, state: CreditState) -> Result<()> {
        self.execute(
            "INSERT INTO credit_notices (grant_seq, state) VALUES ($1, $2)",
            values![grant.seq, state.name()],
        )
    }

    pub fn save_terms(&self, terms: &Terms) -> Result<()> {
        self.execute(
            "INSERT INTO terms (id, record) VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET record = $1",
            values![record(terms)?],
        )
    }

    /// Those of the server that started last, or the defaults, with the account's own limits in their place.
    pub fn terms(&self, account: &Account) -> Result<Terms> {
        let terms: Terms =
            self.first("SELECT record FROM terms", &[], |row| row.record(0))?.unwrap_or_default();
        Ok(Terms {
            max_running: account.max_running.unwrap_or(terms.max_running),
            max_kept: account.max_kept.unwrap_or(terms.max_kept),
            ..terms
        })
    }
}
