//! What a signed-in person sees of an account, and how they act in it. No reading here wakes a sandbox.

mod keys;
mod overview;
mod sandboxes;
mod storage;

pub use keys::KeyStanding;
pub use overview::{Day, Overview};
pub use sandboxes::{Counts, Listed};
use serde_json::Value;
use stint_core::event::Actor;
use stint_core::key::{Account, Key};
use stint_core::{AccountId, Code, KeyId, Refusal};
use stint_store::Tx;
pub use storage::{StorageItem, StorageTotal};
use uuid::Uuid;

use crate::{Caller, Control, Operator};

/// No secret has this digest, so nobody can present the console's key.
fn console_digest(account: AccountId) -> String {
    format!("console:{account}")
}

impl Control {
    pub fn operator(&self, actor: Actor) -> Operator {
        Operator::acting_as(self.store().clone(), actor, self.0.environment.clone())
    }

    /// Owns what people create in the account, and reads all of its records. It is made on first use.
    pub async fn console_key(&self, account: &Account) -> Result<Key, Refusal> {
        let digest = console_digest(account.id);
        if let Some(key) = self.store().look_up(move |tx| Ok(tx.key_with_digest(&digest)?)).await? {
            return Ok(key);
        }
        let key = Key {
            id: self.0.environment.new_id().into(),
            account: account.id,
            name: format!("console@{}", account.name),
            read_only: false,
            account_wide: true,
            policy: None,
            created_at: self.now(),
            revoked: None,
            blocked: None,
            is_console: true,
        };
        let ensure = move |tx: &Tx<'_>| {
            let digest = console_digest(key.account);
            Ok(match tx.key_with_digest(&digest)? {
                Some(earlier) => earlier,
                None => tx.insert_key(&key, &digest).map(|()| key)?,
            })
        };
        self.store().write(ensure).await
    }

    pub async fn key_in(&self, account: AccountId, id: &str) -> Result<Key, Refusal> {
        let unknown = || Refusal::new(Code::NotFound, "This account has no such key.");
        let id: KeyId = id.parse().map_err(|_| unknown())?;
        let key = self.store().look_up(move |tx| Ok(tx.find_key(id)?)).await?;
        key.filter(|key| key.account == account).ok_or_else(unknown)
    }

    /// The key that made the account's resource with this id, of whatever kind.
    pub async fn owner_of(&self, account: AccountId, id: Uuid) -> Result<Option<Key>, Refusal> {
        self.store()
            .look_up(move |tx| Ok(tx.owner_of(account, id)?.map(|key| tx.key(key)).transpose()?))
            .await
    }

    /// Records that a person is about to use the API in a key's name.
    pub async fn audit_request(&self, caller: &Caller, target: String, detail: Value) -> Result<(), Refusal> {
        let (operator, place) = (self.operator(caller.actor()), (caller.key.account, Some(caller.key.id)));
        self.store().write(move |tx| operator.audit(tx, place, "console.request", target, detail)).await
    }
}
