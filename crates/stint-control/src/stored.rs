//! Snapshots, volumes and images, as far as they are alike: making, reading, changing and deleting one.
//!
//! The record is committed before the host is asked, and is ready only once the host has answered. One that
//! is being made and has no [`Making`] in this process was left by a crash, and upkeep removes it.

mod change;
mod upkeep;

use std::collections::BTreeSet;

pub(crate) use change::{StoredChange, find};
use parking_lot::Mutex;
use serde_json::json;
use stint_core::cluster;
use stint_core::event::Actor;
use stint_core::key::Key;
use stint_core::settings::Labels;
use stint_core::stored::{Bytes, Kind, NewStored, Phase, Stored};
use stint_core::{AccountId, Code, Refusal, SandboxId, StoredId};
use stint_store::{Page, Receipt, Scope, StoredFilter, Tx};
use stint_wire::host::{ErrorCode, Failure, Reply, Request};
use stint_wire::storage::{self, Item};

use crate::requests::detached;
use crate::{Caller, Control, HostError};

#[derive(Default)]
pub(crate) struct Workshop {
    making: Mutex<BTreeSet<StoredId>>,
    /// Accounts whose snapshots' billed bytes may have changed. `None` is the whole host.
    unsurveyed: Mutex<BTreeSet<Option<AccountId>>>,
}

/// The right to finish something that is being made. Dropping it unfinished has the thing removed.
pub struct Making {
    control: Control,
    pub stored: Stored,
}

impl Drop for Making {
    fn drop(&mut self) {
        self.control.0.workshop.making.lock().remove(&self.stored.id);
    }
}

impl Making {
    /// Makes it ready and starts billing it. A `receipt` is stored in the same commit.
    pub async fn finish(self, item: Item, receipt: Option<Receipt>) -> Result<Stored, Refusal> {
        self.control.change_stored(self.stored.id, move |change| change.finish(item, receipt)).await
    }

    /// Records why it failed, and removes whatever the host has of it.
    pub async fn fail(self, error: String) {
        let (control, id) = (&self.control, self.stored.id);
        let removal = async {
            let failed = control.change_stored(id, move |change| change.begin_removal(Some(error)));
            control.carry_out_removal(failed.await?).await
        };
        if let Err(refusal) = removal.await {
            tracing::warn!(%id, %refusal, "clearing up failed; trying again");
        }
    }

    /// Has the host make it. A failure is recorded, and cleared up.
    pub(crate) async fn ask(self, request: storage::Request) -> Result<(Self, Item), Refusal> {
        let made = self.control.storage(request).await;
        match made.and_then(|mut items| items.pop().ok_or_else(HostError::out_of_turn)) {
            Ok(item) => Ok((self, item)),
            Err(error) => {
                let refusal = failure_to_make(self.stored.kind(), error);
                self.fail(refusal.message.clone()).await;
                Err(refusal)
            }
        }
    }
}

fn failure_to_make(kind: Kind, error: HostError) -> Refusal {
    let HostError::Refused(Failure { code, message }) = &error else { return error.into() };
    let code = match code {
        // Clients retry `no_capacity` for minutes, and a disk does not empty by itself.
        ErrorCode::NoCapacity => Code::InsufficientStorage,
        ErrorCode::Unsupported => Code::Unsupported,
        ErrorCode::Corrupt => Code::StateCorrupt,
        _ => Code::OperationFailed,
    };
    Refusal::new(code, format!("The {} could not be made: {}.", kind.name(), message.trim_end_matches('.')))
}

pub(crate) fn measured(item: &Item) -> Bytes {
    Bytes { stored: item.stored_bytes, metered: item.metered_bytes, sharing_pending: item.sharing_pending }
}

fn visible(tx: &Tx<'_>, key: &Key, kind: Kind, id: StoredId) -> Result<Stored, Refusal> {
    let seen = |stored: &Stored| {
        stored.kind() == kind && !stored.is_interim() && key.sees(stored.account, stored.key)
    };
    tx.stored(id)?.filter(seen).ok_or_else(|| kind.not_found(id))
}

