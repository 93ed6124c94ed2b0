//! Fetching what a boot needs from the object store, and dropping the copies that are no longer of use.

use std::time::Duration;

use stint_core::cluster::{self, Copies};
use stint_core::sandbox::{Sandbox, State};
use stint_core::stored::{Kind, Stored};
use stint_core::time::HOUR;
use stint_core::{Code, Refusal, StoredId};
use stint_wire::parcel::Subject;
use stint_wire::storage::{self, Item};

use super::Membership;
use super::placing::wants_of;
use super::transfer::Direction;
use crate::Control;
use crate::registry::Owner;

/// A copy of another host's snapshot or image is dropped once no boot has needed it for this long.
const UNUSED_FOR: Duration = HOUR;

impl Control {
    /// Puts the disk and the memory of a halted sandbox on this host, if they are not there.
    pub(crate) async fn bring_home(&self, owner: &Owner) -> Result<(), Refusal> {
        let Some(membership) = self.membership().filter(|_| owner.sandbox().placement.is_durable()) else {
            return Ok(());
        };
        // What is on the host is about to be replaced, so the sandbox must still be this entry's.
        self.refresh(owner).await?;
        let subject = Subject::Sandbox(owner.id.to_string());
        match owner.sandbox().placement.copies {
            Copies::Host => return Ok(()),
            Copies::Both if self.host_holds(&subject).await? => return Ok(()),
            Copies::Both | Copies::Store => {}
        }
        if !self.download(membership, &subject).await? {
            return Err(super::misdirected(None));
        }
        let arrived = self.commit(owner, |change| {
            change.sandbox.placement.copies = Copies::Both;
            Ok(())
        });
        arrived.await
    }

    /// Fetches all that waking or booting it needs, while a failure still leaves it in the object store.
    pub(crate) async fn prepare_to_run(&self, owner: &Owner) -> Result<(), Refusal> {
        let (Some(membership), sandbox) = (self.membership(), owner.sandbox()) else { return Ok(()) };
        let (has_moved, own) = (sandbox.placement.moves > 0, self.placement_here().processor);
        if has_moved && wants_of(&sandbox).processor.is_some_and(|wanted| Some(wanted) != own) {
            return Err(Refusal::new(
                Code::NoCapacity,
                "No active host has a processor like the one that it ran on.",
            )
            .hint("Bring such a host back, or stop the sandbox and restart it from its files."));
        }
        self.fetch_image(membership, &sandbox.image).await?;
        self.bring_home(owner).await
    }

    /// For a sandbox that is about to boot.
    pub(crate) async fn fetch_inputs(&self, sandbox: &Sandbox) -> Result<(), Refusal> {
        let Some(membership) = self.membership().filter(|_| sandbox.state == State::Starting) else {
            return Ok(());
        };
        self.fetch_image(membership, &sandbox.image).await?;
        if let Some(id) = sandbox.from.filter(|_| sandbox.boot == 1)
            && !self.fetch(membership, Subject::Snapshot(id.to_string())).await?
        {
            return Err(Kind::Snapshot.not_found(id));
        }
        for mount in &sandbox.volumes {
            self.fetch_volume(membership, mount.volume).await?;
        }
        Ok(())
    }

    async fn fetch_image(&self, membership: &Membership, image: &str) -> Result<(), Refusal> {
        if image == self.config().image || self.fetch(membership, Subject::Image(image.to_owned())).await? {
            return Ok(());
        }
        Err(cluster::lost("image"))
    }

    /// Says whether the host has it now.
    async fn fetch(&self, membership: &Membership, subject: Subject) -> Result<bool, Refusal> {
        let _turn = membership.transfers.turn(&subject, Direction::Down).await;
        membership.transfers.needed_at.lock().insert(subject.clone(), self.now());
        Ok(self.host_holds(&subject).await? || self.download(membership, &subject).await?)
    }

    async fn fetch_volume(&self, membership: &Membership, id: StoredId) -> Result<(), Refusal> {
        let subject = Subject::Volume(id.to_string());
        let _turn = membership.transfers.turn(&subject, Direction::Down).await;
        let volume = self.store().look_up(move |tx| crate::stored::find(tx, id)).await?;
        if !volume.placement.is_durable() {
            return Ok(());
        }
        if !self.download(membership, &subject).await? {
            return Err(Kind::Volume.not_found(id));
        }
        let arrived = self.change_stored(id, move |change| {
            if change.stored.placement.moves != volume.placement.moves {
                return Err(
                    Refusal::new(Code::Busy, "The volume is moving between hosts.").hint("Try again.")
                );
            }
            change.stored.placement.outdate();
            Ok(())
        });
        arrived.await.map(drop)
    }

    /// Says whether an item of the host is only a copy, and drops it if it is of no more use.
    pub(crate) async fn tend_copy(&self, item: &Item) -> Result<bool, Refusal> {
        let Some(membership) = self.membership() else { return Ok(false) };
        let (kind, subject) = match item.kind {
            storage::Kind::Snapshot => (Kind::Snapshot, Subject::Snapshot(item.id.clone())),
            storage::Kind::Volume => (Kind::Volume, Subject::Volume(item.id.clone())),
            storage::Kind::Image => (Kind::Image, Subject::Image(item.id.clone())),
        };
        let (_turn, wanted) = (membership.transfers.turn(&subject, Direction::Down).await, subject.clone());
        let read =
            self.store().look_up(move |tx| Ok((tx.stored_on_host(kind, wanted.id())?, tx.parcel(&wanted)?)));
        let (mut records, parcel) = read.await?;
        records.retain(|stored| !stored.is_gone());
        let is_own = |stored: &Stored| stored.placement.home == Some(membership.id);
        // An image without a record is built in, and is a copy only if it can be fetched again.
        if records.iter().any(is_own) || (records.is_empty() && parcel.is_none()) {
            return Ok(false);
        }
        let is_booted_from =
            |entry: &std::sync::Arc<crate::registry::Entry>| entry.sandbox().image == item.id;
        let is_in_use = item.id == self.config().image || self.0.registry.all().iter().any(is_booted_from);
        let is_wanted = {
            let (mut needed_at, now) = (membership.transfers.needed_at.lock(), self.now());
            needed_at.extend(is_in_use.then(|| (subject.clone(), now)));
            needed_at.retain(|_, at| now.since(*at) < UNUSED_FOR);
            needed_at.contains_key(&subject)
        };
        if kind == Kind::Volume || (parcel.is_some() && !is_wanted) {
            self.storage(storage::Request::Remove { kind: item.kind, id: item.id.clone() }).await?;
        }
        Ok(true)
    }
}
