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
use crate::machine::{Machine, Running};
use crate::record::Record;
use crate::{network, watchdog};

/// Adopts live sandboxes and enforces their grants, finishes tear-downs, and clears half-made boots.
pub async fn recover(host: &Arc<Host>) -> Result<()> {
    let machine = &host.machine;
    machine.remove_helpers();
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
        let running = instance.map(|instance| take_over(machine, &id, &record, cgroup, instance));
        match running.transpose()? {
            Some(mut running) if record.has_processes() => {
                error::log(&id, network::reattach(machine, &id, record.boot, &mut running, None));
                watchdog::guard(host, &mut sandbox, running);
            }
            stopping => host.clean_up(&mut sandbox, stopping, None),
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

fn take_over(
    machine: &Machine,
    id: &str,
    record: &Record,
    cgroup: Cgroup,
    instance: Instance,
) -> Result<Running> {
    let boundary = machine.boundary(&record.boundary)?;
    let wired = cgroup.load_spec().is_ok_and(|spec| boundary.needs(&spec, 0).device.is_some());
    let running = Running { meters: cgroup.open_meters()?, boundary, cgroup, instance, link: None, wired };
    error::log(id, running.boundary.adopt(&running.processes(id)));
    if wired && matches!(record.condition, Condition::Frozen(_)) {
        // The host may have died while it had thawed the sandbox for a flush or a save.
        running.boundary.freeze(&running.cgroup)?;
    }
    Ok(running)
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
    let find = || Ok(record.pid.map(|pid| find_instance(pid, cgroup)).transpose()?.flatten());
    if !record.has_processes() {
        // A guest that is being stopped may have yet to write out its files.
        return if record.condition == Condition::Ended { find() } else { Ok(None) };
    }
    let instance = find()?;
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
