//! The calls of [`stint_wire::host`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stint_wire::host::{self, Capacity, Condition, Failure, FreezeCause, Grant, Reply, Report, Spec};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, broadcast, watch};

use crate::boundary::{Fate, container};
use crate::disk::loop_device;
use crate::error::{self, HostError, Result};
use crate::machine::{Machine, Running};
use crate::record::{Now, Record};
use crate::sandbox::{Cleanup, Sandbox, Slot, Turn};
use crate::wait::{self, blocking};
use crate::watchdog;

const LONGEST_ID: usize = 64;
/// More would only queue on the kernel's global locks.
const MOST_BOOTS_AT_ONCE: usize = 16;
/// A destroy's answer waits while this many others are still being torn down.
const TEARDOWN_BACKLOG: usize = 32;
const WATCH_BACKLOG: usize = 8192;
/// A task that has not frozen by then is stuck in the kernel, and will freeze before it leaves it.
pub const FREEZE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Host {
    pub machine: Machine,
    /// What happened unasked.
    pub events: broadcast::Sender<Report>,
    pub settings_changed: Notify,
    pub snapshot_taken: Notify,
    slots: Mutex<HashMap<String, Slot>>,
    pub boots: Semaphore,
    /// Starts from snapshots queue apart, so that a large fork holds up no create or wake.
    pub restores: Semaphore,
    pub dumps: Semaphore,
    teardowns: Arc<Semaphore>,
}

