//! Rate cards, and exact prices.
//!
//! A price is computed from a sandbox's lifetime totals and rounded once, so it does not depend on how
//! often it was settled.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Micros;
use crate::settings::Size;
use crate::time::millis;

/// Parts in a microdollar: a common multiple of every rate's divisor, so sums of parts are exact.
const PARTS: u128 = GB * 30 * 24 * HOUR_MS;
const GB: u128 = 1_000_000_000;
const HOUR_MS: u128 = 3_600_000;
const PARTS_PER_CPU_US: u128 = PARTS / (HOUR_MS * 1_000);
const PARTS_PER_MIB_MS: u128 = PARTS / (HOUR_MS * 1_024);

/// A meter that a card leaves at zero is free.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateCard {
    pub name: String,
    /// Per vCPU-hour really used, and no less than the sandbox's floor.
    pub cpu_used: Micros,
    /// Per vCPU-hour reserved, while running.
    pub cpu_reserved: Micros,
    /// Per GiB-hour reserved, while running.
    pub memory: Micros,
    /// Per GB really held for 30 days, while paused or stopped.
    pub disk_stored: Micros,
    /// Per GiB-hour reserved, in any state.
    pub disk_reserved: Micros,
    /// Per GB sent beyond the account's monthly allowance.
    pub traffic_out: Micros,
    pub traffic_allowance_gib: u32,
}

/// A cost in fractions of a microdollar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exact(u128);

impl Exact {
    fn of(rate: Micros, quantity: u128, parts_per_unit: u128) -> Self {
        Self(u128::from(rate.0).saturating_mul(quantity).saturating_mul(parts_per_unit))
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn rounded_up(self) -> Micros {
        Micros::saturating_from(self.0.div_ceil(PARTS))
    }

    pub fn rounded_down(self) -> Micros {
        Micros::saturating_from(self.0 / PARTS)
    }
}

impl RateCard {
    pub fn active() -> Self {
        Self {
            name: "active".to_owned(),
            cpu_used: Micros(25_000),
            memory: Micros(7_500),
            disk_stored: Micros(80_000),
            traffic_out: Micros(20_000),
            traffic_allowance_gib: 100,
            ..Self::default()
        }
    }

    pub fn allocated() -> Self {
        Self {
            name: "allocated".to_owned(),
            cpu_reserved: Micros(50_400),
            memory: Micros(14_400),
            disk_reserved: Micros(180),
            ..Self::default()
        }
    }

    pub fn built_in(name: &str) -> Option<Self> {
        [Self::active(), Self::allocated()].into_iter().find(|card| card.name == name)
    }

    /// Running for `running_ms`, with `cpu_us` of CPU time.
    pub fn compute(&self, size: Size, running_ms: u64, cpu_us: u64) -> Exact {
        let time = u128::from(running_ms);
        let billed_cpu_us = u128::from(cpu_us).max(time * u128::from(size.cpu_floor_millis));
        Exact::of(self.cpu_used, billed_cpu_us, PARTS_PER_CPU_US)
            .plus(Exact::of(self.cpu_reserved, time * u128::from(size.vcpu) * 1_000, PARTS_PER_CPU_US))
            .plus(Exact::of(self.memory, time * u128::from(size.memory_mib), PARTS_PER_MIB_MS))
            .plus(Exact::of(self.disk_reserved, time * u128::from(size.disk_mib), PARTS_PER_MIB_MS))
    }

    /// Running with every vCPU busy: the most that this time can cost.
    pub fn busy(&self, size: Size, time: Duration) -> Exact {
        let running_ms = millis(time);
        self.compute(size, running_ms, running_ms.saturating_mul(u64::from(size.vcpu) * 1_000))
    }

    /// How long `amount` lasts with every vCPU busy.
    pub fn busy_time(&self, size: Size, amount: Micros) -> Duration {
        let per_ms = self.busy(size, Duration::from_millis(1)).0;
        let ms = u128::from(amount.0).saturating_mul(PARTS).checked_div(per_ms).unwrap_or(u128::MAX);
        Duration::from_millis(u64::try_from(ms).unwrap_or(u64::MAX))
    }

    /// Keeping a disk of `disk_mib` for `kept_ms`, which held `byte_ms` over that time.
    pub fn storage(&self, disk_mib: u32, kept_ms: u64, byte_ms: u128) -> Exact {
        let reserved_mib_ms = u128::from(kept_ms) * u128::from(disk_mib);
        Exact::of(self.disk_stored, byte_ms, 1).plus(Exact::of(
            self.disk_reserved,
            reserved_mib_ms,
            PARTS_PER_MIB_MS,
        ))
    }

    /// Keeping a snapshot, a volume or an image that was billed for `byte_ms`.
    pub fn kept(&self, byte_ms: u128) -> Exact {
        Exact::of(self.disk_stored, byte_ms, 1).plus(Exact::of(
            self.disk_reserved,
            byte_ms >> 20,
            PARTS_PER_MIB_MS,
        ))
    }

    /// How many bytes beyond the allowance `amount` pays for.
    pub fn traffic_bytes(&self, amount: Micros) -> u64 {
        let bytes = (u128::from(amount.0) * GB).checked_div(self.traffic_out.0.into());
        bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(u64::MAX)
    }

    /// Sending `bytes` beyond the allowance.
    pub fn traffic(&self, bytes: u64) -> Exact {
        Exact::of(self.traffic_out, bytes.into(), PARTS / GB)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_size, size};
    use crate::time::{DAY, HOUR, MINUTE};

    #[test]
    fn reproduces_the_published_figures() {
        let card = RateCard::active();
        let usual = size(2, 4_096, 4_096);
        let waiting = |time| card.compute(usual, millis(time), 0).rounded_up();
        let stored = |gb: u128, time| card.storage(0, 0, gb * GB * u128::from(millis(time))).rounded_down();
        for (cost, published) in [
            (waiting(HOUR), "$0.03125"),
            (card.busy(usual, HOUR).rounded_up(), "$0.08"),
            (waiting(DAY), "$0.75"),
            (card.busy(usual, MINUTE * 30).rounded_up(), "$0.04"),
            ((0..100).map(|_| card.busy(usual, DAY).rounded_up()).sum(), "$192.00"),
            (card.busy(size(16, 65_536, 4_096), DAY).rounded_up(), "$21.12"),
            (stored(2, DAY), "$0.005333"),
            (stored(7_000 * 2, DAY * 30), "$1120.00"),
            (stored(1_000 * 2, DAY * 30), "$160.00"),
            (card.traffic(500 << 30).rounded_down(), "$10.737418"),
            (RateCard::allocated().compute(size(1, 1_024, 10_240), millis(HOUR), 0).rounded_up(), "$0.0666"),
        ] {
            assert_eq!(cost.to_string(), published);
        }
    }

    #[test]
    fn the_divisors_leave_no_remainder() {
        assert_eq!(PARTS_PER_CPU_US * HOUR_MS * 1_000, PARTS);
        assert_eq!(PARTS_PER_MIB_MS * HOUR_MS * 1_024, PARTS);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn busy_time_is_the_longest_that_an_amount_covers(size in any_size(), amount in 0..1_000_000_000_u64) {
            for card in [RateCard::active(), RateCard::allocated()] {
                let time = card.busy_time(size, Micros(amount));
                prop_assert!(card.busy(size, time).rounded_up().0 <= amount);
                prop_assert!(card.busy(size, time + Duration::from_millis(1)).rounded_up().0 > amount);
            }
        }
    }
}
