//! API keys and the accounts that they belong to.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::policy::Policy;
use crate::{AccountId, Code, KeyId, Refusal, Timestamp};

/// Some of the SDK's adapters ignore a key without this prefix.
pub const SECRET_PREFIX: &str = "rtcloud_";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub id: AccountId,
    pub name: String,
    pub created_at: Timestamp,
    /// Replace the server's `max-running` and `max-kept` for this account.
    pub max_running: Option<u32>,
    pub max_kept: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub id: KeyId,
    pub account: AccountId,
    pub name: String,
    pub read_only: bool,
    /// Reads the whole account's records. A key acts on its own sandboxes only, whatever this says.
    pub account_wide: bool,
    pub policy: Option<Policy>,
    pub created_at: Timestamp,
    pub revoked: Option<Revocation>,
    #[serde(default)]
    pub blocked: Option<Block>,
    /// The account's own key, in whose name people create things. It has no secret.
    #[serde(default)]
    pub is_console: bool,
}

/// Until a person lifts it, the key only reads, and none of its sandboxes runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub at: Timestamp,
    pub by: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub at: Timestamp,
    /// Otherwise they are stopped, and keep their disks.
    pub delete_sandboxes: bool,
}

impl Key {
    /// Whether the key may read the record of something that `owner`, in `account`, made.
    pub fn sees(&self, account: AccountId, owner: KeyId) -> bool {
        self.account == account && (self.account_wide || self.id == owner)
    }

    /// The owner to filter a list by, unless the key sees the whole account.
    pub fn only_own(&self) -> Option<KeyId> {
        (!self.account_wide).then_some(self.id)
    }

    pub fn may_write(&self) -> Result<(), Refusal> {
        self.may_write_unless_blocked()?;
        if self.blocked.is_some() {
            return Err(Refusal::new(
                Code::Forbidden,
                "A person has blocked this key, and paused its sandboxes.",
            )
            .hint("Only a person can unblock it, in the console or with `stint key unblock`.")
            .detail("blocked", true));
        }
        Ok(())
    }

    pub(crate) fn may_write_unless_blocked(&self) -> Result<(), Refusal> {
        if self.revoked.is_some() {
            return Err(unauthorized());
        }
        if self.read_only {
            return Err(Refusal::new(Code::Forbidden, "This key is read-only.")
                .hint("Use a key that was made without --read-only."));
        }
        Ok(())
    }

    /// The key as Stint or a person uses it, to clear up what it left. Starting anything asks the stored key.
    #[must_use]
    pub fn unbarred(self) -> Self {
        Self { read_only: false, revoked: None, blocked: None, ..self }
    }

    /// A key without a policy has no ceilings.
    pub fn ceilings(&self) -> &Policy {
        static NONE: Policy = Policy::OPEN;
        self.policy.as_ref().unwrap_or(&NONE)
    }
}

pub fn unauthorized() -> Refusal {
    Refusal::new(Code::Unauthorized, "The API key is missing, unknown or revoked.")
        .hint("Send `Authorization: Bearer KEY`, with a key from `stint key create`.")
}

/// What is stored of a secret. It holds 256 random bits, so a slow hash would add nothing.
pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
