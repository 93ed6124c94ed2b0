//! What one host does for the whole cluster. Every step is safe if two do it at once.

use std::time::Duration;

use stint_core::Refusal;
use stint_core::cluster::{HostId, HostState};
use stint_core::sandbox::{Halt, StopReason};
use stint_core::stored::Phase;
use stint_store::{Scope, Tx};

use super::Membership;
use super::shipping::try_each;
use super::transfer::depot_failed;
use crate::Control;
use crate::change::Change;
use crate::transitions::finish_halt;

const BATCH: u32 = 256;
/// Past a window's end, by which a host that is only cut off has frozen the sandbox.
const SURELY_FROZEN: Duration = Duration::from_secs(2);

impl Control {
    pub(super) async fn settle_losses(&self, membership: &Membership) -> Result<(), Refusal> {
        let silent_since = self.now() - membership.pace.lost_after;
        // After an outage of the database every host looks silent, so only time that this one saw counts.
        let has_watched = membership.connected_since.lock().is_some_and(|since| since <= silent_since);
        let found = self.store().write_in(Scope::Rows, move |tx| {
            let newly_lost = if has_watched { tx.mark_lost(silent_since)? } else { Vec::new() };
            tx.drop_unclaimed()?;
            Ok((newly_lost, tx.unsettled_losses()?))
        });
        let (newly_lost, unsettled) = found.await?;
        for member in newly_lost {
            tracing::error!(host = member.profile.name, id = %member.id, "a host is lost");
        }
        try_each(unsettled.into_iter().map(|host| self.settle_loss(host)).collect()).await
    }

    async fn settle_loss(&self, host: HostId) -> Result<(), Refusal> {
        let (sandboxes, stored) = self
            .store()
            .read(move |tx| Ok((tx.sandboxes_at(Some(host))?, tx.stored_at(Some(host))?)))
            .await?;
        for sandbox in sandboxes {
            // Until then it may be running, on money and a place that must not go to another.
            if sandbox.meter.hold.is_none_or(|hold| hold.expires_at + SURELY_FROZEN <= self.now()) {
                self.seize(&sandbox, move |change| salvage(change, host)).await?;
            }
        }
        for stored in stored {
            let salvaged = self.change_stored(stored.id, move |change| {
                if change.stored.tended_by() != Some(host) || !is_lost(change.tx, host)? {
                    return Ok(());
                }
                if change.stored.phase == Phase::Ready && !change.stored.placement.is_durable() {
                    return change.set_lost(true);
                }
                change.stored.placement.move_to(None);
                Ok(())
            });
            salvaged.await?;
        }
        Ok(())
    }

    pub(super) async fn find_homes(&self) -> Result<(), Refusal> {
        let Some(membership) = self.membership() else { return Ok(()) };
        let (volumes, sandboxes) =
            self.store().read(|tx| Ok((tx.homeless_volumes()?, tx.sandboxes_at(None)?))).await?;
        if (volumes.is_empty() && sandboxes.is_empty()) || self.host_at(membership.id.0).await?.is_none() {
            return Ok(());
        }
        for volume in volumes {
            self.house_volume(volume).await?;
        }
        for sandbox in sandboxes {
            self.rehome(membership, &sandbox).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_doomed(&self, membership: &Membership) -> Result<(), Refusal> {
        let (depot, now) = (&membership.links()?.depot, self.now());
        loop {
            let doomed = self.store().read(move |tx| Ok(tx.doomed_objects(now, BATCH)?)).await?;
            let is_last = doomed.len() < BATCH as usize;
            for object in doomed {
                depot.delete(&object).await.map_err(depot_failed)?;
                self.store().write_in(Scope::Rows, move |tx| Ok(tx.forget_object(&object)?)).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    pub(super) async fn doom_unneeded_images(&self) -> Result<(), Refusal> {
        if self.store().read(unneeded_images).await?.is_empty() {
            return Ok(());
        }
        self.store()
            .write(|tx| unneeded_images(tx)?.into_iter().try_for_each(|image| Ok(tx.doom_image(image)?)))
            .await
    }
}

/// A host's default image would only be uploaded again.
fn unneeded_images(tx: &Tx<'_>) -> Result<Vec<String>, Refusal> {
    let mut images = tx.unneeded_images()?;
    if !images.is_empty() {
        let mut members = tx.members()?;
        members.retain(|member| member.state != HostState::Lost);
        images.retain(|image| members.iter().all(|member| member.profile.default_image != *image));
    }
    Ok(images)
}

fn is_lost(tx: &Tx<'_>, host: HostId) -> Result<bool, Refusal> {
    Ok(tx.member(host)?.is_none_or(|member| member.state == HostState::Lost))
}

fn salvage(change: &mut Change<'_>, host: HostId) -> Result<(), Refusal> {
    if change.sandbox.placement.home != Some(host) || change.sandbox.is_gone() || !is_lost(change.tx, host)? {
        return Ok(());
    }
    if change.sandbox.placement.is_durable() {
        return change.move_to(None);
    }
    let halt = change.sandbox.halting.filter(|halt| *halt == Halt::Delete).unwrap_or(Halt::Discard);
    let env = change.sandbox.settings.env.clone();
    change.sandbox.begin_halt(halt, Some(StopReason::HostLost));
    change.sandbox.caused_by = None;
    finish_halt(change, halt, None, None)?;
    if halt == Halt::Discard {
        // It needs them if its host returns.
        change.sandbox.settings.env = env;
    }
    // The home stays, which is how that host knows that its copy is the latest.
    change.move_to(Some(host))
}
