//! What a sandbox used over time, in buckets that add up to coarser ones.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meter::Reading;
use crate::price::RateCard;
use crate::settings::Size;
use crate::time::{DAY, HOUR, MINUTE, millis};
use crate::{Micros, Timestamp};

/// A size of bucket that is stored, and for how long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tier {
    pub step: Duration,
    pub kept: Duration,
}

pub const FINE: Tier = Tier { step: Duration::from_secs(10), kept: HOUR };
const DAILY: Tier = Tier { step: Duration::from_secs(30), kept: DAY };
const MONTHLY: Tier = Tier { step: HOUR, kept: DAY.saturating_mul(30) };
pub const TIERS: [Tier; 3] = [FINE, DAILY, MONTHLY];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Range {
    #[serde(rename = "15m")]
    QuarterHour,
    #[default]
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "6h")]
    SixHours,
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
    #[serde(rename = "30d")]
    Month,
}

impl Range {
    /// How far back it goes, the size of its buckets, and the tier that they are made from.
    pub fn shape(self) -> (Duration, Duration, Tier) {
        match self {
            Self::QuarterHour => (MINUTE * 15, FINE.step, FINE),
            Self::Hour => (HOUR, FINE.step * 2, FINE),
            Self::SixHours => (HOUR * 6, MINUTE * 2, DAILY),
            Self::Day => (DAY, MINUTE * 8, DAILY),
            Self::Week => (DAY * 7, HOUR, MONTHLY),
            Self::Month => (DAY * 30, HOUR, MONTHLY),
        }
    }
}

/// The start of the bucket that holds an instant.
pub fn bucket(at: Timestamp, step: Duration) -> Timestamp {
    let step = i64::try_from(millis(step)).unwrap_or(i64::MAX);
    Timestamp(at.0 - at.0.checked_rem_euclid(step).unwrap_or(0))
}

/// Some samples of one sandbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub samples: u64,
    pub used: Reading,
    /// The busiest sample, in thousandths of a core.
    pub peak_millicores: u64,
    pub memory_sum_bytes: u64,
    pub peak_memory_bytes: u64,
}

impl Load {
    /// One sample: what was `used` since the one before, and the memory now.
    pub fn sample(used: Reading, memory_bytes: u64) -> Self {
        Self {
            samples: 1,
            used,
            peak_millicores: used.cpu_us.checked_div(used.running_ms).unwrap_or(0),
            memory_sum_bytes: memory_bytes,
            peak_memory_bytes: memory_bytes,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.used.running_ms += other.used.running_ms;
        self.used.cpu_us += other.used.cpu_us;
        self.memory_sum_bytes += other.memory_sum_bytes;
        self.peak_millicores = self.peak_millicores.max(other.peak_millicores);
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
    }

    /// The mean over its running time, if any was measured.
    pub fn millicores(&self) -> Option<u64> {
        self.used.cpu_us.checked_div(self.used.running_ms)
    }

    /// What an hour like this costs.
    pub fn hourly_cost(&self, rates: &RateCard, size: Size) -> Micros {
        rates.compute(size, millis(HOUR), self.millicores().unwrap_or(0) * millis(HOUR)).rounded_up()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_sum_bytes.checked_div(self.samples).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_is_made_of_whole_stored_buckets() {
        use Range::*;
        for range in [QuarterHour, Hour, SixHours, Day, Week, Month] {
            let (length, step, tier) = range.shape();
            assert!(length <= tier.kept && millis(step).is_multiple_of(millis(tier.step)), "{range:?}");
            assert!(millis(tier.step).is_multiple_of(millis(FINE.step)));
        }
    }

    #[test]
    fn cpu_is_weighted_by_running_time_and_peaks_survive() {
        let mut load = Load::sample(Reading { running_ms: 1_000, cpu_us: 2_000_000 }, 300);
        load.add(Load::sample(Reading { running_ms: 3_000, cpu_us: 0 }, 100));
        assert_eq!((load.millicores(), load.peak_millicores), (Some(500), 2_000));
        assert_eq!((load.memory_bytes(), load.peak_memory_bytes), (200, 300));
        assert_eq!(Load::sample(Reading::default(), 1).millicores(), None);
    }
}
