//! A sandbox's transitions, and the clocks that cause them.
//!
//! Each transition has two halves: `begin_*` records the intent, and `finish_*` follows the host's answer.

use std::time::Duration;

use crate::boundary::{Boundary, Isolation};
use crate::cluster::Placement;
use crate::key::Key;
use crate::meter::Meter;
use crate::policy::Policy;
use crate::price::RateCard;
use crate::sandbox::{Gateway, Halt, Sandbox, State, StopReason};
use crate::saving::Saving;
use crate::settings::{IdleMode, MAX_SECONDS, OnIdle, OnLeaseEnd, Patch, Settings, Size, within};
use crate::time::{DAY, seconds};
use crate::{Code, Refusal, SandboxId, Timestamp};

/// Below one part in this many of a vCPU, a sandbox is not working.
const IDLE_CPU_DIVISOR: u32 = 40;
/// gVisor's kernel wakes every millisecond, even with nothing to run.
const GVISOR_IDLE_CPU_DIVISOR: u32 = 10;

pub fn is_working(boundary: Boundary, cpu: Duration, elapsed: Duration) -> bool {
    let divisor = if boundary == Boundary::Gvisor { GVISOR_IDLE_CPU_DIVISOR } else { IDLE_CPU_DIVISOR };
    !cpu.is_zero() && cpu.saturating_mul(divisor) >= elapsed
}

/// What a new sandbox is made of.
#[derive(Debug, Clone)]
pub struct Blueprint {
    pub isolation: Isolation,
    pub image: String,
    pub size: Size,
    pub settings: Settings,
    pub rates: RateCard,
}

/// The lease that a wake or a restart asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Fresh,
    /// A new `timeoutSeconds`.
    Of(u32),
    /// For a wake on access: the later of a fresh lease and the old end.
    FreshOrOld,
    /// For a run that only a move to another host interrupted.
    Old,
}

impl Sandbox {
    pub fn create(id: SandboxId, key: &Key, blueprint: Blueprint, now: Timestamp) -> Result<Self, Refusal> {
        let Blueprint { isolation: Isolation { boundary, emulated }, image, size, settings, rates } =
            blueprint;
        boundary.check_label(&settings.labels)?;
        let mut sandbox = Self {
            id,
            account: key.account,
            key: key.id,
            boundary,
            emulated,
            image,
            size,
            settings,
            rates,
            meter: Meter::default(),
            network: Gateway::default(),
            state: State::Starting,
            halting: None,
            stop_reason: None,
            caused_by: Some(key.id),
            boot: 1,
            has_disk: true,
            from: None,
            inherited_ms: 0,
            volumes: Vec::new(),
            saving: Saving::Unsaved,
            link_generation: 0,
            placement: Placement::default(),
            used: false,
            created_at: now,
            ready_at: None,
            last_active_at: now,
            lease_end: None,
            paused_at: None,
            ended_at: None,
            deleted_at: None,
        };
        sandbox.lease_end = sandbox.full_lease(now);
        key.ceilings().check_network(&sandbox.settings.network)?;
        key.ceilings().check(&sandbox, now)?;
        Ok(sandbox)
    }

    /// Wakes a paused sandbox, or boots a stopped one.
    pub fn begin_run(
        &mut self,
        lease: Lease,
        policy: &Policy,
        min_seconds: u32,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        policy.tighten(&mut self.settings);
        if let Lease::Of(length) = lease {
            let patch = Patch { timeout_seconds: Some(length), ..Patch::default() };
            self.settings = self.settings.patched(patch, policy.min_seconds(min_seconds))?;
        }
        let fresh = self.full_lease(now);
        self.lease_end = match lease {
            Lease::FreshOrOld if fresh.is_some() => fresh.max(self.lease_end),
            Lease::Old => self.lease_end,
            _ => fresh,
        };
        if self.state == State::Stopped {
            self.boot += 1;
            self.meter.reboot();
            self.state = State::Starting;
        } else {
            self.state = State::Resuming;
        }
        if !matches!(lease, Lease::Of(_)) {
            policy.shorten_lease(self, now);
        }
        policy.check(self, now)
    }

    pub fn finish_run(&mut self, now: Timestamp) {
        if self.state == State::Starting {
            self.ready_at = Some(now);
        }
        (self.state, self.saving) = (State::Running, Saving::Unsaved);
        self.last_active_at = now;
        self.meter.start_clock(now);
        (self.stop_reason, self.paused_at, self.ended_at) = (None, None, None);
        self.placement.is_displaced = false;
    }

    pub fn begin_halt(&mut self, halt: Halt, reason: Option<StopReason>) {
        // Deleting a stopped sandbox does not change why it stopped.
        if !(self.state == State::Stopped && halt == Halt::Delete) {
            self.stop_reason = reason;
        }
        self.state = if halt == Halt::Pause { State::Pausing } else { State::Stopping };
        self.halting = Some(halt);
    }

