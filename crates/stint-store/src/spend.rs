//! The ledger added up by day, so that an overview's work does not grow with it.

use stint_core::{AccountId, KeyId, Micros, Timestamp};

use crate::sql::Result;
use crate::{Tx, values};

/// A label's name and value.
pub type Label = (String, String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DailySpend {
    pub account: AccountId,
    pub day: Timestamp,
    pub key: KeyId,
    pub product: String,
    pub charged: Micros,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DailyLabelSpend {
    pub account: AccountId,
    pub day: Timestamp,
    pub label: Label,
    pub charged: Micros,
}

/// The sums of a run of ledger lines that the daily totals lack.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unsummed {
    after_seq: i64,
    through_seq: i64,
    /// Further lines may follow these.
    pub is_partial: bool,
    pub by_key: Vec<DailySpend>,
    /// By the labels that each resource has now.
    pub by_label: Vec<DailyLabelSpend>,
}

impl Tx<'_> {
    pub fn last_ledger_line(&self) -> Result<i64> {
        self.one("SELECT COALESCE(MAX(seq), 0) FROM ledger", &[], |row| row.get(0))
    }

    /// Adds up the next `limit` lines, of all accounts, if there are any.
    pub fn unsummed_spend(&self, limit: u32) -> Result<Option<Unsummed>> {
        self.unsummed_spend_through(i64::MAX, limit)
    }

    pub fn unsummed_spend_through(&self, last_line: i64, limit: u32) -> Result<Option<Unsummed>> {
        let after_seq: i64 = self.one("SELECT through_seq FROM summed_ledger", &[], |row| row.get(0))?;
        let (last, count): (Option<i64>, u32) = self.one(
            "SELECT MAX(seq), COUNT(*) FROM (SELECT seq FROM ledger WHERE seq > $1 AND seq <= $3 ORDER BY seq LIMIT $2) AS run",
            values![after_seq, limit, last_line],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        let Some(through_seq) = last else { return Ok(None) };
        let by_key = self.all(
            "SELECT account_id, at / 86400000 * 86400000, key_id, product, SUM(charged) FROM ledger
             WHERE seq > $1 AND seq <= $2 AND charged > 0 GROUP BY 2, 1, 3, 4 ORDER BY 2, 1, 3, 4",
            values![after_seq, through_seq],
            |row| {
                let (account, day, key) = (row.get(0)?, row.get(1)?, row.get(2)?);
                Ok(DailySpend { account, day, key, product: row.get(3)?, charged: row.get(4)? })
            },
        )?;
        let by_label = self.all(
            "SELECT account_id, at / 86400000 * 86400000, name, value, SUM(charged) FROM ledger CROSS JOIN labels
             WHERE seq > $1 AND seq <= $2 AND charged > 0 AND sandbox_id = resource_id
             GROUP BY 2, 1, 3, 4 ORDER BY 2, 1, 3, 4",
            values![after_seq, through_seq],
            |row| {
                let label = (row.get(2)?, row.get(3)?);
                Ok(DailyLabelSpend { account: row.get(0)?, day: row.get(1)?, label, charged: row.get(4)? })
            },
        )?;
        Ok(Some(Unsummed { after_seq, through_seq, is_partial: count == limit, by_key, by_label }))
    }

    /// Does nothing if those lines have been added since they were read.
    pub fn add_to_daily_spend(&self, sums: &Unsummed) -> Result<()> {
        let advance =
            "UPDATE summed_ledger SET through_seq = $2 WHERE through_seq = $1 RETURNING through_seq";
        if self.first(advance, values![sums.after_seq, sums.through_seq], |_| Ok(()))?.is_none() {
            return Ok(());
        }
        for DailySpend { account, day, key, product, charged } in sums.by_key.iter().cloned() {
            self.execute(
                "INSERT INTO daily_spend AS d (account_id, day, key_id, product, charged) VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (account_id, day, key_id, product) DO UPDATE SET charged = d.charged + $5",
                values![account, day, key, product, charged],
            )?;
        }
        for DailyLabelSpend { account, day, label: (name, value), charged } in sums.by_label.iter().cloned() {
            self.execute(
                "INSERT INTO daily_label_spend AS d (account_id, name, value, day, charged) VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (account_id, name, value, day) DO UPDATE SET charged = d.charged + $5",
                values![account, name, value, day, charged],
            )?;
        }
        Ok(())
    }

    pub fn daily_spend(&self, account: AccountId, since: Timestamp) -> Result<Vec<DailySpend>> {
        self.all(
            "SELECT day, key_id, product, charged FROM daily_spend WHERE account_id = $1 AND day >= $2
             ORDER BY day, key_id, product",
            values![account, since],
            |row| {
                let (day, key) = (row.get(0)?, row.get(1)?);
                Ok(DailySpend { account, day, key, product: row.get(2)?, charged: row.get(3)? })
            },
        )
    }

    pub fn dearest_labels(
        &self,
        account: AccountId,
        day: Timestamp,
        limit: u32,
    ) -> Result<Vec<(Label, Micros)>> {
        self.all(
            "SELECT name, value, charged FROM daily_label_spend WHERE account_id = $1 AND day = $2
             ORDER BY charged DESC LIMIT $3",
            values![account, day, limit],
            |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)),
        )
    }

    pub fn label_spend(&self, account: AccountId, (name, value): &Label, since: Timestamp) -> Result<Micros> {
        self.one(
            "SELECT COALESCE(SUM(charged), 0) FROM daily_label_spend
             WHERE account_id = $1 AND name = $2 AND value = $3 AND day >= $4",
            values![account, name.as_str(), value.as_str(), since],
            |row| row.get(0),
        )
    }

    /// Removes up to `batch` of the labels' totals for earlier days, and says whether there were any.
    pub fn expire_label_spend(&self, before: Timestamp, batch: u32) -> Result<bool> {
        let removed = self.first(
            "DELETE FROM daily_label_spend WHERE (account_id, name, value, day) IN
                 (SELECT account_id, d.name, value, day FROM accounts CROSS JOIN daily_label_spend d
                  WHERE account_id = accounts.id AND day < $1 LIMIT $2)
             RETURNING day",
            values![before, batch],
            |_| Ok(()),
        );
        Ok(removed?.is_some())
    }

    pub fn add_idle_savings(&self, account: AccountId, day: Timestamp, saved: Micros) -> Result<()> {
        self.execute(
            "INSERT INTO daily_idle_savings AS d (account_id, day, saved) VALUES ($1, $2, $3)
             ON CONFLICT (account_id, day) DO UPDATE SET saved = d.saved + $3",
            values![account, day, saved],
        )
    }

    pub fn idle_savings(&self, account: AccountId, since: Timestamp) -> Result<Vec<(Timestamp, Micros)>> {
        let query =
            "SELECT day, saved FROM daily_idle_savings WHERE account_id = $1 AND day >= $2 ORDER BY day";
        self.all(query, values![account, since], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}
