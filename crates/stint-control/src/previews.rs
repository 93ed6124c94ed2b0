//! Sharing sandboxes' ports. Only a sandbox's own key changes its previews or gets their tokens.

mod line;
mod token;
mod visit;

use std::sync::Arc;

use serde_json::json;
use stint_core::event::AuditEntry;
use stint_core::key::Key;
use stint_core::preview::{self, Address, MAX_PER_SANDBOX, Preview, PreviewId, Site, not_shared};
use stint_core::sandbox::not_found;
use stint_core::{Code, Refusal, SandboxId, Timestamp};
use stint_store::{Scope, Tx};

use self::line::Lines;
pub use self::line::{Line, MAX_LINES_PER_SANDBOX};
use self::token::Signer;
pub use self::visit::{Pass, Turned};
use crate::{Caller, Control};

#[derive(Clone)]
pub struct Previews {
    control: Control,
    site: Arc<Site>,
    lines: Arc<Lines>,
}

/// A preview as one key may see it.
pub struct Shown {
    pub preview: Preview,
    pub is_public: bool,
    pub token: Option<(String, Timestamp)>,
}

impl Previews {
    pub fn new(control: Control, site: Site) -> Self {
        Self { control, site: Arc::new(site), lines: Arc::default() }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn now(&self) -> Timestamp {
        self.control.now()
    }

    /// Shares a port, or changes how it is shared. Absent `embed_origins` stay as they are.
    pub async fn share(
        &self,
        caller: &Caller,
        address: Address,
        public: bool,
        embed_origins: Option<Vec<String>>,
    ) -> Result<(), Refusal> {
        embed_origins.as_deref().map(preview::check_embed_origins).transpose()?;
        let shared = self.write(caller, address, move |this, tx, key| {
            if public {
                preview::may_publish(key)?;
            }
            let (old, action) = match tx.preview(address)? {
                Some(old) => (old, "preview.updated"),
                None => (this.new_preview(tx, address)?, "preview.created"),
            };
            let went_private = old.wants_public && !public;
            let embed_origins = embed_origins.unwrap_or(old.embed_origins);
            let preview = Preview { wants_public: public, embed_origins, ..old };
            tx.save_preview(&preview)?;
            Ok(Change { action, preview, cuts: went_private })
        });
        shared.await.map(drop)
    }

    /// Ends every token so far.
    pub async fn rotate(&self, caller: &Caller, address: Address) -> Result<(), Refusal> {
        let rotated = self.write(caller, address, move |this, tx, _| {
            let old = existing(tx, address)?;
            let preview = Preview { sealed_secret: this.new_secret(old.id)?, ..old };
            tx.save_preview(&preview)?;
            Ok(Change { action: "preview.rotated", preview, cuts: true })
        });
        rotated.await.map(drop)
    }

    pub async fn delete(&self, caller: &Caller, address: Address) -> Result<Preview, Refusal> {
        self.write(caller, address, move |_, tx, _| {
            let preview = existing(tx, address)?;
            tx.delete_preview(address)?;
            Ok(Change { action: "preview.deleted", preview, cuts: true })
        })
        .await
    }

    /// A sandbox's previews, or that of one port, with tokens that last until `token_end`.
    pub async fn list(
        &self,
        caller: &Caller,
        id: SandboxId,
        port: Option<u16>,
        token_end: Timestamp,
    ) -> Result<Vec<Shown>, Refusal> {
        let sandbox = self.control.visible_entry(caller, id).await?.sandbox();
        if sandbox.deleted_at.is_some() {
            return Err(not_found(id));
        }
        let (owner, previews) =
            self.control.store().read(move |tx| Ok((tx.key(sandbox.key)?, tx.previews_of(id)?))).await?;
        let gets_tokens = caller.key.id == owner.id && owner.may_write().is_ok();
        let show = |preview: Preview| {
            let is_public = preview.is_public(&owner);
            let signer = (gets_tokens && !is_public).then(|| self.signer(&preview)).transpose()?;
            Ok(Shown { preview, is_public, token: signer.map(|signer| (signer.issue(token_end), token_end)) })
        };
        let wanted = |preview: &Preview| port.is_none_or(|port| port == preview.address.port);
        previews.into_iter().filter(wanted).map(show).collect()
    }

    /// Commits a change with its audit entry and the caller's receipt, and then cuts what it ended.
    async fn write(
        &self,
        caller: &Caller,
        address: Address,
        work: impl FnOnce(&Self, &Tx<'_>, &Key) -> Result<Change, Refusal> + Send + 'static,
    ) -> Result<Preview, Refusal> {
        if self.control.own_entry(caller, address.sandbox).await?.sandbox().deleted_at.is_some() {
            return Err(not_found(address.sandbox));
        }
        let (this, caller) = (self.clone(), caller.clone());
        let change = self.control.store().write_in(Scope::Account(caller.key.account), move |tx| {
            let change = work(&this, tx, &tx.key(caller.key.id)?)?;
            tx.append_audit(&this.audit_entry(&caller, &change))?;
            caller.receipt.iter().try_for_each(|receipt| tx.save_receipt(receipt))?;
            Ok(change)
        });
        let change = change.await?;
        if change.cuts {
            self.lines.cut_preview(address);
        }
        Ok(change.preview)
    }

    fn audit_entry(&self, caller: &Caller, Change { action, preview, .. }: &Change) -> AuditEntry {
        AuditEntry {
            id: self.control.0.environment.new_id().into(),
            account: caller.key.account,
            key: Some(caller.key.id),
            at: self.now(),
            action: (*action).to_owned(),
            actor: caller.actor(),
            target: preview.id.to_string(),
            detail: json!({
                "sandboxId": preview.address.sandbox, "port": preview.address.port,
                "public": preview.wants_public, "embedOrigins": preview.embed_origins,
            }),
        }
    }

    fn new_preview(&self, tx: &Tx<'_>, address: Address) -> Result<Preview, Refusal> {
        if tx.previews_of(address.sandbox)?.len() >= MAX_PER_SANDBOX {
            let message = format!("A sandbox may have {MAX_PER_SANDBOX} previews.");
            return Err(Refusal::new(Code::KeptQuotaExceeded, message).hint("Delete one first."));
        }
        let id = self.control.0.environment.new_id().into();
        Ok(Preview {
            id,
            address,
            wants_public: false,
            embed_origins: Vec::new(),
            sealed_secret: self.new_secret(id)?,
            created_at: self.now(),
        })
    }

    fn new_secret(&self, id: PreviewId) -> Result<String, Refusal> {
        Ok(self.control.vault().seal(&id.to_string(), &Signer::new_secret())?)
    }

    fn signer(&self, preview: &Preview) -> Result<Signer, Refusal> {
        Ok(Signer::new(&self.control.vault().unseal(&preview.id.to_string(), &preview.sealed_secret)?))
    }
}

struct Change {
    action: &'static str,
    preview: Preview,
    /// Whether the preview's open connections end.
    cuts: bool,
}

fn existing(tx: &Tx<'_>, address: Address) -> Result<Preview, Refusal> {
    tx.preview(address)?.ok_or_else(|| not_shared(address.port))
}
