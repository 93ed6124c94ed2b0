//! The launcher: a small process with one thread and one mount, which forks sandboxes.
//!
//! Forking from here costs the same however many sandboxes, descriptors and threads the host process has.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitiesSecureBits;

use super::channel::{self, Answer, Parts};
use super::criu::jail;
use super::{init, root, seccomp};
use crate::boundary::{gvisor, microvm};
use crate::error::{Context, HostError, Result};
use crate::sys::SingleThreaded;

/// The hidden command of the `stint` binary that must call [`run`].
pub const COMMAND: &str = "host-launcher";

const OPEN_FILES: u64 = 65_536;

/// The host process's handle. The launcher ends when its socket closes.
pub struct Launcher {
    socket: OwnedFd,
    process: Child,
}

impl Launcher {
    pub(super) fn spawn() -> Result<Self> {
        let (socket, theirs) = channel::pair().to("make a socket pair")?;
        let process = command().stdin(theirs).spawn().to("start a launcher")?;
        Ok(Self { socket, process })
    }

    pub(super) fn if_alive(mut self) -> Option<Self> {
        matches!(self.process.try_wait(), Ok(None)).then_some(self)
    }

    pub(super) fn fork(&self, parts: Parts) -> Result<()> {
        channel::send(&self.socket, &(), &parts.into_list()).to("reach the launcher")
    }

    /// The pid of the child that was ordered, and a pidfd.
    pub(super) fn answer(&self) -> Result<(i32, OwnedFd)> {
        let (answer, mut descriptors): (Answer, _) =
            channel::receive(&self.socket).to("hear from the launcher")?;
        let pid = answer.map_err(HostError::Failed)?;
        Ok((pid, descriptors.pop().ok_or(io::ErrorKind::InvalidData).to("hear from the launcher")?))
    }
}

pub fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stint").arg(COMMAND).env_clear();
    command
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Takes orders on standard input until the host process goes.
pub fn run() -> Result<()> {
    let process = SingleThreaded::check().to("start the launcher")?;
    if std::env::var_os(jail::VARIABLE).is_some() {
        return jail::run(&process);
    }
    if std::env::var_os(gvisor::jail::VARIABLE).is_some() {
        return gvisor::jail::run(&process);
    }
    if let Some(job) = std::env::var_os(microvm::jail::VARIABLE) {
        return microvm::jail::run(&process, &job);
    }
    prepare_inheritance(&process).to("prepare the launcher")?;
    root::enter_staging(&[])?;
    let filter = seccomp::program();
    loop {
        let ((), descriptors) = match channel::receive(io::stdin()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            other => other.to("read an order")?,
        };
        let parts = Parts::from_list(&descriptors).ok_or(io::ErrorKind::InvalidData).to("read an order")?;
        let child = || {
            // Above the descriptors that `exec` replaces.
            let Ok(host) = rustix::io::fcntl_dupfd_cloexec(parts.host, 16) else { return };
            let Err(error) = init::become_guest(&process, &parts, &filter);
            let _ = channel::send(host, &error.explain(), &[]);
        };
        let launched = process.fork_into(parts.cgroup, libc::CLONE_NEWPID, child).to("fork a sandbox");
        drop(descriptors);
        match launched {
            Ok((pid, pidfd)) => channel::send(io::stdin(), &Answer::Ok(pid.as_raw_pid()), &[pidfd.as_fd()]),
            Err(error) => channel::send(io::stdin(), &Answer::Err(error.explain()), &[]),
        }
        .to("answer the host process")?;
    }
}

/// Sets what every sandbox inherits.
pub fn prepare_inheritance(process: &SingleThreaded) -> io::Result<()> {
    process.reset_signals();
    rustix::thread::set_name(c"stint-launcher")?;
    rustix::process::umask(Mode::empty());
    rustix::thread::set_thread_groups(&[])?;
    let files =
        rustix::process::getrlimit(Resource::Nofile).maximum.map_or(OPEN_FILES, |it| it.min(OPEN_FILES));
    for (resource, limit) in
        [(Resource::Nofile, files), (Resource::Core, 0), (Resource::Nice, 0), (Resource::Rtprio, 0)]
    {
        rustix::process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    // Setting up borrows the sandbox's ids and still needs root's capabilities. Entering the user
    // namespace clears this again.
    Ok(rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?)
}
