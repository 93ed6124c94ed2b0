//! Accounts' traffic, and egress secrets.

use stint_core::meter::Tally;
use stint_core::secret::Secret;
use stint_core::traffic::Outbound;
use stint_core::{AccountId, KeyId, Timestamp};

use crate::sql::{Result, record};
use crate::{Tx, values};

impl Tx<'_> {
    /// The account's settled traffic in the UTC month of `now`.
    pub fn outbound(&self, account: AccountId, now: Timestamp) -> Result<Outbound> {
        self.one(
            "SELECT COALESCE(sent_bytes, 0), COALESCE(free_bytes, 0), COALESCE(charged, 0), COALESCE(written_off, 0),
                    reserved_traffic_bytes
             FROM accounts LEFT JOIN traffic ON account_id = id AND month = $2 WHERE id = $1",
            values![account, now.month()],
            |row| {
                let cost = Tally { charged: row.get(2)?, written_off: row.get(3)? };
                Ok(Outbound { sent_bytes: row.get(0)?, free_bytes: row.get(1)?, cost, reserved_bytes: row.get(4)? })
            },
        )
    }

    /// Writes over `before`, which is what this transaction last read or wrote.
    pub fn save_outbound(
        &self,
        account: AccountId,
        before: Outbound,
        after: Outbound,
        now: Timestamp,
    ) -> Result<()> {
        let Outbound { sent_bytes, free_bytes, cost, reserved_bytes } = after;
        if reserved_bytes != before.reserved_bytes {
            self.execute(
                "UPDATE accounts SET reserved_traffic_bytes = $2 WHERE id = $1",
                values![account, reserved_bytes],
            )?;
        }
        if sent_bytes == before.sent_bytes {
            return Ok(());
        }
        self.execute(
            "INSERT INTO traffic (account_id, month, sent_bytes, free_bytes, charged, written_off)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (account_id, month) DO UPDATE SET sent_bytes = $3, free_bytes = $4, charged = $5, written_off = $6",
            values![account, now.month(), sent_bytes, free_bytes, cost.charged, cost.written_off],
        )
    }

    pub fn secret(&self, key: KeyId, name: &str) -> Result<Option<Secret>> {
        self.first("SELECT record FROM secrets WHERE key_id = $1 AND name = $2", values![key, name], |row| {
            row.record(0)
        })
    }

    /// The key's own secrets and those that account-wide keys share.
    pub fn secrets_offered_to(&self, account: AccountId, key: KeyId) -> Result<Vec<Secret>> {
        let query = "SELECT record FROM secrets WHERE offered_to IN ($1, $2)";
        self.all(query, values![account, key], |row| row.record(0))
    }

    pub fn secrets_of(&self, key: KeyId) -> Result<Vec<Secret>> {
        self.all("SELECT record FROM secrets WHERE key_id = $1", values![key], |row| row.record(0))
    }

    /// Also has the sandboxes that it is offered to reviewed, as does the next.
    pub fn save_secret(&self, secret: &Secret) -> Result<()> {
        self.execute(
            "INSERT INTO secrets (key_id, name, offered_to, record) VALUES ($1, $2, $3, $4)
             ON CONFLICT (key_id, name) DO UPDATE SET record = $4",
            values![secret.key, secret.name.as_str(), offered_to(secret), record(secret)?],
        )?;
        self.request_review(offered_to(secret))
    }

    pub fn delete_secret(&self, secret: &Secret) -> Result<()> {
        self.execute(
            "DELETE FROM secrets WHERE key_id = $1 AND name = $2",
            values![secret.key, secret.name.as_str()],
        )?;
        self.request_review(offered_to(secret))
    }
}

fn offered_to(secret: &Secret) -> String {
    if secret.shared { secret.account.to_string() } else { secret.key.to_string() }
}
