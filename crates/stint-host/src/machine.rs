//! The machine's resources, and the steps of a sandbox's life that may block.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};
use stint_gateway::{Gateway, Link};
use stint_wire::frame::{Frame, FrameError};
use stint_wire::guest;
use stint_wire::host::{Condition, Spec, guest_socket};
use stint_wire::network::Network;

use crate::boundary::container::Container;
use crate::boundary::gvisor::Gvisor;
use crate::boundary::microvm::MicroVm;
use crate::boundary::wire::Wire;
use crate::boundary::{BOOT_TIMEOUT, Boundary, Channel, Fate, Instance, Plan, Processes, machine_id};
use crate::capacity::Admission;
use crate::cgroup::{Cgroup, Meters};
use crate::data_dir::DataDir;
use crate::disk::{MIB, Pool};
use crate::error::{self, Context, HostError, Result, unless_absent};
use crate::memory::Origin;
use crate::network;
use crate::record::Record;
use crate::wired::HeadStart;

/// A killed sandbox that takes longer than this to end has its CPU quota lifted.
const PROMPT_END: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The memory and the tasks that a restore may take beyond the sandbox's own.
const ROOM_TO_RESTORE: (u64, u64) = (128 * MIB, 256);

pub struct Machine {
    pub data: Arc<DataDir>,
    /// The parent of every sandbox's cgroup.
    pub cgroups: Cgroup,
    pub pool: Pool,
    pub admission: Admission,
    pub gateway: Arc<Gateway>,
    boundaries: Vec<Arc<dyn Boundary>>,
}

/// A sandbox's processes.
pub struct Running {
    pub boundary: Arc<dyn Boundary>,
    pub cgroup: Cgroup,
    pub meters: Meters,
    pub instance: Instance,
    /// Absent if a restarted host process could not attach it, which leaves the network closed.
    pub link: Option<Arc<Link>>,
    pub wired: bool,
}

impl Running {
    pub fn processes(&self, id: &str) -> Processes {
        Processes { id: id.to_owned(), cgroup: self.cgroup.clone(), pid: self.instance.pid }
    }
}

impl Machine {
    pub fn open(data: Arc<DataDir>, gateway: Arc<Gateway>, cache_dir: &Path) -> Result<Self> {
        let cgroups = Cgroup::parent(&data)?;
        crate::storage::remove_image_drafts(&data.path)?;
        Ok(Self {
            pool: Pool::open(&data)?,
            admission: Admission::new(&cgroups)?,
            boundaries: vec![
                Arc::new(Container::new(data.clone(), cache_dir)?),
                Arc::new(Gvisor::new(data.clone(), cache_dir)),
                Arc::new(MicroVm::new(data.clone(), cache_dir)),
            ],
            gateway,
            cgroups,
            data,
        })
    }

    pub fn boundary_names(&self) -> Vec<String> {
        self.boundaries.iter().map(|boundary| boundary.name().to_owned()).collect()
    }

    pub fn boundary(&self, name: &str) -> Result<Arc<dyn Boundary>> {
        self.boundaries.iter().find(|boundary| boundary.name() == name).cloned().ok_or_else(|| {
            let known = self.boundary_names().join(", ");
            HostError::Unsupported(format!(
                "this version of Stint has no boundary {name:?}; use one of: {known}"
            ))
        })
    }

    pub fn forget_image(&self, id: &str) {
        self.boundaries.iter().for_each(|boundary| boundary.forget_image(id));
    }

    /// Returns once the guest answers. On failure, nothing that this call made is left.
    pub fn boot(&self, spec: &Spec, origin: Option<Origin>) -> Result<(Running, Record)> {
        let boundary = self.boundary(&spec.boundary)?;
        let restored_bytes = origin.as_ref().map_or(0, |origin| origin.memory.page_bytes());
        let needs = boundary.needs(spec, self.admission.tasks_per_sandbox());
        self.admission.admit(needs.size(spec), &spec.id, restored_bytes, &self.cgroups, &self.pool)?;
        let wakes = origin.as_ref().is_some_and(|origin| origin.disk.is_some());
        let fate = if spec.boot == 1 && !wakes { Fate::Discard } else { Fate::Keep };
        self.try_boot(spec, boundary, origin).inspect_err(|_| self.abandon_boot(&spec.id, fate))
    }

    pub fn abandon_boot(&self, id: &str, fate: Fate) {
        error::log(id, self.clear(id, fate));
        self.admission.release(id, fate);
    }

