//! The worst that one key can cost in a day, by each way in which an agent wastes money.
//!
//! Each case takes the key at its most wasteful: the largest sandbox that it may have, billed as busy.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Micros;
use crate::key::Key;
use crate::policy::Policy;
use crate::price::RateCard;
use crate::settings::{CpuMode, DISK_MIB, MEMORY_MIB, Size, VCPU};
use crate::time::{DAY, millis, seconds};
use crate::traffic::DEFAULT_DAILY_CAP_MIB;

/// The settings of a server that bear on cost. It records them, for commands that run without it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub rates: RateCard,
    pub max_running: u32,
    pub max_kept: u32,
    pub daily_traffic_mib: u32,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            rates: RateCard::active(),
            max_running: 100,
            max_kept: 1_000,
            daily_traffic_mib: DEFAULT_DAILY_CAP_MIB,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runaway {
    pub name: &'static str,
    /// The case that is priced.
    pub case: String,
    pub worst: Micros,
    /// The limit that holds it to that; absent if it simply goes on all day.
    pub stopped_by: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exposure {
    pub runaways: [Runaway; 5],
    /// The limit that binds all of them together.
    pub overall: Option<(Micros, &'static str)>,
}

type Bound = (Option<Micros>, &'static str);

/// The lowest bound, or the first of several that are equal.
fn tightest(bounds: impl IntoIterator<Item = Bound>) -> Option<(Micros, &'static str)> {
    bounds.into_iter().filter_map(|(amount, name)| Some((amount?, name))).min_by_key(|(amount, _)| *amount)
}

fn largest(policy: &Policy) -> Size {
    let vcpu = policy.max_vcpu.unwrap_or(*VCPU.end());
    Size {
        vcpu,
        memory_mib: policy.max_memory_mib.unwrap_or(*MEMORY_MIB.end()) & !1,
        disk_mib: policy
            .max_disk_mib
            .unwrap_or(*DISK_MIB.end())
            .min(policy.max_stored_mib.unwrap_or(u32::MAX)),
        cpu: CpuMode::Reserved,
        cpu_floor_millis: vcpu * 1_000,
    }
}

impl Exposure {
    /// `credit` is the account's balance, if it is prepaid. Budgets are left out, because a key chooses its
    /// labels and can start on a new value.
    pub fn of_key(key: &Key, terms: &Terms, daily_limit: Option<Micros>, credit: Option<Micros>) -> Self {
        match key.revoked {
            Some(_) => Self::of(key.ceilings(), terms, Some((Micros::ZERO, "its revocation"))),
            None => Self::of_draft(key.ceilings(), key.read_only, terms, daily_limit, credit),
        }
    }

    /// Of a key that need not exist yet.
    pub fn of_draft(
        policy: &Policy,
        read_only: bool,
        terms: &Terms,
        daily_limit: Option<Micros>,
        credit: Option<Micros>,
    ) -> Self {
        let overall = tightest([
            (read_only.then_some(Micros::ZERO), "being read-only"),
            (daily_limit, "the daily limit"),
            (credit, "the account's credit"),
        ]);
        Self::of(policy, terms, overall)
    }

    fn of(policy: &Policy, terms: &Terms, overall: Option<(Micros, &'static str)>) -> Self {
        let runaway = |name, case, unchecked: Micros, bounds: &[Bound]| {
            let all = bounds.iter().copied().chain(overall.map(|(amount, name)| (Some(amount), name)));
            let bound = tightest(all).filter(|(amount, _)| *amount <= unchecked);
            let (worst, stopped_by) = bound.map_or((unchecked, None), |(amount, name)| (amount, Some(name)));
            Runaway { name, case, worst, stopped_by }
        };
        let (rates, size) = (&terms.rates, largest(policy));
        let busy = |time: Duration| rates.busy(size, time).rounded_up();
        let busy_for = |limit: Option<u32>| limit.map(|limit| busy(seconds(limit)));
        let all_day = |count: u32| rates.busy(size, DAY * count).rounded_up();
        let stored = |mib: u64| {
            let byte_ms = (u128::from(mib) << 20) * u128::from(millis(DAY));
            rates.storage(size.disk_mib, millis(DAY * terms.max_kept), byte_ms).rounded_up()
        };
        let idle = (busy_for(policy.max_idle_seconds), "max_idle_seconds");
        let time = (busy_for(policy.max_timeout_seconds), "max_timeout_seconds");
        let cost = (policy.max_cost_usd.map(|cap| cap.0), "max_cost_usd");
        let shape = format!("{} vCPU, {} MiB", size.vcpu, size.memory_mib);
        let at_once = policy.max_sandboxes.unwrap_or(u32::MAX).min(terms.max_running);
        // A paused sandbox or a snapshot keeps its memory too.
        let full_disks = u64::from(terms.max_kept) * u64::from(size.disk_mib + size.memory_mib);
        let kept_mib = policy.max_stored_mib.map_or(full_disks, |mib| full_disks.min(mib.into()));
        let sent = |mib: u32| rates.traffic(u64::from(mib) << 20).rounded_up();
        let is_closed = policy.network_ceiling().is_some_and(|rules| !rules.internet);
        let runaways = [
            runaway("A forgotten sandbox", format!("one of {shape}"), busy(DAY), &[idle, time, cost]),
            runaway(
                "A loop on create",
                format!("{at_once} at once of {shape}"),
                all_day(at_once),
                &[
                    (policy.max_sandboxes.map(all_day), "max_sandboxes"),
                    (Some(all_day(terms.max_running)), "the account's max-running"),
                ],
            ),
            runaway("A process that never ends", format!("one of {shape}"), busy(DAY), &[time, cost]),
            runaway(
                "Storage piling up",
                format!("{kept_mib} MiB on up to {} disks", terms.max_kept),
                stored(kept_mib),
                &[
                    (Some(stored(full_disks)), "the account's max-kept"),
                    (policy.max_stored_mib.map(|mib| stored(mib.into())), "max_stored_mib"),
                ],
            ),
            runaway(
                "Traffic out",
                format!(
                    "{} MiB from one sandbox{}",
                    policy.daily_traffic_mib(terms.daily_traffic_mib),
                    if is_closed { ", through previews only" } else { "" }
                ),
                sent(terms.daily_traffic_mib),
                &[
                    (policy.max_traffic_mib_per_day.map(sent), "max_traffic_mib_per_day"),
                    (Some(sent(terms.daily_traffic_mib)), "the sandbox's daily traffic cap"),
                ],
            ),
        ];
        Self { runaways, overall }
    }
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;
    use crate::money::Dollars;

    fn rows(policy: &Policy, daily_limit: Option<Micros>) -> [String; 5] {
        let exposure =
            Exposure::of(policy, &Terms::default(), daily_limit.map(|limit| (limit, "the daily limit")));
        exposure.runaways.map(|row| format!("{} {}", row.worst, row.stopped_by.unwrap_or("-")))
    }

    #[test]
    fn a_key_without_limits_costs_the_published_figures() {
        let expected = [
            "$21.12 -",
            "$2112.00 the account's max-running",
            "$21.12 -",
            "$1328.576551 the account's max-kept",
            "$10.737419 the sandbox's daily traffic cap",
        ];
        assert_eq!(rows(&Policy::OPEN, None), expected);
    }

    #[test]
    fn each_runaway_names_its_tightest_limit() {
        let policy = Policy {
            max_vcpu: Some(2),
            max_memory_mib: Some(4_096),
            max_idle_seconds: Some(900),
            max_timeout_seconds: Some(3_600),
            max_sandboxes: Some(2),
            max_stored_mib: Some(10_240),
            ..Policy::default()
        };
        let expected = [
            "$0.02 max_idle_seconds",
            "$3.84 max_sandboxes",
            "$0.08 max_timeout_seconds",
            "$0.028634 max_stored_mib",
            "$5.00 the daily limit",
        ];
        assert_eq!(rows(&policy, Some(Micros(5_000_000))), expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_limit_raises_a_figure_and_none_passes_the_daily_limit(
            (max_idle_seconds, max_timeout_seconds) in (of(1..=86_400_u32), of(1..1_000_000_u32)),
            (max_sandboxes, max_vcpu, max_stored_mib) in (of(1..500_u32), of(VCPU), of(64..u32::MAX)),
            (cap, daily) in (of(0..50_000_000_u64), of(0..5_000_000_000_u64)),
        ) {
            let policy = Policy {
                max_idle_seconds, max_timeout_seconds, max_sandboxes, max_vcpu, max_stored_mib,
                max_cost_usd: cap.map(|cap| Dollars(Micros(cap))),
                ..Policy::default()
            };
            for rates in [RateCard::active(), RateCard::allocated()] {
                let terms = Terms { rates, ..Terms::default() };
                let open = Exposure::of(&Policy::OPEN, &terms, None).runaways;
                let bound = Exposure::of(&policy, &terms, daily.map(|limit| (Micros(limit), ""))).runaways;
                for (open, bound) in open.iter().zip(bound) {
                    prop_assert!(bound.worst.0 <= open.worst.0.min(daily.unwrap_or(u64::MAX)));
                }
            }
        }
    }
}
