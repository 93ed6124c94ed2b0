//! Reading sandboxes. None of this is activity, and none of it wakes anything.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use stint_core::funding::Books;
use stint_core::sandbox::{Sandbox, State, not_found};
use stint_core::time::DAY;
use stint_core::{AccountId, Refusal, SandboxId};
use stint_store::{Filter, Page};
use stint_wire::host::Report;
use tokio::time::timeout;

use crate::change::settle;
use crate::registry::Entry;
use crate::{Caller, Control};

/// How long deleted sandboxes stay in a list by label, so that a task's total can be summed.
const DELETED_LISTED_DAYS: u32 = 7;
/// A read does not wait out a host that is down; it shows what was last settled.
const READING_PATIENCE: Duration = Duration::from_secs(2);

impl Control {
    pub async fn get(&self, caller: &Caller, id: SandboxId) -> Result<Sandbox, Refusal> {
        Some(self.recall(caller, id).await?)
            .filter(|sandbox| sandbox.deleted_at.is_none())
            .ok_or_else(|| not_found(id))
    }

    /// Like [`Control::get`], but also finds a deleted sandbox.
    pub async fn recall(&self, caller: &Caller, id: SandboxId) -> Result<Sandbox, Refusal> {
        let sandbox = self.visible_entry(caller, id).await?.sandbox();
        self.current_one(Sandbox::clone(&sandbox)).await
    }

    /// Returns when the sandbox is in `state`, when it cannot get there by itself, or after `patience`.
    pub async fn wait_for(
        &self,
        caller: &Caller,
        id: SandboxId,
        state: State,
        patience: Duration,
    ) -> Result<Sandbox, Refusal> {
        let entry = self.visible_entry(caller, id).await?;
        let mut changes = entry.record.subscribe();
        let over = |sandbox: &Arc<Sandbox>| {
            sandbox.state == state || (sandbox.state == State::Stopped && !sandbox.wakes_on_access())
        };
        let _ = timeout(patience, changes.wait_for(over)).await;
        self.get(caller, id).await
    }

    pub async fn list(&self, caller: &Caller, filter: Filter) -> Result<Page<Sandbox>, Refusal> {
        let (account, owner, deleted_since) =
            (caller.key.account, caller.key.only_own(), self.now() - DAY * DELETED_LISTED_DAYS);
        let page = self
            .store()
            .read(move |tx| Ok(tx.list_sandboxes(account, owner, &filter, deleted_since)?))
            .await?;
        Ok(Page { items: self.current(page.items).await?, next: page.next })
    }

    /// The account's sandboxes that can still run, as last committed.
    pub(crate) async fn kept_in(&self, account: AccountId) -> Result<Vec<Arc<Sandbox>>, Refusal> {
        if self.host_id().is_some() {
            let kept = self.store().read(move |tx| Ok(tx.kept_sandboxes_of(account)?)).await?;
            return Ok(kept.into_iter().map(Arc::new).collect());
        }
        let all = self.0.registry.all().into_iter().map(|entry| entry.sandbox());
        Ok(all.filter(|sandbox| sandbox.account == account && !sandbox.is_gone()).collect())
    }

    /// What the host measures of these sandboxes now; nothing if it does not answer soon.
    pub async fn measure(&self, ids: impl IntoIterator<Item = SandboxId>) -> HashMap<SandboxId, Report> {
        let reports = timeout(READING_PATIENCE, self.0.host.inspect(ids)).await.ok().and_then(Result::ok);
        reports.into_iter().flatten().filter_map(|report| Some((report.id.parse().ok()?, report))).collect()
    }

    /// Brings the copies up to this moment, as a settlement would, without committing anything.
    pub async fn current(&self, mut sandboxes: Vec<Sandbox>) -> Result<Vec<Sandbox>, Refusal> {
        let funded: Vec<_> = sandboxes
            .iter()
            .filter(|sandbox| sandbox.meter.hold.is_some())
            .map(|sandbox| sandbox.id)
            .collect();
        let (reports, afar) = tokio::join!(self.measure(funded), self.sight(&sandboxes));
        let now = self.now();
        for sandbox in &mut sandboxes {
            if let Some(entry) = self.0.registry.get(sandbox.id) {
                entry.activity.lock().apply_to(sandbox);
            }
            let sighting = afar.get(&sandbox.id);
            sighting.inspect(|it| sandbox.last_active_at = sandbox.last_active_at.max(it.last_active_at));
            if let Some(report) = sighting.map(|it| &it.report).or(reports.get(&sandbox.id)) {
                settle(&mut Books::for_preview(), sandbox, report, now);
            }
        }
        if !sandboxes.iter().any(|sandbox| sandbox.owes_for_storage(now)) {
            return Ok(sandboxes);
        }
        // Storage has no hold, so only the limits say how much of it will be charged.
        self.store()
            .read(move |tx| {
                for sandbox in sandboxes.iter_mut().filter(|sandbox| sandbox.owes_for_storage(now)) {
                    tx.books(sandbox, now)?.settle_storage(sandbox, now);
                }
                Ok(sandboxes)
            })
            .await
    }

    pub(crate) async fn current_one(&self, sandbox: Sandbox) -> Result<Sandbox, Refusal> {
        let id = sandbox.id;
        self.current(vec![sandbox]).await?.pop().ok_or_else(|| not_found(id))
    }

    /// The entry of a sandbox that the caller may read. One that is gone, or is another host's, gets a passing entry.
    pub(crate) async fn visible_entry(&self, caller: &Caller, id: SandboxId) -> Result<Arc<Entry>, Refusal> {
        let entry = match self.0.registry.get(id) {
            Some(entry) => Some(entry),
            None => match self.store().read(move |tx| Ok(tx.sandbox(id)?)).await? {
                Some(sandbox) if sandbox.is_gone() || sandbox.placement.home != self.host_id() => {
                    Some(Entry::new(sandbox, self.now()))
                }
                Some(sandbox) if self.host_id().is_some() => {
                    self.adopt(sandbox).await?;
                    self.0.registry.get(id)
                }
                _ => None,
            },
        };
        let seen = |sandbox: Arc<Sandbox>| caller.key.sees(sandbox.account, sandbox.key);
        entry.filter(|entry| seen(entry.sandbox())).ok_or_else(|| not_found(id))
    }
}
