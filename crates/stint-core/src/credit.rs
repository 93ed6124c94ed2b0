//! How long prepaid credit will last.

use serde::Serialize;
use utoipa::ToSchema;

use crate::Micros;
use crate::funding::least_to_run;
use crate::policy::Policy;
use crate::price::RateCard;

pub const LOW_BELOW_DAYS: u64 = 5;
/// The longer of the two spans that the pace is taken over.
pub const PACE_DAYS: u32 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CreditState {
    Ok,
    Low,
    Empty,
}

impl CreditState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Low => "low",
            Self::Empty => "empty",
        }
    }
}

/// What an account was charged lately.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Spending {
    pub last_day: Micros,
    /// Over [`PACE_DAYS`].
    pub last_week: Micros,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Runway {
    pub daily_pace: Micros,
    /// Whole days. Absent while nothing is being spent.
    pub days: Option<u64>,
    pub state: CreditState,
}

impl Runway {
    pub const EMPTY: Self = Self { daily_pace: Micros::ZERO, days: Some(0), state: CreditState::Empty };

    /// `balance` is what settled charges leave; holds come and go, and would make the state flicker.
    ///
    /// The pace is the higher of the last day and the week's average, so that a surge shows at once and a
    /// quiet weekend hides nothing. Sandboxes halt just short of zero, so a balance is empty once it cannot
    /// pay for the shortest window of a default sandbox.
    pub fn of(balance: Micros, spending: Spending, rates: &RateCard) -> Self {
        let daily_pace = spending.last_day.max(Micros(spending.last_week.0.div_ceil(PACE_DAYS.into())));
        if balance < least_to_run(rates, &Policy::OPEN) {
            return Self { daily_pace, ..Self::EMPTY };
        }
        let days = balance.0.checked_div(daily_pace.0);
        let low = days.is_some_and(|days| days < LOW_BELOW_DAYS);
        Self { daily_pace, days, state: if low { CreditState::Low } else { CreditState::Ok } }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn runway(balance: u64, last_day: u64, last_week: u64) -> Runway {
        let spending = Spending { last_day: Micros(last_day), last_week: Micros(last_week) };
        Runway::of(Micros(balance), spending, &RateCard::active())
    }

    #[test]
    fn credit_is_low_under_five_days_and_empty_under_one_window() {
        for (runway, days, state) in [
            (runway(5_000, 1_000, 1_000), Some(5), CreditState::Ok),
            (runway(4_999, 1_000, 1_000), Some(4), CreditState::Low),
            (runway(4_999, 0, 7_000), Some(4), CreditState::Low),
            (runway(28, 0, 0), None, CreditState::Ok),
            (runway(27, 0, 0), Some(0), CreditState::Empty),
        ] {
            assert_eq!((runway.days, runway.state), (days, state));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn spending_never_improves_the_state(
            (balance, day, earlier) in (0..10_000_u64, 0..2_000_u64, 0..20_000_u64),
            part in 0..=100_u64,
        ) {
            let charge = balance * part / 100;
            let after = runway(balance - charge, day + charge, day + earlier + charge);
            prop_assert!(after.state >= runway(balance, day, day + earlier).state);
        }
    }
}
