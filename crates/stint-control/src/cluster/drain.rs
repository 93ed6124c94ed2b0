//! Moving everything off this host, and carrying on what arrives from another.
//!
//! Things go to the object store and are left without a home, so a drain needs no other host to be there.

use std::sync::{Arc, Weak};

use stint_core::cluster::{Copies, HostState};
use stint_core::event::Origin;
use stint_core::lifecycle::Lease;
use stint_core::sandbox::{Halt, State, StopReason};
use stint_core::saving::Saving;
use stint_core::stored::{Kind, Phase, Stored};
use stint_core::{Code, Refusal};
use stint_store::Scope;
use stint_wire::host::Request;
use stint_wire::parcel::Subject;
use tokio::time::sleep;

use super::Membership;
use super::placing::wants_of;
use super::shipping::try_each;
use super::transfer::depot_failed;
use crate::registry::{Entry, Owner};
use crate::{Caller, Control};

/// An attempt pauses sandboxes for a moment, so one that failed is not repeated at once.
const BEATS_AFTER_FAULT: u32 = 5;

impl Control {
    pub(super) async fn drain(&self, membership: &Membership) -> Result<(), Refusal> {
        let outcome = if self.is_draining() { self.drain_once(membership).await } else { Ok(()) };
        membership.own.lock().profile.obstacle = outcome.as_ref().err().map(Refusal::to_string);
        if outcome.is_err() {
            sleep(membership.pace.beat_gap() * BEATS_AFTER_FAULT).await;
        }
        outcome
    }

    async fn drain_once(&self, membership: &Membership) -> Result<(), Refusal> {
        let (id, mut entries) = (membership.id, self.0.registry.all());
        let left = self.store().read(move |tx| Ok(tx.count_at(id)?)).await?;
        let is_empty = left == (0, 0) && entries.is_empty();
        if is_empty != (membership.own.lock().state == HostState::Drained) {
            self.store().write_in(Scope::Rows, move |tx| Ok(tx.note_drain(id, is_empty)?)).await?;
        }
        if is_empty {
            return Ok(());
        }
        membership.links()?.depot.check().await.map_err(depot_failed)?;
        // A build cannot follow its sandboxes, so it ends first.
        let is_building = self.is_making_anything();
        entries.retain(|entry| {
            !(is_building && entry.sandbox().settings.labels.contains_key(stint_core::image::BUILD_LABEL))
        });
        let sandboxes =
            try_each(entries.into_iter().map(|entry| self.evict(membership, entry)).collect()).await;
        let stored = self.store().read(move |tx| Ok(tx.stored_at(Some(id))?)).await?;
        sandboxes.and(
            try_each(stored.into_iter().map(|stored| self.evict_stored(membership, stored)).collect()).await,
        )
    }

    /// Holds the owner's lock throughout. Requests wait behind it, and then follow the sandbox.
    async fn evict(&self, membership: &Membership, entry: Arc<Entry>) -> Result<(), Refusal> {
        let owner = entry.own().await;
        match self.send_away(membership, &owner).await {
            Ok(()) => Ok(()),
            Err(refusal) if refusal.code == Code::Misdirected => Ok(()),
            Err(mut refusal) => {
                if owner.sandbox().is_in_transit() {
                    let _ = self.run_after_move(&owner).await;
                }
                refusal.message = format!("Sandbox {} cannot leave. {}", owner.id, refusal.message);
                Err(refusal)
            }
        }
    }

    async fn send_away(&self, membership: &Membership, owner: &Owner) -> Result<(), Refusal> {
        self.converge(owner).await?;
        if owner.sandbox().is_gone() || !self.is_draining() {
            return Ok(());
        }
        self.bring_to_rest(owner).await?;
        let sandbox = owner.sandbox();
        if sandbox.is_gone() {
            return Ok(());
        }
        if !sandbox.placement.is_durable() {
            self.record_parcel(owner, self.pack(membership, &sandbox).await?, sandbox.placement.version)
                .await?;
        }
        let left = self.commit(owner, |change| match change.sandbox.placement.is_durable() {
            true => change.move_to(None),
            false => Err(Refusal::new(Code::Busy, "Its upload was given up before it ended.")),
        });
        left.await?;
        self.let_go(owner).await
    }

