//! An out-of-memory killer. gVisor has none, and the host's would end the whole sandbox.
//!
//! It looks again before the sandbox could have passed the host's limit, so more often as memory runs out,
//! and never while PID 1 is alone.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process};
use stint_wire::guest::GVISOR_OVERSHOOT_BYTES;

use crate::accounts::read_config;

/// Several times what one process can fill under gVisor.
const FASTEST_BYTES_PER_MS: u64 = 4 << 20;
const LONGEST_REST: Duration = Duration::from_secs(1);
/// What a task costs the host, beyond the pages that gVisor counts.
const BYTES_PER_TASK: u64 = 512 << 10;
/// gVisor frees a dead process's pages in the background. Meanwhile only growth costs another its life.
const TIME_TO_FREE: Duration = Duration::from_millis(500);
const LOOK_AFTER_KILL: Duration = Duration::from_millis(10);

pub struct Killer {
    /// In the form of a cgroup's `memory.events`.
    counter: File,
    kills: u32,
    next_look: Option<Instant>,
    /// When, and how much was in use.
    last_kill: Option<(Instant, u64)>,
}

impl Killer {
    pub fn new() -> io::Result<Self> {
        let counter = memfd_create("oom-kills", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { counter, kills: 0, next_look: None, last_kill: None })
    }

    pub fn counter(&self) -> io::Result<File> {
        self.counter.try_clone()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    /// To be called after every event, since any may have started a process.
    pub fn tick(&mut self, now: Instant) {
        if self.next_look.is_none_or(|at| at <= now) {
            self.next_look = self.look(now).map(|rest| now + rest);
        }
    }

    fn look(&mut self, now: Instant) -> Option<Duration> {
        let system = rustix::system::sysinfo();
        if system.procs <= 1 {
            return None;
        }
        let overhead = u64::from(system.procs) * BYTES_PER_TASK;
        // This is quick, but takes mapped files, which the host can drop, for used memory.
        if system.freeram > overhead {
            return Some(rest(system.freeram - overhead));
        }
        let used = unreclaimable_bytes(&read_config("/proc/meminfo")) + overhead;
        if used < system.totalram {
            return Some(rest(system.totalram - used));
        }
        let freeing = |(at, before): (Instant, u64)| {
            now - at < TIME_TO_FREE && used < before + GVISOR_OVERSHOOT_BYTES / 8
        };
        if !self.last_kill.is_some_and(freeing)
            && let Some(victim) = victim()
        {
            self.kills += 1;
            let _ = self.counter.write_all_at(format!("oom_kill {}\n", self.kills).as_bytes(), 0);
            let _ = kill_process(victim, Signal::KILL);
            self.last_kill = Some((now, used));
        }
        Some(LOOK_AFTER_KILL)
    }
}

fn rest(free_bytes: u64) -> Duration {
    LONGEST_REST.min(Duration::from_millis((free_bytes + GVISOR_OVERSHOOT_BYTES) / FASTEST_BYTES_PER_MS))
}

fn unreclaimable_bytes(meminfo: &str) -> u64 {
    // gVisor counts files in memory here too.
    let kib = meminfo.lines().find_map(|line| line.strip_prefix("AnonPages:")?.split_whitespace().next());
    kib.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10
}

/// The process with the most pages.
fn victim() -> Option<Pid> {
    let pids = fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let sized = pids.filter(|pid: &i32| *pid != 1).filter_map(|pid| {
        let pages: u64 = read_config(&format!("/proc/{pid}/statm")).split(' ').nth(1)?.parse().ok()?;
        (pages > 0).then_some((pages, pid))
    });
    Pid::from_raw(sized.max()?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_files_do_not_count() {
        let meminfo = "MemFree:     0 kB\nAnonPages:      2048 kB\nMapped:   900000 kB\nShmem:  1024 kB\n";
        assert_eq!(unreclaimable_bytes(meminfo), 2 << 20);
    }

    #[test]
    fn no_rest_is_long_enough_to_pass_the_hosts_limit() {
        for free in [0, 1 << 20, 1 << 30, 1 << 40] {
            let filled = u64::try_from(rest(free).as_millis()).unwrap() * FASTEST_BYTES_PER_MS;
            assert!(0 < filled && filled <= free + GVISOR_OVERSHOOT_BYTES, "{free}");
        }
    }
}
