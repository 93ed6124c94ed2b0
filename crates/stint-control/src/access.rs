//! Calls that reach into a sandbox: they wake it, and keep it from being idle.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use stint_core::lifecycle::Lease;
use stint_core::sandbox::{Sandbox, State, StopReason};
use stint_core::settings::IdleMode;
use stint_core::{Code, Refusal, SandboxId, Timestamp};
use stint_wire::guest::{Process, ProcessKind};
use tokio::time::timeout;

use crate::host::GuestStream;
use crate::registry::Entry;
use crate::requests::{detached, stopped};
use crate::{Caller, Control};

/// A pause this soon after a call began raced with it, and the call wakes the sandbox as if it came second.
const RACE: Duration = Duration::from_secs(1);
/// How long a call waits for someone to wake a sandbox that was paused under it by request.
const PAUSE_PATIENCE: Duration = Duration::from_secs(30);

/// What a call that boots a stopped sandbox waits for before it goes on.
pub type AfterBoot = dyn Fn(Caller, Arc<Sandbox>) -> BoxFuture<'static, ()> + Send + Sync;

/// What a call does to a sandbox that is idle or halted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Wakes it, and keeps it awake.
    Waking,
    /// Keeps it awake, but is refused if it has halted.
    IfRunning,
    /// Does neither, and ends as soon as it halts.
    Observing,
}

/// One request's use of a sandbox.
pub struct Access {
    control: Control,
    entry: Arc<Entry>,
    caller: Caller,
    manner: Manner,
    began: Timestamp,
    admitted: bool,
}

fn paused(sandbox: &Sandbox) -> Refusal {
    Refusal::new(Code::SandboxPaused, "The sandbox is paused.")
        .hint("Wake it; its processes carry on from where they were.")
        .detail("stopReason", serde_json::json!(sandbox.stop_reason))
}

fn moving() -> Refusal {
    Refusal::new(Code::Busy, "The sandbox is moving to another host.")
        .hint("Send the request again, with the same Idempotency-Key.")
}

impl Control {
    /// The first one given stays, for as long as its giver keeps it.
    pub fn after_boot_on_access(&self, work: &Arc<AfterBoot>) {
        self.0.after_boot.get_or_init(|| Arc::downgrade(work));
    }

    pub async fn access(&self, caller: &Caller, id: SandboxId) -> Result<Access, Refusal> {
        self.access_as(Manner::Waking, caller, id).await
    }

    pub async fn access_as(&self, manner: Manner, caller: &Caller, id: SandboxId) -> Result<Access, Refusal> {
        let is_looking = caller.person.as_ref().is_some_and(|person| person.is_looking);
        let manner = if is_looking { Manner::Observing } else { manner };
        let entry = self.own_entry(caller, id).await?;
        if manner != Manner::Observing {
            entry.activity.lock().open_call();
        }
        let caller = Caller { receipt: None, ..caller.clone() };
        let mut access =
            Access { control: self.clone(), entry, caller, manner, began: self.now(), admitted: false };
        access.touch().await?;
        (access.admitted, access.began) = (true, self.now());
        Ok(access)
    }
}

impl Access {
    pub fn sandbox(&self) -> Arc<Sandbox> {
        self.entry.sandbox()
    }