fn owned(tx: &Tx<'_>, key: &Key, kind: Kind, id: StoredId) -> Result<Stored, Refusal> {
    let stored = visible(tx, key, kind, id)?;
    key.may_write()?;
    if stored.key != key.id {
        let message = format!("This key can read that {}'s record, and no more.", kind.name());
        return Err(Refusal::new(Code::Forbidden, message).hint("Use the key that created it."));
    }
    if stored.phase == Phase::Making {
        let message = format!("The {} is still being made.", kind.name());
        return Err(Refusal::new(Code::OperationPending, message).hint("Try again shortly."));
    }
    Ok(stored)
}

/// One that the key may use or change now.
pub(crate) fn usable(tx: &Tx<'_>, key: &Key, kind: Kind, id: StoredId) -> Result<Stored, Refusal> {
    match owned(tx, key, kind, id)? {
        stored if stored.phase != Phase::Ready => Err(kind.not_found(id)),
        stored if stored.lost => Err(cluster::lost(kind.name())),
        stored => Ok(stored),
    }
}

/// Changes to a record: `None` leaves a field alone.
#[derive(Debug, Clone, Default)]
pub struct StoredPatch {
    pub name: Option<Option<String>>,
    pub labels: Option<Labels>,
    /// Refuses the change unless these are its labels now.
    pub if_labels: Option<Labels>,
    /// From now.
    pub retention_days: Option<u32>,
}

impl Control {
    /// Admits something new under the key's ceilings and limits. It is under every budget of `source` for good.
    pub async fn begin_stored(
        &self,
        caller: &Caller,
        new: NewStored,
        source: Option<SandboxId>,
    ) -> Result<Making, Refusal> {
        caller.key.may_write()?;
        let (id, rates) = (self.0.environment.new_id().into(), self.config().rates.clone());
        let stored = Stored {
            placement: self.placement_here(),
            ..Stored::create(id, &caller.key, new, rates, self.now())?
        };
        self.0.workshop.making.lock().insert(id);
        let (making, control) = (Making { control: self.clone(), stored: stored.clone() }, self.clone());
        let scope = Scope::Account(stored.account);
        self.store().write_in(scope, move |tx| StoredChange::admit(tx, &control, stored, source)).await?;
        Ok(making)
    }

    pub(crate) fn is_making_anything(&self) -> bool {
        !self.0.workshop.making.lock().is_empty()
    }

    /// Also finds one that failed or was deleted.
    pub async fn stored(&self, caller: &Caller, kind: Kind, id: StoredId) -> Result<Stored, Refusal> {
        let key = caller.key.clone();
        self.store().read(move |tx| visible(tx, &key, kind, id)).await
    }

    pub async fn list_stored(
        &self,
        caller: &Caller,
        kind: Kind,
        filter: StoredFilter,
    ) -> Result<Page<Stored>, Refusal> {
        let (account, owner) = (caller.key.account, caller.key.only_own());
        self.store().read(move |tx| Ok(tx.list_stored(kind, account, owner, &filter)?)).await
    }

    pub async fn update_stored(
        &self,
        caller: &Caller,
        kind: Kind,
        id: StoredId,
        patch: StoredPatch,
    ) -> Result<Stored, Refusal> {
        let key = caller.key.clone();
        self.change_found(key.account, move |tx| usable(tx, &key, kind, id), |change| change.update(patch))
            .await
    }

    /// Deleting again gives the same answer.
    pub async fn delete_stored(&self, caller: &Caller, kind: Kind, id: StoredId) -> Result<Stored, Refusal> {
        let (control, key, actor) = (self.clone(), caller.key.clone(), caller.actor());
        detached(async move {
            let doomed = control.change_found(
                key.account,
                move |tx| owned(tx, &key, kind, id),
                |change| change.delete(actor),
            );
            control.carry_out_removal(doomed.await?).await
        })
        .await
    }

    /// Finishes a removal whose intent is committed.
    pub(crate) async fn carry_out_removal(&self, stored: Stored) -> Result<Stored, Refusal> {
        if stored.phase != Phase::Deleting {
            return Ok(stored);
        }
        if self.is_pinned(&stored).await? {
            return self.change_stored(stored.id, |change| change.pin()).await;
        }
        self.remove_from_host(&stored).await?;
        let removed = self.change_stored(stored.id, |change| change.finish_removal()).await?;
        if removed.kind() == Kind::Snapshot {
            // Blocks that it was billed for may now fall to another.
            self.request_survey(Some(removed.account));
        }
        Ok(removed)
    }

