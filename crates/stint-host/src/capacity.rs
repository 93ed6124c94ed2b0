//! What all sandboxes together may take, and whether one more fits.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stint_wire::host::Capacity;

use crate::boundary::Fate;
use crate::cgroup::{Cgroup, read_number};
use crate::disk::{MIB, Pool, Space};
use crate::error::{HostError, Result};

const DEFAULT_TASKS_PER_SANDBOX: u32 = 2048;
/// What must be free for a sandbox to start.
const MEMORY_TO_START: u64 = 32 * MIB;
const SHORT_OF_MEMORY_BELOW_ONE_IN: u64 = 8;
const TASKS_TO_START: u64 = 16;

pub struct Admission {
    /// The most that sandboxes may have, whatever the settings say.
    machine_memory: u64,
    machine_tasks: u64,
    settings: Mutex<Capacity>,
    sizes: Mutex<HashMap<String, Size>>,
    available_memory: Mutex<Option<(Instant, u64)>>,
    disk_is_short: AtomicBool,
    memory_is_short: AtomicBool,
}

#[derive(Debug, Clone, Copy)]
pub struct Size {
    /// Zero for a sandbox without processes.
    pub memory_mib: u32,
    pub disk_mib: u32,
}

impl Admission {
    pub fn new(parent: &Cgroup) -> Result<Self> {
        let installed = read_number("/proc/meminfo", "MemTotal:")? * 1024;
        let memory = installed.min(parent.inherited_memory_limit().unwrap_or(u64::MAX));
        let tasks = read_number("/proc/sys/kernel/pid_max", "")?
            .min(read_number("/proc/sys/kernel/threads-max", "")?)
            .min(parent.inherited_task_limit().unwrap_or(u64::MAX));
        parent.limit_tasks(tasks / 2)?;
        Ok(Self {
            machine_memory: memory - memory_reserve(memory),
            machine_tasks: tasks / 2,
            settings: Mutex::default(),
            sizes: Mutex::default(),
            available_memory: Mutex::default(),
            disk_is_short: AtomicBool::new(false),
            memory_is_short: AtomicBool::new(false),
        })
    }

    pub fn configure(&self, settings: Capacity, parent: &Cgroup) -> Result<()> {
        parent.limit_memory(self.memory_cap(&settings))?;
        *self.settings.lock() = settings;
        Ok(())
    }

    pub fn tasks_per_sandbox(&self) -> u64 {
        self.machine_tasks
            .min(self.settings.lock().tasks_per_sandbox.unwrap_or(DEFAULT_TASKS_PER_SANDBOX).into())
    }

    /// Counts the sandbox in, or refuses it.
    pub fn admit(
        &self,
        wanted: Size,
        id: &str,
        restored_bytes: u64,
        parent: &Cgroup,
        pool: &Pool,
    ) -> Result<()> {
        let settings = self.settings.lock().clone();
        let memory_cap = self.memory_cap(&settings);
        let unused = memory_cap.saturating_sub(parent.memory_bytes()?);
        let needed = MEMORY_TO_START + restored_bytes.min(u64::from(wanted.memory_mib) * MIB);
        if unused < needed && unused + parent.reclaimable_bytes()? < needed
            || self.available_memory()? < needed + 3 * MEMORY_TO_START
        {
            return Err(no_capacity("the host has no memory free", "total-memory-mib"));
        }
        if parent.tasks()? + TASKS_TO_START > self.machine_tasks {
            return Err(no_capacity("the host runs as many tasks as it can", "kernel.pid_max"));
        }
        self.require_disk(parent, pool)?;

        let disk_cap = settings.no_overcommit.then(|| disk_cap(&settings, pool)).transpose()?;
        let mut sizes = self.sizes.lock();
        if let Some(disk_cap) = disk_cap {
            let others = sizes.iter().filter(|(other, _)| *other != id).map(|(_, size)| *size);
            check_sums(others.chain([wanted]), memory_cap, disk_cap)?;
        }
        sizes.insert(id.to_owned(), wanted);
        Ok(())
    }

    /// Counts in a sandbox that an earlier host process admitted.
    pub fn adopt(&self, id: &str, size: Size) {
        self.sizes.lock().insert(id.to_owned(), size);
    }

    pub fn release(&self, id: &str, fate: Fate) {
        let mut sizes = self.sizes.lock();
        match (fate, sizes.get_mut(id)) {
            (Fate::Keep, Some(size)) => size.memory_mib = 0,
            _ => drop(sizes.remove(id)),
        }
    }

    pub fn memory_is_short(&self) -> bool {
        self.memory_is_short.load(Ordering::Relaxed)
    }

    /// Memory is short when little more could be had, under the total or from the machine.
    pub fn measure_memory(&self, parent: &Cgroup) -> Result<()> {
        let cap = self.memory_cap(&self.settings.lock());
        let short = self.free_memory(cap, parent)? < cap / SHORT_OF_MEMORY_BELOW_ONE_IN;
        self.memory_is_short.store(short, Ordering::Relaxed);
        Ok(())
    }

