//! Purses, and the append-only ledger that explains them.

use stint_core::budget::Budget;
use stint_core::funding::{Books, Purse, PurseKind, shortest_hold};
use stint_core::sandbox::Sandbox;
use stint_core::stored::Stored;
use stint_core::time::DAY;
use stint_core::{AccountId, KeyId, Micros, Timestamp};

use crate::sql::{Result, Row, Value};
use crate::{Tx, values};

/// Reads the first six columns as those of `purses`.
pub(crate) fn purse(row: &Row, kind: PurseKind) -> Result<Purse> {
    Ok(Purse {
        id: row.get(0)?,
        kind,
        limit: row.get(1)?,
        spent: row.get(2)?,
        aged: Micros::ZERO,
        held: row.get(3)?,
        holders: row.get(4)?,
        renewal_reserve: row.get(5)?,
    })
}

/// What draws on purses: a sandbox, or something stored.
pub struct Payer {
    pub(crate) id: Value,
    pub(crate) account: AccountId,
    pub(crate) key: KeyId,
    pub(crate) charged: Micros,
    pub(crate) held: Micros,
    /// Present while it has a hold.
    pub(crate) renewal_reserve: Option<Micros>,
}

pub trait Pays {
    fn payer(&self) -> Payer;
}

impl Pays for Sandbox {
    fn payer(&self) -> Payer {
        let (charged, held) = (self.meter.charged(), self.meter.held());
        let renewal_reserve = self.meter.hold.map(|_| shortest_hold(self));
        Payer { id: self.id.into(), account: self.account, key: self.key, charged, held, renewal_reserve }
    }
}

impl Pays for Stored {
    fn payer(&self) -> Payer {
        let (charged, held) = (self.tally.charged, Micros::ZERO);
        Payer {
            id: self.id.into(),
            account: self.account,
            key: self.key,
            charged,
            held,
            renewal_reserve: None,
        }
    }
}

/// Each check is a description and a query for the ids that fail it.
const BALANCE_CHECKS: &[(&str, &str)] = &[
    (
        "a charge differs from its ledger lines",
        "SELECT s.id FROM (SELECT id, charged FROM sandboxes UNION ALL SELECT id, charged FROM stored) s
         LEFT JOIN (SELECT resource_id, SUM(charged) AS total FROM ledger GROUP BY resource_id) l ON l.resource_id = s.id
         WHERE s.charged <> COALESCE(l.total, 0)",
    ),
    (
        "a purse differs from what draws on it",
        "WITH payers AS (SELECT id, account_id, key_id, charged, held, renewal_reserve FROM sandboxes
                         UNION ALL SELECT id, account_id, key_id, charged, 0, NULL FROM stored)
         SELECT p.id FROM purses p LEFT JOIN (
             SELECT purse_id, SUM(charged) AS spent, SUM(held) AS held, COUNT(renewal_reserve) AS holders,
                    SUM(renewal_reserve) AS reserve
             FROM (SELECT id AS sandbox_id, account_id AS purse_id FROM payers
                   UNION ALL SELECT id, key_id FROM payers
                   UNION ALL SELECT sandbox_id, budget_id FROM budget_members) m
             JOIN payers s ON s.id = m.sandbox_id GROUP BY purse_id) t ON t.purse_id = p.id
         WHERE p.spent <> COALESCE(t.spent, 0) OR p.held <> COALESCE(t.held, 0)
            OR p.holders <> COALESCE(t.holders, 0) OR p.renewal_reserve <> COALESCE(t.reserve, 0)",
    ),
    (
        "a key's running total skips or repeats a charge",
        "SELECT DISTINCT key_id FROM (
             SELECT key_id, key_total, SUM(charged) OVER (PARTITION BY key_id ORDER BY seq) AS total FROM ledger) l
         WHERE key_total <> total",
    ),
    ("a halted sandbox still has a hold", "SELECT id FROM sandboxes WHERE active = 0 AND renewal_reserve IS NOT NULL"),
    (
        "a halted sandbox still holds money or allowance",
        "SELECT account_id FROM sandboxes WHERE active = 0 AND held > 0
         UNION SELECT id FROM accounts JOIN fleets ON owner_id = id WHERE active = 0 AND reserved_traffic_bytes > 0",
    ),
    (
        "an account has spent more than its credit",
        "SELECT p.id FROM purses p JOIN accounts a ON a.id = p.id WHERE p.spent > p.limit_micros",
    ),
    (
        "a count of what is kept is off",
        "WITH things AS (
             SELECT account_id, key_id, active, 1 AS kept, 0 AS stored, footprint_bytes FROM sandboxes WHERE gone = 0
             UNION ALL SELECT account_id, key_id, 0, 0, 1, footprint_bytes FROM stored WHERE gone = 0 AND interim = 0)
         SELECT f.owner_id FROM fleets f LEFT JOIN (
             SELECT owner_id, SUM(active) AS active, SUM(kept) AS kept, SUM(stored) AS stored,
                    SUM(footprint_bytes) AS footprint
             FROM (SELECT account_id AS owner_id, active, kept, stored, footprint_bytes FROM things
                   UNION ALL SELECT key_id, active, kept, stored, footprint_bytes FROM things) s
             GROUP BY owner_id) t ON t.owner_id = f.owner_id
         WHERE f.active <> COALESCE(t.active, 0) OR f.kept <> COALESCE(t.kept, 0)
            OR f.stored <> COALESCE(t.stored, 0) OR f.footprint_bytes <> COALESCE(t.footprint, 0)",
    ),
    (
        "a volume is held by a stopped sandbox, or is gone while held",
        "SELECT volume_id FROM volume_holders JOIN sandboxes s ON s.id = sandbox_id JOIN stored v ON v.id = volume_id
         WHERE s.state = 'stopped' OR v.gone = 1",
    ),
];