impl Host {
    pub fn new(machine: Machine) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            machine,
            events: broadcast::Sender::new(WATCH_BACKLOG),
            settings_changed: Notify::new(),
            snapshot_taken: Notify::new(),
            slots: Mutex::default(),
            boots: Semaphore::new(MOST_BOOTS_AT_ONCE.min(2 * cores)),
            restores: Semaphore::new(MOST_BOOTS_AT_ONCE.min(2 * cores)),
            dumps: Semaphore::new(MOST_BOOTS_AT_ONCE.min(cores.max(2))),
            teardowns: Arc::new(Semaphore::new(TEARDOWN_BACKLOG)),
        })
    }

    pub async fn hello(self: &Arc<Self>, settings: Capacity) -> Result<Reply> {
        let cannot_save = self
            .on_machine(|machine| {
                machine.gateway.configure(&settings.gateway)?;
                machine.admission.configure(settings, &machine.cgroups)?;
                machine.admission.measure_disk_room(&machine.cgroups, &machine.pool)?;
                Ok(machine.boundary(container::NAME)?.saver().err().map(|error| error.explain()))
            })
            .await?;
        self.settings_changed.notify_one();
        Ok(Reply::Hello {
            version: host::VERSION,
            pid: std::process::id(),
            boundaries: self.machine.boundary_names(),
            cannot_save,
        })
    }

    pub async fn start(self: &Arc<Self>, spec: Spec, grant: Grant) -> Result<Report> {
        check(&spec)?;
        self.flush_writers(&spec.volumes).await;
        let mut sandbox = self.turn_or_new(&spec.id, || Record::new(0, &spec.boundary, 0)).await;
        let new = sandbox.record.boot == 0 || sandbox.record.condition == Condition::Destroyed;
        if !new && spec.boot <= sandbox.record.boot {
            return Ok(self.report(&mut sandbox));
        }
        if sandbox.live.is_some() || sandbox.record.condition == Condition::Saved {
            return Err(HostError::Failed(format!("boot {} has not been stopped", sandbox.record.boot)));
        }
        // Its failure was logged, and shows again in the boot if it matters.
        let _ = finished(sandbox.cleanup.take()).await;
        let booted = if new && spec.boot > 1 {
            Err(HostError::NotFound(spec.id))
        } else {
            let _permit =
                if new && spec.from.is_some() { &self.restores } else { &self.boots }.acquire().await;
            self.on_machine(move |machine| machine.boot(&spec, machine.origin(&spec)?)).await
        };
        let (running, record) = booted.inspect_err(|_| {
            if new {
                self.forget(&mut sandbox);
            }
        })?;
        sandbox.record = record;
        sandbox.record.grant = grant;
        sandbox.record.enter(Condition::Running, Now::read().monotonic_us);
        watchdog::guard(self, &mut sandbox, running);
        // Making a loop device is slow, so the next boot should find one.
        tokio::task::spawn_blocking(loop_device::find_free);
        Ok(self.report(&mut sandbox))
    }

    pub async fn freeze(&self, id: &str) -> Result<Report> {
        let mut sandbox = self.turn(id).await?;
        let ran = sandbox.record.condition == Condition::Running;
        sandbox.freeze(FreezeCause::Requested)?;
        let cgroup = self.machine.cgroups.child(id);
        if sandbox.live.is_some() && cgroup.is_freezing() {
            let slot = Turn::mutex(&sandbox).clone();
            drop(sandbox);
            let frozen = move || Ok((!cgroup.is_freezing()).then_some(()));
            error::log(id, blocking(|| wait::until("every task to freeze", FREEZE_TIMEOUT, frozen)).await);
            sandbox = slot.lock_owned().await;
        }
        if ran {
            sandbox.settle().await?;
        }
        Ok(self.report(&mut sandbox))
    }

    pub async fn thaw(self: &Arc<Self>, id: &str, grant: Grant) -> Result<Report> {
        let mut sandbox = self.turn(id).await?;
        sandbox.interrupt_save().await;
        if sandbox.record.condition == Condition::Saved {
            self.wake(&mut sandbox, grant).await?;
            return Ok(self.report(&mut sandbox));
        }
        if matches!(sandbox.record.condition, Condition::Frozen(_)) && self.machine.admission.disk_is_short()
        {
            self.on_machine(|machine| machine.admission.require_disk(&machine.cgroups, &machine.pool))
                .await?;
        }
        sandbox.thaw(grant)?;
        Ok(self.report(&mut sandbox))
    }

    pub async fn stop(self: &Arc<Self>, id: &str) -> Result<Report, Failure> {
        let mut sandbox = self.turn(id).await?;
        if sandbox.live.as_ref().is_some_and(|live| live.running.wired) {
            // Its guest may have to run once more, to write out its files.
            sandbox.interrupt_save().await;
        }
        let failed_before = sandbox.cleanup.as_ref().is_some_and(|it| matches!(*it.borrow(), Some(Err(_))));
        let saved = sandbox.record.condition == Condition::Saved;
        if sandbox.live.is_some() || saved || (failed_before && sandbox.record.condition == Condition::Ended)
        {
            self.end(&mut sandbox)?;
        }
        // A flush can take long, and other calls need not wait for it.
        let (report, cleanup) = (self.report(&mut sandbox), sandbox.cleanup.clone());
        drop(sandbox);
        finished(cleanup).await?;
        Ok(Report { disk_bytes: self.machine.pool.bytes(id), ..report })
    }

    pub async fn destroy(self: &Arc<Self>, id: &str) -> Result<Report> {
        let mut sandbox = self.turn(id).await?;
        if sandbox.record.condition == Condition::Destroyed {
            return Ok(self.report(&mut sandbox));
        }
        let is_wired = sandbox.live.as_ref().is_some_and(|live| live.running.wired);
        if is_wired && !self.machine.pool.volumes.held_by(id).is_empty() {
            // Its volumes outlive it, and what it wrote to them may still be in its own kernel.
            self.end(&mut sandbox)?;
        }
        let running = sandbox.end(Condition::Destroyed)?;
        let report = self.report(&mut sandbox);
        let permit = self.teardowns.clone().acquire_owned().await.ok();
        self.clean_up(&mut sandbox, running, permit);
        Ok(report)
    }

    pub async fn renew(&self, grants: Vec<(String, Grant)>) -> Vec<Report> {
        let grants: HashMap<_, _> = grants.into_iter().collect();
        self.report_on(self.find(grants.keys()), |sandbox| {
            let renewed = grants.get(&sandbox.id).map_or(Ok(()), |grant| sandbox.renew(*grant));
            error::log(&sandbox.id, renewed);
        })
        .await
    }

    pub async fn inspect(&self, ids: Option<Vec<String>>) -> Vec<Report> {
        let slots = ids.map_or_else(|| self.all(), |ids| self.find(ids.iter()));
        let mut reports = self.report_on(slots, |_| ()).await;
        reports.retain(|report| report.condition != Condition::Destroyed);
        reports
    }

    /// Kills a sandbox and keeps its disk.
    pub fn end(self: &Arc<Self>, sandbox: &mut Turn) -> Result<()> {
        let running = sandbox.end(Condition::Ended)?;
        self.clean_up(sandbox, running, None);
        Ok(())
    }

    /// Tears down an ended or destroyed sandbox in the background, after any earlier tear-down.
    pub fn clean_up(
        self: &Arc<Self>,
        sandbox: &mut Turn,
        running: Option<Running>,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        let fate = if sandbox.record.condition == Condition::Destroyed { Fate::Discard } else { Fate::Keep };
        self.machine.admission.release(&sandbox.id, fate);
        let (done, cleanup) = watch::channel(None);
        let earlier = sandbox.cleanup.replace(cleanup);
        let (host, slot) = (self.clone(), Turn::mutex(sandbox).clone());
        let (id, record) = (sandbox.id.clone(), sandbox.record.clone());
        tokio::spawn(async move {
            let _ = finished(earlier).await;
            let outcome =
                host.on_machine(move |machine| machine.tear_down(&id, running, &record, fate)).await;
            let outcome = outcome.map_err(Failure::from);
            done.send_replace(Some(outcome.clone()));
            drop(permit);
            let mut sandbox = slot.lock_owned().await;
            let destroyed = fate == Fate::Discard && sandbox.record.condition == Condition::Destroyed;
            match outcome {
                Ok(()) if destroyed => host.forget(&mut sandbox),
                Ok(()) => {}
                Err(failure) => {
                    tracing::error!(sandbox = sandbox.id, "{}", failure.message);
                    if destroyed {
                        // It shows up as a leftover disk, and the server destroys it again.
                        sandbox.record.condition = Condition::Ended;
                    }
                }
            }
        });
    }

    pub fn report(&self, sandbox: &mut Sandbox) -> Report {
        let report = sandbox.report(&self.machine);
        self.note_reported();
        report
    }

    /// Tells watchers of a change that nobody asked for.
    pub fn announce(&self, sandbox: &mut Sandbox) {
        tracing::info!(sandbox = sandbox.id, condition = ?sandbox.record.condition, "changed unasked");
        let _ = self.events.send(self.report(sandbox));
    }

    pub fn all(&self) -> Vec<Slot> {
        self.slots.lock().values().cloned().collect()
    }

    pub async fn turn_or_new(&self, id: &str, record: impl Fn() -> Record) -> Turn {
        loop {
            let slot =
                self.slots.lock().entry(id.to_owned()).or_insert_with(|| Sandbox::new(id, record())).clone();
            let sandbox = slot.lock_owned().await;
            if !sandbox.forgotten {
                return sandbox;
            }
        }
    }

    pub async fn on_machine<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Machine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.clone();
        blocking(move || work(&host.machine)).await
    }

    pub async fn turn(&self, id: &str) -> Result<Turn> {
        loop {
            let slot =
                self.slots.lock().get(id).cloned().ok_or_else(|| HostError::NotFound(id.to_owned()))?;
            let sandbox = slot.lock_owned().await;
            if !sandbox.forgotten {
                return Ok(sandbox);
            }
        }
    }

    fn find<'a>(&self, ids: impl Iterator<Item = &'a String>) -> Vec<Slot> {
        let slots = self.slots.lock();
        ids.filter_map(|id| slots.get(id).cloned()).collect()
    }

    fn forget(&self, sandbox: &mut Sandbox) {
        if !std::mem::replace(&mut sandbox.forgotten, true) {
            self.slots.lock().remove(&sandbox.id);
        }
    }

    /// Applies `change` to each sandbox and reports on it. Busy ones come last, and hold up no other.
    async fn report_on(&self, slots: Vec<Slot>, change: impl Fn(&mut Sandbox)) -> Vec<Report> {
        let mut reports = Vec::with_capacity(slots.len());
        let mut visit = |sandbox: &mut Sandbox| {
            if !sandbox.forgotten {
                change(sandbox);
                reports.push(sandbox.report(&self.machine));
            }
        };
        let mut busy = Vec::new();
        for slot in &slots {
            match slot.try_lock() {
                Ok(mut sandbox) => visit(&mut sandbox),
                Err(_) => busy.push(slot),
            }
            tokio::task::coop::consume_budget().await;
        }
        for slot in busy {
            visit(&mut *slot.lock().await);
        }
        self.note_reported();
        reports
    }

    /// If a sandbox ends while no host process runs, its running time is counted up to here.
    fn note_reported(&self) {
        error::log("", self.machine.cgroups.save_reported_us(Now::read().monotonic_us));
    }
}

pub async fn finished(cleanup: Option<Cleanup>) -> Result<(), Failure> {
    let Some(mut cleanup) = cleanup else { return Ok(()) };
    let outcome = cleanup.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or_else(|| Err(HostError::Failed("the tear-down was interrupted".to_owned()).into()))
}

/// An id becomes the name of a file, a cgroup and a socket.
fn check(spec: &Spec) -> Result<()> {
    let plain = spec.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !plain
        || !(1..=LONGEST_ID).contains(&spec.id.len())
        || host::guest_socket(&spec.id) == host::HOST_SOCKET
    {
        return Err(HostError::Failed(format!(
            "an id is 1 to {LONGEST_ID} letters, digits, - or _, and not \"host\""
        )));
    }
    if [spec.boot, spec.vcpu, spec.memory_mib].contains(&0) {
        return Err(HostError::Failed("boot, vcpu and memory_mib must each be at least 1".to_owned()));
    }
    Ok(())
}