    fn free_memory(&self, cap: u64, parent: &Cgroup) -> Result<u64> {
        let held = parent.memory_bytes()?.saturating_sub(parent.reclaimable_bytes()?);
        Ok(cap.saturating_sub(held).min(self.available_memory()?))
    }

    /// How much more memory sandboxes could be given.
    pub fn memory_room(&self, parent: &Cgroup) -> Result<u64> {
        let settings = self.settings.lock().clone();
        let cap = self.memory_cap(&settings);
        let reserved = || self.sizes.lock().values().map(|size| u64::from(size.memory_mib) * MIB).sum();
        let unreserved = cap.saturating_sub(if settings.no_overcommit { reserved() } else { 0 });
        Ok(self.free_memory(cap, parent)?.min(unreserved))
    }

    /// Whether the last measurement found no room on disk.
    pub fn disk_is_short(&self) -> bool {
        self.disk_is_short.load(Ordering::Relaxed)
    }

    pub fn require_disk(&self, parent: &Cgroup, pool: &Pool) -> Result<()> {
        if self.disk_is_short() && self.measure_disk_room(parent, pool)? == 0 {
            return Err(no_capacity("the host's disk is nearly full", "total-disk-mib"));
        }
        Ok(())
    }

    /// How many more bytes sandboxes may write.
    pub fn measure_disk_room(&self, parent: &Cgroup, pool: &Pool) -> Result<u64> {
        let cap = self.settings.lock().total_disk_mib;
        let under_cap = match cap {
            Some(mib) => mib.saturating_mul(MIB).saturating_sub(pool.total_bytes()?),
            None => u64::MAX,
        };
        let room = under_cap.min(usable(pool.space()?)).saturating_sub(parent.unwritten_bytes()?);
        self.disk_is_short.store(room == 0, Ordering::Relaxed);
        Ok(room)
    }

    /// Measuring visits every block device, so a burst of boots shares one measurement.
    fn available_memory(&self) -> Result<u64> {
        let mut last = self.available_memory.lock();
        let fresh = last.filter(|(at, _)| at.elapsed() < Duration::from_millis(100));
        let (at, bytes) = match fresh {
            Some(measurement) => measurement,
            None => (Instant::now(), read_number("/proc/meminfo", "MemAvailable:")? * 1024),
        };
        *last = Some((at, bytes));
        Ok(bytes)
    }

    fn memory_cap(&self, settings: &Capacity) -> u64 {
        self.machine_memory.min(settings.total_memory_mib.map_or(u64::MAX, |mib| mib.saturating_mul(MIB)))
    }
}

pub fn no_capacity(problem: &str, setting: &str) -> HostError {
    HostError::NoCapacity(format!("{problem}; delete sandboxes, or give the host more (see {setting})"))
}

/// Left to the rest of the machine.
fn memory_reserve(memory: u64) -> u64 {
    (memory / 10).max(512 * MIB).min(memory / 2)
}

fn usable(space: Space) -> u64 {
    let reserve = stint_wire::storage::reserve_bytes(space.host_size);
    space.pool_free.min(space.host_free).saturating_sub(reserve)
}

fn disk_cap(settings: &Capacity, pool: &Pool) -> Result<u64> {
    let possible = usable(pool.space()?) + pool.total_bytes()?;
    Ok(possible.min(settings.total_disk_mib.map_or(u64::MAX, |mib| mib.saturating_mul(MIB))))
}

fn check_sums(sizes: impl Iterator<Item = Size>, memory_cap: u64, disk_cap: u64) -> Result<()> {
    let (memory_mib, disk_mib) = sizes.fold((0, 0), |(memory, disk), size| {
        (memory + u64::from(size.memory_mib), disk + u64::from(size.disk_mib))
    });
    for (what, sum, cap) in [("memory", memory_mib, memory_cap / MIB), ("disk", disk_mib, disk_cap / MIB)] {
        if sum > cap {
            let problem = format!("sandboxes would reserve {sum} MiB of {what}, and the host has {cap}");
            return Err(no_capacity(&problem, &format!("overcommit and total-{what}-mib")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_machine_keeps_half_its_memory_and_a_large_one_a_tenth() {
        assert_eq!([512, 2048, 10_240].map(|mib| memory_reserve(mib * MIB) / MIB), [256, 512, 1024]);
    }

    #[test]
    fn the_fuller_of_pool_and_host_decides() {
        let usable_mib = |pool, host| {
            usable(Space { pool_free: pool * MIB, host_size: 20_480 * MIB, host_free: host * MIB }) / MIB
        };
        assert_eq!([usable_mib(9000, 2024), usable_mib(2024, 9000), usable_mib(9000, 1000)], [1000, 1000, 0]);
    }

    #[test]
    fn sums_may_reach_a_cap_but_not_pass_it() {
        let fits = |memory, disk| {
            check_sums([Size { memory_mib: 100, disk_mib: 500 }; 2].into_iter(), memory * MIB, disk * MIB)
                .is_ok()
        };
        assert_eq!([fits(200, 1000), fits(199, 1000), fits(200, 999)], [true, false, false]);
    }
}
