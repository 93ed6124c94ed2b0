//! What a key may ask to have done to a sandbox.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use stint_core::boundary::Boundary;
use stint_core::cluster;
use stint_core::lifecycle::{Blueprint, Lease};
use stint_core::sandbox::{Halt, Sandbox, State, StopReason, not_found};
use stint_core::settings::{Patch, Settings, SizeRequest};
use stint_core::snapshot::Mode;
use stint_core::volume::{Mount, check_mounts};
use stint_core::{Code, Refusal, SandboxId, StoredId};
use stint_store::Outcome;
use stint_store::sql::Value;

use crate::change::check_name_is_free;
use crate::cluster::misdirected;
use crate::registry::{Entry, Owner};
use crate::{Caller, Control};

/// `getOrCreate` starts over when another caller makes or deletes the holder under it.
const GET_OR_CREATE_ROUNDS: usize = 8;
/// A reply does not ask the host again for what the request has only just read.
const FRESH_READING: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub struct NewSandbox {
    pub size: SizeRequest,
    pub settings: Patch,
    pub boundary: Option<Boundary>,
    pub get_or_create: bool,
    /// The id of an image file, in place of the default one.
    pub image: Option<String>,
    pub snapshot: Option<StoredId>,
    pub volumes: Vec<Mount>,
}

#[derive(Debug, Clone)]
pub struct Created {
    pub sandbox: Sandbox,
    pub reused: bool,
}

/// Runs to the end even if the caller stops waiting, so that no transition is dropped midway.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(work)
        .await
        .unwrap_or_else(|_| Err(Refusal::new(Code::InternalError, "The operation failed.")))
}

pub(crate) fn stopped(sandbox: &Sandbox) -> Refusal {
    if sandbox.deleted_at.is_some() {
        return not_found(sandbox.id);
    }
    if sandbox.stop_reason == Some(StopReason::HostLost) {
        return cluster::lost("sandbox");
    }
    let hint = if sandbox.has_disk {
        "Restart it; its files are kept."
    } else {
        "Its disk is gone; create another."
    };
    Refusal::new(Code::SandboxStopped, "The sandbox is stopped.")
        .hint(hint)
        .detail("stopReason", serde_json::json!(sandbox.stop_reason))
}

impl Control {
    pub async fn create(&self, caller: &Caller, mut request: NewSandbox) -> Result<Created, Refusal> {
        caller.key.may_write()?;
        request.boundary = Boundary::asked(request.boundary, request.settings.labels.as_ref())?;
        if !request.get_or_create {
            return self.create_new(caller, request).await;
        }
        let Some(Some(name)) = request.settings.name.clone() else {
            return Err(Refusal::invalid("name", "is needed with getOrCreate"));
        };
        for _ in 0..GET_OR_CREATE_ROUNDS {
            let (account, name) = (caller.key.account, name.clone());
            let holder = self.store().read(move |tx| Ok(tx.sandbox_named(account, &name)?)).await?;
            let attempt = match holder.filter(|holder| holder.key == caller.key.id) {
                Some(holder) => self.reuse(caller, holder.id, request.boundary).await,
                None => self.create_new(caller, request.clone()).await,
            };
            match attempt {
                Err(refusal)
                    if refusal.code == Code::NotFound || refusal.details.contains_key("sandboxId") => {}
                outcome => return outcome,
            }
        }
        Err(Refusal::new(Code::Busy, "Other callers keep making and deleting a sandbox of that name.")
            .hint("Try again."))
    }

