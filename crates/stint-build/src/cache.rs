//! The step cache: a key's disk snapshots, each named after the chain of steps that made it.

use stint_control::{Caller, NewSnapshot};
use stint_core::snapshot::Mode;
use stint_core::stored::{Kind, Stored};
use stint_core::{SandboxId, StoredId};
use stint_store::StoredFilter;

use crate::{Images, Result};

const PREFIX: &str = "build-step-";
const MAX_ENTRIES: usize = 128;
const KEPT_DAYS: u32 = 7;

pub fn entry_name(step_key: &str) -> String {
    format!("{PREFIX}{step_key:.40}")
}

impl Images {
    /// The key's ready snapshots, oldest first.
    pub(crate) async fn snapshots(&self, caller: &Caller, name: Option<String>) -> Result<Vec<Stored>> {
        let mut filter =
            StoredFilter { state: Some("ready".into()), name, limit: 1_000, ..StoredFilter::default() };
        let mut own = Vec::new();
        loop {
            let page = self.control().list_stored(caller, Kind::Snapshot, filter.clone()).await?;
            own.extend(page.items.into_iter().filter(|stored| stored.key == caller.key.id));
            filter.cursor = page.next;
            if filter.cursor.is_none() {
                return Ok(own);
            }
        }
    }

    pub(crate) async fn cache_entries(&self, caller: &Caller) -> Result<Vec<Stored>> {
        let mut entries = self.snapshots(caller, None).await?;
        entries.retain(|stored| stored.name.as_ref().is_some_and(|name| name.starts_with(PREFIX)));
        Ok(entries)
    }

    pub(crate) async fn keep_disk(
        &self,
        caller: &Caller,
        sandbox: SandboxId,
        name: String,
    ) -> Result<StoredId> {
        let days = caller.key.ceilings().max_retention_days.map_or(KEPT_DAYS, |most| most.min(KEPT_DAYS));
        let new =
            NewSnapshot { mode: Mode::Disk, name: Some(name), labels: None, retention_days: Some(days) };
        Ok(self.control().snapshot(caller, sandbox, new).await?.id)
    }

    /// Drops the oldest entries. Blocks that they share with later ones may stay, until the next build.
    pub(crate) async fn trim_cache(&self, caller: &Caller, most_mib: u32) -> Result<()> {
        let mut total = 0;
        for (count, entry) in self.cache_entries(caller).await?.iter().rev().enumerate() {
            total += entry.bytes.metered.max(1);
            if count >= MAX_ENTRIES || total > u64::from(most_mib) << 20 {
                self.control().delete_stored(caller, Kind::Snapshot, entry.id).await?;
            }
        }
        Ok(())
    }
}
