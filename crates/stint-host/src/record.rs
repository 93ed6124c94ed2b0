//! What the host remembers of one boot of a sandbox, and the rules that read it.
//!
//! While a sandbox has a cgroup, its record is an extended attribute there: it outlives the host process,
//! and writing it never waits for a disk. Afterwards it is the same attribute on the sandbox's disk.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use stint_wire::host::{Condition, FreezeCause, Grant};
use stint_wire::network::Traffic;

use crate::error::{Context, HostError, Result};

pub const ATTRIBUTE: &str = "trusted.stint";
const VERSION: u32 = 1;
const LARGEST_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// The same in every process until the machine reboots.
    pub monotonic_us: u64,
    pub unix_ms: i64,
}

impl Now {
    pub fn read() -> Self {
        let monotonic = clock_gettime(ClockId::Monotonic);
        let unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            monotonic_us: monotonic.tv_sec.unsigned_abs() * 1_000_000
                + monotonic.tv_nsec.unsigned_abs() / 1000,
            unix_ms: unix.as_millis().try_into().unwrap_or(i64::MAX),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub boot: u32,
    pub boundary: String,
    /// With what the boundary needs.
    pub memory_mib: u32,
    /// The boundary's first process, from when the guest is ready.
    pub pid: Option<i32>,
    pub condition: Condition,
    pub grant: Grant,
    /// Running time up to `since_us`, when the condition last changed.
    ran_us: u64,
    since_us: u64,
    /// What the cgroup had used when the guest was ready.
    pub boot_cpu_us: u64,
    /// What was counted before that, if the boot has been saved.
    #[serde(default)]
    earlier_cpu_us: u64,
    /// What the boot has used, as last read.
    pub cpu_us: u64,
    /// As last read. The gateway keeps the count of a live sandbox.
    #[serde(default)]
    pub traffic: Traffic,
}

impl Record {
    /// A boot that has not run.
    pub fn new(boot: u32, boundary: &str, memory_mib: u32) -> Self {
        Self {
            version: VERSION,
            boot,
            boundary: boundary.to_owned(),
            memory_mib,
            pid: None,
            condition: Condition::Ended,
            grant: Grant::default(),
            ran_us: 0,
            since_us: 0,
            boot_cpu_us: 0,
            earlier_cpu_us: 0,
            cpu_us: 0,
            traffic: Traffic::default(),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).to("encode a record")
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let mut buffer = [0; LARGEST_BYTES];
        match rustix::fs::getxattr(path, ATTRIBUTE, &mut buffer) {
            Err(Errno::NODATA | Errno::NOENT) => Ok(None),
            other => Self::decode(&buffer[..other.to_path("read the record of", path)?]).map(Some),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).ok().filter(|record: &Self| record.version == VERSION).ok_or_else(
            || HostError::Failed("a sandbox's record is from a newer Stint; run that version".to_owned()),
        )
    }

    pub fn running_us(&self, monotonic_us: u64) -> u64 {
        let running = self.condition == Condition::Running;
        self.ran_us + if running { monotonic_us.saturating_sub(self.since_us) } else { 0 }
    }

    /// Takes in the cgroup's total.
    pub fn count_cpu(&mut self, total_us: u64) {
        self.cpu_us = self.cpu_us.max(self.earlier_cpu_us + total_us.saturating_sub(self.boot_cpu_us));
    }

    /// Leaves out what the cgroup has used since it was last counted.
    pub fn skip_cpu(&mut self, total_us: u64) {
        (self.earlier_cpu_us, self.boot_cpu_us) = (self.cpu_us, total_us);
    }

    /// Counts in what restored processes used before their guest was ready.
    pub fn count_head_start(&mut self, ran: Duration, cpu_us: u64) {
        self.ran_us = ran.as_micros().try_into().unwrap_or(u64::MAX);
        self.boot_cpu_us = self.boot_cpu_us.saturating_sub(cpu_us);
    }

    /// Makes the record of restored processes run on from a saved one, whose clock may be another boot's.
    pub fn carry_on_from(&mut self, saved: &Self) {
        (self.ran_us, self.cpu_us, self.earlier_cpu_us) =
            (saved.ran_us + self.ran_us, saved.cpu_us, saved.cpu_us);
        (self.grant, self.traffic) = (saved.grant, saved.traffic);
        self.enter(Condition::Running, Now::read().monotonic_us);
    }

    pub fn has_processes(&self) -> bool {
        matches!(self.condition, Condition::Running | Condition::Frozen(_))
    }

