//! When a key needs a person's attention.

use std::time::Duration;

use crate::funding::least_to_run;
use crate::key::Key;
use crate::price::RateCard;
use crate::time::MINUTE;
use crate::{Micros, Timestamp};

/// Longer than the quiet time between a key's `key.burst` events, so that a loop that goes on stays shown.
const BURST_SHOWN_FOR: Duration = MINUTE.saturating_mul(15);
const NEAR_PERCENT: u64 = 80;

/// Most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    Looping,
    AtLimit,
    NearLimit,
    Blocked,
}

impl Warning {
    /// `spent` is over the last 24 hours.
    pub fn of(
        key: &Key,
        (spent, limit): (Micros, Option<Micros>),
        latest_burst: Option<Timestamp>,
        rates: &RateCard,
        now: Timestamp,
    ) -> Option<Self> {
        if key.revoked.is_some() || key.read_only {
            None
        } else if key.blocked.is_some() {
            Some(Self::Blocked)
        } else if latest_burst.is_some_and(|at| now.since(at) < BURST_SHOWN_FOR) {
            Some(Self::Looping)
        } else if limit? - spent < least_to_run(rates, key.ceilings()) {
            Some(Self::AtLimit)
        } else {
            (spent.0.saturating_mul(100) >= limit?.0.saturating_mul(NEAR_PERCENT)).then_some(Self::NearLimit)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Looping => "looping",
            Self::AtLimit => "at_limit",
            Self::NearLimit => "near_limit",
            Self::Blocked => "blocked",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;
    use crate::testing::{T0, key};

    #[test]
    fn a_warning_follows_the_spending_and_the_latest_burst() {
        let (key, rates) = (key(&Policy::OPEN), RateCard::active());
        let warning = |spent, limit: Option<u64>, burst| {
            Warning::of(&key, (Micros(spent), limit.map(Micros)), burst, &rates, T0)
        };
        assert_eq!(warning(1_000_000, None, None), None);
        assert_eq!(warning(799, Some(1_000), None), None);
        assert_eq!(warning(800, Some(1_000), None), Some(Warning::NearLimit));
        // A default sandbox needs 28 microdollars to start, however small a share of the limit is spent.
        assert_eq!(warning(23, Some(50), None), Some(Warning::AtLimit));
        assert_eq!(warning(0, None, Some(T0 - MINUTE * 14)), Some(Warning::Looping));
        assert_eq!(warning(0, None, Some(T0 - MINUTE * 15)), None);
    }
}
