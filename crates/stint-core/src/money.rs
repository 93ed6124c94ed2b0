//! Money: integer microdollars, never floats.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

const PER_DOLLAR: u64 = 1_000_000;

/// An amount that is never negative: subtraction stops at zero. Displays and parses as dollars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Micros(pub u64);

impl Micros {
    pub const ZERO: Self = Self(0);
    /// A billion dollars: the most that any limit may be, and still exact as a JSON number.
    pub const MAX: Self = Self(1_000_000_000 * PER_DOLLAR);

    pub(crate) fn saturating_from(amount: u128) -> Self {
        Self(u64::try_from(amount).unwrap_or(u64::MAX))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an amount: write dollars from 0 to 1000000000 with up to six decimals, such as 2.50")]
pub struct BadAmount(String);

impl FromStr for Micros {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let bare = text.trim().strip_prefix('$').unwrap_or(text.trim());
        let (dollars, decimals) = bare.split_once('.').unwrap_or((bare, ""));
        let digits = format!("{dollars}{decimals:0<6}");
        let plain =
            bare.len() > usize::from(bare.contains('.')) && digits.bytes().all(|b| b.is_ascii_digit());
        let amount = digits.parse().ok().map(Self).filter(|_| plain && decimals.len() <= 6);
        amount.filter(|amount| *amount <= Self::MAX).ok_or_else(|| BadAmount(text.to_owned()))
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = format!("{:06}", self.0 % PER_DOLLAR);
        formatter.pad(&format!("${}.{:0<2}", self.0 / PER_DOLLAR, decimals.trim_end_matches('0')))
    }
}

/// An amount as a person writes it in a file: `2`, `0.25` or `"0.25"`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dollars(pub Micros);

impl Serialize for Dollars {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.to_string().trim_start_matches('$'))
    }
}

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected dollars, such as 2.50")]
        enum Written {
            Text(String),
            Number(f64),
        }
        // A float prints as the shortest digits that read back as it, which are those that were written.
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
        };
        text.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Micros {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Micros {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Micros {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parses_dollars_and_refuses_the_rest() {
        for (text, micros) in [("2", 2_000_000), ("$0.000001", 1), (" .5 ", 500_000), ("0", 0)] {
            assert_eq!(text.parse(), Ok(Micros(micros)));
        }
        for text in ["", ".", "$", "-1", "+1", "1e3", "1,50", "0.0000001", "1.2.3", "1000000001", "NaN"] {
            assert!(text.parse::<Micros>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_shown_reads_back(micros in 0..=Micros::MAX.0) {
            let shown = Micros(micros).to_string();
            prop_assert_eq!(shown.parse(), Ok(Micros(micros)));
            let as_number: f64 = shown[1..].parse().unwrap();
            let read: Dollars = serde_json::from_value(as_number.into()).unwrap();
            prop_assert_eq!(read.0, Micros(micros));
        }
    }
}
