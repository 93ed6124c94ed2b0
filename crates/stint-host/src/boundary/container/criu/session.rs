//! One run of CRIU, driven through its RPC socket. Field numbers are those of CRIU's `rpc.proto`.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::mount::MountAttrFlags;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, Resource, Rlimit};

use super::protobuf::{self, Message};
use super::{Criu, jail};
use crate::boundary::container::{channel, launcher};
use crate::data_dir::path_of;
use crate::disk::mount;
use crate::error::{Context, HostError, Result};

const TIMEOUT: Duration = Duration::from_secs(600);
const PATROL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const KERNEL_FACTS: &str = "criu.kdat";
const LOG: &str = "log";
/// CRIU logs these and carries on.
const HARMLESS_ERRORS: [&str; 2] = ["tun: Unable to create", "rlimit: Can't setup"];
const QUOTED_ERRORS: usize = 3;
const QUOTED_CHARACTERS: usize = 200;

pub const DUMP: u8 = 1;
pub const RESTORE: u8 = 2;
const NOTIFY: u8 = 6;

/// Fields of `criu_opts`.
pub mod option {
    pub const IMAGES_DIR_FD: u8 = 1;
    pub const PID: u8 = 2;
    pub const LEAVE_RUNNING: u8 = 3;
    pub const TCP_ESTABLISHED: u8 = 5;
    pub const FILE_LOCKS: u8 = 8;
    pub const LOG_LEVEL: u8 = 9;
    pub const NOTIFY_SCRIPTS: u8 = 12;
    pub const ROOT: u8 = 13;
    pub const WORK_DIR_FD: u8 = 17;
    pub const LINK_REMAP: u8 = 18;
    pub const INHERIT_FD: u8 = 27;
    pub const MANAGE_CGROUPS_MODE: u8 = 34;
    pub const GHOST_LIMIT: u8 = 35;
    pub const IRMAP_SCAN_PATHS: u8 = 36;
    pub const EXTERNAL: u8 = 37;
    pub const EMPTY_NS: u8 = 38;
    pub const FREEZE_CGROUP: u8 = 44;
    pub const TCP_SKIP_IN_FLIGHT: u8 = 46;
    pub const NETWORK_LOCK: u8 = 64;
    pub const LOG_TO_STDERR: u8 = 71;
}

/// Called with each stage's name, and the first process's pid once there is one.
type OnStage<'a> = dyn FnMut(&[u8], Option<i32>) -> Result<()> + 'a;

pub enum Outcome {
    Done,
    /// CRIU gave up in good order, for this reason.
    Refused(String),
}

/// A tmpfs that is CRIU's working directory, and its `/run` and `/tmp`.
pub struct Scratch(OwnedFd);

impl Scratch {
    pub fn new() -> Result<Self> {
        let attributes = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
        let mounted = mount::detached("tmpfs", "source=tmpfs,mode=755,size=16m", attributes);
        mounted.map(Self).to("make a working directory for CRIU")
    }

    pub fn create(&self, name: &str) -> Result<File> {
        File::create_new(self.path(name)).to("fill CRIU's working directory")
    }

    fn path(&self, name: &str) -> PathBuf {
        path_of(&self.0).join(name)
    }
}

pub struct Session<'a> {
    criu: &'a Criu,
    scratch: Scratch,
    socket: OwnedFd,
    process: Child,
}

impl<'a> Session<'a> {
    pub fn start(
        criu: &'a Criu,
        scratch: Scratch,
        job: &jail::Job,
        descriptors: &[BorrowedFd],
    ) -> Result<Self> {
        if let Some(facts) = &*criu.kernel_facts.lock() {
            fs::write(scratch.path(KERNEL_FACTS), facts).to("fill CRIU's working directory")?;
        }
        let (socket, theirs) = channel::pair().to("make a socket pair")?;
        let mut command = launcher::command();
        command.env(jail::VARIABLE, "1").stdin(theirs).stderr(scratch.create(LOG)?);
        let process = command.spawn().to("start CRIU")?;
        let session = Self { criu, scratch, socket, process };
        let common = [criu.program.as_fd(), criu.shim.as_fd(), session.scratch.0.as_fd()];
        channel::send(&session.socket, job, &[&common, descriptors].concat()).to("start CRIU")?;
        Ok(session)
    }

