//! Which host a sandbox is on, and its coming and going.
//!
//! Only a sandbox whose whole state is in the object store ever moves, and running it takes a commit by its
//! home that outdates that state. So none can run on two hosts, whatever a host believes.

use std::sync::atomic::Ordering;

use stint_core::cluster::{Copies, HostId, HostState, Member};
use stint_core::sandbox::{Sandbox, State, StopReason};
use stint_core::{Code, Refusal, SandboxId, StoredId};
use stint_store::Tx;
use stint_wire::host::{Condition, Request};

use super::placing::wants_of;
use super::{Membership, misdirected};
use crate::Control;
use crate::change::Change;
use crate::registry::{Entry, Owner};

/// Others may be moving it too.
const ROUNDS: usize = 4;

fn with_home(tx: &Tx<'_>, id: SandboxId) -> Result<Option<(Sandbox, Option<Member>)>, Refusal> {
    let Some(sandbox) = tx.sandbox(id)?.filter(|sandbox| !sandbox.is_gone()) else { return Ok(None) };
    let home = sandbox.placement.home.map(|home| tx.member(home)).transpose()?.flatten();
    Ok(Some((sandbox, home)))
}

impl Control {
    /// The other host that is to serve a request about this sandbox. One in the object store is first moved, if
    /// its home is silent, or is this host and could not run it now that the request `wakes` it.
    pub async fn locate(&self, id: SandboxId, wakes: bool) -> Result<Option<Member>, Refusal> {
        let Some(membership) = self.membership() else { return Ok(None) };
        if let Some(sandbox) = self.0.registry.get(id).map(|entry| entry.sandbox())
            && !(wakes && self.hand_over_if_unsuited(&sandbox).await?)
        {
            return Ok(None);
        }
        for _ in 0..ROUNDS {
            let Some((sandbox, home)) = self.store().look_up(move |tx| with_home(tx, id)).await? else {
                return Ok(None);
            };
            if sandbox.placement.home == Some(membership.id) {
                return self.adopt(sandbox).await.map(|()| None);
            }
            let is_served = home.as_ref().is_some_and(|home| membership.is_live(home, self.now()));
            if is_served || !sandbox.placement.is_durable() || !self.rehome(membership, &sandbox).await? {
                let waiting =
                    || Refusal::new(Code::NoCapacity, "No host can take the sandbox yet.").hint("Try again.");
                return home.map(Some).ok_or_else(waiting);
            }
        }
        Err(misdirected(None))
    }

    /// The other host that tends a snapshot, a volume or an image, if it can be asked.
    pub async fn locate_stored(&self, id: StoredId) -> Result<Option<Member>, Refusal> {
        let Some(membership) = self.membership() else { return Ok(None) };
        let home = self.store().look_up(move |tx| {
            let home =
                tx.stored(id)?.filter(|stored| !stored.is_gone()).and_then(|stored| stored.tended_by());
            Ok(home.map(|home| tx.member(home)).transpose()?.flatten())
        });
        Ok(home.await?.filter(|home| home.id != membership.id && membership.is_live(home, self.now())))
    }

    /// Refuses with [`Code::Misdirected`] unless this host can act on it.
    pub async fn check_is_here(&self, id: SandboxId) -> Result<(), Refusal> {
        self.locate(id, false).await?.map_or(Ok(()), |home| Err(misdirected(Some(home.id))))
    }

    /// For a sandbox that is about to run, if this host has no room for it, or its volumes are on another.
    pub(super) async fn hand_over_if_unsuited(&self, sandbox: &Sandbox) -> Result<bool, Refusal> {
        let Some(membership) = self.membership().filter(|_| sandbox.placement.is_durable()) else {
            return Ok(false);
        };
        self.rehome(membership, sandbox).await
    }

    /// Gives a sandbox that is in the object store a better home. Says whether its record is now another.
    pub(super) async fn rehome(&self, membership: &Membership, sandbox: &Sandbox) -> Result<bool, Refusal> {
        let Some(target) = self.better_home(membership, sandbox).await? else { return Ok(false) };
        let seen = sandbox.placement.clone();
        let moved = self.seize(sandbox, move |change| {
            let now = &change.sandbox.placement;
            if (now.moves, now.version) == (seen.moves, seen.version) {
                change.move_to(Some(target))
            } else {
                Ok(())
            }
        });
        moved.await.map(|()| true)
    }

