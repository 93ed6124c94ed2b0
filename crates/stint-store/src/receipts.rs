//! What is remembered of a write, so that a retry with its idempotency key does not repeat it.

use serde::{Deserialize, Serialize};
use stint_core::time::DAY;
use stint_core::webhook::Webhook;
use stint_core::{KeyId, SandboxId, StoredId, Timestamp};

use crate::sql::{Result, record};
use crate::{Tx, values};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub key: KeyId,
    pub idempotency_key: String,
    /// A digest of the request, which a retry must match.
    pub fingerprint: String,
    pub created_at: Timestamp,
    pub outcome: Outcome,
    /// In a cluster, the sandbox that the call went into. Its host keeps the receipt, which moves with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<SandboxId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The effect may have begun.
    Pending,
    /// A lifecycle call, which replays as the sandbox's present state.
    Sandbox {
        id: SandboxId,
        reused: bool,
    },
    /// A snapshot or a volume was made, and replays as it is now.
    Stored {
        id: StoredId,
    },
    Fork(ForkOutcome),
    Reply {
        status: u16,
        body: String,
    },
    /// A webhook with a new secret, which stays sealed here.
    WebhookSecret(Box<Webhook>),
    /// It succeeded, with a reply too large to keep.
    TooLarge,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForkOutcome {
    /// The copies that started.
    pub sandboxes: Vec<SandboxId>,
    /// Present if it was kept.
    pub snapshot: Option<StoredId>,
    /// Why the first of the others did not start.
    pub failure: Option<String>,
}

impl Tx<'_> {
    /// Receipts last a day.
    pub fn receipt(&self, key: KeyId, idempotency_key: &str, now: Timestamp) -> Result<Option<Receipt>> {
        self.first(
            "SELECT record FROM receipts WHERE key_id = $1 AND idempotency_key = $2 AND created_at > $3",
            values![key, idempotency_key, now - DAY],
            |row| row.record(0),
        )
    }

    pub fn save_receipt(&self, receipt: &Receipt) -> Result<()> {
        self.execute(
            "INSERT INTO receipts (key_id, idempotency_key, created_at, record, sandbox_id) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (key_id, idempotency_key) DO UPDATE SET created_at = $3, record = $4, sandbox_id = $5",
            values![receipt.key, receipt.idempotency_key.as_str(), receipt.created_at, record(receipt)?, receipt.inside],
        )
    }

    /// The newest of calls into a sandbox.
    pub fn receipts_inside(&self, sandbox: SandboxId, limit: u32) -> Result<Vec<Receipt>> {
        let query = "SELECT record FROM receipts WHERE sandbox_id = $1 ORDER BY created_at DESC LIMIT $2";
        self.all(query, values![sandbox, limit], |row| row.record(0))
    }

    pub fn forget_receipt(&self, key: KeyId, idempotency_key: &str) -> Result<()> {
        self.execute(
            "DELETE FROM receipts WHERE key_id = $1 AND idempotency_key = $2",
            values![key, idempotency_key],
        )
    }

    /// Removes up to `batch` expired receipts, and says whether there were any.
    pub fn expire_receipts(&self, now: Timestamp, batch: u32) -> Result<bool> {
        let removed = self.first(
            "DELETE FROM receipts WHERE (key_id, idempotency_key) IN
                 (SELECT key_id, idempotency_key FROM receipts WHERE created_at <= $1 LIMIT $2)
             RETURNING created_at",
            values![now - DAY, batch],
            |_| Ok(()),
        );
        Ok(removed?.is_some())
    }
}
