//! Recovery at start-up, and the loops that decide when a sandbox needs tending.
//!
//! Each loop is a timer around one public step, so that a simulation can take the steps itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use stint_core::cluster::Copies;
use stint_core::idle_savings::DAYS_SHOWN;
use stint_core::sandbox::State;
use stint_core::saving::Saving;
use stint_core::time::{DAY, HOUR, MINUTE};
use stint_core::{Code, Refusal, SandboxId};
use stint_store::Scope;
use stint_wire::host::{Condition, Report, Request};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Control;
use crate::activity::SAMPLE_GAP;
use crate::loads::SAVE_GAP;
use crate::registry::Entry;

/// How soon a change made at the host's command line reaches running sandboxes.
const REVIEW_GAP: Duration = Duration::from_millis(250);
/// Deadlines are wall-clock times, and that clock can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const WATCH_RETRY_GAP: Duration = Duration::from_millis(100);
const STORAGE_GAP: Duration = Duration::from_millis(500);
const EXPIRY_BATCH: u32 = 1_000;
const TENDED_AT_ONCE: usize = 64;

pub(crate) async fn every<Step: Future<Output = Result<(), Refusal>>>(
    gap: Duration,
    what: &str,
    step: impl Fn() -> Step,
) {
    loop {
        sleep(gap).await;
        // The store reports its own outage.
        if let Some(refusal) = step().await.err().filter(|refusal| refusal.code != Code::DatabaseUnavailable)
        {
            tracing::warn!(%refusal, "{what} failed");
        }
    }
}

impl Control {
    pub(crate) async fn recover(&self) -> Result<(), Refusal> {
        let here = self.host_id();
        let kept = self
            .store()
            .write(move |tx| Ok(tx.take_reviews(here).and_then(|_| tx.sandboxes_at(here))?))
            .await?;
        let mut ids = Vec::new();
        for sandbox in kept {
            if sandbox.placement.copies == Copies::Store {
                // It may have a download ahead, which start-up need not wait for.
                self.adopt(sandbox).await?;
            } else {
                ids.push(self.0.registry.get_or_insert(Entry::new(sandbox, self.now())).id);
            }
        }
        self.review_all(ids).await;
        self.reconcile().await
    }

    /// Never returns.
    pub async fn run(self) {
        tokio::join!(
            self.run_timer(),
            self.run_membership(),
            every(WATCH_RETRY_GAP, "watching the host", || self.watch_host()),
            every(REVIEW_GAP, "reviewing", || async { self.schedule_reviews().await.map(drop) }),
            every(SAMPLE_GAP, "sampling", || self.sample()),
            self.collect_loads(),
            every(SAVE_GAP, "saving metrics", || self.save_loads()),
            every(SAMPLE_GAP, "saving commands", || self.save_commands()),
            every(SAMPLE_GAP, "adding up the ledger", || self.as_steward(self.sum_ledger())),
            every(SAMPLE_GAP, "watching credit", || self.as_steward(self.watch_credit())),
            every(STORAGE_GAP, "saving paused sandboxes", || self.save_due()),
            every(STORAGE_GAP, "tending storage", || self.tend_stored()),
            every(HOUR, "collecting garbage", || self.reconcile()),
            every(MINUTE, "expiring records", || self.as_steward(self.expire())),
            every(MINUTE, "expiring receipts", || self.expire_local_receipts(EXPIRY_BATCH)),
        );
    }

    async fn run_timer(&self) {
        loop {
            let now = self.now();
            let (due, next) = self.0.registry.take_due(now);
            for id in due {
                let control = self.clone();
                tokio::spawn(async move { control.tend_by_id(id).await });
            }
            let pause = next.map_or(LONGEST_SLEEP, |next| next.since(now).min(LONGEST_SLEEP));
            let _ = timeout(pause, self.0.registry.sooner.notified()).await;
        }
    }

    /// Tends every sandbox whose deadline has come, one after another.
    pub async fn tend_due(&self) {
        for id in self.0.registry.take_due(self.now()).0 {
            self.tend_by_id(id).await;
        }
    }

    async fn tend_by_id(&self, id: SandboxId) {
        if let Some(entry) = self.0.registry.get(id) {
            self.tend(&entry.own().await).await;
        }
    }

    async fn watch_host(&self) -> Result<(), Refusal> {
        let mut reports = self.0.host.watch().await?;
        match self.reconcile().await {
            Err(refusal) if refusal.code == Code::DatabaseUnavailable => self.request_resync(),
            outcome => outcome?,
        }
        while let Some(report) = reports.next().await {
            self.hear(&report);
        }
        Ok(())
    }

    /// Has a sandbox tended if the host's report disagrees with its record. The report may be stale, so
    /// nothing is decided on it.
    pub fn notice(&self, report: &Report) {
        let Some(entry) = self.entry_of(report) else { return };
        let sandbox = entry.sandbox();
        let agrees = matches!(
            (sandbox.state, report.condition),
            (State::Running, Condition::Running) | (State::Paused, Condition::Frozen(_))
        );
        let at_rest = report.condition == Condition::Saved && sandbox.saving == Saving::Saved;
        if sandbox.state != State::Stopped
            && !at_rest
            && !(agrees && report.network_version == Some(sandbox.network.version))
        {
            self.0.registry.tend_by(entry.id, self.now());
        }
    }

