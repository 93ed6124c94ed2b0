//! What an account keeps on disk, and what 30 days of that cost.

use std::time::Duration;

use stint_core::image::Image;
use stint_core::key::Key;
use stint_core::sandbox::Sandbox;
use stint_core::stored::{Kind, Stored};
use stint_core::time::{DAY, millis};
use stint_core::{AccountId, Micros, Refusal, SandboxId};
use stint_store::{Page, StoredFilter, Tx};

use crate::Control;

const MONTH: Duration = DAY.saturating_mul(30);
const READ_AT_ONCE: u32 = 1_000;

#[derive(Debug, Clone)]
pub struct StorageTotal {
    /// A [`Kind`], or `sandbox` for the disks of those that are halted.
    pub kind: &'static str,
    pub count: u64,
    pub bytes: u64,
    pub monthly: Micros,
}

#[derive(Debug, Clone)]
pub struct StorageItem {
    pub stored: Stored,
    pub key: Key,
    pub monthly: Micros,
    /// The sandboxes that have this volume.
    pub holders: Vec<SandboxId>,
    pub image: Option<Image>,
}

impl StorageTotal {
    fn new(kind: &'static str) -> Self {
        Self { kind, count: 0, bytes: 0, monthly: Micros::ZERO }
    }

    fn add(&mut self, bytes: u64, monthly: Micros) {
        (self.count, self.bytes, self.monthly) = (self.count + 1, self.bytes + bytes, self.monthly + monthly);
    }
}

fn for_a_month(bytes: u64) -> u128 {
    u128::from(bytes) * u128::from(millis(MONTH))
}

fn monthly(stored: &Stored) -> Micros {
    stored.rates.kept(for_a_month(stored.footprint_bytes())).rounded_down()
}

fn total(tx: &Tx<'_>, account: AccountId, kind: Kind) -> Result<StorageTotal, Refusal> {
    let mut total = StorageTotal::new(kind.name());
    let mut filter = StoredFilter { cursor: Some(0), limit: READ_AT_ONCE, ..StoredFilter::default() };
    while filter.cursor.is_some() {
        let page = tx.list_stored(kind, account, None, &filter)?;
        page.items.iter().for_each(|stored| total.add(stored.footprint_bytes(), monthly(stored)));
        filter.cursor = page.next;
    }
    Ok(total)
}

impl Control {
    pub async fn storage_totals(&self, account: AccountId) -> Result<Vec<StorageTotal>, Refusal> {
        let read = self.store().read(move |tx| {
            Kind::ALL.into_iter().map(|kind| total(tx, account, kind)).collect::<Result<Vec<_>, _>>()
        });
        let (mut totals, mut disks) = (read.await?, StorageTotal::new("sandbox"));
        for sandbox in self.kept_in(account).await?.iter().filter(|sandbox| !sandbox.state.is_active()) {
            let Sandbox { rates, size, meter, .. } = &**sandbox;
            let cost = rates.storage(size.disk_mib, millis(MONTH), for_a_month(meter.stored_bytes));
            disks.add(meter.stored_bytes, cost.rounded_down());
        }
        totals.push(disks);
        Ok(totals)
    }

    /// Oldest first.
    pub async fn storage_items(
        &self,
        account: AccountId,
        kind: Kind,
        filter: StoredFilter,
    ) -> Result<Page<StorageItem>, Refusal> {
        let list = move |tx: &Tx<'_>| {
            let item = |stored: Stored| {
                Ok(StorageItem {
                    key: tx.key(stored.key)?,
                    monthly: monthly(&stored),
                    holders: tx.volume_holders(stored.id)?.iter().map(|holder| holder.id).collect(),
                    image: tx.image(stored.id)?,
                    stored,
                })
            };
            let Page { items, next } = tx.list_stored(kind, account, None, &filter)?;
            Ok(Page { items: items.into_iter().map(item).collect::<Result<_, Refusal>>()?, next })
        };
        self.store().read(list).await
    }
}
