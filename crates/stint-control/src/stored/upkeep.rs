//! What Stint does to snapshots, volumes and images unasked: bill, expire, re-measure and collect them.

use serde_json::json;
use stint_core::event::Actor;
use stint_core::stored::{Kind, Phase};
use stint_core::{AccountId, Refusal, StoredId};
use stint_store::Tx;
use stint_wire::storage::{self, Item};

use super::{StoredChange, measured};
use crate::Control;

const BATCH: u32 = 1_000;

impl Control {
    /// Does whatever is due for snapshots, volumes and images. What fails stays due.
    pub async fn tend_stored(&self) -> Result<(), Refusal> {
        let now = self.now();
        let mut outcome = Ok(());
        let (here, tends_homeless) = (self.host_id(), self.host_id().is_some() && self.is_steward());
        let due = self.store().read(move |tx| {
            let homeless = tends_homeless.then(|| tx.stored_due(None, now, BATCH)).transpose()?;
            Ok([tx.stored_due(here, now, BATCH)?, homeless.unwrap_or_default()].concat())
        });
        for id in due.await? {
            if !self.0.workshop.making.lock().contains(&id) {
                outcome = outcome.and(self.tend_one(id).await);
            }
        }
        let accounts = std::mem::take(&mut *self.0.workshop.unsurveyed.lock());
        for account in accounts {
            let surveyed = self.survey(account).await;
            self.0.workshop.unsurveyed.lock().extend(surveyed.is_err().then_some(account));
            outcome = outcome.and(surveyed);
        }
        outcome
    }

    pub(crate) fn request_survey(&self, account: Option<AccountId>) {
        self.0.workshop.unsurveyed.lock().insert(account);
    }

    async fn tend_one(&self, id: StoredId) -> Result<(), Refusal> {
        match self.change_stored(id, |change| change.tend()).await? {
            failed if failed.phase == Phase::Failed => self.remove_from_host(&failed).await,
            stored => self.carry_out_removal(stored).await.map(drop),
        }
    }

    /// Compares the host's items with the store: takes their sizes, and removes what the store says is gone.
    pub(crate) async fn survey(&self, account: Option<AccountId>) -> Result<(), Refusal> {
        let group = account.map(|account| account.to_string());
        for item in self.storage(storage::Request::Inventory { group }).await? {
            if self.tend_copy(&item).await? {
                continue;
            }
            let Item { kind, id, .. } = item.clone();
            let kind = match kind {
                storage::Kind::Snapshot => Kind::Snapshot,
                storage::Kind::Volume => Kind::Volume,
                storage::Kind::Image => Kind::Image,
            };
            // An item without a record stays: the database may have been restored from an older copy.
            let records = self.store().read(move |tx: &Tx<'_>| Ok(tx.stored_on_host(kind, &id)?)).await?;
            let (Some(stored), bytes) = (records.last(), measured(&item)) else { continue };
            if records.iter().all(|stored| stored.is_gone()) {
                self.remove_from_host(stored).await?;
            } else if kind != Kind::Image {
                if stored.phase == Phase::Ready && bytes != stored.bytes {
                    let remeasure = move |change: &mut StoredChange<'_>| {
                        change.remeasure(bytes);
                        Ok(())
                    };
                    self.change_stored(stored.id, remeasure).await?;
                }
                if bytes.sharing_pending || (stored.phase == Phase::Making && account.is_some()) {
                    self.request_survey(Some(stored.account));
                }
            }
        }
        Ok(())
    }
}

impl StoredChange<'_> {
    fn tend(&mut self) -> Result<(), Refusal> {
        match self.stored.phase {
            Phase::Making => {
                return self.begin_removal(Some("The server stopped while making it.".to_owned()));
            }
            Phase::Ready => {}
            Phase::Deleting | Phase::Failed | Phase::Deleted => return Ok(()),
        }
        self.join_budgets()?;
        self.stored.tighten(self.key.ceilings());
        let reason = if self.holder()?.is_some() {
            // Freeing it has it tended again.
            self.stored.retained_from = self.now;
            return Ok(());
        } else if self.key.revoked.is_some_and(|revoked| revoked.delete_sandboxes) {
            "authority_revoked"
        } else if self.stored.expires_at().is_some_and(|end| end <= self.now) {
            "expired"
        } else {
            return Ok(());
        };
        self.audit("deleted", Actor::Stint, json!({ "name": self.stored.name, "reason": reason }))?;
        self.begin_removal(None)
    }

    /// Notes that a sandbox has let go of this volume, which starts its retention anew.
    pub fn release(&mut self) -> Result<(), Refusal> {
        self.stored.retained_from = self.now;
        self.tend()
    }
}
