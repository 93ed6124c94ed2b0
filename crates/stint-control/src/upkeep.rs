//! What Stint does to a sandbox unasked: renew its window, and halt it for time, idleness or money.

use std::sync::atomic::Ordering;
use std::time::Duration;

use stint_core::cluster::Copies;
use stint_core::funding::Shortfall;
use stint_core::sandbox::{Halt, State, StopReason};
use stint_core::settings::IdleMode;
use stint_core::time::HOUR;
use stint_core::{Code, Micros, Refusal, Timestamp};
use stint_wire::frame::Frame;
use stint_wire::guest;
use stint_wire::host::{Condition, FreezeCause, Report, Request};

use crate::Control;
use crate::registry::{Entry, Owner};
use crate::transitions::grant;

/// How soon to come back after a fault.
const RETRY_GAP: Duration = Duration::from_secs(1);
const STORAGE_SETTLEMENT_GAP: Duration = HOUR;
const GUEST_PATIENCE: Duration = Duration::from_secs(2);

impl Control {
    /// Sets the sandbox's next deadline, or forgets it if it is gone.
    pub(crate) fn schedule(&self, entry: &Entry) {
        let sandbox = entry.sandbox();
        if sandbox.is_gone() {
            return self.0.registry.remove(entry);
        }
        let next = match sandbox.state {
            State::Running | State::Paused | State::Stopped => [
                sandbox.scheduled_halt().map(|(at, ..)| at),
                sandbox.meter.hold.map(|hold| hold.renew_at),
                sandbox.meter.kept_through.map(|through| through + STORAGE_SETTLEMENT_GAP),
                entry.activity.lock().idle_at(&sandbox),
            ]
            .into_iter()
            .flatten()
            .min(),
            // Under way; if its owner leaves it unfinished, `come_back_if_unsettled` sets a deadline.
            _ => None,
        };
        if let Some(at) = next {
            self.0.registry.tend_by(entry.id, at);
        }
    }

    /// Passes on the outcome of a transition, and arranges for one that failed midway to be completed.
    pub(crate) fn come_back_if_unsettled(
        &self,
        owner: &Owner,
        outcome: Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        outcome.inspect_err(|_| self.come_back(owner))
    }

    pub(crate) fn come_back(&self, owner: &Owner) {
        self.0.registry.tend_by(owner.id, self.now() + RETRY_GAP);
    }

    /// Does whatever is due. It is safe at any time, and after a fault it comes back by itself.
    pub(crate) async fn tend(&self, owner: &Owner) {
        if !self.0.registry.holds(owner) {
            return;
        }
        let review = owner.needs_review.swap(false, Ordering::Relaxed);
        match self.try_tend(owner, review).await {
            Ok(()) => self.schedule(owner),
            Err(refusal) => {
                if !matches!(refusal.code, Code::DatabaseUnavailable | Code::Misdirected) {
                    tracing::warn!(sandbox = %owner.id, %refusal, "upkeep failed; trying again");
                }
                owner.needs_review.fetch_or(review, Ordering::Relaxed);
                self.come_back(owner);
            }
        }
    }

    async fn try_tend(&self, owner: &Owner, review: bool) -> Result<(), Refusal> {
        self.converge(owner).await?;
        if review && !owner.sandbox().is_gone() {
            self.review(owner).await?;
        }
        let (sandbox, now) = (owner.sandbox(), self.now());
        if let Some((_, halt, reason)) = sandbox.scheduled_halt().filter(|(at, ..)| *at <= now) {
            return self.halt(owner, halt, Some(reason), None).await;
        }
        if sandbox.meter.kept_through.is_some_and(|through| through + STORAGE_SETTLEMENT_GAP <= now) {
            let settled = self.commit(owner, |change| {
                change.books.settle_storage(&mut change.sandbox, change.now);
                Ok(())
            });
            settled.await?;
        }
        if sandbox.is_in_transit() && !self.is_draining() {
            return self.end_transit(owner).await;
        }
        // The host would answer only after the save, and a wake would wait for both. The save tends it next.
        let saving = sandbox.state == State::Paused && owner.is_being_saved.load(Ordering::Relaxed);
        if sandbox.state == State::Stopped || saving || sandbox.placement.copies == Copies::Store {
            return Ok(());
        }
        let alive = |report: &Report| !matches!(report.condition, Condition::Ended | Condition::Destroyed);
        let Some(report) = self.0.host.inspect([owner.id]).await?.pop().filter(alive) else {
            if sandbox.placement.is_durable() {
                return Ok(());
            }
            return self.halt(owner, Halt::Stop, Some(StopReason::HostStopped), None).await;
        };
        if sandbox.state == State::Running || report.condition != Condition::Saved {
            self.enforce_network(owner, report.network_version).await?;
        }
        if sandbox.state == State::Paused {
            self.record_saving(owner, report.condition, report.disk_bytes).await
        } else if report.condition == Condition::Frozen(FreezeCause::DiskPressure) {
            self.halt(owner, Halt::Pause, Some(StopReason::DiskPressure), None).await
        } else if self.close_if_idle(owner, &report, now).await {
            let halted = self.halt(owner, sandbox.halt_when_idle(), Some(StopReason::Idle), None).await;
            owner.activity.lock().reopen();
            halted
        } else {
            self.keep_funded(owner, report, review).await
        }
    }

