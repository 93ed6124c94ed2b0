//! File links. A link is its own terms, signed, so none is stored. Each is good for as long as its sandbox
//! stays in the generation that it names.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stint_core::event::{AuditEntry, Origin};
use stint_core::sandbox::{Sandbox, not_found};
use stint_core::{Code, KeyId, Refusal, SandboxId, Timestamp};
use stint_store::Scope;

use crate::{Access, Caller, Control, Manner};

pub const TOKEN_PREFIX: &str = "fl1_";
const PURPOSE: &str = "file links";
const SIGNATURE_BYTES: usize = 32;

/// What the holder of a link may do with its path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Read,
    /// Read a directory, as a gzipped tar.
    Pack,
    /// Replace the file with up to this many bytes.
    Write(u64),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Terms {
    pub path: String,
    pub grant: Grant,
    /// What to save a download as, if not by its own name.
    pub filename: Option<String>,
    pub wakes: bool,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub sandbox: SandboxId,
    key: KeyId,
    generation: u32,
    pub terms: Terms,
}

impl Link {
    /// Only a sandbox's own key acts on it, so that is the key that made the link.
    pub fn new(sandbox: &Sandbox, terms: Terms) -> Self {
        Self { sandbox: sandbox.id, key: sandbox.key, generation: sandbox.link_generation, terms }
    }

    pub fn check_not_revoked(&self, sandbox: &Sandbox) -> Result<(), Refusal> {
        if sandbox.link_generation == self.generation { Ok(()) } else { Err(revoked()) }
    }

    /// Without field names, to keep URLs short.
    fn seal(&self, secret: &hmac::Key) -> String {
        let Terms { path, grant, filename, wakes, expires_at } = &self.terms;
        let text = json!([self.sandbox, self.key, self.generation, path, grant, filename, wakes, expires_at]);
        let text = text.to_string().into_bytes();
        format!("{TOKEN_PREFIX}{}", BASE64.encode([hmac::sign(secret, &text).as_ref(), &text].concat()))
    }

    /// The comparison takes constant time, and nothing is parsed before it.
    fn open(token: &str, secret: &hmac::Key) -> Option<Self> {
        let bytes = BASE64.decode(token.strip_prefix(TOKEN_PREFIX)?).ok()?;
        let (signature, text) = bytes.split_at_checked(SIGNATURE_BYTES)?;
        hmac::verify(secret, text, signature).ok()?;
        let (sandbox, key, generation, path, grant, filename, wakes, expires_at) =
            serde_json::from_slice(text).ok()?;
        Some(Self { sandbox, key, generation, terms: Terms { path, grant, filename, wakes, expires_at } })
    }

    fn check_not_expired(&self, now: Timestamp) -> Result<(), Refusal> {
        if now < self.terms.expires_at {
            return Ok(());
        }
        let message = format!("This link expired at {}.", self.terms.expires_at);
        Err(Refusal::new(Code::LinkExpired, message).hint("Ask for a new one."))
    }
}

/// The holder of a good link.
pub struct Bearer {
    pub link: Link,
    owner: Caller,
}

impl Control {
    pub fn link_token(&self, link: &Link) -> String {
        link.seal(&self.vault().signing_key(PURPOSE))
    }

    /// Wakes nothing, and does not look for the file.
    pub async fn make_link(&self, caller: &Caller, id: SandboxId, terms: Terms) -> Result<Link, Refusal> {
        let link = Link::new(&*self.linkable(caller, id).await?, terms);
        let Terms { path, grant, expires_at, .. } = &link.terms;
        let writes = matches!(grant, Grant::Write(_));
        let entry = AuditEntry {
            id: self.0.environment.new_id().into(),
            account: caller.key.account,
            key: Some(link.key),
            at: self.now(),
            action: "sandbox.link_created".to_owned(),
            actor: caller.actor(),
            target: id.to_string(),
            detail: json!({ "path": path, "writes": writes, "expiresAt": expires_at.to_string() }),
        };
        self.store()
            .write_in(Scope::Account(entry.account), move |tx| Ok(tx.append_audit(&entry)?))
            .await
            .map(|()| link)
    }

