//! The `microvm` boundary: a kernel for each sandbox, under a confined QEMU. `docs/microvm.md` describes it.
//!
//! A sandbox starts from a [`template`], which is a booted machine that has yet to read a drive, or from
//! its own [`saved`] state. The host steers QEMU through [`qmp`], and the guest's init through a [`line`].

mod hardware;
mod initramfs;
mod installation;
pub mod jail;
mod kvm;
mod line;
mod qemu;
mod qmp;
mod ram;
mod saved;
mod socket;
mod template;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hardware::{Drives, Shape};
use installation::{Finder, Installation};
use line::Line;
use parking_lot::Mutex;
use qemu::{Qemu, Site};
use stint_wire::host::{Acceleration, Offer, Spec};
use stint_wire::vm::{self, Action};
use template::Templates;

use super::wire::{self, Device};
use super::{BOOT_TIMEOUT, Boundary, Capture, Instance, Needs, Plan, Processes, machine_id};
use crate::cgroup::Cgroup;
use crate::data_dir::DataDir;
use crate::error::{self, Context, HostError, Result};
use crate::storage;

pub const NAME: &str = "microvm";

/// With this set, every sandbox boots from scratch, which shows what templates save.
const COLD_VARIABLE: &str = "STINT_MICROVM_COLD";
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
/// An emulated guest gets this many times as long for everything.
const EMULATION_PATIENCE: u32 = 4;

pub struct MicroVm {
    data: Arc<DataDir>,
    cache_dir: PathBuf,
    finder: Finder,
    templates: Templates,
    /// By sandbox. They stay connected, because QEMU may drop what it has not read of a closed one.
    lines: Mutex<HashMap<String, Arc<Line>>>,
    /// How each frozen sandbox's flush went. A flush lets a guest run outside its grant, and one that
    /// refuses to answer could have it repeated for ever. So there is one for each freeze.
    flushes: Mutex<HashMap<String, Result<(), String>>>,
}

impl MicroVm {
    pub fn new(data: Arc<DataDir>, cache_dir: &Path) -> Self {
        Self {
            data,
            cache_dir: cache_dir.to_owned(),
            finder: Finder::new(cache_dir),
            templates: Templates::new(cache_dir),
            lines: Mutex::default(),
            flushes: Mutex::default(),
        }
    }

    fn line(&self, processes: &Processes) -> Result<Arc<Line>> {
        if let Some(line) = self.lines.lock().get(&processes.id) {
            return Ok(line.clone());
        }
        let line = Line::connect(&qemu::reach(processes)?)?;
        Ok(self.lines.lock().entry(processes.id.clone()).or_insert_with(|| line.into()).clone())
    }

    fn sync(&self, processes: &Processes, action: Action, patrol: &dyn Fn() -> Result<()>) -> Result<()> {
        let timeout = patience(SYNC_TIMEOUT, processes.cgroup.load_spec()?.emulated);
        self.line(processes)?.call(action, "write its files", timeout, patrol)
    }

    fn hold(&self, processes: &Processes) -> Result<()> {
        processes.while_thawed(|| self.sync(processes, Action::Hold, &|| Ok(())))
    }

    fn start_machine(&self, installation: &Installation, plan: Plan) -> Result<(Instance, Line)> {
        let Plan { spec, cgroup, disk, volumes, tasks, channel, memory } = plan;
        let (shape, site) = (Shape::of(spec), Site { installation, cgroup, wire: channel.wire()? });
        let ca_bundle = self.data.path.join(stint_gateway::DIRECTORY).join(stint_gateway::CA_BUNDLE);
        let ca_bundle = fs::read(&ca_bundle).to_path("read", &ca_bundle)?;
        let ca_bundle_bytes = ca_bundle.len() as u64;
        // Before the disks are marked as a guest's, which a failure here should not cost them.
        let is_cold = memory.is_some() || std::env::var_os(COLD_VARIABLE).is_some();
        let template = (!is_cold).then(|| self.templates.get(installation, shape, cgroup)).transpose()?;

        let image = storage::open_image(&self.data.path, &spec.image)?;
        let (mut mounts, mut disks) = (Vec::new(), vec![disk.give_to_guest()?]);
        let disk_bytes = disks[0].metadata().to("measure the disk")?.len();
        for storage::Volume { path, read_only, file } in volumes {
            mounts.push(vm::Volume { path, read_only });
            disks.push(file.give_to_guest()?);
        }
        let drives = Drives { image, ca_bundle, disks };
        let Qemu { instance, line, .. } = match (memory, template) {
            (Some(memory), _) => saved::restore(&site, shape, drives, memory)?,
            (None, Some(template)) => template.start(&site, shape, drives)?,
            (None, None) => Qemu::boot(&site, shape, Some(drives), template::boot_timeout(shape))?,
        };
        if memory.is_none() {
            let (machine_id, fresh) = (machine_id(&spec.id), wire::fresh()?);
            let start = vm::Start { machine_id, fresh, tasks, ca_bundle_bytes, disk_bytes, volumes: mounts };
            line.call(Action::Start(start), "start", patience(BOOT_TIMEOUT, spec.emulated), &|| Ok(()))?;
        }
        // After a start too, since the time that went with it was slow to arrive.
        line.resume()?;
        Ok((instance, line))
    }
}

