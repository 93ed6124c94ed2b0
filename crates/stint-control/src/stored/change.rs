//! One transaction on one snapshot, volume or image: its record, its money and its events commit together.

use serde_json::Value;
use stint_core::budget::MAX_BUDGETS_PER_SANDBOX;
use stint_core::event::{Actor, AuditEntry, Event};
use stint_core::funding::Books;
use stint_core::key::Key;
use stint_core::stored::{Bytes, Kind, Phase, Stored};
use stint_core::{AccountId, Code, Refusal, SandboxId, StoredId, Timestamp};
use stint_store::{Outcome, Parcel, Receipt, Scope, Tx};
use stint_wire::storage::Item;

use super::measured;
use crate::change::check_kept;
use crate::{Control, budgets};

pub(crate) struct StoredChange<'a> {
    pub tx: &'a Tx<'a>,
    control: &'a Control,
    pub now: Timestamp,
    pub stored: Stored,
    /// Its key as it is now.
    pub key: Key,
    books: Books,
    saved: Stored,
}

pub(crate) fn find(tx: &Tx<'_>, id: StoredId) -> Result<Stored, Refusal> {
    tx.stored(id)?.ok_or_else(|| Refusal::new(Code::NotFound, format!("Nothing is stored as {id}.")))
}

impl Control {
    pub(crate) async fn change_stored(
        &self,
        id: StoredId,
        work: impl FnOnce(&mut StoredChange<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<Stored, Refusal> {
        let control = self.clone();
        let change = move |tx: &Tx<'_>| StoredChange::by_id(tx, &control, id, work);
        if self.host_id().is_none() {
            return self.store().write(change).await;
        }
        // Locking only its account is worth a look-up.
        let account = self.store().look_up(move |tx| find(tx, id)).await?.account;
        self.store().write_in(Scope::Account(account), change).await
    }

    pub(super) async fn change_found(
        &self,
        account: AccountId,
        found: impl FnOnce(&Tx<'_>) -> Result<Stored, Refusal> + Send + 'static,
        work: impl FnOnce(&mut StoredChange<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<Stored, Refusal> {
        let control = self.clone();
        self.store()
            .write_in(Scope::Account(account), move |tx| StoredChange::run(tx, &control, found(tx)?, work))
            .await
    }
}

impl<'a> StoredChange<'a> {
    pub fn run(
        tx: &'a Tx<'a>,
        control: &'a Control,
        saved: Stored,
        work: impl FnOnce(&mut StoredChange<'_>) -> Result<(), Refusal>,
    ) -> Result<Stored, Refusal> {
        let now = control.now();
        let (key, books) = (tx.key(saved.key)?, tx.books(&saved, now)?);
        let mut change = Self { tx, control, now, stored: saved.clone(), key, books, saved };
        work(&mut change)?;
        change.save()?;
        Ok(change.stored)
    }

    pub fn by_id(
        tx: &'a Tx<'a>,
        control: &'a Control,
        id: StoredId,
        work: impl FnOnce(&mut StoredChange<'_>) -> Result<(), Refusal>,
    ) -> Result<Stored, Refusal> {
        Self::run(tx, control, find(tx, id)?, work)
    }

    /// Inserts a new one, if the ceilings and limits have room for it.
    pub(super) fn admit(
        tx: &'a Tx<'a>,
        control: &'a Control,
        stored: Stored,
        source: Option<SandboxId>,
    ) -> Result<Stored, Refusal> {
        tx.save_stored(None, &stored, control.now())?;
        if stored.is_interim() {
            return Ok(stored);
        }
        source.map(|source| tx.inherit_budgets(source, &stored)).transpose()?;
        Self::run(tx, control, stored, |change| {
            change.key.may_write()?;
            change.key.ceilings().check_labels(&change.stored.labels, change.stored.kind().name())?;
            change.join_chosen_budgets()?;
            change.books.check_can_keep(&change.stored)?;
            change.key.ceilings().check_footprint(tx.fleet(change.key.id)?)?;
            check_kept(&tx.account(change.key.account)?, tx.fleet(change.key.account)?, control.config())
        })
    }

    fn save(&mut self) -> Result<(), Refusal> {
        self.tx.save_stored(Some(&self.saved), &self.stored, self.now)?;
        self.saved = self.stored.clone();
        if !self.books.charges.is_empty() {
            self.tx.save_books(&self.stored, &self.books, self.now)?;
            self.books.charges.clear();
        }
        Ok(())
    }

    pub fn settle(&mut self) {
        self.books.settle_stored(&mut self.stored, false, self.now);
    }

    /// Bills the old bytes up to now, and the new ones from now.
    pub fn remeasure(&mut self, bytes: Bytes) {
        if self.stored.phase == Phase::Ready {
            self.settle();
            self.stored.bytes = bytes;
        }
    }

    /// Binds it, with all that it has cost, to the budgets on its labels. Returns the books as they were.
    pub fn join_budgets(&mut self) -> Result<Books, Refusal> {
        self.settle();
        self.save()?;
        budgets::ensure_policy_budgets(
            self.tx,
            &*self.control.0.environment,
            &self.key,
            &self.stored.labels,
        )?;
        self.tx.join_budgets(&self.stored)?;
        Ok(std::mem::replace(&mut self.books, self.tx.books(&self.stored, self.now)?))
    }

    /// For labels that the key picked, and so may not bring more into a budget than it has room for.
    pub fn join_chosen_budgets(&mut self) -> Result<(), Refusal> {
        let known = self.join_budgets()?;
        if self.books.purses.len() > known.purses.len().max(MAX_BUDGETS_PER_SANDBOX) {
            let problem = format!("would put it under more than {MAX_BUDGETS_PER_SANDBOX} budgets");
            return Err(Refusal::invalid("labels", problem));
        }
        self.books.check_joined_since(&known)
    }

    pub fn finish(&mut self, item: Item, receipt: Option<Receipt>) -> Result<(), Refusal> {
        let bytes = measured(&item);
        self.stored.finish_making(item.id, bytes, self.now);
        if bytes.sharing_pending {
            self.control.request_survey(Some(self.stored.account));
        }
        // Its key may have changed while it was being made.
        self.stored.tighten(self.key.ceilings());
        if self.key.revoked.is_some_and(|revoked| revoked.delete_sandboxes) {
            return self.begin_removal(None);
        }
        let outcome = Outcome::Stored { id: self.stored.id };
        receipt.map(|receipt| self.tx.save_receipt(&Receipt { outcome, ..receipt })).transpose()?;
        self.emit("ready")
    }

    pub fn begin_removal(&mut self, error: Option<String>) -> Result<(), Refusal> {
        if matches!(self.stored.phase, Phase::Making | Phase::Ready) {
            self.books.settle_stored(&mut self.stored, true, self.now);
            self.stored.begin_removal(error);
        }
        Ok(())
    }

    /// Bills it up to its loss, and again from its return.
    pub fn set_lost(&mut self, lost: bool) -> Result<(), Refusal> {
        if self.stored.lost == lost || self.stored.phase != Phase::Ready {
            return Ok(());
        }
        self.settle();
        self.stored.lost = lost;
        self.emit(if lost { "failed" } else { "ready" })
    }

    pub fn keep_parcel(&self, parcel: &Parcel) -> Result<bool, Refusal> {
        Ok(self.tx.keep_parcel(parcel, self.now)?)
    }

    /// Goes on billing a deleted image whose file has to stay.
    pub fn pin(&mut self) -> Result<(), Refusal> {
        if self.stored.phase == Phase::Deleting {
            self.stored.pinned = true;
            self.settle();
        }
        Ok(())
    }

    pub fn finish_removal(&mut self) -> Result<(), Refusal> {
        if self.stored.phase != Phase::Deleting {
            return Ok(());
        }
        self.books.settle_stored(&mut self.stored, true, self.now);
        self.stored.finish_removal(self.now);
        if let Some(snapshot) = self.stored.snapshot() {
            self.tx.review_pinned(&snapshot.source.image, self.now)?;
        }
        self.emit(self.stored.phase.name())
    }

    /// A sandbox that has this volume now.
    pub fn holder(&self) -> Result<Option<SandboxId>, Refusal> {
        if self.stored.kind() != Kind::Volume {
            return Ok(None);
        }
        Ok(self.tx.volume_holders(self.stored.id)?.first().map(|holder| holder.id))
    }

    fn emit(&self, what: &str) -> Result<(), Refusal> {
        if self.stored.is_interim() {
            return Ok(());
        }
        let id = self.control.0.environment.new_id().into();
        Ok(self.tx.append_event(&Event::about_stored(id, what, &self.stored, self.now))?)
    }

    pub fn audit(&self, what: &str, actor: Actor, detail: Value) -> Result<(), Refusal> {
        Ok(self.tx.append_audit(&AuditEntry {
            id: self.control.0.environment.new_id().into(),
            account: self.stored.account,
            key: Some(self.stored.key),
            at: self.now,
            action: format!("{}.{what}", self.stored.kind().name()),
            actor,
            target: self.stored.id.to_string(),
            detail,
        })?)
    }
}