    pub fn enter(&mut self, condition: Condition, monotonic_us: u64) {
        self.ran_us = self.running_us(monotonic_us);
        self.since_us = self.since_us.max(monotonic_us);
        self.condition = condition;
    }

    /// How much longer the grant lets the sandbox run, and what then stops it.
    pub fn remaining(&self, now: Now) -> Option<(Duration, FreezeCause)> {
        let limit = self.grant.ends_at.map(|end| {
            let left = end.saturating_sub(now.unix_ms).max(0).unsigned_abs();
            (Duration::from_millis(left), FreezeCause::TimeLimit)
        });
        let window = self.grant.until_running_ms.map(|until| {
            let ran = Duration::from_micros(self.running_us(now.monotonic_us));
            (Duration::from_millis(until).saturating_sub(ran), FreezeCause::WindowLapsed)
        });
        limit.into_iter().chain(window).min_by_key(|(left, _)| *left)
    }

    /// Whether the grant alone decides if the sandbox runs.
    pub fn follows_grant(&self) -> bool {
        use FreezeCause::{TimeLimit, WindowLapsed};
        matches!(self.condition, Condition::Running | Condition::Frozen(WindowLapsed | TimeLimit))
    }

    /// The condition that the grant calls for.
    pub fn granted(&self, now: Now) -> Condition {
        match self.remaining(now) {
            Some((Duration::ZERO, cause)) => Condition::Frozen(cause),
            _ => Condition::Running,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAUSED: Condition = Condition::Frozen(FreezeCause::Requested);

    fn at(ms: u32) -> Now {
        Now { monotonic_us: u64::from(ms) * 1000, unix_ms: ms.into() }
    }

    fn started(grant: Grant) -> Record {
        let mut record = Record { grant, ..Record::new(1, "container", 128) };
        record.enter(Condition::Running, at(1000).monotonic_us);
        record
    }

    #[test]
    fn a_window_counts_only_running_time() {
        let mut record = started(Grant { until_running_ms: Some(500), ends_at: None, ..Grant::default() });
        record.enter(PAUSED, at(1200).monotonic_us);
        record.enter(Condition::Running, at(9000).monotonic_us);
        assert_eq!(record.granted(at(9299)), Condition::Running);
        assert_eq!(record.granted(at(9300)), Condition::Frozen(FreezeCause::WindowLapsed));
    }

    #[test]
    fn the_nearer_bound_decides_and_a_time_limit_wins_a_tie() {
        let record = started(Grant { until_running_ms: Some(500), ends_at: Some(1700), ..Grant::default() });
        assert_eq!(record.remaining(at(1100)), Some((Duration::from_millis(400), FreezeCause::WindowLapsed)));
        assert_eq!(record.granted(at(1700)), Condition::Frozen(FreezeCause::TimeLimit));
        assert_eq!(started(Grant::default()).remaining(at(u32::MAX)), None);
    }

    #[test]
    fn extreme_grants_do_not_overflow() {
        let far =
            started(Grant { until_running_ms: Some(u64::MAX), ends_at: Some(i64::MAX), ..Grant::default() });
        assert_eq!(far.granted(at(2000)), Condition::Running);
        let past = started(Grant { until_running_ms: None, ends_at: Some(i64::MIN), ..Grant::default() });
        assert_eq!(past.granted(at(2000)), Condition::Frozen(FreezeCause::TimeLimit));
    }

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_refused() {
        let stored = r#"{"version":1,"boot":2,"boundary":"container","memory_mib":128,"pid":7,
            "condition":{"frozen":"requested"},"grant":{"until_running_ms":9,"ends_at":null},
            "ran_us":5,"since_us":6,"boot_cpu_us":1,"cpu_us":2}"#;
        assert_eq!(Record::decode(stored.as_bytes()).unwrap().running_us(100), 5);
        assert!(Record::decode(stored.replace(r#""version":1"#, r#""version":2"#).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn running_time_is_the_sum_of_running_stretches(steps: Vec<(bool, u32)>) {
            let mut record = Record::new(1, "container", 128);
            let (mut now, mut expected) = (0, 0);
            for (runs, length) in steps {
                record.enter(if runs { Condition::Running } else { PAUSED }, now);
                record = Record::decode(&record.encode().unwrap()).unwrap();
                now += u64::from(length);
                expected += if runs { u64::from(length) } else { 0 };
                prop_assert_eq!(record.running_us(now), expected);
            }
        }
    }
}