impl Boundary for MicroVm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn offer(&self, acceleration: Acceleration) -> Result<Offer> {
        let installation = self.finder.find()?;
        let detail = format!("{}, Linux {}", installation.qemu_version, installation.kernel_release);
        let obstacle = match acceleration.kvm {
            true => kvm::obstacle(&self.data, &self.cache_dir, &installation, &self.templates)?,
            false => Some("it is switched off".to_owned()),
        };
        match obstacle {
            None => Ok(Offer { emulated: false, detail }),
            Some(why) if acceleration.emulation => {
                Ok(Offer { emulated: true, detail: format!("{detail}; no KVM: {why}") })
            }
            Some(why) => Err(HostError::Unsupported(format!(
                "microVMs cannot use KVM here: {why}. Set STINT_ALLOW_EMULATION=1 to emulate them, which is \
                 slow and no security boundary"
            ))),
        }
    }

    fn needs(&self, spec: &Spec, _tasks: u64) -> Needs {
        let shape = Shape::of(spec);
        Needs {
            device: Some(Device::Tap),
            extra_memory_bytes: shape.extra_memory_bytes(),
            extra_tasks: hardware::MOST_THREADS,
            boot_timeout: patience(BOOT_TIMEOUT, spec.emulated),
        }
    }

    fn start(&self, plan: Plan) -> Result<Instance> {
        let id = plan.spec.id.clone();
        let (instance, line) = self.start_machine(&*self.finder.find()?, plan)?;
        self.lines.lock().insert(id, line.into());
        Ok(instance)
    }

    fn adopt(&self, processes: &Processes) -> Result<()> {
        // QEMU's processors are stopped only while its cgroup is thawed.
        if processes.cgroup.is_told_to_freeze() {
            return Ok(());
        }
        qmp::Monitor::connect(&qemu::reach(processes)?)?.run()?;
        self.line(processes)?.resume()
    }

    fn saver(&self) -> Result<String> {
        Ok(self.finder.find()?.qemu_version.clone())
    }

    fn save(&self, capture: Capture) -> Result<()> {
        let processes =
            Processes { id: capture.id.to_owned(), cgroup: capture.cgroup.clone(), pid: capture.pid };
        // The flush before this has left the sandbox's processes on hold.
        processes.while_thawed(|| saved::save(&processes, capture))
    }

    fn flush(&self, processes: &Processes) -> Result<()> {
        if !processes.cgroup.is_told_to_freeze() {
            return self.flush_ahead(processes);
        }
        let earlier = self.flushes.lock().get(&processes.id).cloned();
        let outcome = earlier.unwrap_or_else(|| self.hold(processes).map_err(|error| error.explain()));
        self.flushes.lock().insert(processes.id.clone(), outcome.clone());
        outcome.map_err(|problem| HostError::Failed(format!("{problem}; wake the sandbox, and try again")))
    }

    fn flush_ahead(&self, processes: &Processes) -> Result<()> {
        let is_running = || match processes.cgroup.is_told_to_freeze() {
            true => Err(HostError::Failed("the sandbox is frozen".to_owned())),
            false => Ok(()),
        };
        let synced = is_running().and_then(|()| self.sync(processes, Action::Sync, &is_running));
        // A frozen one is left to the flush that follows.
        synced.or_else(|error| if is_running().is_ok() { Err(error) } else { Ok(()) })
    }

    fn thaw(&self, processes: &Processes) -> Result<()> {
        self.flushes.lock().remove(&processes.id);
        error::log(&processes.id, self.line(processes).and_then(|line| line.resume()));
        processes.cgroup.set_frozen(false)
    }

    fn stop(&self, cgroup: &Cgroup, _instance: &mut Instance, keeps_files: bool) -> Result<()> {
        if keeps_files { cgroup.set_frozen(true) } else { cgroup.kill() }
    }

    fn wind_down(&self, processes: &Processes) -> Result<()> {
        let is_flushed = self.flushes.lock().get(&processes.id) == Some(&Ok(()));
        if is_flushed { Ok(()) } else { self.hold(processes) }
    }

    fn forget_image(&self, _id: &str) {}

    fn clear(&self, id: &str) -> Result<()> {
        self.lines.lock().remove(id);
        self.flushes.lock().remove(id);
        Ok(())
    }
}

fn patience(timeout: Duration, emulated: bool) -> Duration {
    if emulated { timeout * EMULATION_PATIENCE } else { timeout }
}

/// What QEMU or a guest said, made safe for a message or a log.
fn quote(words: &str) -> String {
    words.trim().chars().take(400).map(|it| if it.is_control() { ' ' } else { it }).collect()
}
