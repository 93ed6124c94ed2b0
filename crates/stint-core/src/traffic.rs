//! Traffic: bytes are funded before they are sent, like running time.
//!
//! A sandbox's gateway may send up to a bound. What lies between the last reading and that bound is
//! covered by bytes reserved from the account's monthly allowance and, past those, by held money.

use serde::{Deserialize, Serialize};
use stint_wire::network::{Traffic, TrafficGrant, TrafficLimit};

use crate::funding::{Books, Charge, SHARES};
use crate::meter::{Product, Reading, Tally};
use crate::sandbox::Sandbox;
use crate::time::DAY;
use crate::{Micros, Timestamp};

pub const DEFAULT_DAILY_CAP_MIB: u32 = 500 << 10;
/// What a sandbox may send before it has asked for anything, if that costs nothing.
const FIRST_WINDOW_BYTES: u64 = 64 << 20;
const LONGEST_WINDOW_BYTES: u64 = 1 << 30;

/// An account's outbound traffic in one month.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outbound {
    pub sent_bytes: u64,
    /// The part of `sent_bytes` that the allowance covered.
    pub free_bytes: u64,
    pub cost: Tally,
    /// Set aside from the allowance for running sandboxes. It carries over into the next month.
    pub reserved_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficMeter {
    /// Over all boots.
    pub total: Traffic,
    pub this_boot: Traffic,
    /// The part of what was sent that the allowance did not cover.
    pub billable_bytes: u64,
    pub cost: Tally,
    /// The daily cap's 24 hours, which the first byte opens, and the bytes moved in them.
    pub day_began: Option<Timestamp>,
    pub day_bytes: u64,
    pub reserved_bytes: u64,
    pub held: Micros,
    pub grant: TrafficGrant,
}

impl TrafficMeter {
    pub(crate) fn reboot(&mut self) {
        (self.this_boot, self.grant) = Default::default();
    }

    /// Whether the gateway, at these counters, can move no more.
    pub fn is_at_bound(&self, counters: Traffic) -> bool {
        counters.sent_bytes >= self.grant.until_sent_bytes
            || both_ways(counters) >= self.grant.until_total_bytes
    }
}

pub fn both_ways(traffic: Traffic) -> u64 {
    traffic.sent_bytes.saturating_add(traffic.received_bytes)
}

impl Books {
    fn unreserved_allowance(&self, sandbox: &Sandbox) -> u64 {
        let allowance = u64::from(sandbox.rates.traffic_allowance_gib) << 30;
        allowance.saturating_sub(self.outbound.free_bytes + self.outbound.reserved_bytes)
    }

    /// Charges for the gateway's counters, out of the allowance first and then out of the hold.
    pub fn settle_traffic(&mut self, sandbox: &mut Sandbox, counters: Traffic, now: Timestamp) {
        let (unreserved, coverable) = (self.unreserved_allowance(sandbox), self.chargeable());
        let meter = &mut sandbox.meter.traffic;
        let sent_bytes = counters.sent_bytes.saturating_sub(meter.this_boot.sent_bytes);
        let received_bytes = counters.received_bytes.saturating_sub(meter.this_boot.received_bytes);
        for total in [&mut meter.total, &mut meter.this_boot] {
            total.sent_bytes += sent_bytes;
            total.received_bytes += received_bytes;
        }
        if sent_bytes + received_bytes > 0 {
            meter.day_began.get_or_insert(now);
            meter.day_bytes += sent_bytes + received_bytes;
        }

        let is_priced = sandbox.rates.traffic_out > Micros::ZERO;
        let free = if is_priced { sent_bytes.min(meter.reserved_bytes + unreserved) } else { sent_bytes };
        let from_reserve = free.min(meter.reserved_bytes);
        meter.reserved_bytes -= from_reserve;
        meter.billable_bytes += sent_bytes - free;
        let due = sandbox.due(Product::Traffic);
        let charged = due.min(sandbox.meter.traffic.held).min(coverable);
        let amount = Tally { charged, written_off: due - charged };

        // Books for a preview know of no reservation.
        self.outbound.reserved_bytes = self.outbound.reserved_bytes.saturating_sub(from_reserve);
        self.outbound.sent_bytes += sent_bytes;
        self.outbound.free_bytes += free;
        self.outbound.cost.add(amount);
        self.hold_for_traffic(sandbox, sandbox.meter.traffic.held - charged);
        self.record(
            &mut sandbox.meter.traffic.cost,
            Charge { product: Product::Traffic, amount, used: Reading::default() },
        );
    }

