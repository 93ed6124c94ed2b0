//! Being a host: joining, beating, and catching up after a time without the database.

use std::sync::atomic::Ordering;
use std::time::Duration;

use stint_core::Refusal;
use stint_core::boundary::Boundary;
use stint_core::time::MINUTE;
use stint_store::Scope;
use stint_wire::host::{Reply, Request};
use stint_wire::parcel::Room;
use tokio::time::timeout;

use super::Membership;
use crate::background::every;
use crate::{Control, HostError};

const CHORE_GAP: Duration = Duration::from_millis(500);
/// How soon a host drops its copy of what another has deleted.
const SURVEY_GAP: Duration = MINUTE.saturating_mul(10);

impl Control {
    /// Enters the cluster with no room, so that nothing is sent here before the first [`Control::beat`].
    pub(crate) async fn join(&self) -> Result<(), Refusal> {
        let Some(membership) = self.membership().filter(|it| it.links.is_some()) else { return Ok(()) };
        let mut offers = Vec::new();
        for boundary in Boundary::ALL {
            offers.extend(self.isolation(boundary).await.ok().map(|it| (it.boundary, it.emulated)));
        }
        let (id, processor) = (membership.id, self.room().await?.processor);
        {
            let profile = &mut membership.own.lock().profile;
            (profile.offers, profile.default_image) = (offers, self.config().image.clone());
            profile.room.processor = processor;
        }
        self.store().write_in(Scope::Rows, move |tx| Ok(tx.note_restart(id)?)).await?;
        self.publish_profile(membership).await
    }

    async fn room(&self) -> Result<Room, HostError> {
        match self.0.host.call(Request::Room).await? {
            Reply::Room(room) => Ok(room),
            _ => Err(HostError::out_of_turn()),
        }
    }

    /// Tells the cluster that this host is there and what it has free, and learns what is expected of it.
    pub async fn beat(&self) -> Result<(), Refusal> {
        let Some(membership) = self.membership() else { return Ok(()) };
        let room = timeout(membership.pace.beat_gap(), self.room()).await.ok().and_then(Result::ok);
        {
            let last = &mut membership.own.lock().profile.room;
            *last = room.unwrap_or_else(|| Room { processor: last.processor.clone(), ..Room::default() });
        }
        self.publish_profile(membership).await
    }

    async fn publish_profile(&self, membership: &Membership) -> Result<(), Refusal> {
        let (id, silence, before) =
            (membership.id, membership.pace.silent_after(), membership.own.lock().clone());
        let (environment, profile) = (self.0.environment.clone(), before.profile);
        let beat = self.store().write_in(Scope::Rows, move |tx| {
            let now = environment.now();
            Ok((tx.beat(id, &profile, now)?, tx.steward(now - silence)?, now))
        });
        let beat = beat.await;
        let mut connected_since = membership.connected_since.lock();
        membership
            .is_steward
            .store(beat.as_ref().is_ok_and(|(_, steward, _)| *steward == Some(id)), Ordering::Relaxed);
        let (state, _, now) = beat.inspect_err(|_| *connected_since = None)?;
        if connected_since.is_none() || now.since(before.seen_at) >= silence {
            *connected_since = Some(now);
            membership.needs_resync.store(true, Ordering::Relaxed);
        }
        let mut own = membership.own.lock();
        (own.state, own.seen_at) = (state, now);
        Ok(())
    }

    /// For when word from the database may have been missed.
    pub(crate) fn request_resync(&self) {
        self.membership().inspect(|membership| membership.needs_resync.store(true, Ordering::Relaxed));
    }

    async fn resync_if_needed(&self, membership: &Membership) -> Result<(), Refusal> {
        if !self.has_database() || !membership.needs_resync.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        self.resync(membership).await.inspect_err(|_| self.request_resync())
    }

    async fn resync(&self, membership: &Membership) -> Result<(), Refusal> {
        let id = membership.id;
        let (own, lost) =
            self.store().read(move |tx| Ok((tx.sandboxes_at(Some(id))?, tx.lost_stored()?))).await?;
        for stored in lost.into_iter().filter(|stored| stored.placement.home == Some(id)) {
            self.change_stored(stored.id, |change| change.set_lost(false)).await?;
        }
        for sandbox in own {
            self.adopt(sandbox).await?;
        }
        // A review finds those that have left.
        self.mark_for_review(&Vec::from_iter(self.0.registry.all().iter().map(|entry| entry.id)));
        self.reconcile().await
    }

    /// Never returns.
    pub(crate) async fn run_membership(&self) {
        let Some(membership) = self.membership() else { return std::future::pending().await };
        let (beat_gap, slow_gap) = (membership.pace.beat_gap(), membership.pace.silent_after() * 2);
        tokio::join!(
            every(beat_gap, "beating", || self.beat()),
            every(CHORE_GAP, "catching up", || self.resync_if_needed(membership)),
            every(CHORE_GAP * 2, "uploading", || self.ship_due(membership)),
            every(CHORE_GAP, "draining", || self.drain(membership)),
            every(beat_gap, "settling lost hosts", || self.as_steward(self.settle_losses(membership))),
            every(beat_gap, "finding homes", || self.as_steward(self.find_homes())),
            every(beat_gap, "deleting objects", || self.as_steward(self.delete_doomed(membership))),
            every(slow_gap, "collecting images", || self.as_steward(self.doom_unneeded_images())),
            every(SURVEY_GAP, "surveying copies", || self.survey(None)),
        );
    }

    pub(crate) async fn as_steward(
        &self,
        step: impl Future<Output = Result<(), Refusal>>,
    ) -> Result<(), Refusal> {
        if self.is_steward() { step.await } else { Ok(()) }
    }
}