    /// Ends every link to the sandbox so far, and the transfers that they have begun.
    pub async fn revoke_links(&self, caller: &Caller, id: SandboxId) -> Result<(), Refusal> {
        let revoked = self.act(caller, id, |control, owner, caller| async move {
            control.converged(&owner).await?;
            let commit = control.commit(&owner, move |change| {
                change.sandbox.link_generation = change.sandbox.link_generation.wrapping_add(1);
                change.audit("sandbox.links_revoked", caller.actor(), json!({}))
            });
            commit.await
        });
        revoked.await.map(drop)
    }

    pub fn sandbox_of_link(&self, token: &str) -> Option<SandboxId> {
        Link::open(token, &self.vault().signing_key(PURPOSE)).map(|link| link.sandbox)
    }

    /// Wakes nothing, and reads nothing for a token that this server did not sign.
    pub async fn admit_bearer(&self, token: &str, origin: Origin) -> Result<Bearer, Refusal> {
        let link = Link::open(token, &self.vault().signing_key(PURPOSE)).ok_or_else(|| {
            Refusal::new(Code::NotFound, "This is no link of this server's.").hint("Check that it is whole.")
        })?;
        link.check_not_expired(self.now())?;
        let key = link.key;
        let key = self.store().read(move |tx| Ok(tx.key(key)?)).await?;
        key.may_write().map_err(|_| revoked())?;
        let owner = Caller::new(key, origin);
        link.check_not_revoked(&*self.linkable(&owner, link.sandbox).await.map_err(for_bearer)?)?;
        Ok(Bearer { link, owner })
    }

    /// Wakes the sandbox as its key would, if the link allows that.
    pub async fn access_for(&self, Bearer { link, owner }: &Bearer) -> Result<Access, Refusal> {
        let manner = if link.terms.wakes { Manner::Waking } else { Manner::IfRunning };
        self.access_as(manner, owner, link.sandbox).await.map_err(for_bearer)
    }

    async fn linkable(&self, caller: &Caller, id: SandboxId) -> Result<Arc<Sandbox>, Refusal> {
        let sandbox = self.own_entry(caller, id).await?.sandbox();
        if sandbox.deleted_at.is_some() { Err(not_found(id)) } else { Ok(sandbox) }
    }
}

fn revoked() -> Refusal {
    Refusal::new(Code::LinkRevoked, "This link was revoked.").hint("Ask for a new one.")
}

/// Keeps the code, and drops what it says of the owner's limits, labels and money.
pub fn for_bearer(refusal: Refusal) -> Refusal {
    let message = match refusal.code {
        Code::NotFound => "The link's sandbox no longer exists.",
        Code::SandboxPaused => "The link's sandbox is paused, and the link may not wake it.",
        Code::SandboxStopped => "The link's sandbox is stopped.",
        _ => "The link's sandbox cannot serve it now.",
    };
    Refusal::new(refusal.code, message).hint("Tell whoever gave you the link.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Vault;

    #[test]
    fn a_token_holds_only_whole_under_its_own_secret_and_until_its_end() {
        let (vault, end) = (Vault::ephemeral(), Timestamp(1_800_000_000_000));
        let terms = Terms {
            path: "/é \"".into(),
            grant: Grant::Write(7),
            filename: None,
            wakes: true,
            expires_at: end,
        };
        let id = uuid::Uuid::from_u128;
        let link = Link { sandbox: id(1).into(), key: id(2).into(), generation: 3, terms };
        let (token, secret) = (link.seal(&vault.signing_key(PURPOSE)), vault.signing_key(PURPOSE));
        assert_eq!(Link::open(&token, &secret), Some(link.clone()));
        assert_eq!(Link::open(&token, &vault.signing_key("another")), None);
        assert_eq!(Link::open(&token, &Vault::ephemeral().signing_key(PURPOSE)), None);
        for at in 0..token.len() {
            let other = if &token[at..=at] == "A" { "Q" } else { "A" };
            assert_eq!(Link::open(&format!("{}{other}{}", &token[..at], &token[at + 1..]), &secret), None);
            assert_eq!(Link::open(&token[..at], &secret), None);
        }
        assert_eq!(link.check_not_expired(Timestamp(end.0 - 1)), Ok(()));
        assert_eq!(link.check_not_expired(end).unwrap_err().code, Code::LinkExpired);
    }
}
