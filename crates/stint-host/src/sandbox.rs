//! One sandbox's state, and its transitions. Nothing here waits for a disk or a process.

use std::sync::Arc;
use std::time::Duration;

use stint_gateway::Link;
use stint_wire::host::{Condition, Failure, FreezeCause, Grant, Report};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::Instant;

use crate::boundary::Processes;
use crate::error::{self, Result};
use crate::machine::{Machine, Running};
use crate::memory::Saving;
use crate::record::{Now, Record};

/// The watchdog looks again after this long, however far away a grant's end is.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);

/// The lock is fair, so it orders the calls about one sandbox.
pub type Slot = Arc<Mutex<Sandbox>>;
pub type Turn = OwnedMutexGuard<Sandbox>;

/// How a tear-down ended, once it has.
pub type Cleanup = watch::Receiver<Option<Result<(), Failure>>>;

pub struct Sandbox {
    pub id: String,
    /// Boot 0 while the first boot is being made.
    pub record: Record,
    pub live: Option<Live>,
    pub cleanup: Option<Cleanup>,
    pub saving: Option<Arc<Saving>>,
    /// The host has dropped this slot, and whoever waited for it must look again.
    pub forgotten: bool,
}

pub struct Live {
    pub running: Running,
    /// When the watchdog must next look.
    pub deadline: watch::Sender<Option<Instant>>,
    /// What it had written when the disk ran short.
    pub written_before_shortage: Option<u64>,
}

impl Sandbox {
    pub fn new(id: &str, record: Record) -> Slot {
        Arc::new(Mutex::new(Self {
            id: id.to_owned(),
            record,
            live: None,
            cleanup: None,
            saving: None,
            forgotten: false,
        }))
    }

    pub fn report(&mut self, machine: &Machine) -> Report {
        self.read_meters();
        let memory = self.live.as_ref().and_then(|live| live.running.meters.memory_bytes().ok());
        Report {
            id: self.id.clone(),
            boot: self.record.boot,
            condition: self.record.condition,
            running_ms: self.record.running_us(Now::read().monotonic_us) / 1000,
            cpu_us: self.record.cpu_us,
            memory_bytes: memory.unwrap_or(0),
            disk_bytes: machine.pool.bytes(&self.id) + machine.pool.saved.bytes(&self.id),
            traffic: self.record.traffic,
            network_version: self.link().and_then(|link| link.network_version()),
            memory_short: machine.admission.memory_is_short(),
        }
    }

    pub fn link(&self) -> Option<&Arc<Link>> {
        self.live.as_ref()?.running.link.as_ref()
    }

    pub fn freeze(&mut self, cause: FreezeCause) -> Result<()> {
        self.change(Condition::Frozen(cause))
    }

    pub fn thaw(&mut self, grant: Grant) -> Result<()> {
        self.record.grant = grant;
        self.change(self.record.granted(Now::read()))
    }

    pub fn renew(&mut self, grant: Grant) -> Result<()> {
        self.record.grant = grant;
        self.follow_grant()
    }

    /// Freezes or thaws the sandbox as its grant says, unless something else holds it.
    pub fn follow_grant(&mut self) -> Result<()> {
        self.change(if self.record.follows_grant() && self.saving.is_none() {
            self.record.granted(Now::read())
        } else {
            self.record.condition
        })
    }

    /// Kills the processes and closes the counters. The caller tears down what is returned.
    pub fn end(&mut self, condition: Condition) -> Result<Option<Running>> {
        if let Some(Live { running, .. }) = &mut self.live {
            running.boundary.stop(&running.cgroup, &mut running.instance, condition == Condition::Ended)?;
            running.link.as_ref().inspect(|link| link.close());
        }
        self.read_meters();
        self.saving.take().inspect(|saving| saving.abandon());
        self.record.enter(condition, Now::read().monotonic_us);
        let running = self.live.take().map(|live| live.running);
        error::log(&self.id, running.as_ref().map_or(Ok(()), |it| it.cgroup.save_record(&self.record)));
        Ok(running)
    }

    /// A record that says frozen is always true: it is saved after a freeze, and before a thaw.
    fn change(&mut self, condition: Condition) -> Result<()> {
        let Some(Live { running: Running { boundary, cgroup, instance, .. }, deadline, .. }) = &self.live
        else {
            return Ok(());
        };
        let (ran, runs) = (self.record.condition == Condition::Running, condition == Condition::Running);
        if ran && !runs {
            boundary.freeze(cgroup)?;
        }
        let now = Now::read();
        let mut record = self.record.clone();
        record.enter(condition, now.monotonic_us);
        let saved = cgroup.save_record(&record);
        if runs && !ran {
            let processes = Processes { id: self.id.clone(), cgroup: cgroup.clone(), pid: instance.pid };
            saved.and_then(|()| boundary.thaw(&processes))?;
        } else {
            error::log(&self.id, saved);
        }
        let remaining = record.remaining(now).filter(|_| runs);
        deadline.send_replace(remaining.map(|(left, _)| Instant::now() + left.min(LONGEST_TIMER)));
        self.link().inspect(|link| link.grant(record.grant.traffic));
        self.record = record;
        Ok(())
    }

    pub fn read_meters(&mut self) {
        if let (Some(total), None) = (self.total_cpu_us(), &self.saving) {
            self.record.count_cpu(total);
        }
        self.record.traffic = self.link().map_or(self.record.traffic, |link| link.traffic());
    }

    /// A dump works inside the sandbox's processes, and that is not charged.
    pub fn forgive_cpu(&mut self) {
        if let (Some(total), Some(live)) = (self.total_cpu_us(), &self.live) {
            self.record.skip_cpu(total);
            error::log(&self.id, live.running.cgroup.save_record(&self.record));
        }
    }

    fn total_cpu_us(&self) -> Option<u64> {
        self.live.as_ref()?.running.meters.cpu_us().ok()
    }
}
