//! Why a sandbox halted, in words for a person.

use serde::Serialize;
use stint_core::sandbox::{Sandbox, StopReason};

use crate::routes::sandbox_object::Time;

#[derive(Serialize)]
pub struct Halt {
    reason: Option<StopReason>,
    at: Time,
    message: &'static str,
    /// Null if nothing needs doing, or nothing can be done.
    remedy: Option<&'static str>,
}

impl Halt {
    pub fn of(sandbox: &Sandbox) -> Option<Self> {
        let at = sandbox.ended_at.or(sandbox.paused_at).filter(|_| !sandbox.state.is_active())?;
        let (message, remedy) = sandbox.stop_reason.map_or(("It was paused on request.", None), explain);
        Some(Self {
            reason: sandbox.stop_reason,
            at: Time(at),
            message,
            remedy: remedy.filter(|_| !sandbox.is_gone()),
        })
    }
}

fn explain(reason: StopReason) -> (&'static str, Option<&'static str>) {
    match reason {
        StopReason::Idle => ("It was idle for as long as its settings allow.", None),
        StopReason::Requested => ("It was ended on request.", None),
        StopReason::TimeLimit => ("It reached its time limit.", Some("A wake starts the time limit afresh.")),
        StopReason::LifetimeCap => ("It reached its own cost cap.", Some("Raise its cost cap.")),
        StopReason::SpendingLimit => (
            "Its key reached its daily limit.",
            Some("Raise the limit, or wait for older charges to age out."),
        ),
        StopReason::Budget => {
            ("A budget on one of its labels ran out.", Some("Raise or remove that budget."))
        }
        StopReason::InsufficientFunds => ("The account's credit ran out.", Some("Add credit.")),
        StopReason::PausedExpired => {
            ("It stayed halted until its retention ended, and its disk was removed.", None)
        }
        StopReason::DiskPressure => (
            "It was writing while the host's disk was nearly full.",
            Some("Delete what is no longer needed."),
        ),
        StopReason::StartupFailed => ("It could not start. The server's log has the cause.", None),
        StopReason::RestoreFailed => {
            ("Its saved memory could not be restored.", Some("Restart it; its files are kept."))
        }
        StopReason::HostStopped => (
            "Its processes ended on the host, as they do at a reboot.",
            Some("Restart it; its files are kept."),
        ),
        StopReason::HostLost => ("Its host was lost, and nothing else had its files.", None),
        StopReason::HostDrained => ("It is moving to another host, where it will run again.", None),
        StopReason::AuthorityRevoked => {
            ("Its key was revoked, or its policy now rules out this boundary.", None)
        }
        StopReason::KeyBlocked => {
            ("A person blocked its key.", Some("It can wake once the key is unblocked."))
        }
    }
}