    /// Applies what a person, or a budget's key, has changed since the sandbox was funded.
    async fn review(&self, owner: &Owner) -> Result<(), Refusal> {
        let reviewed = self.commit(owner, |change| {
            change.key.ceilings().tighten(&mut change.sandbox.settings);
            change.key.ceilings().shorten_lease(&mut change.sandbox, change.now);
            change.bind_network()?;
            change.join_budgets(false)?;
            let too_weak = change.key.ceilings().check_boundary(change.sandbox.isolation()).is_err();
            let pause_for = match change.key.blocked {
                Some(_) => Some(StopReason::KeyBlocked),
                None => too_weak.then_some(StopReason::AuthorityRevoked),
            };
            Ok((change.key.revoked, pause_for, change.books.is_overcommitted(&change.sandbox)))
        });
        let reason = Some(StopReason::AuthorityRevoked);
        match (reviewed.await?, owner.sandbox().state) {
            ((Some(revoked), ..), _) if revoked.delete_sandboxes => {
                self.halt(owner, Halt::Delete, reason, None).await
            }
            ((Some(_), ..), State::Running | State::Paused) => {
                self.halt(owner, Halt::Stop, reason, None).await
            }
            ((None, reason @ Some(_), _), State::Running) => {
                self.halt(owner, Halt::Pause, reason, None).await
            }
            // A window can be taken back only from a frozen sandbox; it is funded anew and thawed next.
            ((None, _, true), State::Running) => {
                Ok(self.0.host.report(Request::Freeze { id: owner.id.to_string() }).await.map(drop)?)
            }
            _ => Ok(()),
        }
    }

    /// Renews the window when that is due, and gives the host the bounds as they now stand.
    async fn keep_funded(&self, owner: &Owner, mut report: Report, reviewed: bool) -> Result<(), Refusal> {
        let (frozen, meter) = (report.condition != Condition::Running, owner.sandbox().meter);
        let asked = owner.wants_traffic.swap(false, Ordering::Relaxed);
        if frozen || asked || reviewed || meter.hold.is_none_or(|hold| hold.renew_at <= self.now()) {
            if frozen {
                report = self.withdraw_grant(owner).await?.unwrap_or(report);
            }
            let renewed = self.commit(owner, move |change| {
                change.settle(&report);
                if frozen {
                    change.books.suspend(&mut change.sandbox, change.now);
                    change.books.release_traffic(&mut change.sandbox);
                }
                let longest = change.config().longest_window;
                let renewed = change.books.renew(&mut change.sandbox, longest, change.now);
                if renewed.is_ok() || !frozen {
                    change.fund_traffic(asked || meter.traffic.held > Micros::ZERO);
                }
                Ok(renewed)
            });
            match renewed.await? {
                Err(Shortfall::Exhausted(purse)) if frozen => {
                    let halt = owner.sandbox().halt_when_unfunded();
                    return self.halt(owner, halt, Some(purse.stop_reason()), None).await;
                }
                Err(Shortfall::Blocked) if frozen => return Ok(()),
                // Short of money, it still runs out the window that it has paid for.
                Ok(()) | Err(_) => {}
            }
        }
        let (id, grant) = (owner.id.to_string(), grant(&owner.sandbox()));
        let request = if frozen { Request::Thaw { id, grant } } else { Request::Renew(vec![(id, grant)]) };
        Ok(self.0.host.call(request).await.map(drop)?)
    }

    async fn close_if_idle(&self, owner: &Owner, report: &Report, now: Timestamp) -> bool {
        let sandbox = owner.sandbox();
        let due = |entry: &Entry| entry.activity.lock().idle_at(&sandbox).is_some_and(|at| at <= now);
        if !due(owner) {
            return false;
        }
        owner.activity.lock().sample(&sandbox, report, now);
        let look_inside =
            sandbox.settings.idle_mode == IdleMode::Activity && report.condition == Condition::Running;
        if look_inside && due(owner) && self.has_foreground_work(owner).await {
            owner.activity.lock().touch(now);
        }
        owner.activity.lock().close_if_idle(&sandbox, now)
    }

    /// Whether a command or terminal is running whose client has gone. The guest's word is enough: one that
    /// lies stays awake, as it could by using CPU, and pays for it.
    async fn has_foreground_work(&self, entry: &Entry) -> bool {
        let ask = async {
            let mut guest = self.0.host.connect_guest(entry.id).await.ok()?;
            Frame::message(&guest::Request::Hello).ok()?.send(&mut guest).await.ok()?;
            Frame::receive(&mut guest).await.ok()?.parse().ok()
        };
        matches!(
            tokio::time::timeout(GUEST_PATIENCE, ask).await,
            Ok(Some(guest::Reply::Hello { foreground: 1.., .. }))
        )
    }
}
