//! A key's webhooks. Only the key that made one can see or change it.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use serde_json::json;
use stint_core::address::Reachable;
use stint_core::event::{AuditEntry, Event};
use stint_core::settings::within;
use stint_core::time::seconds;
use stint_core::webhook::{
    ATTEMPT_TIME, Delivery, DeliveryId, DeliveryState, EVERY_EVENT, Endpoint, Health, MAX_PER_ACCOUNT,
    Webhook, WebhookId, may_use_webhooks, no_such,
};
use stint_core::{Code, Refusal, Timestamp};
use stint_store::{Outcome, Page, Receipt, Scope, Store, Tx};
use tokio::time::{Instant, sleep};

use crate::target::{self, Target};
use crate::{Caller, Control, VaultError};

const SECRET_PREFIX: &str = "whsec_";
const HINT_CHARS: usize = 4;
const MAX_EVENT_TYPES: usize = 64;
const MAX_TYPE_BYTES: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 500;
const MAX_OVERLAP_SECONDS: u32 = 604_800;
/// A test is refused while this many deliveries are ahead of it.
const TEST_BACKLOG: usize = 100;
const ATTEMPT_PATIENCE: Duration = ATTEMPT_TIME.saturating_add(Duration::from_secs(2));
const ATTEMPT_POLL_GAP: Duration = Duration::from_millis(50);

/// An absent field stays as it is.
#[derive(Debug, Clone, Default)]
pub struct WebhookPatch {
    pub url: Option<String>,
    pub events: Option<Vec<String>>,
    pub description: Option<Option<String>>,
    pub enabled: Option<bool>,
}

#[derive(Clone)]
pub struct Webhooks {
    control: Control,

    reachable: Arc<Reachable>,
}

fn own(tx: &Tx<'_>, caller: &Caller, id: WebhookId) -> Result<Webhook, Refusal> {
    tx.webhook(id)?.filter(|webhook| webhook.key == caller.key.id).ok_or_else(|| no_such("webhook"))
}

fn check_enabled(webhook: &Webhook) -> Result<(), Refusal> {
    let disabled =
        || Refusal::new(Code::InvalidState, "The webhook is disabled.").hint("Enable it with :update.");
    webhook.enabled.then_some(()).ok_or_else(disabled)
}

/// The receipt holds the secret sealed, as the webhook does, and is committed with it.
fn save_with_receipt(tx: &Tx<'_>, caller: &Caller, webhook: &Webhook) -> Result<(), Refusal> {
    if let Some(receipt) = caller.receipt.clone() {
        tx.save_receipt(&Receipt { outcome: Outcome::WebhookSecret(Box::new(webhook.clone())), ..receipt })?;
    }
    Ok(tx.save_webhook(webhook)?)
}

impl WebhookPatch {
    fn apply(self, webhook: &mut Webhook) {
        let Self { url, events, description, enabled } = self;
        url.into_iter().for_each(|url| webhook.url = url);
        events.into_iter().for_each(|events| webhook.events = events);
        description.into_iter().for_each(|description| webhook.description = description);
        webhook.enabled = enabled.unwrap_or(webhook.enabled);
    }
}

impl Webhooks {
    pub fn new(control: Control, reachable: Reachable) -> Self {
        Self { control, reachable: Arc::new(reachable) }
    }

    pub fn store(&self) -> &Store {
        self.control.store()
    }

    pub fn now(&self) -> Timestamp {
        self.control.now()
    }

    /// One host of a cluster sends for all.
    pub fn is_sender(&self) -> bool {
        self.control.is_steward()
    }

    pub async fn target(&self, url: &str) -> Result<Target, Refusal> {
        Target::resolve(url, &self.reachable).await
    }

    pub fn secret(&self, webhook: &Webhook) -> Result<String, VaultError> {
        self.control.vault().unseal(&webhook.id.to_string(), &webhook.sealed_secret)
    }

    /// The present secret, and the one before it during a rotation.
    pub fn signing_secrets(&self, webhook: &Webhook) -> Result<Vec<String>, VaultError> {
        let previous = webhook.previous_secret(self.now());
        // After the vault's key was lost, a rotation must be enough to mend the webhook.
        let previous = previous
            .and_then(|(sealed, _)| self.control.vault().unseal(&webhook.id.to_string(), sealed).ok());
        Ok([self.secret(webhook)?].into_iter().chain(previous).collect())
    }