    fn try_boot(
        &self,
        spec: &Spec,
        boundary: Arc<dyn Boundary>,
        origin: Option<Origin>,
    ) -> Result<(Running, Record)> {
        let (memory, saved_disk) = origin.map_or((None, None), |origin| (Some(origin.memory), origin.disk));
        let wakes = saved_disk.is_some();
        let tasks = self.admission.tasks_per_sandbox();
        let needs = boundary.needs(spec, tasks);
        let mut record = Record::new(spec.boot, &spec.boundary, needs.size(spec).memory_mib);
        let cgroup = self.cgroups.child(&spec.id);
        cgroup.create()?;
        // From here on, a host that restarts knows what to clear.
        cgroup.save_record(&record)?;
        let wire = needs.device.map(Wire::new).transpose()?;
        if wire.is_none() {
            cgroup.limit_cpu(spec.vcpu)?;
        }
        cgroup.save_spec(spec)?;
        let limit = |(more_memory, more_tasks): (u64, u64)| {
            cgroup.limit_memory(u64::from(spec.memory_mib) * MIB + needs.extra_memory_bytes + more_memory)?;
            cgroup.limit_tasks(tasks + needs.extra_tasks + more_tasks)
        };
        limit(if memory.is_some() { ROOM_TO_RESTORE } else { (0, 0) })?;
        let disk = if let Some(file) = saved_disk {
            self.pool.attach_file(file)
        } else if let (1, Some(snapshot)) = (spec.boot, &spec.from) {
            self.pool.create_from(&spec.id, snapshot, spec.disk_mib)
        } else if spec.boot == 1 {
            self.pool.create(&spec.id, spec.disk_mib)
        } else {
            self.pool.attach(&spec.id, spec.disk_mib)
        }?;
        let volumes = self.pool.open_volumes(&spec.id, &spec.volumes)?;

        let listener = self.listen_for_calls(&spec.id)?;
        // A wake has the rules that were last set.
        let rules = Some(&spec.network).filter(|_| !wakes);
        let plan =
            |channel| Plan { spec, cgroup: &cgroup, disk, volumes, tasks, channel, memory: memory.as_ref() };
        let (instance, link, head_start) = if let Some(wire) = &wire {
            self.start_wired(&*boundary, plan(Channel::Wire(wire)), listener, rules, needs.boot_timeout)?
        } else {
            let (instance, link) =
                self.start_on_socket(&*boundary, plan(Channel::Socket(listener)), rules)?;
            (instance, link, HeadStart::default())
        };
        if memory.is_some() {
            limit((0, 0))?;
        }

        record.pid = Some(instance.pid);
        let meters = cgroup.open_meters()?;
        record.boot_cpu_us = meters.cpu_us().to("read the sandbox's CPU time")?;
        record.count_head_start(head_start.ran, head_start.cpu_us);
        if spec.boot > 1 && memory.is_none() {
            // So that, after a reboot, the disk does not tell of the boot before this one.
            self.pool.save_record(&spec.id, &record)?;
        }
        Ok((Running { boundary, cgroup, meters, instance, link: Some(link), wired: wire.is_some() }, record))
    }

    fn start_on_socket(
        &self,
        boundary: &dyn Boundary,
        plan: Plan,
        rules: Option<&Network>,
    ) -> Result<(Instance, Arc<Link>)> {
        let spec = plan.spec;
        let socket = self.data.socket(&guest_socket(&spec.id));
        let mut greeting = UnixStream::connect(&socket).to("connect to the guest")?;
        greeting.set_read_timeout(Some(BOOT_TIMEOUT)).to("connect to the guest")?;
        let no_answer = |error: FrameError| {
            HostError::Failed(format!("the guest did not start ({error}); it may need more memory"))
        };
        let restored = plan.memory.map(|_| guest::Request::Restored { machine_id: machine_id(&spec.id) });
        Frame::message(&restored.unwrap_or(guest::Request::Hello))
            .and_then(|hello| hello.write(&mut greeting))
            .map_err(no_answer)?;
        let instance = boundary.start(plan)?;
        // While the guest boots. If it has died, that is the better explanation.
        let link = network::attach(&self.gateway, &spec.id, spec.boot, &instance, false, rules);
        match Frame::read(&mut greeting).and_then(|frame| frame.parse()).map_err(no_answer)? {
            guest::Reply::Hello { .. } => Ok((instance, link?)),
            other => Err(HostError::Failed(format!("the guest did not start: {other:?}"))),
        }
    }

    /// Clears away a sandbox that has been told to stop. A kept disk is durable afterwards.
    pub fn tear_down(&self, id: &str, running: Option<Running>, record: &Record, fate: Fate) -> Result<()> {
        if let Some(Running { boundary, cgroup, instance, link, wired, .. }) = running {
            link.inspect(|link| link.detach());
            if wired && record.condition == Condition::Ended && !instance.has_ended() {
                // A guest that fails to is stopped as by a power cut.
                let processes = Processes { id: id.to_owned(), cgroup: cgroup.clone(), pid: instance.pid };
                error::log(id, boundary.wind_down(&processes));
                cgroup.kill()?;
            }
            let mut ended = [PollFd::new(&instance.pidfd, PollFlags::IN)];
            if rustix::event::poll(&mut ended, Some(&PROMPT_END)) != Ok(1) {
                cgroup.hasten_end()?;
            }
            boundary.release(instance, fate);
        }
        if record.condition == Condition::Saved {
            return self.clear(id, fate);
        }
        self.pool.saved.remove(id)?;
        // The disk takes over the record before the cgroup goes.
        let saved = if fate == Fate::Keep { self.pool.save_record(id, record) } else { Ok(()) };
        self.clear(id, fate).and(saved)
    }

    fn clear(&self, id: &str, fate: Fate) -> Result<()> {
        self.remove_processes(id)?;
        self.pool.volumes.release(id)?;
        match fate {
            Fate::Keep => self.pool.flush(id),
            Fate::Discard => {
                self.gateway.forget(id)?;
                self.pool.remove(id)
            }
        }
    }

    /// Removes a sandbox's cgroup with all that is in it, and what only its processes needed.
    pub fn remove_processes(&self, id: &str) -> Result<()> {
        self.remove_socket(id)?;
        self.cgroups.child(id).remove()?;
        self.boundaries.iter().try_for_each(|boundary| boundary.clear(id))
    }

    pub fn listen_for_calls(&self, id: &str) -> Result<UnixListener> {
        UnixListener::bind(self.remove_socket(id)?).to("listen for the guest")
    }

    fn remove_socket(&self, id: &str) -> Result<PathBuf> {
        let path = self.data.socket(&guest_socket(id));
        unless_absent(fs::remove_file(&path)).to("remove the guest's socket").map(|()| path)
    }
}