    async fn better_home(
        &self,
        membership: &Membership,
        sandbox: &Sandbox,
    ) -> Result<Option<HostId>, Refusal> {
        let (wants, home) = (wants_of(sandbox), sandbox.placement.home);
        let target = match self.home_of_volumes(&sandbox.volumes, sandbox.key).await? {
            Some(host) => {
                let member = self.store().look_up(move |tx| Ok(tx.member(host)?)).await?;
                member.filter(|it| it.state == HostState::Active && membership.is_live(it, self.now()))
            }
            None if home == Some(membership.id) && membership.own.lock().can_take(&wants) => None,
            None => match self.pick(membership, &wants).await? {
                Some(member) => Some(member).filter(|it| home != Some(membership.id) || it.can_take(&wants)),
                // Some host must bill it, expire it and let it be deleted.
                None if home.is_none() => self.pick(membership, &Default::default()).await?,
                None => None,
            },
        };
        Ok(target.map(|member| member.id).filter(|target| Some(*target) != home))
    }

    /// Starts to tend a sandbox, if its record names this host.
    pub(crate) async fn adopt(&self, sandbox: Sandbox) -> Result<(), Refusal> {
        if sandbox.is_gone()
            || sandbox.placement.home != self.host_id()
            || self.0.registry.get(sandbox.id).is_some()
        {
            return Ok(());
        }
        if sandbox.placement.copies == Copies::Store {
            self.fetch_receipts(sandbox.id).await?;
        }
        let entry = Entry::new(sandbox, self.now());
        // The record may have changed since it was read.
        entry.is_unsure.store(true, Ordering::Relaxed);
        self.mark_for_review(&[self.0.registry.get_or_insert(entry).id]);
        Ok(())
    }

    pub(crate) async fn adopt_arrivals(&self, ids: &[SandboxId]) -> Result<(), Refusal> {
        for &id in ids {
            if self.host_id().is_some()
                && self.0.registry.get(id).is_none()
                && let Some(sandbox) = self.store().look_up(move |tx| Ok(tx.sandbox(id)?)).await?
            {
                self.adopt(sandbox).await?;
            }
        }
        Ok(())
    }

    /// Deals with what this host has of a sandbox that it does not tend.
    pub(crate) async fn clear_stray(&self, sandbox: Sandbox) -> Result<(), Refusal> {
        let entry = Entry::of_stray(sandbox, self.now());
        let owner = entry.clone().own().await;
        self.0.registry.get_or_insert(entry);
        self.let_go(&owner).await.inspect_err(|_| self.0.registry.tend_by(owner.id, self.now()))
    }

    /// Ends this host's part in a sandbox that has moved. Its entry stays until the host has nothing of it,
    /// which keeps it from being adopted anew meanwhile.
    pub(crate) async fn let_go(&self, owner: &Owner) -> Result<(), Refusal> {
        owner.is_unsure.store(true, Ordering::Relaxed);
        if !self.0.registry.holds(owner) {
            return Ok(());
        }
        let id = owner.id;
        let Some(sandbox) = self.store().look_up(move |tx| Ok(tx.sandbox(id)?)).await? else { return Ok(()) };
        if !self.revive(&sandbox).await? {
            // If it has come back already, a copy here is either outdated or about to be replaced.
            let is_own =
                sandbox.placement.home == self.host_id() && sandbox.placement.copies != Copies::Store;
            if sandbox.is_gone() || !is_own {
                self.0.host.report(Request::Destroy { id: id.to_string() }).await?;
            }
        }
        if !sandbox.state.is_active() {
            owner.record.send_replace(sandbox.into());
        }
        self.0.registry.remove(owner);
        self.adopt_arrivals(&[id]).await.inspect_err(|_| self.request_resync())
    }

    /// Gives a sandbox that was lost with this host its files back.
    async fn revive(&self, sandbox: &Sandbox) -> Result<bool, Refusal> {
        let here = self.host_id();
        let was_lost_here = move |sandbox: &Sandbox| {
            sandbox.is_gone()
                && (sandbox.stop_reason, sandbox.placement.home) == (Some(StopReason::HostLost), here)
                && sandbox.deleted_at.is_none()
                && sandbox.ready_at.is_some()
        };
        if !was_lost_here(sandbox) {
            return Ok(false);
        }
        let report = self.0.host.report(Request::Stop { id: sandbox.id.to_string() }).await?;
        let Some(report) = report.filter(|report| report.condition == Condition::Ended) else {
            return Ok(false);
        };
        self.seize(sandbox, move |change: &mut Change<'_>| {
            if !was_lost_here(&change.sandbox) {
                return Ok(false);
            }
            (change.sandbox.has_disk, change.sandbox.stop_reason) = (true, Some(StopReason::HostStopped));
            // Its retention could otherwise be long past.
            (change.sandbox.ended_at, change.sandbox.placement.is_displaced) = (Some(change.now), true);
            if change.check_name_is_free().is_err() {
                change.sandbox.settings.name = None;
            }
            change.books.close(&mut change.sandbox, report.disk_bytes, change.now);
            change.emit("sandbox.stopped", Some(State::Stopped)).map(|()| true)
        })
        .await
    }
}
