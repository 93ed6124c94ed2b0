//! Capturing a sandbox, and making sandboxes from what was captured.

use futures_util::{StreamExt, stream};
use stint_core::sandbox::{Sandbox, State};
use stint_core::settings::{Labels, Patch, within};
use stint_core::snapshot::{FORK_COUNT, Mode, Snapshot, name_of_copy};
use stint_core::stored::{Content, Kind, NewStored, Stored};
use stint_core::{Code, Refusal, SandboxId, StoredId};
use stint_store::{ForkOutcome, Outcome, Receipt, Tx};
use stint_wire::host::Condition;
use stint_wire::storage::{self, Item};

use crate::change::Change;
use crate::registry::Owner;
use crate::requests::detached;
use crate::stored::{Making, StoredChange, usable};
use crate::transitions::finish_run;
use crate::{Caller, Control, NewSandbox};

const STARTED_AT_ONCE: usize = 16;

#[derive(Debug, Clone, Default)]
pub struct NewSnapshot {
    pub mode: Mode,
    pub name: Option<String>,
    /// The sandbox's, unless given.
    pub labels: Option<Labels>,
    pub retention_days: Option<u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Fork {
    pub count: u32,
    pub name: Option<String>,
    /// The source's, unless given.
    pub labels: Option<Labels>,
    /// May only narrow the source's.
    pub secrets: Option<Vec<String>>,
    pub keep_snapshot: bool,
}

impl Control {
    /// Leaves the sandbox in the state that it was in.
    pub async fn snapshot(
        &self,
        caller: &Caller,
        id: SandboxId,
        new: NewSnapshot,
    ) -> Result<Stored, Refusal> {
        let (entry, control, caller) = (self.own_entry(caller, id).await?, self.clone(), caller.clone());
        detached(async move {
            let (making, item) = control.capture(&entry.own().await, &caller, new, false).await?;
            making.finish(item, caller.receipt).await
        })
        .await
    }

    async fn capture(
        &self,
        owner: &Owner,
        caller: &Caller,
        new: NewSnapshot,
        interim: bool,
    ) -> Result<(Making, Item), Refusal> {
        let source = self.converged(owner).await?;
        let snapshot = Snapshot { interim, ..Snapshot::of(&source, new.mode, self.now())? };
        self.bring_home(owner).await?;
        let memory = new.mode == Mode::Memory;
        let report = self.0.host.inspect((!interim).then_some(source.id)).await?.pop().unwrap_or_default();
        let resident = memory && report.condition != Condition::Saved;
        let new = NewStored {
            content: Content::Snapshot(Box::new(snapshot)),
            name: new.name,
            labels: new.labels.unwrap_or_else(|| source.settings.labels.clone()),
            retention_days: new.retention_days,
            expected_bytes: report.disk_bytes + if resident { report.memory_bytes } else { 0 },
        };
        let making = self.begin_stored(caller, new, Some(source.id)).await?;
        let (sandbox, snapshot) = (source.id.to_string(), making.stored.id.to_string());
        let group = source.account.to_string();
        let captured = making.ask(storage::Request::Snapshot { sandbox, snapshot, group, memory }).await;
        if source.state == State::Running {
            owner.activity.lock().touch(self.now());
        }
        captured
    }

    /// The sandbox that a create from a snapshot asks for.
    pub(crate) async fn copy_of(
        &self,
        caller: &Caller,
        from: StoredId,
        request: NewSandbox,
    ) -> Result<Sandbox, Refusal> {
        let (key, policy) = (caller.key.clone(), caller.key.ceilings());
        let stored = self.store().read(move |tx| usable(tx, &key, Kind::Snapshot, from)).await?;
        let snapshot = stored.snapshot().ok_or_else(|| Kind::Snapshot.not_found(from))?;
        let boundary = snapshot.boundary_of_copy(request.boundary, policy)?;
        if snapshot.mode == Mode::Memory && !request.volumes.is_empty() {
            return Err(Refusal::invalid("volumes", "cannot be added to a snapshot that holds memory")
                .hint("Use a snapshot with mode `disk`."));
        }
        let settings = snapshot
            .settings_of_copy(stored.labels.clone(), policy)
            .patched(request.settings, policy.min_seconds(self.config().min_seconds))?;
        let isolation = match snapshot.mode {
            Mode::Memory => snapshot.source.isolation(),
            Mode::Disk => self.isolation(boundary).await?,
        };
        let made_of =
            (isolation, snapshot.size_of_copy(request.size)?, settings, self.config().rates.clone());
        snapshot.copy((self.0.environment.new_id().into(), from), &caller.key, made_of, self.now())
    }