    pub async fn create(&self, caller: &Caller, url: String, rest: WebhookPatch) -> Result<Webhook, Refusal> {
        let patch = self.checked(caller, WebhookPatch { url: Some(url), ..rest }).await?;
        self.write(caller, move |this, tx, caller| {
            make_room(tx, caller)?;
            let (id, now) = (this.control.0.environment.new_id().into(), this.now());
            let (sealed_secret, secret_hint) = this.new_secret(id)?;
            let mut webhook = Webhook {
                id,
                account: caller.key.account,
                key: caller.key.id,
                url: String::new(),
                description: None,
                events: vec![EVERY_EVENT.to_owned()],
                enabled: true,
                sealed_secret,
                secret_hint,
                previous_sealed_secret: None,
                created_at: now,
                updated_at: now,
                health: Health::default(),
            };
            patch.apply(&mut webhook);
            save_with_receipt(tx, caller, &webhook)?;
            this.audited(tx, caller, "webhook.created", webhook)
        })
        .await
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<Webhook>, Refusal> {
        let (account, key) = (caller.key.account, caller.key.id);
        let all = self.store().read(move |tx| Ok(tx.webhooks_of(account)?)).await?;
        Ok(all.into_iter().map(|(webhook, _)| webhook).filter(|webhook| webhook.key == key).collect())
    }

    pub async fn get(&self, caller: &Caller, id: WebhookId) -> Result<Webhook, Refusal> {
        let caller = caller.clone();
        self.store().read(move |tx| own(tx, &caller, id)).await
    }

    pub async fn update(
        &self,
        caller: &Caller,
        id: WebhookId,
        patch: WebhookPatch,
    ) -> Result<Webhook, Refusal> {
        let patch = self.checked(caller, patch).await?;
        self.write(caller, move |this, tx, caller| {
            let mut webhook = Webhook { updated_at: this.now(), ..own(tx, caller, id)? };
            patch.apply(&mut webhook);
            tx.save_webhook(&webhook)?;
            this.audited(tx, caller, "webhook.updated", webhook)
        })
        .await
    }

    /// The old secret goes on signing for `overlap_seconds`.
    pub async fn rotate(
        &self,
        caller: &Caller,
        id: WebhookId,
        overlap_seconds: u32,
    ) -> Result<Webhook, Refusal> {
        let overlap = seconds(within("keepPreviousSeconds", overlap_seconds, 0..=MAX_OVERLAP_SECONDS)?);
        self.write(caller, move |this, tx, caller| {
            let (old, now) = (own(tx, caller, id)?, this.now());
            let (sealed_secret, secret_hint) = this.new_secret(id)?;
            let previous_sealed_secret =
                (!overlap.is_zero()).then(|| (old.sealed_secret.clone(), now + overlap));
            let webhook =
                Webhook { sealed_secret, secret_hint, previous_sealed_secret, updated_at: now, ..old };
            save_with_receipt(tx, caller, &webhook)?;
            this.audited(tx, caller, "webhook.secret_rotated", webhook)
        })
        .await
    }

    pub async fn delete(&self, caller: &Caller, id: WebhookId) -> Result<Webhook, Refusal> {
        let (this, caller) = (self.clone(), caller.clone());
        let deleted = self.store().write_in(Scope::Account(caller.key.account), move |tx| {
            // A person also clears away what its key may no longer touch.
            if caller.person.is_none() {
                may_use_webhooks(&tx.key(caller.key.id)?)?;
            }
            let webhook = own(tx, &caller, id)?;
            tx.delete_webhook(id)?;
            this.audited(tx, &caller, "webhook.deleted", webhook)
        });
        deleted.await
    }

    pub async fn deliveries(
        &self,
        caller: &Caller,
        id: WebhookId,
        state: Option<DeliveryState>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Page<Delivery>, Refusal> {
        let id = self.get(caller, id).await?.id;
        self.store().read(move |tx| Ok(tx.deliveries(id, state, before, limit)?)).await
    }

    /// Sends a `webhook.test`, once, and waits for the outcome.
    pub async fn test(&self, caller: &Caller, id: WebhookId) -> Result<Delivery, Refusal> {
        let queued = self.write(caller, move |this, tx, caller| {
            check_enabled(&own(tx, caller, id)?)?;
            let (endpoint, now) = (Endpoint::Webhook(id), this.now());
            if tx.due_deliveries(endpoint, now, TEST_BACKLOG)?.len() == TEST_BACKLOG {
                let message = format!("At least {TEST_BACKLOG} deliveries are waiting for this webhook.");
                return Err(Refusal::new(Code::Busy, message).hint("Its deliveries show how it answers."));
            }
            let event = Event {
                id: this.control.0.environment.new_id().into(),
                account: caller.key.account,
                owner: Some(caller.key.id),
                caused_by: Some(caller.key.id),
                kind: "webhook.test".to_owned(),
                resource: Some(id.to_string()),
                at: now,
                data: json!({ "webhook": { "id": id } }),
            };
            let delivery = Delivery { max_attempts: 1, ..tx.new_delivery(endpoint, &event)? };
            tx.save_delivery(&delivery)?;
            Ok(delivery)
        });
        self.after_attempt(queued.await?).await
    }

    /// Makes an attempt now, and waits for the outcome.
    pub async fn retry(&self, caller: &Caller, id: DeliveryId) -> Result<Delivery, Refusal> {
        let queued = self.write(caller, move |this, tx, caller| {
            let Some(mut delivery @ Delivery { endpoint: Endpoint::Webhook(webhook), .. }) =
                tx.delivery(id)?
            else {
                return Err(no_such("delivery"));
            };
            let webhook = tx.webhook(webhook)?.filter(|webhook| webhook.key == caller.key.id);
            check_enabled(&webhook.ok_or_else(|| no_such("delivery"))?)?;
            delivery.retry(this.now());
            tx.save_delivery(&delivery)?;
            Ok(delivery)
        });
        self.after_attempt(queued.await?).await
    }

    /// Gives the delivery as it stands if the attempt is slow to come.
    async fn after_attempt(&self, queued: Delivery) -> Result<Delivery, Refusal> {
        let (id, deadline) = (queued.id, Instant::now() + ATTEMPT_PATIENCE);
        while Instant::now() < deadline {
            sleep(ATTEMPT_POLL_GAP).await;
            let delivery =
                self.store().read(move |tx| tx.delivery(id)?.ok_or_else(|| no_such("delivery"))).await?;
            if delivery != queued {
                return Ok(delivery);
            }
        }
        Ok(queued)
    }

    async fn checked(&self, caller: &Caller, mut patch: WebhookPatch) -> Result<WebhookPatch, Refusal> {
        // First, because even a name's look-up carries the key's text off the host.
        may_use_webhooks(&caller.key)?;
        if let Some(Some(description)) = &patch.description {
            within("the length of description", description.chars().count(), 0..=MAX_DESCRIPTION_CHARS)?;
        }
        if let Some(events) = &patch.events {
            within("the number of events", events.len(), 1..=MAX_EVENT_TYPES)?;
            if !events.iter().all(|kind| kind == EVERY_EVENT || is_event_type(kind)) {
                return Err(Refusal::invalid(
                    "events",
                    "must hold whole types, such as `sandbox.paused`, or `*`",
                ));
            }
        }
        if let Some(url) = &mut patch.url {
            *url = self.target(url).await?.url.into();
        }
        Ok(patch)
    }

    async fn write<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Self, &Tx<'_>, &Caller) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (this, caller, account) = (self.clone(), caller.clone(), caller.key.account);
        let checked = move |tx: &Tx<'_>| {
            may_use_webhooks(&tx.key(caller.key.id)?)?;
            work(&this, tx, &caller)
        };
        self.store().write_in(Scope::Account(account), checked).await
    }