    /// Moves a running sandbox's bounds on from the last reading. Money is held only if the gateway has
    /// `asked`, so a sandbox that sends nothing keeps none from its running time.
    pub fn fund_traffic(&mut self, sandbox: &mut Sandbox, daily_cap_bytes: u64, asked: bool, now: Timestamp) {
        let longest = if asked { LONGEST_WINDOW_BYTES } else { FIRST_WINDOW_BYTES };
        let window = if sandbox.rates.traffic_out == Micros::ZERO {
            daily_cap_bytes
        } else {
            self.reserve_allowance(sandbox, longest);
            if asked {
                self.top_up_hold(sandbox, longest);
            }
            sandbox.meter.traffic.reserved_bytes + sandbox.rates.traffic_bytes(sandbox.meter.traffic.held)
        };

        let meter = &mut sandbox.meter.traffic;
        if meter.day_began.is_some_and(|began| began + DAY <= now) {
            (meter.day_began, meter.day_bytes) = (None, 0);
        }
        let left_today = daily_cap_bytes.saturating_sub(meter.day_bytes);
        // The host may still be acting on the old bound, so it never moves back.
        let until_sent_bytes = meter.grant.until_sent_bytes.max(meter.this_boot.sent_bytes + window);
        // Only a limit that is all but spent has nothing free. Waiting for holds to end could take minutes.
        let unfunded = asked && until_sent_bytes <= meter.this_boot.sent_bytes;
        let last = if left_today == 0 {
            Some(TrafficLimit::DailyCap)
        } else {
            unfunded.then_some(TrafficLimit::SpendingLimit)
        };
        meter.grant = TrafficGrant {
            until_sent_bytes,
            until_total_bytes: both_ways(meter.this_boot) + left_today,
            last,
        };
    }

    /// Gives back what covered the bound, once the host has withdrawn that and its counters are settled.
    pub fn release_traffic(&mut self, sandbox: &mut Sandbox) {
        self.hold_for_traffic(sandbox, Micros::ZERO);
        let meter = &mut sandbox.meter.traffic;
        self.outbound.reserved_bytes -= std::mem::take(&mut meter.reserved_bytes);
        meter.grant.until_sent_bytes = meter.this_boot.sent_bytes;
    }

    fn reserve_allowance(&mut self, sandbox: &mut Sandbox, longest: u64) {
        let unreserved = self.unreserved_allowance(sandbox);
        let holders = self.purses.iter().map(|purse| u64::from(purse.holders)).max().unwrap_or(0);
        // The last of the allowance goes in one piece, rather than in ever smaller ones.
        let share = (unreserved / (SHARES + holders)).max(unreserved.min(1 << 20));
        let more = share.min(longest.saturating_sub(sandbox.meter.traffic.reserved_bytes));
        sandbox.meter.traffic.reserved_bytes += more;
        self.outbound.reserved_bytes += more;
    }

    fn top_up_hold(&mut self, sandbox: &mut Sandbox, longest: u64) {
        let TrafficMeter { reserved_bytes, held, .. } = sandbox.meter.traffic;
        if reserved_bytes > 0 && self.unreserved_allowance(sandbox) > 0 {
            return;
        }
        let wanted = sandbox.rates.traffic(longest.saturating_sub(reserved_bytes)).rounded_up();
        let share = self.least(sandbox, |purse| {
            let available = purse.free() + held;
            Micros(available.0.div_ceil(SHARES + u64::from(purse.holders)))
        });
        self.hold_for_traffic(sandbox, held.max(wanted.min(share)));
    }

