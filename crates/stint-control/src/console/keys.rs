//! Where each key stands, and stopping one at once.

use std::collections::HashMap;
use std::sync::Arc;

use stint_core::funding::{Books, Purse};
use stint_core::key::Key;
use stint_core::meter::Product;
use stint_core::policy::Fleet;
use stint_core::sandbox::{Sandbox, StopReason};
use stint_core::{AccountId, KeyId, Micros, Refusal, SandboxId, Timestamp};
use stint_store::Tx;

use crate::change::settle;
use crate::cluster::Sighting;
use crate::requests::detached;
use crate::{Control, Operator};

#[derive(Debug, Clone)]
pub struct KeyStanding {
    pub key: Key,
    pub daily: Purse,
    pub fleet: Fleet,
    /// What its running sandboxes have used since they were last settled.
    pub unsettled: Micros,
}

impl KeyStanding {
    pub(super) fn read(tx: &Tx<'_>, key: Key, now: Timestamp) -> Result<Self, Refusal> {
        Ok(Self { daily: tx.daily(key.id, now)?, fleet: tx.fleet(key.id)?, key, unsettled: Micros::ZERO })
    }

    /// Over the last 24 hours.
    pub fn spent(&self) -> Micros {
        self.daily.counted() + self.unsettled
    }
}

/// What one sandbox's next settlement will charge for one product.
pub(super) struct Unsettled<'a> {
    pub sandbox: &'a Sandbox,
    pub product: Product,
    pub amount: Micros,
}

pub(super) fn add_unsettled(keys: &mut [KeyStanding], unsettled: &[Unsettled<'_>]) {
    let mut by_key = HashMap::<KeyId, Micros>::new();
    unsettled.iter().for_each(|due| *by_key.entry(due.sandbox.key).or_default() += due.amount);
    keys.iter_mut().for_each(|it| it.unsettled = by_key.get(&it.key.id).copied().unwrap_or_default());
}

impl Control {
    /// One key of the account or, without an id, all of them, oldest first.
    pub async fn key_standings(
        &self,
        account: AccountId,
        id: Option<KeyId>,
    ) -> Result<Vec<KeyStanding>, Refusal> {
        let now = self.now();
        let read = self.store().read(move |tx| {
            let keys = tx.keys_of(account)?.into_iter().filter(|key| id.is_none_or(|id| id == key.id));
            keys.map(|key| KeyStanding::read(tx, key, now)).collect::<Result<Vec<_>, _>>()
        });
        let mut keys = read.await?;
        let kept = self.kept_in(account).await?;
        let afar = self.sight(&kept).await;
        add_unsettled(&mut keys, &self.unsettled(&kept, &afar));
        Ok(keys)
    }

    /// By the latest samples, so that the host is not asked. Take `kept` after reading the settled figures,
    /// or a settlement in between would count twice.
    pub(super) fn unsettled<'a>(
        &self,
        kept: &'a [Arc<Sandbox>],
        afar: &HashMap<SandboxId, Sighting>,
    ) -> Vec<Unsettled<'a>> {
        let (samples, now) = (self.0.samples.borrow().clone(), self.now());
        let reports: HashMap<SandboxId, _> =
            samples.iter().filter_map(|report| Some((report.id.parse().ok()?, report))).collect();
        let mut unsettled = Vec::new();
        for sandbox in kept.iter().filter(|sandbox| sandbox.meter.hold.is_some()) {
            let sighted = afar.get(&sandbox.id).map(|sighting| &sighting.report);
            let Some(report) = sighted.or(reports.get(&sandbox.id).copied()) else { continue };
            let mut books = Books::for_preview();
            settle(&mut books, &mut Sandbox::clone(sandbox), report, now);
            for charge in books.charges {
                unsettled.push(Unsettled { sandbox, product: charge.product, amount: charge.amount.charged });
            }
        }
        unsettled
    }

    /// Blocks a key, waits until its sandboxes are paused, and returns how many the block holds.
    pub async fn block_key(&self, operator: Operator, id: KeyId) -> Result<usize, Refusal> {
        let control = self.clone();
        detached(async move {
            let account = operator.set_blocked(&id.to_string(), true).await?.account;
            let mut active = control.kept_in(account).await?;
            active.retain(|sandbox| sandbox.key == id && sandbox.state.is_active());
            control.review_everywhere(&active).await;
            let mut held = control.kept_in(account).await?;
            held.retain(|sandbox| sandbox.key == id && sandbox.stop_reason == Some(StopReason::KeyBlocked));
            Ok(held.len())
        })
        .await
    }
}