    /// The secret sealed, and its hint.
    fn new_secret(&self, id: WebhookId) -> Result<(String, String), VaultError> {
        let random = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let sealed = self.control.vault().seal(&id.to_string(), &format!("{SECRET_PREFIX}{random}"))?;
        Ok((sealed, random[random.len() - HINT_CHARS..].to_owned()))
    }

    fn audited(
        &self,
        tx: &Tx<'_>,
        caller: &Caller,
        action: &str,
        webhook: Webhook,
    ) -> Result<Webhook, Refusal> {
        tx.append_audit(&AuditEntry {
            id: self.control.0.environment.new_id().into(),
            account: webhook.account,
            key: Some(webhook.key),
            at: self.now(),
            action: action.to_owned(),
            actor: caller.actor(),
            target: webhook.id.to_string(),
            detail: json!({
                "origin": target::origin(&webhook.url), "events": webhook.events, "enabled": webhook.enabled,
            }),
        })?;
        Ok(webhook)
    }
}

/// A webhook that its key can no longer delete must not take up a place for good.
fn make_room(tx: &Tx<'_>, caller: &Caller) -> Result<(), Refusal> {
    let mut taken = 0;
    for (webhook, owner) in tx.webhooks_of(caller.key.account)? {
        if owner.revoked.is_some() {
            tx.delete_webhook(webhook.id)?;
        }
        taken += usize::from(may_use_webhooks(&owner).is_ok());
    }
    if taken >= MAX_PER_ACCOUNT {
        let message = format!("An account may have {MAX_PER_ACCOUNT} webhooks.");
        return Err(Refusal::new(Code::KeptQuotaExceeded, message).hint("Delete one first."));
    }
    Ok(())
}

/// Types that this release does not emit are accepted, so that a client written for a later one works.
fn is_event_type(kind: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    kind.len() <= MAX_TYPE_BYTES && kind.contains('.') && kind.split('.').all(is_word)
}
