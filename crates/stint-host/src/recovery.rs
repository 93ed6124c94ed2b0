//! Taking over what an earlier host process left.

use std::collections::HashSet;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use stint_wire::host::{Condition, FreezeCause};

use crate::boundary::{Instance, container};
use crate::capacity::Size;
use crate::cgroup::Cgroup;
use crate::error::{self, Context, Result};
use crate::host::Host;
use crate::machine::Running;
use crate::record::Record;
use crate::{network, watchdog};

/// Adopts live sandboxes and enforces their grants, finishes tear-downs, and clears half-made boots.
pub async fn recover(host: &Arc<Host>) -> Result<()> {
    let machine = &host.machine;
    let reported_us = machine.cgroups.load_reported_us();
    let saved = machine.recover_saved()?;
    let mut disks: HashSet<_> = machine.pool.ids()?.into_iter().collect();
    for id in machine.cgroups.child_ids() {
        let cgroup = machine.cgroups.child(&id);
        let has_disk = disks.remove(&id);
        let mut record = match cgroup.load_record()? {
            Some(record) if record.pid.is_some() => record,
            Some(mut half_made) if half_made.boot == 1 => {
                half_made.condition = Condition::Destroyed;
                half_made
            }
            _ => record_on_disk(host, &id)?,
        };
        if !has_disk {
            record.enter(Condition::Destroyed, reported_us);
        }
        let instance = reconcile(&mut record, &cgroup, reported_us)?;
        if record.pid.is_some() {
            record.traffic = machine.gateway.stored_traffic(&id, record.boot);
        }
        if has_disk {
            adopt_size(host, &id, record.memory_mib)?;
        }
        let mut sandbox = host.turn_or_new(&id, || record.clone()).await;
        match instance {
            Some(instance) => {
                let boundary = machine.boundary(&record.boundary)?;
                let meters = cgroup.open_meters()?;
                let link = network::attach(&machine.gateway, &id, record.boot, &instance, None)
                    .map_err(|error| error::log(&id, Err(error)))
                    .ok();
                watchdog::guard(host, &mut sandbox, Running { boundary, cgroup, meters, instance, link });
            }
            None => host.clean_up(&mut sandbox, None, None),
        }
    }
    for id in disks {
        let record = record_on_disk(host, &id)?;
        adopt_size(host, &id, 0)?;
        host.turn_or_new(&id, || record.clone()).await;
    }
    for id in saved {
        host.turn(&id).await?.record.condition = Condition::Saved;
    }
    Ok(())
}

/// A disk has no record until its first boot has ended.
fn record_on_disk(host: &Host, id: &str) -> Result<Record> {
    Ok(host.machine.pool.load_record(id)?.unwrap_or_else(|| Record::new(1, container::NAME, 0)))
}

fn adopt_size(host: &Host, id: &str, memory_mib: u32) -> Result<()> {
    host.machine.admission.adopt(id, Size { memory_mib, disk_mib: host.machine.pool.size_mib(id)? });
    Ok(())
}

/// Brings a record up to date with the kernel, and returns the sandbox's first process if it lives.
/// What happened at an unknown time is taken to have happened at the last report.
fn reconcile(record: &mut Record, cgroup: &Cgroup, reported_us: u64) -> Result<Option<Instance>> {
    if !record.has_processes() {
        return Ok(None);
    }
    let instance = record.pid.map(|pid| find_instance(pid, cgroup)).transpose()?.flatten();
    if instance.is_none() {
        record.count_cpu(cgroup.cpu_us()?);
        record.enter(Condition::Ended, reported_us);
    } else if record.condition == Condition::Running && cgroup.is_told_to_freeze() {
        // The host died within a freeze or a thaw. The grant decides.
        record.enter(Condition::Frozen(FreezeCause::WindowLapsed), reported_us);
    }
    Ok(instance)
}

pub fn find_instance(pid: i32, cgroup: &Cgroup) -> Result<Option<Instance>> {
    let opened = Pid::from_raw(pid)
        .ok_or(Errno::SRCH)
        .and_then(|it| rustix::process::pidfd_open(it, PidfdFlags::empty()));
    let pidfd = match opened {
        // The pid is free, or now a thread's.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
        other => other.to("watch a sandbox")?.into(),
    };
    // Checked after opening: a process that has reused the pid cannot be in this cgroup.
    Ok(cgroup.holds(pid)?.then_some(Instance { pid, pidfd, filesystem: None, held: None }))
}
