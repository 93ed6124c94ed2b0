//! The latest commands of each sandbox.

use serde::{Deserialize, Serialize};
use stint_core::{SandboxId, Timestamp};

use crate::events::KEPT_FOR;
use crate::sql::{Result, Value, record};
use crate::{Tx, values};

pub const COMMANDS_PER_SANDBOX: u32 = 100;
/// Of all sandboxes together.
const COMMANDS_KEPT: u32 = 500_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Its process's.
    pub id: String,
    pub boot: u32,
    /// `exec`, `background` or `terminal`.
    pub kind: String,
    /// As [`stint_core::command_line::summary`] leaves it.
    pub line: String,
    pub started_at: Timestamp,
}

/// As the guest tells it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandEnding {
    /// `exited`, `killed` or `timed_out`.
    pub state: String,
    pub exit_code: Option<i32>,
    pub duration_ms: u64,
}

impl Tx<'_> {
    /// A retry adds nothing.
    pub fn insert_command(&self, sandbox: SandboxId, command: &Command) -> Result<()> {
        self.execute(
            "INSERT INTO commands (sandbox_id, id, started_at, record) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING",
            values![sandbox, command.id.as_str(), command.started_at, record(command)?],
        )
    }

    /// Ignores a process that is not among the commands.
    pub fn end_command(&self, sandbox: SandboxId, id: &str, ending: &CommandEnding) -> Result<()> {
        let query = "UPDATE commands SET ending = $3 WHERE sandbox_id = $1 AND id = $2 AND ending IS NULL";
        self.execute(query, values![sandbox, id, record(ending)?])
    }

    /// Removes a sandbox's oldest beyond its share.
    pub fn trim_commands(&self, sandbox: SandboxId) -> Result<()> {
        self.execute(
            "DELETE FROM commands WHERE sandbox_id = $1 AND seq + 0 <=
                 (SELECT seq FROM commands WHERE sandbox_id = $1 ORDER BY seq + 0 DESC LIMIT 1 OFFSET $2)",
            values![sandbox, COMMANDS_PER_SANDBOX],
        )
    }

    /// Newest first.
    pub fn commands(&self, sandbox: SandboxId) -> Result<Vec<(Command, Option<CommandEnding>)>> {
        let query = "SELECT record, ending FROM commands WHERE sandbox_id = $1 ORDER BY seq + 0 DESC";
        self.all(query, values![sandbox], |row| {
            Ok((row.record(0)?, (row.0.get(1) != Some(&Value::Null)).then(|| row.record(1)).transpose()?))
        })
    }

    /// Removes those of the oldest `batch` that are too old or too many, and says whether there were any.
    pub fn expire_commands(&self, now: Timestamp, batch: u32) -> Result<bool> {
        let removed = self.first(
            "DELETE FROM commands WHERE seq IN (SELECT seq FROM commands ORDER BY seq LIMIT $2)
                 AND (started_at <= $1 OR seq + $3 <= (SELECT MAX(seq) FROM commands))
             RETURNING seq",
            values![now - KEPT_FOR, batch, COMMANDS_KEPT],
            |_| Ok(()),
        );
        Ok(removed?.is_some())
    }
}
