//! Accounts and their keys.

use stint_core::key::{Account, Key};
use stint_core::{AccountId, KeyId};

use crate::sql::{Result, record};
use crate::{Tx, values};

impl Tx<'_> {
    pub fn insert_account(&self, account: &Account) -> Result<()> {
        self.execute(
            "INSERT INTO accounts (id, name, record) VALUES ($1, $2, $3)",
            values![account.id, account.name.as_str(), record(account)?],
        )?;
        self.insert_owner(account.id.to_string())
    }

    pub fn save_account(&self, account: &Account) -> Result<()> {
        self.execute("UPDATE accounts SET record = $2 WHERE id = $1", values![account.id, record(account)?])
    }

    pub fn account(&self, id: AccountId) -> Result<Account> {
        self.one("SELECT record FROM accounts WHERE id = $1", values![id], |row| row.record(0))
    }

    /// For an id that may be nobody's.
    pub fn find_account(&self, id: AccountId) -> Result<Option<Account>> {
        self.first("SELECT record FROM accounts WHERE id = $1", values![id], |row| row.record(0))
    }

    pub fn account_named(&self, name: &str) -> Result<Option<Account>> {
        self.first("SELECT record FROM accounts WHERE name = $1", values![name], |row| row.record(0))
    }

    pub fn accounts(&self) -> Result<Vec<Account>> {
        self.all("SELECT record FROM accounts ORDER BY name", &[], |row| row.record(0))
    }

    pub fn insert_key(&self, key: &Key, digest: &str) -> Result<()> {
        self.execute(
            "INSERT INTO keys (id, account_id, digest, record) VALUES ($1, $2, $3, $4)",
            values![key.id, key.account, digest, record(key)?],
        )?;
        self.insert_owner(key.id.to_string())
    }

    pub fn save_key(&self, key: &Key) -> Result<()> {
        self.execute("UPDATE keys SET record = $2 WHERE id = $1", values![key.id, record(key)?])
    }

    pub fn key(&self, id: KeyId) -> Result<Key> {
        self.one("SELECT record FROM keys WHERE id = $1", values![id], |row| row.record(0))
    }

    /// For an id that may be nobody's.
    pub fn find_key(&self, id: KeyId) -> Result<Option<Key>> {
        self.first("SELECT record FROM keys WHERE id = $1", values![id], |row| row.record(0))
    }

    pub fn key_with_digest(&self, digest: &str) -> Result<Option<Key>> {
        self.first("SELECT record FROM keys WHERE digest = $1", values![digest], |row| row.record(0))
    }

    /// Every account's keys, revoked ones too, oldest first.
    pub fn keys(&self) -> Result<Vec<Key>> {
        self.all("SELECT record FROM keys ORDER BY seq", &[], |row| row.record(0))
    }

    fn insert_owner(&self, id: String) -> Result<()> {
        self.execute("INSERT INTO purses (id) VALUES ($1)", values![id.as_str()])?;
        self.execute("INSERT INTO fleets (owner_id) VALUES ($1)", values![id])
    }
}