    /// Runs a request to its end. `on_stage` hears of each stage, with the first process's pid at some.
    /// An error from it or from `patrol` makes CRIU undo its work.
    pub fn call(
        &mut self,
        request: u8,
        options: Message,
        images: &File,
        on_stage: &mut OnStage<'_>,
        patrol: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Outcome> {
        let (cgroups_are_ours, no_firewall, errors_only) = (0_u8, 3_u8, 1_u8);
        let options = options
            .number(option::IMAGES_DIR_FD, images.as_raw_fd().unsigned_abs())
            .number(option::WORK_DIR_FD, self.scratch.0.as_raw_fd().unsigned_abs())
            .number(option::LOG_TO_STDERR, true)
            .number(option::LOG_LEVEL, errors_only)
            .number(option::NOTIFY_SCRIPTS, true)
            .number(option::TCP_ESTABLISHED, true)
            .number(option::FILE_LOCKS, true)
            .number(option::MANAGE_CGROUPS_MODE, cgroups_are_ours)
            .number(option::EMPTY_NS, libc::CLONE_NEWNET.unsigned_abs())
            .number(option::NETWORK_LOCK, no_firewall);
        self.send(&Message::default().number(1, request).bytes(2, options));

        let deadline = Instant::now() + TIMEOUT;
        let mut objection = Ok(());
        let response = loop {
            let Some(response) = self.receive() else {
                if Instant::now() > deadline {
                    return Err(HostError::Failed(format!("CRIU took over {} s", TIMEOUT.as_secs())));
                }
                objection = objection.and_then(|()| patrol().inspect_err(|_| self.interrupt()));
                continue;
            };
            let Some(notice) = protobuf::bytes(&response, 5) else { break response };
            let pid = protobuf::number(notice, 2).and_then(|pid| pid.try_into().ok());
            objection =
                objection.and_then(|()| on_stage(protobuf::bytes(notice, 1).unwrap_or_default(), pid));
            self.send(&Message::default().number(1, NOTIFY).number(3, objection.is_ok()));
        };
        let status = self.process.wait().to("wait for CRIU")?;
        if let Ok(facts) = fs::read(self.scratch.path(KERNEL_FACTS)) {
            *self.criu.kernel_facts.lock() = Some(facts);
        }
        objection?;
        match protobuf::number(&response, 2) {
            None => Err(HostError::Failed(format!("CRIU ended early ({status}): {}", self.errors()))),
            Some(0) => Ok(Outcome::Refused(self.errors())),
            Some(_) => Ok(Outcome::Done),
        }
    }

    /// If CRIU has gone, the next `receive` says so.
    fn send(&self, message: &Message) {
        let _ = rustix::net::send(&self.socket, &message.0, SendFlags::NOSIGNAL);
    }

    /// `None` if nothing came in time, and empty if CRIU has gone.
    fn receive(&mut self) -> Option<Vec<u8>> {
        let mut ready = [PollFd::new(&self.socket, PollFlags::IN)];
        // A child of CRIU's may keep the socket open.
        let ended = matches!(self.process.try_wait(), Ok(Some(_)));
        if rustix::event::poll(&mut ready, Some(&PATROL_INTERVAL)) != Ok(1) {
            return ended.then(Vec::new);
        }
        let mut packet = [0; 4096];
        let length = rustix::net::recv(&self.socket, &mut packet, RecvFlags::DONTWAIT).map_or(0, |it| it.0);
        Some(packet[..length].to_vec())
    }

    /// Killing a dump would leave CRIU's code in the sandbox's processes. This fails its next write instead.
    fn interrupt(&self) {
        let nothing = Rlimit { current: Some(0), maximum: Some(0) };
        let _ = rustix::process::prlimit(Some(Pid::from_child(&self.process)), Resource::Fsize, nothing);
    }

    fn errors(&self) -> String {
        quote(&String::from_utf8_lossy(&fs::read(self.scratch.path(LOG)).unwrap_or_default()))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The first errors of a log, which name the cause. They may hold names that the sandbox chose.
fn quote(log: &str) -> String {
    let errors = log.lines().filter_map(|line| match line.split_once("Error (") {
        Some((_, located)) => located.split_once("): ").map(|(_, error)| error),
        None => line.strip_prefix(jail::OWN_ERROR),
    });
    let plain = |error: &str| error.chars().filter(|it| !it.is_control()).take(QUOTED_CHARACTERS).collect();
    let harmless = |error: &&str| HARMLESS_ERRORS.iter().any(|start| error.starts_with(start));
    errors.filter(|error| !harmless(error)).take(QUOTED_ERRORS).map(plain).collect::<Vec<String>>().join("; ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_errors_without_their_places_or_control_characters() {
        let log = "Warn  (a.c:1): no matter\n  7: Error (criu/files.c:9): Can't dump \x1b[2J\nFailed: cannot mount\n";
        assert_eq!(super::quote(log), "Can't dump [2J; cannot mount");
    }
}