    async fn create_new(&self, caller: &Caller, request: NewSandbox) -> Result<Created, Refusal> {
        check_mounts(&request.volumes)?;
        let volumes = request.volumes.clone();
        let (sandbox, source) = match request.snapshot {
            Some(snapshot) => {
                let copy = self.copy_of(caller, snapshot, request).await?;
                // Carrying on its processes is a fork in two steps. Starting from its files is new work.
                let stored = self.store().look_up(move |tx| Ok(tx.stored(snapshot)?)).await?;
                let mode = stored.as_ref().and_then(|stored| stored.snapshot()).map(|snapshot| snapshot.mode);
                (copy, (mode == Some(Mode::Memory)).then_some(snapshot))
            }
            None => (self.afresh(caller, request).await?, None),
        };
        let (control, receipt) = (self.clone(), caller.receipt.clone());
        detached(async move {
            let owner = control.admit_new(vec![Sandbox { volumes, ..sandbox }], source).await?.remove(0);
            control.launch(&owner, receipt).await?;
            Ok(Created { sandbox: Sandbox::clone(&owner.sandbox()), reused: false })
        })
        .await
    }

    async fn afresh(&self, caller: &Caller, request: NewSandbox) -> Result<Sandbox, Refusal> {
        let (config, policy) = (self.config(), caller.key.ceilings());
        let blueprint = Blueprint {
            isolation: self.choose(request.boundary, policy).await?,
            image: request.image.unwrap_or_else(|| config.image.clone()),
            size: request.size.resolve(policy)?,
            settings: Settings::defaults(policy)
                .patched(request.settings, policy.min_seconds(config.min_seconds))?,
            rates: config.rates.clone(),
        };
        Sandbox::create(self.0.environment.new_id().into(), &caller.key, blueprint, self.now())
    }

