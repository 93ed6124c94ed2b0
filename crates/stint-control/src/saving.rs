//! Moving the memory of paused sandboxes to disk.
//!
//! A save changes nothing that a caller relies on, so it needs no committed intent, and it runs without the
//! sandbox's owner lock: a wake goes straight to the host, which gives up the save for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{StreamExt, stream};
use stint_core::Refusal;
use stint_core::sandbox::State;
use stint_core::saving::Saving;
use stint_wire::host::{Condition, ErrorCode, Failure, Request};

use crate::registry::{Entry, Owner};
use crate::{Control, HostError};

const SAVED_AT_ONCE: usize = 2;

impl Control {
    /// Saves what has been paused long enough and, while the host is short of memory, what was paused first.
    pub async fn save_due(&self) -> Result<(), Refusal> {
        let (now, after_seconds) = (self.now(), self.config().save_after_seconds);
        let mut frozen = self.0.registry.all();
        frozen.retain(|entry| entry.sandbox().can_be_saved(now));
        frozen.sort_by_cached_key(|entry| entry.sandbox().paused_at);
        let due = frozen.iter().take_while(|it| it.sandbox().is_due_for_saving(after_seconds, now)).count();
        let early = frozen.split_off(due);
        self.save_each(frozen).await?;
        for few in early.chunks(SAVED_AT_ONCE) {
            let reports = self.0.host.inspect(few.iter().map(|entry| entry.id)).await?;
            if !reports.iter().any(|report| report.memory_short) {
                break;
            }
            self.save_each(few.to_vec()).await?;
        }
        Ok(())
    }

    /// Saves every paused sandbox, and returns why, for each that could not be.
    pub async fn save_all(&self) -> Result<Vec<String>, Refusal> {
        let paused = self.0.registry.all();
        self.save_each(paused.clone()).await?;
        Ok(paused.iter().filter_map(|entry| entry.sandbox().saving.error().map(str::to_owned)).collect())
    }

    async fn save_each(&self, entries: Vec<Arc<Entry>>) -> Result<(), Refusal> {
        let saves = stream::iter(entries).map(|entry| self.save(entry)).buffer_unordered(SAVED_AT_ONCE);
        saves.collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn save(&self, entry: Arc<Entry>) -> Result<(), Refusal> {
        let before = entry.sandbox();
        if before.state != State::Paused || before.saving == Saving::Saved {
            return Ok(());
        }
        entry.is_being_saved.store(true, Ordering::Relaxed);
        let outcome = self.0.host.report(Request::Save { id: entry.id.to_string() }).await;
        entry.is_being_saved.store(false, Ordering::Relaxed);
        let owner = entry.own().await;
        let after = owner.sandbox();
        if let Err(error) = outcome
            && after.state == State::Paused
            && after.paused_at == before.paused_at
        {
            self.record_failed_save(&owner, error).await?;
        }
        // It may have been woken meanwhile, so only what the host says now counts.
        self.tend(&owner).await;
        Ok(())
    }

    async fn record_failed_save(&self, owner: &Owner, error: HostError) -> Result<(), Refusal> {
        // A host that can save nothing says so in `saveError`, but not in an event for every pause.
        let expected = matches!(error, HostError::Refused(Failure { code: ErrorCode::Unsupported, .. }));
        self.commit(owner, move |change| {
            let first = change.sandbox.saving == Saving::Unsaved;
            change.sandbox.saving.fail(error.to_string(), change.now);
            if first && !expected { change.emit("sandbox.save_failed", Some(State::Paused)) } else { Ok(()) }
        })
        .await
    }

    /// Brings a paused sandbox's record in line with where the host has its memory, and bills those bytes.
    pub(crate) async fn record_saving(
        &self,
        owner: &Owner,
        condition: Condition,
        disk_bytes: u64,
    ) -> Result<(), Refusal> {
        let saved = condition == Condition::Saved;
        if saved == (owner.sandbox().saving == Saving::Saved) {
            return Ok(());
        }
        self.commit(owner, move |change| {
            change.sandbox.saving = if saved { Saving::Saved } else { Saving::Unsaved };
            change.books.close(&mut change.sandbox, disk_bytes, change.now);
            if saved { change.emit("sandbox.saved", Some(State::Paused)) } else { Ok(()) }
        })
        .await
    }
}
