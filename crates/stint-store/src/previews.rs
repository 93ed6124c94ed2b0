//! The ports that sandboxes share. A deleted sandbox keeps its rows, so that its links can say that it is gone.

use stint_core::SandboxId;
use stint_core::preview::{Address, Preview};

use crate::sql::{Result, record};
use crate::{Tx, values};

impl Tx<'_> {
    pub fn save_preview(&self, preview: &Preview) -> Result<()> {
        self.execute(
            "INSERT INTO previews (sandbox_id, port, record) VALUES ($1, $2, $3)
             ON CONFLICT (sandbox_id, port) DO UPDATE SET record = $3",
            values![preview.address.sandbox, u32::from(preview.address.port), record(preview)?],
        )
    }

    pub fn preview(&self, Address { sandbox, port }: Address) -> Result<Option<Preview>> {
        self.first(
            "SELECT record FROM previews WHERE sandbox_id = $1 AND port = $2",
            values![sandbox, u32::from(port)],
            |row| row.record(0),
        )
    }

    /// By port.
    pub fn previews_of(&self, sandbox: SandboxId) -> Result<Vec<Preview>> {
        self.all("SELECT record FROM previews WHERE sandbox_id = $1 ORDER BY port", values![sandbox], |row| {
            row.record(0)
        })
    }

    pub fn delete_preview(&self, Address { sandbox, port }: Address) -> Result<()> {
        self.execute(
            "DELETE FROM previews WHERE sandbox_id = $1 AND port = $2",
            values![sandbox, u32::from(port)],
        )
    }
}
