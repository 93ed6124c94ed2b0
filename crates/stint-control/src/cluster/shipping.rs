//! Putting into the object store what is to outlast this host. Its own copy stays, so a wake here is as quick.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stint_core::cluster::Copies;
use stint_core::sandbox::{Sandbox, State};
use stint_core::saving::Saving;
use stint_core::stored::{Kind, Phase, Stored};
use stint_core::time::seconds;
use stint_core::{Code, Refusal, Timestamp};
use stint_store::{Parcel, Scope};
use stint_wire::parcel::Subject;
use tokio::time::sleep;

use super::Membership;
use super::transfer::{Direction, UPLOADS_AT_ONCE, depot_failed};
use crate::Control;
use crate::registry::{Entry, Owner};

const BATCH: u32 = 64;
const FAULT_GAP: Duration = Duration::from_secs(3);

/// Tries all, and returns the first failure.
pub(super) async fn try_each<Step: Future<Output = Result<(), Refusal>>>(
    steps: Vec<Step>,
) -> Result<(), Refusal> {
    stream::iter(steps).buffer_unordered(UPLOADS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

/// A stopped sandbox waits as long as a paused one does for its save, since many are deleted sooner.
fn is_due(sandbox: &Sandbox, wait: Duration, now: Timestamp) -> bool {
    !sandbox.placement.is_durable()
        && match sandbox.state {
            State::Paused => sandbox.saving == Saving::Saved,
            State::Stopped => sandbox.has_disk && sandbox.ended_at.is_some_and(|at| at + wait <= now),
            _ => false,
        }
}

impl Control {
    pub(super) async fn ship_due(&self, membership: &Membership) -> Result<(), Refusal> {
        if self.is_draining() {
            return Ok(());
        }
        let (id, wait, now) = (membership.id, seconds(self.config().save_after_seconds), self.now());
        let stored = self.store().read(move |tx| Ok(tx.awaiting_upload(id, BATCH)?)).await?;
        let mut entries = self.0.registry.all();
        entries.retain(|entry| is_due(&entry.sandbox(), wait, now));
        if stored.is_empty() && entries.is_empty() {
            return Ok(());
        }
        let outcome = async {
            membership.links()?.depot.check().await.map_err(depot_failed)?;
            let (stored, sandboxes) = tokio::join!(
                try_each(stored.into_iter().map(|stored| self.ship_stored(membership, stored)).collect()),
                try_each(
                    entries.into_iter().map(|entry| self.ship_unless_woken(membership, entry)).collect()
                ),
            );
            stored.and(sandboxes)
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            sleep(FAULT_GAP).await;
        }
        outcome
    }

    /// Without the owner's lock, so that no wake waits for an upload.
    async fn ship_unless_woken(&self, membership: &Membership, entry: Arc<Entry>) -> Result<(), Refusal> {
        let sandbox = entry.sandbox();
        if !is_due(&sandbox, Duration::ZERO, self.now()) {
            return Ok(());
        }
        match self.pack(membership, &sandbox).await {
            Ok(parcel) => self.record_parcel(&entry.own().await, parcel, sandbox.placement.version).await,
            Err(_) if entry.sandbox().placement.version != sandbox.placement.version => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    pub(super) async fn pack(&self, membership: &Membership, sandbox: &Sandbox) -> Result<Parcel, Refusal> {
        self.ship_image(membership, &sandbox.image).await?;
        self.publish_receipts(membership, sandbox.id).await?;
        self.upload(membership, Subject::Sandbox(sandbox.id.to_string())).await
    }

    pub(super) async fn record_parcel(
        &self,
        owner: &Owner,
        parcel: Parcel,
        version: u64,
    ) -> Result<(), Refusal> {
        let object = parcel.object.clone();
        let kept = self.commit(owner, move |change| change.keep_parcel(&parcel, version)).await;
        if !matches!(kept, Ok(true)) {
            self.give_up(object).await;
        }
        kept.map(drop)
    }

    async fn ship_image(&self, membership: &Membership, image: &str) -> Result<(), Refusal> {
        let subject = Subject::Image(image.to_owned());
        let (_turn, wanted) = (membership.transfers.turn(&subject, Direction::Up).await, subject.clone());
        if self.store().look_up(move |tx| Ok(tx.parcel(&wanted)?)).await?.is_none() {
            let (parcel, now) = (self.upload(membership, subject).await?, self.now());
            // Another host may be keeping the same image.
            self.store().write(move |tx| Ok(tx.keep_parcel(&parcel, now)?)).await?;
        }
        Ok(())
    }

    /// For a snapshot or an image.
    pub(super) async fn ship_stored(&self, membership: &Membership, stored: Stored) -> Result<(), Refusal> {
        let Some(subject) = stored.subject() else { return Ok(()) };
        let image = stored.snapshot().map_or(subject.id(), |snapshot| &snapshot.source.image).to_owned();
        self.ship_image(membership, &image).await?;
        let parcel =
            if stored.kind() == Kind::Image { None } else { Some(self.upload(membership, subject).await?) };
        let (control, id) = (self.clone(), stored.id);
        self.store()
            .write_in(Scope::Account(stored.account), move |tx| {
                let (saved, now) = (crate::stored::find(tx, id)?, control.now());
                if saved.phase != Phase::Ready || saved.placement.is_durable() {
                    return Ok(parcel.iter().try_for_each(|parcel| tx.doom_object(&parcel.object))?);
                }
                let is_kept = parcel.map(|parcel| tx.keep_parcel(&parcel, now)).transpose()?.unwrap_or(true);
                if !is_kept || tx.parcel(&Subject::Image(image))?.is_none() {
                    return Err(Refusal::new(Code::Busy, "An upload was given up before it ended."));
                }
                let mut shipped = saved.clone();
                shipped.placement.copies = Copies::Both;
                Ok(tx.save_stored(Some(&saved), &shipped, now)?)
            })
            .await
    }
}
