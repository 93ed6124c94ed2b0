//! Starting, waking and halting: commit the intent, call the host, commit the outcome.

use std::sync::atomic::Ordering;

use serde_json::json;
use stint_core::boundary::EMULATION_WARNING;
use stint_core::event::Actor;
use stint_core::lifecycle::Lease;
use stint_core::sandbox::{Halt, Sandbox, State, StopReason};
use stint_core::saving::Saving;
use stint_core::settings::Size;
use stint_core::stored::Kind;
use stint_core::{Code, Refusal};
use stint_store::Receipt;
use stint_wire::host::{Condition, Grant, Report, Request, Spec};

use crate::change::Change;
use crate::registry::Owner;
use crate::{Caller, Control, volumes};

pub(crate) fn grant(sandbox: &Sandbox) -> Grant {
    Grant {
        until_running_ms: Some(sandbox.meter.hold.map_or(0, |hold| hold.until_running_ms)),
        ends_at: sandbox.lease_end.map(|end| end.0),
        traffic: sandbox.meter.traffic.grant,
    }
}

impl Control {
    /// Completes a transition that a crash or a host fault left half done.
    pub(crate) async fn converge(&self, owner: &Owner) -> Result<(), Refusal> {
        if owner.is_unsure.load(Ordering::Relaxed) {
            self.refresh(owner).await?;
        }
        match owner.sandbox().state {
            // Nobody was told that it started, so nobody would end it.
            State::Starting => self.abandon(owner, false).await,
            State::Resuming => self.launch(owner, None).await,
            State::Pausing | State::Stopping => self.carry_out_halt(owner, None).await,
            State::Running | State::Paused | State::Stopped => Ok(()),
        }
    }

    /// Wakes a paused sandbox or boots a stopped one.
    pub(crate) async fn run_again(
        &self,
        owner: &Owner,
        lease: Lease,
        caller: &Caller,
    ) -> Result<(), Refusal> {
        self.prepare_to_run(owner).await?;
        let caused_by = caller.cause();
        self.commit(owner, move |change| {
            change.begin_run(lease).map(|()| change.sandbox.caused_by = caused_by)
        })
        .await?;
        self.launch(owner, caller.receipt.clone()).await
    }

    /// Runs a sandbox that is starting or resuming, whose window is funded.
    pub(crate) async fn launch(&self, owner: &Owner, receipt: Option<Receipt>) -> Result<(), Refusal> {
        let previous = owner.sandbox().state;
        self.bring_up(owner).await?;
        let finished = self.commit(owner, move |change| finish_run(change, previous, receipt)).await;
        self.come_back_if_unsettled(owner, finished)
    }

    /// Has the host run it, and leaves the outcome for the caller to commit. One that fails is taken back.
    pub(crate) async fn bring_up(&self, owner: &Owner) -> Result<(), Refusal> {
        let sandbox = owner.sandbox();
        let refusal = match (self.run_on_host(owner).await, sandbox.from.filter(|_| sandbox.boot == 1)) {
            (Ok(Some(Report { condition: Condition::Running | Condition::Frozen(_), .. })), _) => {
                return Ok(());
            }
            (Ok(None), Some(snapshot)) if sandbox.state == State::Starting => {
                Kind::Snapshot.not_found(snapshot)
            }
            (Ok(_), _) => Refusal::new(Code::SandboxStopped, "The sandbox ended on its host.")
                .hint("Restart it if `diskKept` is true; otherwise create another."),
            (Err(refusal), _) if refusal.code == Code::StateCorrupt && sandbox.state == State::Resuming => {
                refusal.hint("The sandbox has stopped, and its files are kept. Restart it.")
            }
            (Err(refusal), _) => refusal,
        };
        self.come_back_if_unsettled(owner, self.abandon(owner, refusal.code == Code::StateCorrupt).await)?;
        Err(refusal)
    }

    async fn run_on_host(&self, owner: &Owner) -> Result<Option<Report>, Refusal> {
        let sandbox = owner.sandbox();
        let (id, grant) = (sandbox.id.to_string(), grant(&sandbox));
        if sandbox.state == State::Resuming {
            let frozen = sandbox.saving != Saving::Saved;
            self.enforce_network(owner, frozen.then(|| owner.enforced_network.load(Ordering::Relaxed)))
                .await?;
            let report = self.0.host.report(Request::Thaw { id, grant }).await?;
            if let Some(Report { condition: Condition::Running, network_version, .. }) = report {
                // A restored sandbox has a new gateway, which may lack its secrets.
                self.enforce_network(owner, network_version).await?;
            }
            return Ok(report);
        }
        self.fetch_inputs(&sandbox).await?;
        let (boundary, emulated) = (sandbox.boundary.to_string(), sandbox.emulated);
        let (image, network) = (sandbox.image.clone(), self.network_of(&sandbox).await?);
        if emulated {
            tracing::warn!(sandbox = %id, "{EMULATION_WARNING}");
        }
        let Size { vcpu, memory_mib, disk_mib, .. } = sandbox.size;
        let from = sandbox.from.filter(|_| sandbox.boot == 1).map(|snapshot| snapshot.to_string());
        let (boot, from, volumes) = (sandbox.boot, from, volumes::attachments(&sandbox));
        let spec =
            Spec { id, boot, boundary, emulated, image, vcpu, memory_mib, disk_mib, network, from, volumes };
        let report = self.0.host.report(Request::Start { spec, grant }).await?;
        owner.enforced_network.store(sandbox.network.version, Ordering::Relaxed);
        Ok(report)
    }

