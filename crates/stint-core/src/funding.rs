//! Funded windows: running time is paid for before it is used.
//!
//! A *purse* is anything with a limit: an account's credit, a key's day, a budget, a sandbox's own cap.
//! Before a sandbox runs, the worst case of its next window is held in every purse that it draws on.
//! Settling turns part of a hold into a charge, so `spent + held` grows only here, under the limits.

use std::time::Duration;

use crate::meter::{Hold, Product, Reading, Tally};
use crate::policy::Policy;
use crate::price::RateCard;
use crate::sandbox::{Sandbox, StopReason};
use crate::settings::SizeRequest;
use crate::time::millis;
use crate::traffic::Outbound;
use crate::{Code, Micros, Refusal, Timestamp};

pub const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
pub const DEFAULT_LONGEST_WINDOW: Duration = Duration::from_secs(300);
/// Held beyond a window's end: the time to freeze, and one period of the CPU quota.
pub const FREEZE_MARGIN: Duration = Duration::from_millis(250);
/// How soon a sandbox that only others' holds block tries again.
pub const BLOCKED_RETRY: Duration = Duration::from_millis(200);
/// A hold takes at most one part in this many, plus one per other holder, of what is free.
pub(crate) const SHARES: u64 = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PurseKind {
    Credit,
    Daily,
    /// With its label, as `name=value`.
    Budget(String),
    Cap,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Purse {
    pub id: String,
    pub kind: PurseKind,
    pub limit: Option<Micros>,
    pub spent: Micros,
    /// The part of `spent` that is too old to count against a rolling limit.
    pub aged: Micros,
    pub held: Micros,
    pub holders: u32,
    /// One shortest hold per holder, which a newcomer must leave free so that renewals come first.
    pub renewal_reserve: Micros,
}

impl Purse {
    pub fn counted(&self) -> Micros {
        self.spent - self.aged
    }

    /// What settled charges leave.
    pub fn remaining(&self) -> Micros {
        self.limit.map_or(Micros(u64::MAX), |limit| limit - self.counted())
    }

    /// What charges and holds leave.
    pub fn free(&self) -> Micros {
        self.remaining() - self.held
    }

    /// Whether a limit was lowered beneath the holds already granted.
    pub fn is_overcommitted(&self) -> bool {
        self.held > self.remaining()
    }

    /// Whether a key can neither lower its limit nor choose to come under it.
    pub fn is_beyond_keys(&self) -> bool {
        matches!(self.kind, PurseKind::Credit | PurseKind::Daily)
    }

    pub fn stop_reason(&self) -> StopReason {
        match self.kind {
            PurseKind::Credit => StopReason::InsufficientFunds,
            PurseKind::Daily => StopReason::SpendingLimit,
            PurseKind::Budget(_) => StopReason::Budget,
            PurseKind::Cap => StopReason::LifetimeCap,
        }
    }

    /// The 402 for a request that this purse cannot pay for.
    pub fn refusal(&self) -> Refusal {
        self.refusal_to("run on")
    }

    pub(crate) fn refusal_to(&self, purpose: &str) -> Refusal {
        let limit = self.limit.unwrap_or_default();
        let (code, subject, hint) = match &self.kind {
            PurseKind::Credit => (
                Code::InsufficientFunds,
                "The account's credit".to_owned(),
                "A person can add more with `stint credit add`.",
            ),
            PurseKind::Daily => (
                Code::SpendingLimitReached,
                format!("This key's limit of {limit} in 24 hours"),
                "Wait for older charges to age out, or ask a person to raise the limit.",
            ),
            PurseKind::Budget(label) => (
                Code::BudgetReached,
                format!("The budget of {limit} for {label}"),
                "Finish the task with what you have; only a person can raise a budget.",
            ),
            PurseKind::Cap => (
                Code::BudgetExceeded,
                format!("The sandbox's maxTotalCostMicros of {limit}"),
                "Raise maxTotalCostMicros with an update, if the key's policy allows it.",
            ),
        };
        Refusal::new(code, format!("{subject} has {} left, too little to {purpose}.", self.remaining()))
            .hint(hint)
            .detail("limitMicros", limit.0)
            .detail("spentMicros", self.counted().0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shortfall {
    /// Settled charges leave this purse less than the shortest window.
    Exhausted(Purse),
    /// Only others' holds are in the way, and they will be settled or released.
    Blocked,
}

impl From<Shortfall> for Refusal {
    fn from(shortfall: Shortfall) -> Self {
        match shortfall {
            Shortfall::Exhausted(purse) => purse.refusal(),
            Shortfall::Blocked => Refusal::new(Code::Busy, "Running sandboxes hold what is left of a limit.")
                .hint("Try again shortly, or stop one of them."),
        }
    }
}

/// One line of the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Charge {
    pub product: Product,
    pub amount: Tally,
    pub used: Reading,
}

/// The least that a sandbox can run on.
pub fn shortest_hold(sandbox: &Sandbox) -> Micros {
    hold_for(sandbox, SHORTEST_WINDOW)
}

/// The least that a sandbox of the default size can run on.
pub fn least_to_run(rates: &RateCard, policy: &Policy) -> Micros {
    let usual = SizeRequest::default().resolve(policy);
    let least = usual.map(|size| rates.busy(size, SHORTEST_WINDOW + FREEZE_MARGIN).rounded_up());
    least.unwrap_or_default().max(Micros(1))
}

fn hold_for(sandbox: &Sandbox, window: Duration) -> Micros {
    sandbox.rates.busy(sandbox.size, window + FREEZE_MARGIN).rounded_up()
}

fn cap(sandbox: &Sandbox) -> Purse {
    Purse {
        id: sandbox.id.to_string(),
        kind: PurseKind::Cap,
        limit: sandbox.settings.max_total_cost,
        spent: sandbox.meter.charged(),
        aged: Micros::ZERO,
        held: sandbox.meter.held(),
        holders: 0,
        renewal_reserve: Micros::ZERO,
    }
}

/// The shared purses that one sandbox draws on, and the charges made to them, within one transaction.
#[derive(Debug, Clone, Default)]
pub struct Books {
    pub purses: Vec<Purse>,
    pub outbound: Outbound,
    pub charges: Vec<Charge>,
}

impl Books {
    /// Books that only show what a settlement would add: no limit but the sandbox's own is in them, and no
    /// allowance but what it has reserved.
    pub fn for_preview() -> Self {
        Self { outbound: Outbound { free_bytes: u64::MAX / 2, ..Outbound::default() }, ..Self::default() }
    }

    fn with_cap(&self, sandbox: &Sandbox) -> impl Iterator<Item = Purse> {
        std::iter::once(cap(sandbox)).chain(self.purses.iter().cloned())
    }

    pub(crate) fn least(&self, sandbox: &Sandbox, measure: impl Fn(&Purse) -> Micros) -> Micros {
        self.with_cap(sandbox).map(|purse| measure(&purse)).min().unwrap_or_default()
    }

    pub fn is_overcommitted(&self, sandbox: &Sandbox) -> bool {
        self.with_cap(sandbox).any(|purse| purse.is_overcommitted())
    }

    /// Refuses if a purse that is not among the `known` has been taken past its limit by joining it.
    pub fn check_joined_since(&self, known: &Self) -> Result<(), Refusal> {
        let mut joined = self.purses.iter().filter(|purse| known.purses.iter().all(|old| old.id != purse.id));
        joined
            .find(|purse| purse.limit.is_some_and(|limit| purse.spent > limit))
            .map_or(Ok(()), |purse| Err(purse.refusal()))
    }

    /// Refuses if settled charges leave any purse less than the shortest window.
    pub fn check_solvent(&self, sandbox: &Sandbox) -> Result<(), Shortfall> {
        let shortest = shortest_hold(sandbox);
        self.with_cap(sandbox)
            .find(|purse| purse.remaining() < shortest)
            .map(Shortfall::Exhausted)
            .map_or(Ok(()), Err)
    }

    /// Refuses if settled charges leave too little to start `count` like this new sandbox, were nothing else
    /// running.
    pub fn check_room_for(
        &self,
        count: usize,
        sandbox: &Sandbox,
        (longest, traffic_cap_bytes): (Duration, u64),
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let mut books = self.clone();
        for purse in &mut books.purses {
            (purse.held, purse.holders, purse.renewal_reserve) = (Micros::ZERO, 0, Micros::ZERO);
        }
        for _ in 0..count {
            let mut copy = sandbox.clone();
            if books.open(&mut copy, longest, now).is_err() {
                let tightest = books.purses.iter().min_by_key(|purse| purse.remaining());
                let purpose = format!("start {count} sandboxes at once");
                return tightest.map_or(Ok(()), |purse| Err(purse.refusal_to(&purpose)));
            }
            books.fund_traffic(&mut copy, traffic_cap_bytes, false, now);
        }
        Ok(())
    }

    /// The most that a hold can turn into: what the limits that a key cannot touch still leave.
    pub(crate) fn chargeable(&self) -> Micros {
        let forgiving = self.purses.iter().filter(|purse| purse.is_beyond_keys());
        forgiving.map(Purse::remaining).min().unwrap_or(Micros(u64::MAX))
    }

    /// Charges for a reading out of the hold. Whatever the hold does not cover is written off, as is
    /// what a daily limit or credit lowered since does not. A cap or a budget forgives nothing: a key can
    /// lower those, and would shed its use before it reached the limits that a person set.
    pub fn settle(&mut self, sandbox: &mut Sandbox, reading: Reading, now: Timestamp) {
        let used = sandbox.meter.read(reading, now);
        let due = sandbox.due(Product::Compute);
        let charged = due.min(sandbox.meter.held_for_running()).min(self.chargeable());
        if let Some(hold) = &mut sandbox.meter.hold {
            hold.amount -= charged;
        }
        self.purses.iter_mut().for_each(|purse| purse.held -= charged);
        let amount = Tally { charged, written_off: due - charged };
        self.record(&mut sandbox.meter.compute, Charge { product: Product::Compute, amount, used });
    }

    /// Charges for the disk kept so far. What the limits cannot cover is written off; what only
    /// holds are in the way of stays due.
    pub fn settle_storage(&mut self, sandbox: &mut Sandbox, now: Timestamp) {
        sandbox.meter.count_storage(now);
        let due = sandbox.due(Product::Storage);
        let charged = due.min(self.least(sandbox, Purse::free));
        let coverable = if sandbox.is_gone() { charged } else { self.least(sandbox, Purse::remaining) };
        let amount = Tally { charged, written_off: due - coverable };
        self.record(
            &mut sandbox.meter.storage,
            Charge { product: Product::Storage, amount, used: Reading::default() },
        );
    }

    pub(crate) fn record(&mut self, tally: &mut Tally, charge: Charge) {
        tally.add(charge.amount);
        self.purses.iter_mut().for_each(|purse| purse.spent += charge.amount.charged);
        if charge.amount != Tally::default() || charge.used != Reading::default() {
            self.charges.push(charge);
        }
    }

    /// Funds the first window of a run. It must leave every running sandbox enough to renew.
    pub fn open(
        &mut self,
        sandbox: &mut Sandbox,
        longest: Duration,
        now: Timestamp,
    ) -> Result<(), Shortfall> {
        self.settle_storage(sandbox, now);
        self.check_solvent(sandbox)?;
        let shortest = shortest_hold(sandbox);
        if self.purses.iter().any(|purse| purse.free() - purse.renewal_reserve < shortest) {
            return Err(Shortfall::Blocked);
        }
        for purse in &mut self.purses {
            purse.holders += 1;
            purse.renewal_reserve += shortest;
        }
        sandbox.meter.kept_through = None;
        sandbox.meter.read_at = now;
        sandbox.meter.hold = Some(Self::empty_hold(sandbox, now));
        self.renew(sandbox, longest, now)
    }

    /// Moves the window's end on from the last reading, as far as a fair share pays for. It never moves
    /// back, because the host may still be acting on the old end; so on a shortfall that one stands.
    pub fn renew(
        &mut self,
        sandbox: &mut Sandbox,
        longest: Duration,
        now: Timestamp,
    ) -> Result<(), Shortfall> {
        let Some(old) = sandbox.meter.hold else { return Err(Shortfall::Blocked) };
        let position = sandbox.meter.this_boot.running_ms;
        let old_window = Duration::from_millis(old.until_running_ms.saturating_sub(position));
        let available = |purse: &Purse| purse.remaining() - (purse.held - old.amount);
        let shortest = shortest_hold(sandbox);
        if self.least(sandbox, available) < shortest {
            let retry = if old_window.is_zero() { BLOCKED_RETRY } else { old_window.min(BLOCKED_RETRY) };
            sandbox.meter.hold = Some(Hold { expires_at: now + old_window, renew_at: now + retry, ..old });
            return self.check_solvent(sandbox).and(Err(Shortfall::Blocked));
        }
        let share = self.least(sandbox, |purse| match purse.kind {
            // Its only other claimant is the sandbox's own traffic.
            PurseKind::Cap => Micros(available(purse).0 / 2),
            _ => Micros(available(purse).0 / (SHARES + u64::from(purse.holders.saturating_sub(1)))),
        });
        let affordable = sandbox.rates.busy_time(sandbox.size, share).saturating_sub(FREEZE_MARGIN);
        let window = affordable.min(longest).max(SHORTEST_WINDOW).max(old_window);
        let amount = hold_for(sandbox, window).min(self.least(sandbox, available).max(old.amount));
        let until_running_ms = position + millis(window);
        self.replace_hold(
            sandbox,
            Hold { amount, until_running_ms, expires_at: now + window, renew_at: now + window / 2 },
        );
        Ok(())
    }

    /// Gives back the hold of a sandbox that is frozen and settled, which keeps its place as a holder.
    pub fn suspend(&mut self, sandbox: &mut Sandbox, now: Timestamp) {
        if sandbox.meter.hold.is_some() {
            self.replace_hold(sandbox, Self::empty_hold(sandbox, now));
        }
    }

    /// Ends a run that is halted and settled, and starts counting the disk if that is kept.
    pub fn close(&mut self, sandbox: &mut Sandbox, stored_bytes: u64, now: Timestamp) {
        self.release_traffic(sandbox);
        if let Some(hold) = sandbox.meter.hold.take() {
            for purse in &mut self.purses {
                purse.held -= hold.amount;
                purse.holders = purse.holders.saturating_sub(1);
                purse.renewal_reserve -= shortest_hold(sandbox);
            }
        }
        self.settle_storage(sandbox, now);
        sandbox.meter.stored_bytes = if sandbox.has_disk { stored_bytes } else { 0 };
        sandbox.meter.kept_through = sandbox.has_disk.then_some(now);
    }

    fn empty_hold(sandbox: &Sandbox, now: Timestamp) -> Hold {
        let until_running_ms = sandbox.meter.this_boot.running_ms;
        Hold { amount: Micros::ZERO, until_running_ms, expires_at: now, renew_at: now }
    }

    fn replace_hold(&mut self, sandbox: &mut Sandbox, hold: Hold) {
        for purse in &mut self.purses {
            purse.held = purse.held - sandbox.meter.held_for_running() + hold.amount;
        }
        sandbox.meter.hold = Some(hold);
    }
}

#[cfg(test)]
mod tests;
