//! Admitting a call into a running sandbox without asking the database.
//!
//! Every commit on a sandbox reads its key, and every change to a key has its sandboxes reviewed, which is such a
//! commit. So the key that an entry remembers is as fresh as its funded window.

use std::collections::HashMap;

use parking_lot::Mutex;
use stint_core::key::{self, Key};
use stint_core::sandbox::State;
use stint_core::{KeyId, Refusal, SandboxId};

use crate::Control;

const MOST_KNOWN: usize = 100_000;

/// By digest, the keys that were good when they were last presented.
#[derive(Default)]
pub(super) struct KnownKeys(Mutex<HashMap<String, KeyId>>);

impl Control {
    pub(crate) fn note_key(&self, digest: String, key: Option<&Key>) {
        let Some(membership) = self.membership() else { return };
        let mut known = membership.keys.0.lock();
        if known.len() >= MOST_KNOWN {
            known.clear();
        }
        match key {
            Some(key) => known.insert(digest, key.id),
            None => known.remove(&digest),
        };
    }

    /// Enough to pass a request on to the host that will check it.
    pub fn known_key(&self, secret: &str) -> Option<KeyId> {
        self.membership()?.keys.0.lock().get(&key::digest(secret)).copied()
    }

    /// For a request that is a call into this sandbox.
    pub async fn authenticate_inside(&self, secret: &str, id: SandboxId) -> Result<Key, Refusal> {
        let entry = self
            .0
            .registry
            .get(id)
            .filter(|it| it.sandbox().state == State::Running && !it.is_under_review());
        let remembered = entry.and_then(|entry| entry.key.lock().clone());
        match remembered.filter(|key| key.revoked.is_none() && self.known_key(secret) == Some(key.id)) {
            Some(key) => Ok(key),
            None => self.authenticate(secret).await,
        }
    }
}