    /// The copies are admitted in one commit and acknowledged in another, with the receipt. So a crash
    /// leaves either a fork that replays, or only starting copies, which recovery removes.
    pub async fn fork(&self, caller: &Caller, id: SandboxId, fork: Fork) -> Result<ForkOutcome, Refusal> {
        within("count", fork.count, FORK_COUNT)?;
        let (entry, control, caller) = (self.own_entry(caller, id).await?, self.clone(), caller.clone());
        detached(async move {
            let source = entry.own().await;
            // The capture is not billed, so a fork that would be refused must not get as far.
            let record = control.converged(&source).await?;
            let trial = Snapshot::of(&record, Mode::Memory, control.now())?;
            let unmade = control.0.environment.new_id().into();
            control.rehearse_copies(control.copies(&caller, (unmade, &trial), &fork)?, &record).await?;
            let (making, item) =
                control.capture(&source, &caller, NewSnapshot::default(), !fork.keep_snapshot).await?;
            drop(source);
            match control.start_copies(&caller, &making.stored, item, &fork).await {
                Ok(outcome) => Ok(outcome),
                Err(refusal) => {
                    making.fail(refusal.message.clone()).await;
                    Err(refusal)
                }
            }
        })
        .await
    }

    fn copies(
        &self,
        caller: &Caller,
        (from, snapshot): (StoredId, &Snapshot),
        fork: &Fork,
    ) -> Result<Vec<Sandbox>, Refusal> {
        let (policy, source) = (caller.key.ceilings(), &snapshot.source);
        if let (Some(wanted), Some(allowed)) = (&fork.secrets, &source.settings.secrets)
            && wanted.iter().any(|name| !allowed.contains(name))
        {
            return Err(Refusal::invalid(
                "secrets",
                "may only narrow the list of the sandbox that is forked",
            ));
        }
        let mut inherited = source.settings.clone();
        policy.tighten(&mut inherited);
        let copy = |number| {
            let name = fork.name.as_deref().map(|name| name_of_copy(name, number, fork.count));
            let patch = Patch {
                name: Some(name),
                labels: fork.labels.clone(),
                secrets: fork.secrets.clone(),
                ..Patch::default()
            };
            let made_of =
                (source.isolation(), source.size, inherited.patched(patch, 0)?, self.config().rates.clone());
            snapshot.copy((self.0.environment.new_id().into(), from), &caller.key, made_of, self.now())
        };
        (1..=fork.count).map(copy).collect()
    }

    async fn start_copies(
        &self,
        caller: &Caller,
        stored: &Stored,
        item: Item,
        fork: &Fork,
    ) -> Result<ForkOutcome, Refusal> {
        let captured = stored.snapshot().ok_or_else(|| Kind::Snapshot.not_found(stored.id))?;
        let copies = self.copies(caller, (stored.id, captured), fork)?;
        let owners = self.admit_new(copies, Some(captured.source.id)).await?;
        let boots = stream::iter(owners).map(|owner| async move { (self.bring_up(&owner).await, owner) });
        let (mut started, mut failure) = (Vec::new(), None);
        for (outcome, owner) in boots.buffered(STARTED_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => started.push(owner),
                Err(refusal) => failure = failure.or(Some(refusal)),
            }
        }
        if let Some(refusal) = failure.as_ref().filter(|_| started.is_empty()) {
            return Err(refusal.clone());
        }
        let outcome = ForkOutcome {
            sandboxes: started.iter().map(|owner| owner.id).collect(),
            snapshot: fork.keep_snapshot.then_some(stored.id),
            failure: failure.map(|refusal| refusal.message),
        };
        let receipt =
            caller.receipt.clone().map(|it| Receipt { outcome: Outcome::Fork(outcome.clone()), ..it });
        let (control, snapshot, keep) = (self.clone(), stored.id, fork.keep_snapshot);
        let conclude = move |tx: &Tx<'_>| {
            let settle = |change: &mut StoredChange<'_>| {
                if keep { change.finish(item, None) } else { change.begin_removal(None) }
            };
            StoredChange::by_id(tx, &control, snapshot, settle)?;
            Ok(receipt.iter().try_for_each(|receipt| tx.save_receipt(receipt))?)
        };
        let run = |change: &mut Change<'_>| finish_run(change, State::Starting, None);
        let finished = self.commit_all(&started, conclude, run).await;
        for owner in &started {
            let _ = self.come_back_if_unsettled(owner, finished.clone());
        }
        finished.map(|()| outcome)
    }

    /// The copies of a fork as they are now, or its error if only some of them started.
    pub async fn forked(&self, caller: &Caller, outcome: &ForkOutcome) -> Result<Vec<Sandbox>, Refusal> {
        if let Some(cause) = &outcome.failure {
            let message = format!("Only {} of the copies started. {cause}", outcome.sandboxes.len());
            return Err(Refusal::new(Code::ForkFailed, message)
                .hint("Use or delete those in details.startedSandboxIds.")
                .detail("startedSandboxIds", serde_json::json!(outcome.sandboxes)));
        }
        let mut copies = Vec::new();
        for id in &outcome.sandboxes {
            copies.push(Sandbox::clone(&self.visible_entry(caller, *id).await?.sandbox()));
        }
        Ok(copies)
    }
}
