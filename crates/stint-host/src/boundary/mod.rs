//! What keeps a sandbox in. The rest of the host knows a boundary only through [`Boundary`].

pub mod container;
pub mod gvisor;
mod images;
pub mod microvm;
mod processes;
pub mod wire;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use processes::Processes;
use rustix::event::{PollFd, PollFlags, Timespec};
use sha2::{Digest, Sha256};
use stint_wire::host::{Acceleration, Offer, Spec};
use wire::{Device, Wire};

use crate::capacity::Size;
use crate::cgroup::Cgroup;
use crate::disk::{DiskFile, Filesystem, MIB};
use crate::error::{HostError, Result};
use crate::memory::Memory;
use crate::storage::Volume;

/// The guest, as a static program.
pub const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stint-guest"));
pub const BOOT_TIMEOUT: Duration = Duration::from_secs(30);

/// What a boundary asks of the host for one sandbox.
pub struct Needs {
    /// With one, the guest is beyond a [`Wire`], and its CPU quota applies only once it is ready.
    pub device: Option<Device>,
    /// For the boundary's own processes, which share the sandbox's cgroup.
    pub extra_memory_bytes: u64,
    pub extra_tasks: u64,
    /// For a wired guest to answer, once it has been started.
    pub boot_timeout: Duration,
}

impl Needs {
    /// What the sandbox and its boundary may take together.
    pub fn size(&self, spec: &Spec) -> Size {
        let extra_mib = u32::try_from(self.extra_memory_bytes.div_ceil(MIB)).unwrap_or(u32::MAX);
        Size { memory_mib: spec.memory_mib.saturating_add(extra_mib), disk_mib: spec.disk_mib }
    }
}

impl Default for Needs {
    fn default() -> Self {
        Self { device: None, extra_memory_bytes: 0, extra_tasks: 0, boot_timeout: BOOT_TIMEOUT }
    }
}

/// How calls reach the guest.
pub enum Channel<'a> {
    /// The guest takes them on this.
    Socket(UnixListener),
    /// The first process must be in this one's namespace.
    Wire(&'a Wire),
}

impl<'a> Channel<'a> {
    pub fn socket(self) -> Result<UnixListener> {
        match self {
            Self::Socket(listener) => Ok(listener),
            Self::Wire(_) => Err(HostError::Failed("the boundary cannot use a wire".to_owned())),
        }
    }

    pub fn wire(&self) -> Result<&'a Wire> {
        match self {
            Self::Wire(wire) => Ok(wire),
            Self::Socket(_) => Err(HostError::Failed("the boundary was given no wire".to_owned())),
        }
    }
}

/// What the host has made ready for one boot.
pub struct Plan<'a> {
    pub spec: &'a Spec,
    /// Every process of the sandbox must be in here.
    pub cgroup: &'a Cgroup,
    pub disk: DiskFile,
    pub volumes: Vec<Volume>,
    /// The sandbox's own limit, which the cgroup enforces only together with [`Needs::extra_tasks`].
    pub tasks: u64,
    pub channel: Channel<'a>,
    /// Processes to restore, in place of a new guest.
    pub memory: Option<&'a Memory>,
}

/// One dump of a frozen sandbox, which is whole afterwards, whatever the outcome. The boundary may thaw
/// the cgroup if it holds the guest still by other means. The host freezes it again.
pub struct Capture<'a> {
    pub id: &'a str,
    pub cgroup: &'a Cgroup,
    pub pid: i32,
    /// Empty, and to be filled with plain files. Those named `pages-*` hold whole pages, which are shared
    /// between snapshots, and checked only by [`Memory::verify_pages`].
    pub directory: &'a Path,
    /// To be held open by any process that could go on touching the sandbox after this one died.
    pub lock: BorrowedFd<'a>,
    /// To be called once, while the disk is as the dump needs it. It has been flushed beforehand.
    pub while_still: &'a mut dyn FnMut() -> Result<()>,
    /// To be called every few milliseconds. An error ends the dump.
    pub patrol: &'a mut dyn FnMut() -> Result<()>,
}

pub fn machine_id(sandbox: &str) -> String {
    hex::encode(&Sha256::digest(sandbox)[..16])
}

/// A sandbox's first process, with which the sandbox ends.
pub struct Instance {
    pub pid: i32,
    pub pidfd: Arc<OwnedFd>,
    /// The disk's filesystem, if this host process mounted it.
    pub filesystem: Option<Arc<Filesystem>>,
    /// Whatever else must stay open until [`Boundary::release`].
    pub held: Option<OwnedFd>,
}

impl Instance {
    pub fn has_ended(&self) -> bool {
        let mut ended = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, Some(&Timespec::default()))) != Ok(0)
    }
}

/// What becomes of a disk when its sandbox ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Keep,
    Discard,
}

/// `freeze`, `thaw` and `stop` run on the watchdog's thread, and must not block.
pub trait Boundary: Send + Sync {
    fn name(&self) -> &'static str;

    /// Whether it can run here. The error says what to install or to set.
    fn offer(&self, _acceleration: Acceleration) -> Result<Offer> {
        Ok(Offer::default())
    }

    fn needs(&self, _spec: &Spec, _tasks: u64) -> Needs {
        Needs::default()
    }

    /// Starts the guest, which need not be answering yet.
    fn start(&self, plan: Plan) -> Result<Instance>;

    /// Takes over from a host process that died, perhaps within a save. The host then freezes the sandbox
    /// again if it should be frozen.
    fn adopt(&self, _processes: &Processes) -> Result<()> {
        Ok(())
    }

    /// What saves memory here. A wired boundary restores only what was saved under the same words. The
    /// error says what to install.
    fn saver(&self) -> Result<String>;

    fn save(&self, capture: Capture) -> Result<()>;

    /// Writes to its disks what a frozen sandbox has written to its files. Nothing else freezes or thaws
    /// it meanwhile.
    fn flush(&self, processes: &Processes) -> Result<()>;

    /// Does what it can of a flush without the freezer, which others may use meanwhile.
    fn flush_ahead(&self, processes: &Processes) -> Result<()> {
        self.flush(processes)
    }

    fn freeze(&self, cgroup: &Cgroup) -> Result<()> {
        cgroup.set_frozen(true)
    }

    fn thaw(&self, processes: &Processes) -> Result<()> {
        processes.cgroup.set_frozen(false)
    }

    /// Begins to end every process, frozen or not. If files are kept, it may instead freeze them for
    /// [`Boundary::wind_down`].
    fn stop(&self, cgroup: &Cgroup, _instance: &mut Instance, _keeps_files: bool) -> Result<()> {
        cgroup.kill()
    }

    /// Follows a stop that keeps files, and may block. The host then kills what is left.
    fn wind_down(&self, _processes: &Processes) -> Result<()> {
        Ok(())
    }

    /// Lets go of an image that has been removed. Sandboxes that run on it keep it until they end.
    fn forget_image(&self, id: &str);

    /// Lets go of the disk of a sandbox that has ended.
    fn release(&self, instance: Instance, fate: Fate) {
        if let (Fate::Discard, Some(filesystem)) = (fate, &instance.filesystem)
            && let Err(error) = filesystem.skip_flush()
        {
            tracing::debug!(%error, "a discarded disk is flushed after all");
        }
    }

    /// Removes what it keeps for a sandbox that has no process left. Every boundary hears of every sandbox.
    fn clear(&self, _id: &str) -> Result<()> {
        Ok(())
    }
}