    /// Takes a sandbox that did not come up back to where it was.
    async fn abandon(&self, owner: &Owner, corrupt: bool) -> Result<(), Refusal> {
        self.commit(owner, move |change| {
            let (previous, reason) = (change.sandbox.state, change.sandbox.stop_reason);
            let (halt, reason, event) = match previous {
                State::Resuming if corrupt => {
                    (Halt::Stop, Some(StopReason::RestoreFailed), "sandbox.wake_failed")
                }
                State::Resuming => (Halt::Pause, reason, "sandbox.wake_failed"),
                _ if change.sandbox.ready_at.is_some() => (Halt::Stop, reason, "sandbox.start_failed"),
                _ => (Halt::Delete, Some(StopReason::StartupFailed), "sandbox.start_failed"),
            };
            change.sandbox.begin_halt(halt, reason);
            change.emit(event, Some(previous))
        })
        .await?;
        self.carry_out_halt(owner, None).await
    }

    /// Without a `caller`, Stint is acting by itself.
    pub(crate) async fn halt(
        &self,
        owner: &Owner,
        halt: Halt,
        reason: Option<StopReason>,
        caller: Option<&Caller>,
    ) -> Result<(), Refusal> {
        let (caused_by, actor) = (caller.and_then(Caller::cause), caller.map_or(Actor::Stint, Caller::actor));
        let receipt = caller.and_then(|caller| caller.receipt.clone());
        if halt == Halt::Stop {
            self.bring_home(owner).await?;
        }
        let sandbox = owner.sandbox();
        // Once its counters are final, a running sandbox can be deleted in one commit rather than two: recovery
        // removes from the host whatever the store says is gone. A volume is free only after the host's part.
        let at_once = halt == Halt::Delete && sandbox.state == State::Running && sandbox.volumes.is_empty();
        let early_receipt = receipt.clone();
        let outcome = async {
            let last_report = if at_once { self.withdraw_grant(owner).await? } else { None };
            self.commit(owner, move |change| {
                if change.sandbox.deleted_at.is_some() {
                    return change.acknowledge(early_receipt);
                }
                // A halt already under way is never lessened.
                let halt = halt.max(change.sandbox.halting.unwrap_or(halt));
                let complete = at_once || change.sandbox.is_gone();
                change.sandbox.begin_halt(halt, reason);
                change.sandbox.caused_by = caused_by;
                if halt == Halt::Delete {
                    change.audit(
                        "sandbox.deleted",
                        actor,
                        json!({ "name": change.sandbox.settings.name }),
                    )?;
                }
                if complete { finish_halt(change, halt, last_report, early_receipt) } else { Ok(()) }
            })
            .await?;
            if at_once {
                self.0.host.report(Request::Destroy { id: owner.id.to_string() }).await?;
            }
            self.carry_out_halt(owner, receipt).await
        };
        self.come_back_if_unsettled(owner, outcome.await)
    }

    async fn carry_out_halt(&self, owner: &Owner, receipt: Option<Receipt>) -> Result<(), Refusal> {
        let Some(halt) = owner.sandbox().halting else { return Ok(()) };
        let id = owner.id.to_string();
        let request = match halt {
            Halt::Pause => Request::Freeze { id },
            Halt::Stop => Request::Stop { id },
            Halt::Discard | Halt::Delete => Request::Destroy { id },
        };
        let mut report = self.0.host.report(request).await?;
        if halt == Halt::Pause {
            report = self.withdraw_grant(owner).await?.or(report);
        }
        self.commit(owner, move |change| finish_halt(change, halt, report, receipt)).await
    }
}

pub(crate) fn finish_run(
    change: &mut Change<'_>,
    previous: State,
    receipt: Option<Receipt>,
) -> Result<(), Refusal> {
    change.sandbox.finish_run(change.now);
    let event = if previous == State::Starting { "sandbox.running" } else { "sandbox.woken" };
    change.emit(event, Some(previous))?;
    change.acknowledge(receipt)
}

pub(crate) fn finish_halt(
    change: &mut Change<'_>,
    asked: Halt,
    report: Option<Report>,
    receipt: Option<Receipt>,
) -> Result<(), Refusal> {
    // The host may have less left than was asked for, as after a reboot.
    let reached = asked.max(match report.as_ref().map(|report| report.condition) {
        Some(Condition::Running | Condition::Frozen(_) | Condition::Saved) => Halt::Pause,
        Some(Condition::Ended) => Halt::Stop,
        Some(Condition::Destroyed) | None => Halt::Discard,
    });
    let sandbox = &mut change.sandbox;
    if reached != asked {
        sandbox.stop_reason = Some(StopReason::HostStopped);
    }
    let previous = match (sandbox.ended_at, sandbox.paused_at, sandbox.ready_at) {
        (Some(_), ..) => State::Stopped,
        (None, Some(_), _) => State::Paused,
        (None, None, Some(_)) => State::Running,
        (None, None, None) => State::Starting,
    };
    sandbox.finish_halt(reached, change.now);
    if let Some(report) = &report {
        change.settle(report);
    }
    change.books.close(&mut change.sandbox, report.map_or(0, |report| report.disk_bytes), change.now);
    if reached != Halt::Pause && previous != State::Stopped {
        change.release_volumes()?;
    }
    if change.sandbox.is_gone() {
        change.release_image()?;
    }
    if change.sandbox.state != previous || reached == Halt::Discard {
        change.emit(
            if reached == Halt::Pause { "sandbox.paused" } else { "sandbox.stopped" },
            Some(previous),
        )?;
    }
    if change.sandbox.stop_reason == Some(StopReason::InsufficientFunds) {
        change.announce_empty_credit()?;
    }
    if reached == Halt::Delete {
        change.emit("sandbox.deleted", Some(previous))?;
    }
    change.acknowledge(receipt)
}