    pub fn finish_halt(&mut self, halt: Halt, now: Timestamp) {
        self.halting = None;
        if halt == Halt::Pause {
            self.state = State::Paused;
            self.paused_at.get_or_insert(now);
            return;
        }
        (self.state, self.saving) = (State::Stopped, Saving::Unsaved);
        self.ended_at.get_or_insert(now);
        self.has_disk &= halt == Halt::Stop;
        if halt == Halt::Delete {
            self.deleted_at = Some(now);
        }
        if !self.has_disk {
            // Nothing will read the values again, and they may be secrets.
            self.settings.env.clear();
        }
    }

    pub fn update(
        &mut self,
        patch: Patch,
        policy: &Policy,
        min_seconds: u32,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        policy.tighten(&mut self.settings);
        policy.shorten_lease(self, now);
        patch.network.iter().try_for_each(|rules| policy.check_network(rules))?;
        patch.labels.iter().try_for_each(|labels| self.boundary.check_label(labels))?;
        let new_lease = patch.timeout_seconds.is_some() || patch.persistent == Some(true);
        if patch.idle_seconds.is_some() || patch.idle_mode.is_some() || patch.persistent.is_some() {
            self.last_active_at = now;
        }
        self.settings = self.settings.patched(patch, policy.min_seconds(min_seconds))?;
        if new_lease {
            self.lease_end = self.full_lease(now).filter(|_| self.state.is_active());
        }
        policy.check(self, now)
    }

    pub fn extend(&mut self, by_seconds: u32, policy: &Policy, now: Timestamp) -> Result<(), Refusal> {
        within("seconds", by_seconds, 1..=MAX_SECONDS)?;
        policy.tighten(&mut self.settings);
        policy.shorten_lease(self, now);
        if self.settings.timeout_seconds == 0 {
            return Ok(());
        }
        let Some(end) = self.ends_at() else {
            return Err(Refusal::new(Code::NotRunning, format!("The sandbox is {}.", self.state.name()))
                .hint("Wake or restart it, which starts a fresh time limit."));
        };
        self.lease_end = Some((end.max(now) + seconds(by_seconds)).min(now + DAY));
        policy.check(self, now)
    }

    /// The running time that `max_timeout_seconds` counts, which a fork does not start anew.
    pub fn time_against_policy(&self, now: Timestamp) -> Duration {
        self.meter.running_time(now) + Duration::from_millis(self.inherited_ms)
    }

    fn full_lease(&self, now: Timestamp) -> Option<Timestamp> {
        (self.settings.timeout_seconds > 0).then(|| now + seconds(self.settings.timeout_seconds))
    }

    /// Whether a request to the guest starts it again.
    pub fn wakes_on_access(&self) -> bool {
        let idled =
            self.state == State::Stopped && self.has_disk && self.stop_reason == Some(StopReason::Idle);
        self.is_in_transit() || (self.settings.auto_wake && (self.state == State::Paused || idled))
    }

    /// Whether only a drain has halted it.
    pub fn is_in_transit(&self) -> bool {
        self.stop_reason == Some(StopReason::HostDrained) && self.has_disk && !self.state.is_active()
    }

    /// When it becomes idle, unless something happens first. The arguments are what is known of its use
    /// beyond this record.
    pub fn idle_at(&self, last_active_at: Timestamp, used: bool) -> Option<Timestamp> {
        let Settings { idle_seconds, idle_mode, .. } = self.settings;
        let exempt = idle_seconds == 0 || (idle_mode == IdleMode::Unused && (used || self.used));
        let since = self.last_active_at.max(last_active_at);
        (self.state == State::Running && !exempt).then(|| since + seconds(idle_seconds))
    }

    /// When retention discards what a paused or stopped sandbox keeps.
    pub fn retained_until(&self) -> Option<Timestamp> {
        let since = self.paused_at.or(self.ended_at).filter(|_| self.has_disk && !self.state.is_active())?;
        Some(since + DAY * self.settings.retention_days?)
    }

    /// The next halt that only the clock decides. Idleness is not among them: it needs a look inside.
    pub fn scheduled_halt(&self) -> Option<(Timestamp, Halt, StopReason)> {
        let at_lease_end = match self.settings.on_lease_end {
            OnLeaseEnd::Pause => Halt::Pause,
            OnLeaseEnd::Stop => Halt::Stop,
            OnLeaseEnd::Delete => Halt::Delete,
        };
        let delete_after = self.settings.delete_after_stop_seconds;
        let is_done_with = self.state == State::Stopped && self.has_disk && !self.placement.is_displaced;
        let stopped_at = self.ended_at.filter(|_| is_done_with && delete_after > 0);
        [
            self.ends_at().map(|at| (at, at_lease_end, StopReason::TimeLimit)),
            stopped_at.map(|at| (at + seconds(delete_after), Halt::Delete, StopReason::Requested)),
            self.retained_until().map(|at| (at, Halt::Discard, StopReason::PausedExpired)),
        ]
        .into_iter()
        .flatten()
        .min_by_key(|(at, ..)| *at)
    }