    /// Whether its key still uses the file of this image, and pays for it through no other.
    async fn is_pinned(&self, stored: &Stored) -> Result<bool, Refusal> {
        let file =
            stored.host_id.clone().filter(|id| stored.kind() == Kind::Image && *id != self.config().image);
        let (key, Some(file)) = (stored.key, file) else { return Ok(false) };
        let mut sandboxes = self.0.registry.all().into_iter().map(|entry| entry.sandbox());
        let booted =
            sandboxes.any(|sandbox| sandbox.key == key && sandbox.image == file && !sandbox.is_gone());
        let is_in_cluster = self.host_id().is_some();
        let pinned = move |tx: &Tx<'_>| {
            let pays = |other: &Stored| other.key == key && other.phase == Phase::Ready;
            Ok(!tx.stored_on_host(Kind::Image, &file)?.iter().any(pays)
                && (booted
                    || tx.key_has_snapshot_over(key, &file)?
                    || (is_in_cluster && tx.key_has_sandbox_over(key, &file)?)))
        };
        self.store().read(pinned).await
    }

    /// Leaves the files of an image that another record, or a sandbox, still needs.
    async fn remove_from_host(&self, stored: &Stored) -> Result<(), Refusal> {
        let (kind, Some(id)) = (stored.kind(), stored.host_id.clone()) else { return Ok(()) };
        let request = storage::Request::Remove { kind: on_wire(kind), id: id.clone() };
        if kind == Kind::Image && self.image_is_needed(id).await? {
            return Ok(());
        }
        match self.storage(request).await {
            Ok(_) | Err(HostError::Refused(Failure { code: ErrorCode::NotFound, .. })) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn image_is_needed(&self, id: String) -> Result<bool, Refusal> {
        let mut sandboxes = self.0.registry.all().into_iter().map(|entry| entry.sandbox());
        if id == self.config().image || sandboxes.any(|sandbox| sandbox.image == id && !sandbox.is_gone()) {
            return Ok(true);
        }
        let needed = move |tx: &Tx<'_>| {
            let live = |stored: &Stored| matches!(stored.phase, Phase::Making | Phase::Ready);
            Ok(tx.stored_on_host(Kind::Image, &id)?.iter().any(live) || tx.has_snapshot_over(&id)?)
        };
        self.store().read(needed).await
    }

    pub async fn storage(&self, request: storage::Request) -> Result<Vec<Item>, HostError> {
        match self.0.host.call(Request::Storage(request)).await? {
            Reply::Items(items) => Ok(items),
            _ => Err(HostError::out_of_turn()),
        }
    }
}

fn on_wire(kind: Kind) -> storage::Kind {
    match kind {
        Kind::Snapshot => storage::Kind::Snapshot,
        Kind::Volume => storage::Kind::Volume,
        Kind::Image => storage::Kind::Image,
    }
}

impl StoredChange<'_> {
    fn update(&mut self, patch: StoredPatch) -> Result<(), Refusal> {
        let stored = &mut self.stored;
        if patch.if_labels.is_some_and(|expected| expected != stored.labels) {
            return Err(Refusal::new(Code::Conflict, "Its labels are not those in ifLabels.")
                .hint("Read it again, and retry."));
        }
        let name = patch.name.unwrap_or_else(|| stored.name.clone());
        stored.describe(name, patch.labels.unwrap_or_else(|| stored.labels.clone()))?;
        patch.retention_days.map(|days| stored.extend(days, self.key.ceilings(), self.now)).transpose()?;
        self.join_chosen_budgets()
    }

    fn delete(&mut self, actor: Actor) -> Result<(), Refusal> {
        if self.stored.phase != Phase::Ready {
            return Ok(());
        }
        if let Some(holder) = self.holder()? {
            return Err(crate::volumes::attached(holder));
        }
        self.audit("deleted", actor, json!({ "name": self.stored.name }))?;
        self.begin_removal(None)?;
        self.stored.caused_by = Some(self.key.id);
        Ok(())
    }
}
