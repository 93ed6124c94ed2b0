//! Brings a database up to this release's format.

use crate::sql::Result;
use crate::{StoreError, Tx, values};

/// A database's format version is how many of these it has run. Append only: never edit a released one.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_core.sql"),
    include_str!("../migrations/0002_reporting.sql"),
    include_str!("../migrations/0003_webhooks.sql"),
    include_str!("../migrations/0004_network.sql"),
    include_str!("../migrations/0005_previews.sql"),
    include_str!("../migrations/0006_stored.sql"),
    include_str!("../migrations/0007_images.sql"),
    include_str!("../migrations/0008_console.sql"),
    include_str!("../migrations/0009_cluster.sql"),
];

#[derive(Debug, Clone, Copy)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// `{serial}` is a key that counts up and is never reused. `{postgres}` begins a line that only a cluster needs.
    fn spell(self, migration: &str) -> String {
        let (serial, postgres) = match self {
            Self::Sqlite => ("INTEGER PRIMARY KEY AUTOINCREMENT", "--"),
            Self::Postgres => ("BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", ""),
        };
        migration.replace("{serial}", serial).replace("{postgres}", postgres)
    }
}

pub fn migrate(tx: &Tx<'_>, dialect: Dialect) -> Result<()> {
    tx.0.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
    let found: i64 = tx.one("SELECT COUNT(*) FROM migrations", &[], |row| row.get(0))?;
    let mut known = 0;
    for (version, migration) in (1_i64..).zip(MIGRATIONS) {
        if version > found {
            tx.0.script(&dialect.spell(migration))?;
            tx.execute("INSERT INTO migrations (version) VALUES ($1)", values![version])?;
        }
        known = version;
    }
    if found > known { Err(StoreError::TooNew { found, known }) } else { Ok(()) }
}