    pub fn halt_when_idle(&self) -> Halt {
        if self.settings.on_idle == OnIdle::Stop { Halt::Stop } else { Halt::Pause }
    }

    /// Like the end of a lease, except that a limit never deletes data.
    pub fn halt_when_unfunded(&self) -> Halt {
        if self.settings.on_lease_end == OnLeaseEnd::Pause { Halt::Pause } else { Halt::Stop }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{T0, running};
    use crate::time::{HOUR, MINUTE};

    fn halt(sandbox: &mut Sandbox, halt: Halt, reason: Option<StopReason>, now: Timestamp) {
        sandbox.begin_halt(halt, reason);
        sandbox.finish_halt(halt, now);
    }

    #[test]
    fn a_pause_voids_the_lease_and_a_wake_starts_another() {
        let patch =
            Patch { timeout_seconds: Some(60), on_lease_end: Some(OnLeaseEnd::Delete), ..Patch::default() };
        let mut sandbox = running(patch, &Policy::OPEN);
        assert_eq!(sandbox.scheduled_halt(), Some((T0 + MINUTE, Halt::Delete, StopReason::TimeLimit)));
        halt(&mut sandbox, Halt::Pause, None, T0);
        assert_eq!(sandbox.scheduled_halt(), None);
        sandbox.begin_run(Lease::Fresh, &Policy::OPEN, 60, T0 + HOUR).unwrap();
        assert_eq!(sandbox.ends_at(), Some(T0 + HOUR + MINUTE));
    }

    #[test]
    fn only_a_wake_on_access_keeps_a_later_end() {
        let mut sandbox = running(Patch { timeout_seconds: Some(60), ..Patch::default() }, &Policy::OPEN);
        sandbox.extend(3_540, &Policy::OPEN, T0).unwrap();
        halt(&mut sandbox, Halt::Pause, None, T0);
        for (lease, end) in [(Lease::FreshOrOld, T0 + HOUR), (Lease::Fresh, T0 + MINUTE)] {
            let mut woken = sandbox.clone();
            woken.begin_run(lease, &Policy::OPEN, 60, T0).unwrap();
            assert_eq!(woken.ends_at(), Some(end));
        }
    }

    #[test]
    fn access_restarts_only_what_idleness_stopped() {
        for (reason, wakes) in [(StopReason::Idle, true), (StopReason::Requested, false)] {
            let mut sandbox = running(Patch::default(), &Policy::OPEN);
            halt(&mut sandbox, Halt::Stop, Some(reason), T0);
            assert_eq!(sandbox.wakes_on_access(), wakes);
        }
    }

    #[test]
    fn retention_counts_from_the_pause_even_if_a_stop_follows() {
        let mut sandbox = running(Patch { retention_days: Some(Some(2)), ..Patch::default() }, &Policy::OPEN);
        assert_eq!(sandbox.scheduled_halt(), None);
        halt(&mut sandbox, Halt::Pause, None, T0);
        halt(&mut sandbox, Halt::Stop, Some(StopReason::Requested), T0 + DAY);
        assert_eq!(sandbox.scheduled_halt(), Some((T0 + DAY * 2, Halt::Discard, StopReason::PausedExpired)));
    }

    #[test]
    fn only_the_users_stop_leads_to_deletion() {
        let patch = Patch { delete_after_stop_seconds: Some(60), ..Patch::default() };
        let mut sandbox = running(patch, &Policy::OPEN);
        sandbox.placement.is_displaced = true;
        halt(&mut sandbox, Halt::Stop, Some(StopReason::HostDrained), T0);
        assert_eq!(sandbox.scheduled_halt(), None);
        sandbox.begin_run(Lease::Old, &Policy::OPEN, 60, T0).unwrap();
        sandbox.finish_run(T0);
        halt(&mut sandbox, Halt::Stop, Some(StopReason::Requested), T0);
        assert_eq!(sandbox.scheduled_halt(), Some((T0 + MINUTE, Halt::Delete, StopReason::Requested)));
    }

    #[test]
    fn unused_mode_ends_at_first_use() {
        let mut sandbox =
            running(Patch { idle_mode: Some(IdleMode::Unused), ..Patch::default() }, &Policy::OPEN);
        assert_eq!(sandbox.idle_at(T0, false), Some(T0 + MINUTE * 5));
        sandbox.used = true;
        assert_eq!(sandbox.idle_at(T0, false), None);
    }
}
