//! A live sandbox, as a boundary's slower steps need it.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use stint_wire::guest::{Reply, Request};

use super::wire;
use crate::cgroup::Cgroup;
use crate::error::{Context, HostError, Result};

#[derive(Clone)]
pub struct Processes {
    pub id: String,
    pub cgroup: Cgroup,
    /// That of its [`super::Instance`].
    pub pid: i32,
}

impl Processes {
    /// Calls a wired guest, which must not be frozen. Reaching it and its answer may each take `timeout`.
    /// A [`Reply::Failed`] is an error.
    pub fn call(&self, request: &Request, timeout: Duration) -> Result<Reply> {
        let namespace = File::open(format!("/proc/{}/ns/net", self.pid)).to("find the sandbox's network")?;
        // Checked after opening: a process that has reused the pid cannot be in this cgroup.
        let is_alive = || match self.cgroup.holds(self.pid)? {
            true => Ok(()),
            false => Err(HostError::Failed("the sandbox has ended".to_owned())),
        };
        let guest = wire::dial(namespace.as_fd(), timeout, is_alive)?;
        match wire::exchange(&guest, request, timeout, is_alive) {
            Ok(Reply::Failed(failure)) => {
                Err(HostError::Failed(format!("the guest refused: {}", wire::quote(&failure))))
            }
            Ok(reply) => Ok(reply),
            Err(error) => Err(HostError::Failed(format!("the guest did not answer ({error})"))),
        }
    }

    /// Lets a frozen sandbox run for the length of `work`. Nothing else may freeze or thaw it meanwhile.
    pub fn while_thawed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.cgroup.is_told_to_freeze() {
            return work();
        }
        self.cgroup.set_frozen(false)?;
        let outcome = work();
        self.cgroup.set_frozen(true).and(outcome)
    }
}
