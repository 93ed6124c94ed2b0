//! Instants, as the rules and the store see them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Unix milliseconds. Displays and parses as ISO 8601.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Its month in UTC, as `YYYY-MM`.
    pub fn month(self) -> String {
        self.to_string()[..7].to_owned()
    }

    /// Zero if `earlier` is later, as after the clock was set back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

pub fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(millis(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A guest chooses its files' times, so any number may arrive. These are the years 1 to 9998.
        let clamped = self.0.clamp(-62_135_596_800_000, 253_370_764_799_999);
        write!(formatter, "{:.3}", jiff::Timestamp::from_millisecond(clamped).unwrap_or_default())
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    /// A bare date is its midnight in UTC.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let instant = text.parse().or_else(|error| format!("{text}T00:00:00Z").parse().map_err(|_| error));
        instant.map(|instant: jiff::Timestamp| Self(instant.as_millisecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_iso_8601() {
        assert_eq!(Timestamp(1_700_000_000_050).to_string(), "2023-11-14T22:13:20.050Z");
        assert_eq!("2023-11-14T23:13:20.05+01:00".parse::<Timestamp>().unwrap().0, 1_700_000_000_050);
        assert_eq!("1970-01-02".parse::<Timestamp>().unwrap(), Timestamp(0) + DAY);
        assert_eq!(Timestamp(i64::MAX).to_string(), "9998-12-31T23:59:59.999Z");
        assert!("yesterday".parse::<Timestamp>().is_err());
    }
}
