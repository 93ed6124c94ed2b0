//! What one sandbox has used, and how much of that has been accounted for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::price::Exact;
use crate::sandbox::Sandbox;
use crate::time::millis;
use crate::traffic::TrafficMeter;
use crate::{Micros, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Product {
    /// CPU and memory, and reserved disk while running.
    Compute,
    /// What a paused or stopped sandbox keeps, and snapshots, volumes and images.
    Storage,
    /// Bytes sent beyond the monthly allowance.
    Traffic,
}

impl Product {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Storage => "storage",
            Self::Traffic => "traffic",
        }
    }
}

/// The host's counters for one boot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub running_ms: u64,
    pub cpu_us: u64,
}

/// Money set aside, in every purse that the sandbox draws on, for a stretch of running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub amount: Micros,
    /// The reading of this boot's running time at which the host freezes the sandbox.
    pub until_running_ms: u64,
    pub expires_at: Timestamp,
    pub renew_at: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub charged: Micros,
    /// Used, but covered by no hold or limit, and so never charged.
    pub written_off: Micros,
}

impl Tally {
    pub(crate) fn add(&mut self, more: Self) {
        self.charged += more.charged;
        self.written_off += more.written_off;
    }

    pub(crate) fn accounted(self) -> Micros {
        self.charged + self.written_off
    }
}

/// What a sandbox used at the sizes that it had before this one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Earlier {
    pub used: Reading,
    pub memory_mib_ms: u64,
    pub compute: Exact,
    pub storage: Exact,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    /// Over all boots.
    pub total: Reading,
    /// The part of `total` from this boot.
    pub this_boot: Reading,
    pub read_at: Timestamp,
    /// What the disk held at the last reading.
    pub stored_bytes: u64,
    /// While the disk is kept without running: the instant up to which that has been counted.
    pub kept_through: Option<Timestamp>,
    /// At this size, as is `byte_ms`.
    pub kept_ms: u64,
    pub byte_ms: u128,
    pub compute: Tally,
    pub storage: Tally,
    pub hold: Option<Hold>,
    pub traffic: TrafficMeter,
    #[serde(default)]
    pub earlier: Earlier,
}

impl Meter {
    pub fn charged(&self) -> Micros {
        self.compute.charged + self.storage.charged + self.traffic.cost.charged
    }

    pub fn written_off(&self) -> Micros {
        self.compute.written_off + self.storage.written_off + self.traffic.cost.written_off
    }

    pub fn held(&self) -> Micros {
        self.held_for_running() + self.traffic.held
    }

    pub(crate) fn held_for_running(&self) -> Micros {
        self.hold.map_or(Micros::ZERO, |hold| hold.amount)
    }

    /// Lifetime running time, taking it that a sandbox with a hold has run since the last reading.
    pub fn running_time(&self, now: Timestamp) -> Duration {
        let unread_ms = self.hold.map_or(0, |hold| {
            millis(now.since(self.read_at))
                .min(hold.until_running_ms.saturating_sub(self.this_boot.running_ms))
        });
        Duration::from_millis(self.total.running_ms + unread_ms)
    }

    /// A window is funded a moment before the sandbox runs, and counts only from then.
    pub(crate) fn start_clock(&mut self, now: Timestamp) {
        if let Some(hold) = &mut self.hold {
            hold.expires_at = hold.expires_at + now.since(self.read_at);
        }
        self.read_at = now;
    }

    pub(crate) fn reboot(&mut self) {
        self.this_boot = Reading::default();
        self.traffic.reboot();
    }

    /// Adds what is new in a reading, and returns it. An old or repeated reading adds nothing.
    pub(crate) fn read(&mut self, reading: Reading, now: Timestamp) -> Reading {
        let new = Reading {
            running_ms: reading.running_ms.saturating_sub(self.this_boot.running_ms),
            cpu_us: reading.cpu_us.saturating_sub(self.this_boot.cpu_us),
        };
        for counters in [&mut self.total, &mut self.this_boot] {
            counters.running_ms += new.running_ms;
            counters.cpu_us += new.cpu_us;
        }
        self.read_at = now;
        new
    }

    pub(crate) fn count_storage(&mut self, now: Timestamp) {
        let Some(through) = self.kept_through else { return };
        let elapsed_ms = millis(now.since(through));
        self.kept_ms += elapsed_ms;
        self.byte_ms += u128::from(self.stored_bytes) * u128::from(elapsed_ms);
        self.kept_through = Some(through.max(now));
    }
}

impl Sandbox {
    pub fn owes_for_storage(&self, now: Timestamp) -> bool {
        let mut meter = self.meter;
        meter.count_storage(now);
        self.storage_due(&meter) > Micros::ZERO
    }

    fn storage_due(&self, meter: &Meter) -> Micros {
        self.storage_cost(meter).rounded_down() - meter.storage.accounted()
    }

    pub(crate) fn storage_cost(&self, meter: &Meter) -> Exact {
        meter.earlier.storage.plus(self.rates.storage(self.size.disk_mib, meter.kept_ms, meter.byte_ms))
    }

    pub(crate) fn compute_cost(&self) -> Exact {
        let Meter { total, earlier, .. } = self.meter;
        let (running_ms, cpu_us) =
            (total.running_ms - earlier.used.running_ms, total.cpu_us - earlier.used.cpu_us);
        earlier.compute.plus(self.rates.compute(self.size, running_ms, cpu_us))
    }

    /// What has been used and is neither charged nor written off.
    ///
    /// Compute and traffic round up, so that a loop of tiny sandboxes is not free and what is consumed never
    /// exceeds what is charged. Storage rounds down, so that a stop does not seem to be charged twice.
    pub fn due(&self, product: Product) -> Micros {
        let Meter { compute, traffic, .. } = self.meter;
        match product {
            Product::Compute => self.compute_cost().rounded_up() - compute.accounted(),
            Product::Storage => self.storage_due(&self.meter),
            Product::Traffic => {
                self.rates.traffic(traffic.billable_bytes).rounded_up() - traffic.cost.accounted()
            }
        }
    }
}