    /// Leaves it without a process on the host.
    async fn bring_to_rest(&self, owner: &Owner) -> Result<(), Refusal> {
        let sandbox = owner.sandbox();
        if sandbox.state == State::Stopped || sandbox.saving == Saving::Saved {
            return Ok(());
        }
        let is_at_work = sandbox.state == State::Running || sandbox.is_in_transit();
        if !sandbox.volumes.is_empty() {
            // Its memory cannot be saved, so it boots again where its volumes go, now or when it is next used.
            let reason = match sandbox.wakes_on_access() {
                _ if is_at_work => StopReason::HostDrained,
                true => StopReason::Idle,
                false => StopReason::HostStopped,
            };
            return self.displace(owner, reason).await;
        }
        if sandbox.state == State::Running {
            self.halt(owner, Halt::Pause, Some(StopReason::HostDrained), None).await?;
        }
        if owner.sandbox().state != State::Paused {
            return Ok(());
        }
        let unsaved = |error| {
            Refusal::new(Code::OperationFailed, format!("Its memory cannot be saved: {error}."))
                .hint("Stop it, and its files will move.")
        };
        match self.0.host.report(Request::Save { id: owner.id.to_string() }).await.map_err(unsaved)? {
            Some(report) => self.record_saving(owner, report.condition, report.disk_bytes).await,
            None => self.displace(owner, StopReason::HostStopped).await,
        }
    }

    async fn displace(&self, owner: &Owner, reason: StopReason) -> Result<(), Refusal> {
        let marked = self.commit(owner, |change| {
            change.sandbox.placement.is_displaced = true;
            Ok(())
        });
        marked.await?;
        self.halt(owner, Halt::Stop, Some(reason), None).await
    }

    async fn evict_stored(&self, membership: &Membership, stored: Stored) -> Result<(), Refusal> {
        let (id, here) = (stored.id, Some(membership.id));
        if stored.phase != Phase::Ready && !stored.pinned {
            // Its making or its removal ends here.
            return Ok(());
        }
        if stored.kind() == Kind::Volume && !stored.placement.is_durable() {
            return self.evict_volume(membership, stored).await;
        }
        if stored.awaits_upload() {
            self.ship_stored(membership, stored).await?;
        }
        let left = self.change_stored(id, move |change| {
            // A boot that has claimed a volume is about to fetch it.
            if change.stored.placement.home == here
                && !change.stored.awaits_upload()
                && change.holder()?.is_none()
            {
                let has_left_store =
                    change.stored.kind() == Kind::Volume && !change.stored.placement.is_durable();
                if !has_left_store {
                    change.stored.placement.move_to(None);
                }
            }
            Ok(())
        });
        left.await.map(drop)
    }

    /// No sandbox boots with a volume on a draining host, so one that is free stays so.
    async fn evict_volume(&self, membership: &Membership, volume: Stored) -> Result<(), Refusal> {
        let id = volume.id;
        let read = self.store().look_up(move |tx| Ok((crate::stored::find(tx, id)?, tx.volume_holders(id)?)));
        let (before, holders) = read.await?;
        if !holders.is_empty() || before.phase != Phase::Ready {
            return Ok(());
        }
        let parcel = self.upload(membership, Subject::Volume(id.to_string())).await?;
        let object = parcel.object.clone();
        let left = self.change_stored(id, move |change| {
            // Every use moves the start of its retention.
            let is_untouched =
                (change.stored.phase, change.stored.retained_from) == (Phase::Ready, before.retained_from);
            if is_untouched && change.holder()?.is_none() && change.keep_parcel(&parcel)? {
                change.stored.placement.copies = Copies::Both;
                change.stored.placement.move_to(None);
            }
            Ok(())
        });
        let left = left.await;
        self.give_up(object).await;
        self.request_survey(None);
        left.map(drop)
    }

    /// Runs a sandbox that a drain has halted, here or on a host that has room.
    pub(crate) async fn end_transit(&self, owner: &Owner) -> Result<(), Refusal> {
        let sandbox = owner.sandbox();
        if self.hand_over_if_unsuited(&sandbox).await? {
            return self.refresh(owner).await;
        }
        if self.membership().is_some_and(|it| !it.own.lock().can_take(&wants_of(&sandbox))) {
            // Every attempt would outdate its copy in the object store, without which it cannot go on.
            self.come_back(owner);
            return Ok(());
        }
        self.run_after_move(owner).await
    }

    /// If its key may no longer run it, it stays halted.
    async fn run_after_move(&self, owner: &Owner) -> Result<(), Refusal> {
        let (key, boots) = (owner.sandbox().key, owner.sandbox().state == State::Stopped);
        let caller = Caller::new(self.store().look_up(move |tx| Ok(tx.key(key)?)).await?, Origin::default());
        match self.run_again(owner, Lease::Old, &caller).await {
            Ok(()) => {
                if boots && let Some(after_boot) = self.0.after_boot.get().and_then(Weak::upgrade) {
                    tokio::spawn(after_boot(caller, owner.sandbox()));
                }
                Ok(())
            }
            Err(refusal) if refusal.code.retryable() => Err(refusal),
            Err(refusal) => {
                tracing::warn!(sandbox = %owner.id, %refusal, "cannot run again after its move");
                let settled = self.commit(owner, move |change| {
                    if change.sandbox.is_in_transit() {
                        change.sandbox.stop_reason = boots.then_some(StopReason::HostStopped);
                    }
                    Ok(())
                });
                settled.await
            }
        }
    }
}