impl Tx<'_> {
    fn purse(&self, id: Value, kind: PurseKind) -> Result<Purse> {
        self.one(
            "SELECT id, limit_micros, spent, held, holders, renewal_reserve FROM purses WHERE id = $1",
            &[id],
            |row| purse(row, kind.clone()),
        )
    }

    /// Its limit is all the credit ever granted, or absent if the account is not prepaid.
    pub fn credit(&self, account: AccountId) -> Result<Purse> {
        self.purse(account.into(), PurseKind::Credit)
    }

    /// The key's rolling 24 hours.
    pub fn daily(&self, key: KeyId, now: Timestamp) -> Result<Purse> {
        Ok(Purse { aged: self.charged_by(key, now - DAY)?, ..self.purse(key.into(), PurseKind::Daily)? })
    }

    /// All that a key had been charged at an instant.
    pub fn charged_by(&self, key: KeyId, at: Timestamp) -> Result<Micros> {
        let total = self.first(
            "SELECT key_total FROM ledger WHERE key_id = $1 AND at <= $2 ORDER BY at DESC, seq DESC LIMIT 1",
            values![key, at],
            |row| row.get(0),
        );
        Ok(total?.unwrap_or_default())
    }

    /// Sets the limit of an account's, a key's or a budget's purse, and has its sandboxes reviewed.
    pub fn set_limit(&self, purse: impl Into<Value>, limit: Option<Micros>) -> Result<()> {
        let purse = purse.into();
        self.execute("UPDATE purses SET limit_micros = $2 WHERE id = $1", values![purse.clone(), limit])?;
        self.request_review(purse)
    }

    pub fn record_credit_grant(
        &self,
        account: AccountId,
        amount: Micros,
        by: &str,
        now: Timestamp,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO credit_grants (account_id, at, micros, granted_by) VALUES ($1, $2, $3, $4)",
            values![account, now, amount, by],
        )
    }

    /// Every purse that it draws on.
    pub fn books(&self, payer: &impl Pays, now: Timestamp) -> Result<Books> {
        let payer = payer.payer();
        let mut purses = vec![self.daily(payer.key, now)?, self.credit(payer.account)?];
        purses.extend(self.all(
            "SELECT p.id, limit_micros, spent, held, holders, renewal_reserve, b.record
             FROM budget_members m JOIN purses p ON p.id = m.budget_id JOIN budgets b ON b.id = m.budget_id
             WHERE m.sandbox_id = $1 ORDER BY b.seq",
            values![payer.id],
            |row| purse(row, PurseKind::Budget(row.record::<Budget>(6)?.selector())),
        )?);
        Ok(Books { purses, outbound: self.outbound(payer.account, now)?, charges: Vec::new() })
    }

    pub fn save_books(&self, payer: &impl Pays, books: &Books, now: Timestamp) -> Result<()> {
        let payer = payer.payer();
        let charged: Micros = books.charges.iter().map(|charge| charge.amount.charged).sum();
        let mut key_total = Micros::ZERO;
        for purse in &books.purses {
            self.execute(
                "UPDATE purses SET spent = $2, held = $3, holders = $4, renewal_reserve = $5 WHERE id = $1",
                values![purse.id.as_str(), purse.spent, purse.held, purse.holders, purse.renewal_reserve],
            )?;
            if purse.kind == PurseKind::Daily {
                key_total = purse.spent - charged;
            }
        }
        books.charges.iter().try_for_each(|charge| {
            key_total += charge.amount.charged;
            // A key's lines stay in time order, which its rolling total relies on, even if the clock is set back.
            self.execute(
                "INSERT INTO ledger (at, account_id, key_id, resource_id, product, charged, written_off,
                                     running_ms, cpu_us, key_total)
                 VALUES (COALESCE((SELECT MAX(at) FROM ledger WHERE key_id = $3 AND at > $1), $1),
                         $2, $3, $4, $5, $6, $7, $8, $9, $10)",
                values![
                    now,
                    payer.account,
                    payer.key,
                    payer.id.clone(),
                    charge.product.name(),
                    charge.amount.charged,
                    charge.amount.written_off,
                    charge.used.running_ms,
                    charge.used.cpu_us,
                    key_total,
                ],
            )
        })
    }

    /// Recomputes every total from its parts, and describes each that differs.
    pub fn imbalances(&self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for (problem, query) in BALANCE_CHECKS {
            found.extend(self.all(query, &[], |row| Ok(format!("{problem}: {}", row.get::<String>(0)?)))?);
        }
        Ok(found)
    }
}