    fn hold_for_traffic(&mut self, sandbox: &mut Sandbox, amount: Micros) {
        let before = std::mem::replace(&mut sandbox.meter.traffic.held, amount);
        self.purses.iter_mut().for_each(|purse| purse.held = purse.held - before + amount);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::Policy;
    use crate::settings::Patch;
    use crate::testing::{T0, books, running};

    const NO_CAP: u64 = 1 << 50;

    fn sandbox(allowance_gib: u32) -> Sandbox {
        let mut sandbox = running(Patch::default(), &Policy::OPEN);
        sandbox.rates.traffic_allowance_gib = allowance_gib;
        sandbox
    }

    /// Sends all that the grant allows, and says whether that was anything.
    fn send(books: &mut Books, sandbox: &mut Sandbox, cap: u64, now: Timestamp) -> bool {
        books.fund_traffic(sandbox, cap, true, now);
        let TrafficMeter { grant, this_boot, .. } = sandbox.meter.traffic;
        let sent_bytes = grant.until_sent_bytes.min(grant.until_total_bytes);
        books.settle_traffic(sandbox, Traffic { sent_bytes, received_bytes: 0 }, now);
        sent_bytes > this_boot.sent_bytes
    }

    #[test]
    fn a_quiet_sandbox_holds_no_money() {
        for (allowance_gib, bound) in [(100, FIRST_WINDOW_BYTES), (0, 0)] {
            let (mut books, mut sandbox) = (books(Some(1_000_000)), sandbox(allowance_gib));
            books.fund_traffic(&mut sandbox, NO_CAP, false, T0);
            assert_eq!(
                (sandbox.meter.held(), sandbox.meter.traffic.grant.until_sent_bytes),
                (Micros::ZERO, bound)
            );
        }
    }

    #[test]
    fn only_what_passes_the_allowance_is_charged() {
        let (mut books, mut sandbox) = (books(None), sandbox(100));
        while send(&mut books, &mut sandbox, 600 << 30, T0) {}
        assert_eq!((books.outbound.free_bytes, books.outbound.sent_bytes), (100 << 30, 600 << 30));
        assert_eq!(sandbox.meter.charged().to_string(), "$10.737419");
    }

    #[test]
    fn the_daily_cap_closes_for_a_day() {
        let (mut books, mut sandbox) = (books(None), sandbox(100));
        while send(&mut books, &mut sandbox, 5_000, T0) {}
        assert_eq!(sandbox.meter.traffic.grant.last, Some(TrafficLimit::DailyCap));
        assert!(send(&mut books, &mut sandbox, 5_000, T0 + DAY));
        assert_eq!(sandbox.meter.traffic.total.sent_bytes, 10_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

        #[test]
        fn senders_share_an_allowance_and_a_limit_and_pass_neither(limit in 0..100_000_u64, count in 1..6_usize, gib in 0..3_u32) {
            let (mut books, mut sandboxes) = (books(Some(limit)), vec![sandbox(gib); count]);
            sandboxes.iter_mut().for_each(|sandbox| books.fund_traffic(sandbox, NO_CAP, true, T0));
            while sandboxes.iter_mut().fold(false, |any, sandbox| send(&mut books, sandbox, NO_CAP, T0) | any) {
                prop_assert!(!books.purses[0].is_overcommitted());
            }
            prop_assert_eq!(books.outbound.cost, Tally { charged: Micros(limit), written_off: Micros::ZERO });
            prop_assert_eq!(books.outbound.free_bytes, u64::from(gib) << 30);
            prop_assert!(sandboxes.iter().all(|sandbox| sandbox.meter.traffic.grant.last == Some(TrafficLimit::SpendingLimit)));
        }
    }
}
