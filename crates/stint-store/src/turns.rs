//! Which host is carrying out a request, so that its retry on another host waits for it.

use stint_core::KeyId;
use stint_core::cluster::HostId;

use crate::sql::Result;
use crate::{Tx, values};

#[derive(Debug, Clone)]
pub struct Turn {
    pub key: KeyId,
    pub idempotency_key: String,
    pub host: HostId,
    /// Tells it from the same host's later turn, which a late release must not end.
    pub token: String,
}

impl Tx<'_> {
    /// Says whether the turn is now this one. A host orders its own requests, so it may take over its own turn.
    pub fn claim_turn(&self, Turn { key, idempotency_key, host, token }: &Turn) -> Result<bool> {
        let claimed = self.first(
            "INSERT INTO turns AS t (key_id, idempotency_key, home, token) VALUES ($1, $2, $3, $4)
             ON CONFLICT (key_id, idempotency_key) DO UPDATE SET token = $4 WHERE t.home = $3 RETURNING token",
            values![*key, idempotency_key.as_str(), *host, token.as_str()],
            |_| Ok(()),
        );
        Ok(claimed?.is_some())
    }

    pub fn release_turn(&self, Turn { key, idempotency_key, token, .. }: &Turn) -> Result<()> {
        self.execute(
            "DELETE FROM turns WHERE key_id = $1 AND idempotency_key = $2 AND token = $3",
            values![*key, idempotency_key.as_str(), token.as_str()],
        )
    }
}
