//! When a sandbox was last in use. This changes with every request, so it lives in memory and reaches the
//! store only now and then.

use std::time::Duration;

use stint_core::Timestamp;
use stint_core::lifecycle::is_working;
use stint_core::sandbox::Sandbox;
use stint_core::settings::IdleMode;
use stint_core::time::seconds;
use stint_wire::host::Report;
use stint_wire::network::Traffic;

/// How often the host is asked what running sandboxes have used.
pub(crate) const SAMPLE_GAP: Duration = Duration::from_secs(5);
const LONGEST_UNSAVED: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Activity {
    last: Timestamp,
    used: bool,
    open_calls: u32,
    /// Set while an idle sandbox is being halted, so that a new call waits and then wakes it.
    closing: bool,
    sampled_at: Timestamp,
    sampled_cpu_us: u64,
    sampled_traffic: Traffic,
}

fn unsaved_allowance(sandbox: &Sandbox) -> Duration {
    match sandbox.settings.idle_seconds {
        0 => LONGEST_UNSAVED,
        idle => (seconds(idle) / 10).min(LONGEST_UNSAVED),
    }
}

impl Activity {
    /// Allows for activity that a crash kept from the store, so that a restart never halts early.
    pub fn recovered(sandbox: &Sandbox, now: Timestamp) -> Self {
        let unsaved =
            if sandbox.state.is_active() { unsaved_allowance(sandbox) + SAMPLE_GAP } else { Duration::ZERO };
        Self {
            last: now.min(sandbox.last_active_at + unsaved),
            used: sandbox.used,
            open_calls: 0,
            closing: false,
            sampled_at: sandbox.meter.read_at,
            sampled_cpu_us: sandbox.meter.this_boot.cpu_us,
            sampled_traffic: sandbox.meter.traffic.this_boot,
        }
    }

    pub fn apply_to(&self, sandbox: &mut Sandbox) {
        sandbox.last_active_at = sandbox.last_active_at.max(self.last);
        sandbox.used |= self.used;
    }

    pub fn needs_saving(&self, stored: &Sandbox) -> bool {
        self.last.since(stored.last_active_at) > unsaved_allowance(stored)
    }

    pub fn touch(&mut self, now: Timestamp) {
        self.last = self.last.max(now);
    }

    pub fn open_call(&mut self) {
        self.open_calls += 1;
    }

    /// A call that was refused, as by `autoWake: false`, is no use of the sandbox.
    pub fn admit_call(&mut self, now: Timestamp) {
        self.used = true;
        self.touch(now);
    }

    pub fn close_call(&mut self) {
        self.open_calls -= 1;
    }

    pub fn sample(&mut self, sandbox: &Sandbox, report: &Report, now: Timestamp) {
        let cpu = Duration::from_micros(report.cpu_us.saturating_sub(self.sampled_cpu_us));
        let elapsed = now.since(self.sampled_at.max(sandbox.ready_at.unwrap_or_default()));
        let working = is_working(sandbox.boundary, cpu, elapsed) || report.traffic != self.sampled_traffic;
        if self.open_calls > 0 || (sandbox.settings.idle_mode == IdleMode::Activity && working) {
            self.touch(now);
        }
        (self.sampled_at, self.sampled_cpu_us, self.sampled_traffic) = (now, report.cpu_us, report.traffic);
    }

    pub fn idle_at(&self, sandbox: &Sandbox) -> Option<Timestamp> {
        sandbox.idle_at(self.last, self.used)
    }

    /// If the sandbox is idle now, keeps new calls out until [`Activity::reopen`].
    pub fn close_if_idle(&mut self, sandbox: &Sandbox, now: Timestamp) -> bool {
        self.closing = self.open_calls == 0 && self.idle_at(sandbox).is_some_and(|at| at <= now);
        self.closing
    }

    pub fn is_closing(&self) -> bool {
        self.closing
    }

    pub fn reopen(&mut self) {
        self.closing = false;
    }
}