    /// Commits the intent to start all of these, or none. They are under every budget of `source` for good.
    pub(crate) async fn admit_new(
        &self,
        mut sandboxes: Vec<Sandbox>,
        source: Option<impl Into<Value> + Copy + Send + 'static>,
    ) -> Result<Vec<Owner>, Refusal> {
        let mut owners = Vec::new();
        for sandbox in &mut sandboxes {
            sandbox.placement = self.placement_here();
            let entry = Entry::new(sandbox.clone(), sandbox.created_at);
            owners.push(entry.clone().own().await);
            // Registered first, so that whoever finds it in the store can wait for its owner.
            self.0.registry.get_or_insert(entry);
        }
        let insert = move |tx: &stint_store::Tx<'_>| {
            sandboxes.iter().try_for_each(|sandbox| {
                check_name_is_free(tx, sandbox)?;
                tx.save_sandbox(None, sandbox)?;
                Ok(source.iter().try_for_each(|source| tx.inherit_budgets(*source, sandbox))?)
            })
        };
        let count = owners.len();
        let admitted = self.commit_all(&owners, insert, move |change| {
            change.admit_one_of(count)?;
            change.emit("sandbox.created", None)?;
            change.watch_for_burst()
        });
        // One whose admission may have been committed stays, until upkeep has found out.
        let refused = owners.iter().filter(|owner| !owner.is_unsure.load(Ordering::Relaxed));
        admitted.await.inspect_err(|_| refused.for_each(|owner| self.0.registry.remove(owner)))?;
        Ok(owners)
    }

    async fn reuse(
        &self,
        caller: &Caller,
        id: SandboxId,
        asked: Option<Boundary>,
    ) -> Result<Created, Refusal> {
        let mut caller = caller.clone();
        if let Some(receipt) = &mut caller.receipt {
            receipt.outcome = Outcome::Sandbox { id, reused: true };
        }
        let sandbox = self.act(&caller, id, move |control, owner, caller| async move {
            control.converged(&owner).await?;
            match owner.sandbox() {
                sandbox if sandbox.is_gone() => Err(not_found(id)),
                sandbox if asked.is_some_and(|asked| asked != sandbox.boundary) => {
                    let message =
                        format!("The sandbox of that name is on another boundary, {}.", sandbox.boundary);
                    Err(Refusal::new(Code::Conflict, message).hint("Delete it, or use another name."))
                }
                sandbox if sandbox.state == State::Running => {
                    caller.key.ceilings().check_boundary(sandbox.isolation())?;
                    owner.activity.lock().touch(control.now());
                    control.acknowledge(&owner, &caller).await
                }
                _ => control.run_again(&owner, Lease::FreshOrOld, &caller).await,
            }
        });
        Ok(Created { sandbox: sandbox.await?, reused: true })
    }

    pub async fn update(&self, caller: &Caller, id: SandboxId, patch: Patch) -> Result<Sandbox, Refusal> {
        self.act(caller, id, move |control, owner, caller| async move {
            // A budget that the sandbox joins must have room for all that it has used, settled or not.
            let joining = control.converged(&owner).await?.meter.hold.is_some() && patch.labels.is_some();
            let report = control.0.host.inspect(joining.then_some(id)).await?.pop();
            let overcommitted = control.commit(&owner, move |change| {
                report.iter().for_each(|report| change.settle(report));
                let min_seconds = change.config().min_seconds;
                let sets_rules = patch.network.is_some();
                change.sandbox.update(patch, change.key.ceilings(), min_seconds, change.now)?;
                change.check_name_is_free()?;
                change.bind_network()?;
                if sets_rules {
                    change.audit(
                        "sandbox.network_changed",
                        caller.actor(),
                        serde_json::json!(change.sandbox.settings.network),
                    )?;
                }
                change.join_budgets(true)?;
                change.acknowledge(caller.receipt)?;
                Ok(change.books.is_overcommitted(&change.sandbox))
            });
            owner.needs_review.fetch_or(overcommitted.await?, Ordering::Relaxed);
            control.tend(&owner).await;
            Ok(())
        })
        .await
    }

    pub async fn extend(&self, caller: &Caller, id: SandboxId, seconds: u32) -> Result<Sandbox, Refusal> {
        self.act(caller, id, move |control, owner, caller| async move {
            control.converged(&owner).await?;
            let extended = control.commit(&owner, move |change| {
                change.sandbox.extend(seconds, change.key.ceilings(), change.now)?;
                if change.sandbox.ends_at().is_some() {
                    change.books.check_solvent(&change.sandbox)?;
                }
                change.acknowledge(caller.receipt)
            });
            extended.await?;
            control.tend(&owner).await;
            Ok(())
        })
        .await
    }

    pub async fn pause(&self, caller: &Caller, id: SandboxId) -> Result<Sandbox, Refusal> {
        self.act(caller, id, |control, owner, caller| async move {
            let sandbox = control.converged(&owner).await?;
            match sandbox.state {
                State::Running => control.halt(&owner, Halt::Pause, None, Some(&caller)).await,
                State::Paused => {
                    let stay_paused = control.commit(&owner, move |change| {
                        // Otherwise the end of its move would wake it.
                        change.sandbox.stop_reason.take_if(|reason| *reason == StopReason::HostDrained);
                        change.acknowledge(caller.receipt)
                    });
                    stay_paused.await
                }
                _ => Err(stopped(&sandbox)),
            }
        })
        .await
    }

    pub async fn wake(&self, caller: &Caller, id: SandboxId, lease: Lease) -> Result<Sandbox, Refusal> {
        self.act(caller, id, move |control, owner, caller| async move {
            let sandbox = control.converged(&owner).await?;
            match sandbox.state {
                State::Paused => control.run_again(&owner, lease, &caller).await,
                State::Running => Err(Refusal::new(Code::NotPaused, "The sandbox is already running.")),
                _ => Err(stopped(&sandbox)),
            }
        })
        .await
    }

    pub async fn stop(&self, caller: &Caller, id: SandboxId) -> Result<Sandbox, Refusal> {
        self.act(caller, id, move |control, owner, caller| async move {
            match owner.sandbox() {
                sandbox if sandbox.deleted_at.is_some() => Err(not_found(id)),
                sandbox if sandbox.state == State::Stopped => {
                    let stay_stopped = control.commit(&owner, move |change| {
                        // Otherwise the next request would restart it.
                        if matches!(
                            change.sandbox.stop_reason,
                            Some(StopReason::Idle | StopReason::HostDrained)
                        ) {
                            change.sandbox.stop_reason = Some(StopReason::Requested);
                        }
                        change.acknowledge(caller.receipt)
                    });
                    stay_stopped.await
                }
                _ => control.halt(&owner, Halt::Stop, Some(StopReason::Requested), Some(&caller)).await,
            }
        })
        .await
    }

    pub async fn restart(&self, caller: &Caller, id: SandboxId) -> Result<Sandbox, Refusal> {
        self.act(caller, id, |control, owner, caller| async move {
            let sandbox = control.converged(&owner).await?;
            match sandbox.state {
                State::Stopped if sandbox.has_disk => control.run_again(&owner, Lease::Fresh, &caller).await,
                State::Stopped if sandbox.stop_reason == Some(StopReason::HostLost) => Err(stopped(&sandbox)),
                State::Stopped => {
                    Err(Refusal::new(Code::RestartUnavailable, "The sandbox has no disk to boot from.")
                        .hint("Create another."))
                }
                state => Err(Refusal::new(
                    Code::InvalidState,
                    format!("The sandbox is {}, not stopped.", state.name()),
                )
                .hint("Stop it first.")),
            }
        })
        .await
    }

    /// Deleting again gives the same answer.
    pub async fn delete(&self, caller: &Caller, id: SandboxId) -> Result<Sandbox, Refusal> {
        self.act(caller, id, |control, owner, caller| async move {
            control.halt(&owner, Halt::Delete, Some(StopReason::Requested), Some(&caller)).await
        })
        .await
    }

    /// Pauses every running sandbox, and returns how many.
    pub async fn pause_all(&self) -> Result<usize, Refusal> {
        let pauses = self.0.registry.all().into_iter().map(|entry| async move {
            let owner = entry.own().await;
            self.converge(&owner).await?;
            let running = owner.sandbox().state == State::Running;
            if running {
                self.halt(&owner, Halt::Pause, None, None).await?;
            }
            Ok(usize::from(running))
        });
        futures_util::future::join_all(pauses).await.into_iter().sum()
    }

    /// A sandbox that the caller may act on.
    pub(crate) async fn own_entry(&self, caller: &Caller, id: SandboxId) -> Result<Arc<Entry>, Refusal> {
        let entry = self.visible_entry(caller, id).await?;
        caller.key.may_write()?;
        if entry.sandbox().key != caller.key.id {
            return Err(Refusal::new(
                Code::Forbidden,
                "This key can read that sandbox's record, and no more.",
            )
            .hint("Use the key that created it."));
        }
        let sandbox = entry.sandbox();
        if sandbox.placement.home != self.host_id() && !sandbox.is_gone() {
            return Err(misdirected(sandbox.placement.home));
        }
        Ok(entry)
    }

    /// Does `work` as the sandbox's owner, and returns the sandbox as that left it.
    pub(crate) async fn act<Work: Future<Output = Result<(), Refusal>> + Send>(
        &self,
        caller: &Caller,
        id: SandboxId,
        work: impl FnOnce(Self, Arc<Owner>, Caller) -> Work + Send + 'static,
    ) -> Result<Sandbox, Refusal> {
        let (entry, control, caller) = (self.own_entry(caller, id).await?, self.clone(), caller.clone());
        let sandbox = detached(async move {
            let owner = Arc::new(entry.own().await);
            work(control, owner.clone(), caller).await?;
            Ok(owner.sandbox())
        });
        let sandbox = Sandbox::clone(&*sandbox.await?);
        if sandbox.meter.read_at + FRESH_READING > self.now() {
            return Ok(sandbox);
        }
        self.current_one(sandbox).await
    }

    /// The settled state of a sandbox that is not deleted.
    pub(crate) async fn converged(&self, owner: &Owner) -> Result<Arc<Sandbox>, Refusal> {
        self.converge(owner).await?;
        Some(owner.sandbox())
            .filter(|sandbox| sandbox.deleted_at.is_none())
            .ok_or_else(|| not_found(owner.id))
    }

    /// Records a request that found nothing to do, so that its retry does nothing either.
    async fn acknowledge(&self, owner: &Owner, caller: &Caller) -> Result<(), Refusal> {
        let receipt = caller.receipt.clone();
        self.commit(owner, move |change| change.acknowledge(receipt)).await
    }
}
