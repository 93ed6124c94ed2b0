//! What keeps a sandbox in. The rest of the host knows a boundary only through [`Boundary`].

pub mod container;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use stint_wire::host::Spec;

use crate::cgroup::Cgroup;
use crate::disk::{Disk, Filesystem};
use crate::error::Result;

/// What the host has made ready for one boot.
pub struct Plan<'a> {
    pub spec: &'a Spec,
    /// Every process of the sandbox must be in here.
    pub cgroup: &'a Cgroup,
    pub disk: Disk,
    /// The guest takes calls on this.
    pub listener: UnixListener,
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

/// `start` and `release` may block. The rest run on the watchdog's thread, and must not.
pub trait Boundary: Send + Sync {
    fn name(&self) -> &'static str;

    /// Starts the guest, which need not be answering yet.
    fn start(&self, plan: Plan) -> Result<Instance>;

    fn freeze(&self, cgroup: &Cgroup) -> Result<()>;

    fn thaw(&self, cgroup: &Cgroup) -> Result<()>;

    /// Begins to end every process, frozen or not.
    fn stop(&self, cgroup: &Cgroup, instance: &mut Instance) -> Result<()>;

    /// Lets go of the disk of a sandbox that has ended.
    fn release(&self, instance: Instance, fate: Fate);
}
