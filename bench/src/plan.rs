//! How much work each section does, and the limits that every sandbox and container gets.

use std::time::Duration;

pub const VCPU: u32 = 1;
pub const MEMORY_MIB: u32 = 512;
pub const MEMORY_BYTES: u64 = (MEMORY_MIB as u64) << 20;
pub const TASKS: u32 = 512;

pub struct Plan {
    pub name: &'static str,
    pub latency_runs: usize,
    pub latency_lifecycles: usize,
    pub sweeps: usize,
    pub client_counts: &'static [usize],
    /// How long the clients of one point of a sweep go on starting lifecycles.
    pub point: Duration,
    pub sandboxes_at_once: usize,
    pub idle_stretch: Duration,
    pub wakes: usize,
    pub saves: usize,
    /// The files of the larger disk snapshot.
    pub snapshot_mib: u64,
    pub stream_mib: u64,
    pub leak_lifecycles: usize,
    /// How often each thing is measured on each boundary; lifecycles, in each of their runs.
    pub boundary_repeats: usize,
}

impl Plan {
    pub const FULL: Self = Self {
        name: "full",
        latency_runs: 5,
        latency_lifecycles: 200,
        sweeps: 10,
        client_counts: &[1, 2, 4, 8, 16, 32],
        point: Duration::from_secs(1),
        sandboxes_at_once: 1000,
        idle_stretch: Duration::from_secs(30),
        wakes: 200,
        saves: 20,
        snapshot_mib: 2048,
        stream_mib: 1024,
        leak_lifecycles: 10_000,
        boundary_repeats: 10,
    };

    pub const QUICK: Self = Self {
        name: "quick",
        latency_runs: 2,
        latency_lifecycles: 10,
        sweeps: 2,
        client_counts: &[4, 32],
        point: Duration::from_millis(500),
        sandboxes_at_once: 100,
        idle_stretch: Duration::from_secs(3),
        wakes: 50,
        saves: 5,
        snapshot_mib: 256,
        stream_mib: 128,
        leak_lifecycles: 300,
        boundary_repeats: 2,
    };

    pub const SMOKE: Self = Self {
        name: "smoke",
        latency_runs: 2,
        latency_lifecycles: 2,
        sweeps: 2,
        client_counts: &[2],
        point: Duration::from_millis(100),
        sandboxes_at_once: 10,
        idle_stretch: Duration::from_secs(1),
        wakes: 3,
        saves: 1,
        snapshot_mib: 16,
        stream_mib: 4,
        leak_lifecycles: 16,
        boundary_repeats: 1,
    };
}