    /// Counts as activity, and wakes the sandbox if it needs and allows that, as far as the manner does.
    pub async fn touch(&self) -> Result<(), Refusal> {
        let (is_use, wakes) = (self.manner != Manner::Observing, self.manner == Manner::Waking);
        let closing = self.entry.activity.lock().is_closing();
        let sandbox = self.sandbox();
        let first_use_matters = is_use && sandbox.settings.idle_mode == IdleMode::Unused && !sandbox.used;
        if closing || first_use_matters || sandbox.state != State::Running {
            let (control, entry, caller) = (self.control.clone(), self.entry.clone(), self.caller.clone());
            detached(async move {
                let owner = entry.own().await;
                let found = control.converged(&owner).await?;
                let boots = found.state == State::Stopped;
                match found {
                    sandbox if sandbox.state == State::Running => {}
                    sandbox if wakes && sandbox.wakes_on_access() => {
                        control.run_again(&owner, Lease::FreshOrOld, &caller).await?
                    }
                    sandbox if sandbox.state == State::Paused => return Err(paused(&sandbox)),
                    sandbox => return Err(stopped(&sandbox)),
                }
                if first_use_matters {
                    owner.activity.lock().admit_call(control.now());
                    control.commit(&owner, |_| Ok(())).await?;
                }
                let sandbox = owner.sandbox();
                drop(owner);
                if boots && let Some(after_boot) = control.0.after_boot.get().and_then(Weak::upgrade) {
                    after_boot(caller, sandbox).await;
                }
                Ok(())
            })
            .await
            // A request that has had an effect must not be passed on as if it had none.
            .map_err(|refusal| {
                if self.admitted && refusal.code == Code::Misdirected { moving() } else { refusal }
            })?;
        }
        if is_use {
            self.entry.activity.lock().admit_call(self.control.now());
        }
        Ok(())
    }

    /// Adds a caller's command to the sandbox's history.
    pub fn note_start(&self, kind: ProcessKind, process: &Process) {
        self.control.note_start(&self.sandbox(), kind, process);
    }

    /// Notes how a command of the history ended, if it has.
    pub fn note_progress(&self, process: &Process) {
        self.control.note_progress(self.entry.id, process);
    }

    /// A connection for one call to the guest.
    pub async fn connect(&self) -> Result<Box<dyn GuestStream>, Refusal> {
        self.control.0.host.connect_guest(self.entry.id).await.map_err(|error| {
            tracing::debug!(%error, sandbox = %self.entry.id, "guest unreachable");
            Refusal::new(Code::GuestFailed, "The sandbox did not answer.")
                .hint("Try again, or check its state.")
        })
    }

    /// Resolves, with the answer to give, when the sandbox halts under this call.
    pub async fn interrupted(&self) -> Refusal {
        let mut changes = self.entry.record.subscribe();
        loop {
            let _ = changes.wait_for(|sandbox| !sandbox.state.is_active()).await;
            let sandbox = self.sandbox();
            if sandbox.is_in_transit() {
                return moving();
            }
            if self.manner == Manner::Observing && sandbox.state == State::Paused {
                return paused(&sandbox);
            }
            if let Some(refusal) = self.money_refusal(&sandbox).await {
                return refusal;
            }
            match (sandbox.state, sandbox.stop_reason) {
                (State::Stopped, _) => return stopped(&sandbox),
                (State::Paused, Some(_)) => return paused(&sandbox),
                (State::Paused, None)
                    if sandbox.paused_at.is_some_and(|at| at.since(self.began) < RACE)
                        && sandbox.settings.auto_wake =>
                {
                    if let Err(refusal) = self.touch().await {
                        return refusal;
                    }
                }
                (State::Paused, None) => {
                    let woken = changes.wait_for(|sandbox| sandbox.state != State::Paused);
                    if timeout(PAUSE_PATIENCE, woken).await.is_err() {
                        return paused(&sandbox);
                    }
                }
                _ => {}
            }
        }
    }

    /// The 402 of the limit that halted a sandbox, if one did.
    async fn money_refusal(&self, sandbox: &Arc<Sandbox>) -> Option<Refusal> {
        use StopReason::{Budget, InsufficientFunds, LifetimeCap, SpendingLimit};
        if !matches!(sandbox.stop_reason?, Budget | InsufficientFunds | LifetimeCap | SpendingLimit) {
            return None;
        }
        let (sandbox, now) = (sandbox.clone(), self.control.now());
        let solvent =
            self.control.store().read(move |tx| Ok(tx.books(&*sandbox, now)?.check_solvent(&sandbox)?));
        solvent.await.err()
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        if self.manner == Manner::Observing {
            return;
        }
        let running = self.sandbox().state == State::Running;
        let mut activity = self.entry.activity.lock();
        activity.close_call();
        if self.admitted && running {
            activity.touch(self.control.now());
        }
    }
}