    /// Acts on a report that the host sent unasked. If the sandbox is still running, its gateway wants bytes.
    pub fn hear(&self, report: &Report) {
        let Some(entry) = self.entry_of(report) else { return };
        entry.wants_traffic.fetch_or(report.condition == Condition::Running, Ordering::Relaxed);
        self.0.registry.tend_by(entry.id, self.now());
    }

    fn entry_of(&self, report: &Report) -> Option<Arc<Entry>> {
        self.0.registry.get(report.id.parse().ok()?)
    }

    /// Compares everything on the host with the store, and removes what the store says is gone.
    pub(crate) async fn reconcile(&self) -> Result<(), Refusal> {
        self.request_survey(None);
        for report in self.0.host.reports(Request::Inspect(None)).await? {
            // A gateway that asked for bytes while nobody was watching does not ask again.
            match self.entry_of(&report) {
                Some(entry) if entry.sandbox().meter.traffic.is_at_bound(report.traffic) => {
                    self.hear(&report)
                }
                _ => self.notice(&report),
            }
            let Some(id) = report.id.parse().ok().filter(|id| self.0.registry.get(*id).is_none()) else {
                continue;
            };
            match self.store().read(move |tx| Ok(tx.sandbox(id)?)).await? {
                Some(sandbox) if !sandbox.is_gone() && sandbox.placement.home == self.host_id() => {}
                Some(sandbox) if self.host_id().is_some() => self.clear_stray(sandbox).await?,
                Some(_) => drop(self.0.host.report(Request::Destroy { id: report.id }).await?),
                // The database may have been lost or restored from an older copy; a disk is not ours to drop.
                None => {
                    tracing::warn!(sandbox = %id, "the host has a sandbox that the database does not know")
                }
            }
        }
        Ok(())
    }

    /// Acts on changes to keys, policies and limits, which another process may have committed.
    pub async fn apply_reviews(&self) -> Result<(), Refusal> {
        self.tend_all(self.schedule_reviews().await?).await;
        Ok(())
    }

    /// Leaves the work to the timer, so that one busy sandbox holds up no other key's revocation.
    async fn schedule_reviews(&self) -> Result<Vec<SandboxId>, Refusal> {
        let here = self.host_id();
        if !self.store().look_up(move |tx| Ok(tx.has_reviews(here)?)).await? {
            return Ok(Vec::new());
        }
        let taken = async {
            let ids = self.store().write_in(Scope::Rows, move |tx| Ok(tx.take_reviews(here)?)).await?;
            self.mark_for_review(&ids);
            self.adopt_arrivals(&ids).await.map(|()| ids)
        };
        taken.await.inspect_err(|_| self.request_resync())
    }

    pub(crate) async fn review_all(&self, ids: Vec<SandboxId>) {
        self.mark_for_review(&ids);
        self.tend_all(ids).await;
    }

    pub(crate) fn mark_for_review(&self, ids: &[SandboxId]) {
        for entry in ids.iter().filter_map(|id| self.0.registry.get(*id)) {
            entry.needs_review.store(true, Ordering::Relaxed);
            self.0.registry.tend_by(entry.id, self.now());
        }
    }

    async fn tend_all(&self, mut ids: Vec<SandboxId>) {
        ids.sort();
        ids.dedup();
        futures_util::stream::iter(ids).for_each_concurrent(TENDED_AT_ONCE, |id| self.tend_by_id(id)).await;
    }

    /// Reads the CPU that running sandboxes have used, which is how work inside them counts as activity.
    pub async fn sample(&self) -> Result<(), Refusal> {
        let mut running = self.0.registry.all();
        running.retain(|entry| entry.sandbox().state == State::Running);
        let reports = self.0.host.inspect(running.iter().map(|entry| entry.id)).await?;
        let (now, mut unsaved) = (self.now(), Vec::new());
        for report in &reports {
            self.notice(report);
            let Some(entry) = self.entry_of(report) else { continue };
            let sandbox = entry.sandbox();
            entry.activity.lock().sample(&sandbox, report, now);
            if entry.activity.lock().needs_saving(&sandbox) {
                unsaved.push(entry);
            }
        }
        self.0.samples.send_replace(Arc::new(reports));
        let saves = unsaved.into_iter().filter_map(Entry::try_own);
        futures_util::future::try_join_all(
            saves.map(|owner| async move { self.commit(&owner, |_| Ok(())).await }),
        )
        .await?;
        Ok(())
    }

    /// The host's reports on every running sandbox, replaced every five seconds.
    pub fn samples(&self) -> watch::Receiver<Arc<Vec<Report>>> {
        self.0.samples.subscribe()
    }

    /// Removes records past their time, in batches that do not hold up other writes.
    pub async fn expire(&self) -> Result<(), Refusal> {
        let now = self.now();
        let batch = move |tx: &stint_store::Tx<'_>| {
            Ok(tx.expire_receipts(now, EXPIRY_BATCH)?
                | tx.expire_events(now, EXPIRY_BATCH)?
                | tx.expire_commands(now, EXPIRY_BATCH)?
                | tx.expire_label_spend(now - DAY * DAYS_SHOWN, EXPIRY_BATCH)?
                | tx.expire_deliveries(now, EXPIRY_BATCH)?)
        };
        while self.store().write_in(Scope::Rows, batch).await? {}
        Ok(())
    }
}
