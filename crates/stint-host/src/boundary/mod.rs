//! What keeps a sandbox in. The rest of the host knows a boundary only through [`Boundary`].

pub mod container;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stint_wire::host::Spec;

use crate::cgroup::Cgroup;
use crate::disk::{Disk, Filesystem};
use crate::error::Result;
use crate::memory::Memory;
use crate::storage::Mounted;

/// What the host has made ready for one boot.
pub struct Plan<'a> {
    pub spec: &'a Spec,
    /// Every process of the sandbox must be in here.
    pub cgroup: &'a Cgroup,
    pub disk: Disk,
    pub volumes: Vec<Mounted>,
    /// The guest takes calls on this.
    pub listener: UnixListener,
    /// Processes to restore, in place of a new guest.
    pub memory: Option<&'a Memory>,
}

/// One dump of a frozen sandbox, which is frozen and whole afterwards, whatever the outcome.
pub struct Capture<'a> {
    pub cgroup: &'a Cgroup,
    pub pid: i32,
    /// Empty, and to be filled with plain files.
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

/// What becomes of a disk when its sandbox ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Keep,
    Discard,
}

/// `freeze`, `thaw` and `stop` run on the watchdog's thread, and must not block.
pub trait Boundary: Send + Sync {
    fn name(&self) -> &'static str;

    /// Starts the guest, which need not be answering yet.
    fn start(&self, plan: Plan) -> Result<Instance>;

    /// What saves memory here. The error says what to install.
    fn saver(&self) -> Result<String>;

    fn save(&self, capture: Capture) -> Result<()>;

    /// Writes to its disk what a frozen sandbox has written to its files.
    fn flush(&self, pid: i32) -> Result<()>;

    fn freeze(&self, cgroup: &Cgroup) -> Result<()>;

    fn thaw(&self, cgroup: &Cgroup) -> Result<()>;

    /// Begins to end every process, frozen or not.
    fn stop(&self, cgroup: &Cgroup, instance: &mut Instance) -> Result<()>;

    /// Lets go of an image that has been removed. Sandboxes that run on it keep it until they end.
    fn forget_image(&self, id: &str);

    /// Lets go of the disk of a sandbox that has ended.
    fn release(&self, instance: Instance, fate: Fate);
}
