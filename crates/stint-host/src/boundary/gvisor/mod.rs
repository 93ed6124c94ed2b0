//! The `gvisor` boundary: gVisor's kernel, the Sentry, answers the sandbox's system calls.
//!
//! This file runs in the host process. It mounts the disks as for a container, and has a [`jail`] run `runsc`
//! once. That leaves the Sentry and its gofer in the sandbox's cgroup, with the sandbox's own user ids.

mod checkpoint;
mod config;
pub mod jail;
mod runsc;
mod state;

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use jail::{Job, Parts};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};
use state::State;
pub use state::remove_states;
use stint_wire::host::{Acceleration, Offer, Spec};

use super::container::channel::{self, Order};
use super::container::{launcher, volumes};
use super::images::Images;
use super::wire::Device;
use super::{BOOT_TIMEOUT, Boundary, Capture, Instance, Needs, Plan, Processes};
use crate::data_dir::DataDir;
use crate::disk::{Filesystem, MIB};
use crate::error::{Context, HostError, Result};
use crate::memory::Memory;
use crate::recovery;
use crate::storage::{Mounted, Volume};

pub const NAME: &str = "gvisor";

/// For the Sentry and the gofer themselves.
const OWN_MEMORY_BYTES: u64 = 32 * MIB;
const OWN_TASKS: u64 = 256;
/// A process inside has two threads on the host, and root and the sandbox's user each have the whole limit.
const HOST_TASKS_PER_TASK: u64 = 4;
/// A restore is given this long for each GiB, beyond the time of a boot.
const TIME_PER_GIB: Duration = Duration::from_secs(30);
const LONGEST_LOG: u64 = 2000;

pub struct Gvisor {
    data: Arc<DataDir>,
    images: Images,
    runsc: runsc::Finder,
}

impl Gvisor {
    pub fn new(data: Arc<DataDir>, cache_dir: &Path) -> Self {
        Self { images: Images::new(data.clone()), runsc: runsc::Finder::new(cache_dir), data }
    }
}

impl Boundary for Gvisor {
    fn name(&self) -> &'static str {
        NAME
    }

    fn offer(&self, _acceleration: Acceleration) -> Result<Offer> {
        Ok(Offer { emulated: false, detail: self.runsc.find()?.name() })
    }

    fn needs(&self, _spec: &Spec, tasks: u64) -> Needs {
        Needs {
            device: Some(Device::Veth),
            extra_memory_bytes: OWN_MEMORY_BYTES + stint_wire::guest::GVISOR_OVERSHOOT_BYTES,
            extra_tasks: OWN_TASKS + tasks * (HOST_TASKS_PER_TASK - 1),
            ..Needs::default()
        }
    }

    fn start(&self, Plan { spec, cgroup, disk, volumes, tasks, channel, memory }: Plan) -> Result<Instance> {
        let runsc = self.runsc.find()?;
        let disk = disk.attach()?;
        let volumes = volumes.into_iter().map(Volume::mount).collect::<Result<Vec<_>>>()?;
        let job = Job {
            order: Order::new(spec, &disk)?,
            state: state::relative_path(&spec.id),
            memory_mib: spec.memory_mib,
            tasks,
            volumes: volumes.len(),
            restores: memory.is_some(),
        };
        let state = State::of(&self.data, &spec.id);
        state.create()?;
        let (image, filesystem) =
            (self.images.mount(&spec.image)?, Filesystem::mount(disk).to("mount the disk")?);
        let (unified, entrances) = (cgroup.open_unified()?, cgroup.open_v1_entrances()?);
        let saved = memory.map(checkpoint::open_for_restore).transpose()?;
        let parts = Parts {
            runsc: runsc.program.as_fd(),
            cgroup: unified.as_fd(),
            network: channel.wire()?.namespace(),
            image: image.as_fd(),
            disk: filesystem.root.as_fd(),
            saved: saved.as_ref().map(File::as_fd),
            v1_entrances: entrances.iter().map(File::as_fd).collect(),
        };
        // No process may run on pages that are damaged, and `runsc` cannot restore without running them.
        memory.map_or(Ok(()), Memory::verify_pages)?;
        let gibs = u32::try_from(memory.map_or(0, Memory::page_bytes) >> 30).unwrap_or(u32::MAX);
        let log = run_runsc(&job, parts, volumes, BOOT_TIMEOUT + TIME_PER_GIB * gibs)?;

        let sentry = state.sentry_pid().map(|pid| recovery::find_instance(pid, cgroup)).transpose()?;
        let sentry = sentry.flatten().ok_or_else(|| explain(log))?;
        // Otherwise the gofer's death would unmount the overlay, and so flush a disk that may be unwanted.
        let root = OwnedFd::from(state.open_root(cgroup)?);
        Ok(Instance { filesystem: Some(filesystem), held: Some(root), ..sentry })
    }

    fn saver(&self) -> Result<String> {
        Ok(self.runsc.find()?.name())
    }

    fn save(&self, capture: Capture) -> Result<()> {
        checkpoint::save(&State::of(&self.data, capture.id), capture)
    }

    /// The Sentry keeps no file data of its own: it writes to the host's files, and maps them.
    fn flush(&self, Processes { id, cgroup, .. }: &Processes) -> Result<()> {
        rustix::fs::syncfs(State::of(&self.data, id).open_root(cgroup)?).to("flush the sandbox's files")
    }

    fn forget_image(&self, id: &str) {
        self.images.forget(id);
    }

    fn clear(&self, id: &str) -> Result<()> {
        State::of(&self.data, id).remove()
    }
}

/// Returns its log once `runsc` has ended, well or not.
fn run_runsc(job: &Job, parts: Parts, volumes: Vec<Mounted>, timeout: Duration) -> Result<PipeReader> {
    let (socket, theirs) = channel::pair().to("make a socket pair")?;
    let (log, writer) = io::pipe().to("make a pipe")?;
    channel::send(&socket, job, &parts.into_list()).to("reach the launcher")?;
    volumes::send(&socket, volumes);
    let jail = launcher::command().env(jail::VARIABLE, "1").stdin(theirs).stderr(writer).spawn();
    let mut jail = jail.to("start a launcher")?;
    let in_time = ends_within(&jail, timeout);
    if !matches!(in_time, Ok(true)) {
        let _ = jail.kill();
    }
    jail.wait().to("wait for runsc")?;
    match in_time.to("wait for runsc")? {
        true => Ok(log),
        false => Err(HostError::Failed(format!("gVisor did not start within {} s", timeout.as_secs()))),
    }
}

fn ends_within(child: &Child, timeout: Duration) -> io::Result<bool> {
    let pidfd = rustix::process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    let mut ended = [PollFd::new(&pidfd, PollFlags::IN)];
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, Some(&timeout)))? > 0)
}

fn explain(log: PipeReader) -> HostError {
    let mut bytes = Vec::new();
    // What is left of the sandbox may still hold the pipe open.
    let _ = rustix::io::ioctl_fionbio(&log, true).map(|()| log.take(LONGEST_LOG).read_to_end(&mut bytes));
    let lines = String::from_utf8_lossy(&bytes).lines().map(message).collect::<Vec<_>>();
    let cause = if lines.is_empty() { "it may need more memory".to_owned() } else { lines.join("; ") };
    HostError::Failed(format!("gVisor did not start: {}", cause.replace(char::is_control, " ")))
}

/// `runsc` logs in JSON, and the jail in plain text.
fn message(line: &str) -> String {
    let entry = serde_json::from_str::<serde_json::Value>(line).unwrap_or_default();
    entry["msg"].as_str().unwrap_or(line).to_owned()
}
