//! From a process of the launcher's kind to a QEMU that has nothing to lose.
//!
//! It runs under a user id of its own with no capability, alone in its PID namespace. Its network is the
//! sandbox's wire. It sees the system's programs and libraries, read-only, and the few files made for it.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Gid, Resource, Rlimit, Uid};
use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};

use super::hardware::RAM;
use crate::boundary::container::channel::{self, Answer};
use crate::boundary::container::{launcher, root};
use crate::cgroup::Cgroup;
use crate::error::{Context, HostError, Result};
use crate::sys::{self, SingleThreaded};

/// Holds a [`Job`], for a launcher that is to start QEMU once instead.
pub const VARIABLE: &str = "STINT_RUN_QEMU";

/// QEMU's user and group id is this plus its pid. Containers' ids start well above the highest.
const FIRST_ID: u32 = 0x5F00_0000;
const SYSTEM: [&str; 3] = ["usr", "lib", "lib64"];
/// Any directory would do, until the root is entered.
const STAGING: &str = "/proc";
const OPEN_FILES: u64 = 1024;
const SEAL_PATIENCE: Duration = Duration::from_secs(5);
/// On a machine that runs out of memory, a sandbox goes before Stint does.
const OOM_SCORE_ADJUSTMENT: &str = "1000";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// QEMU cannot make any file longer than this.
    pub largest_file: u64,
}

pub struct Cell<'a> {
    pub cgroup: &'a Cgroup,
    pub network: BorrowedFd<'a>,
    /// A detached mount, which becomes the root.
    pub root: BorrowedFd<'a>,
    /// A detached mount of one file, to appear as [`RAM`].
    pub ram: Option<BorrowedFd<'a>>,
    /// QEMU's descriptors, from 0 on. Why it could not be started is written to its standard error.
    pub inherited: Vec<BorrowedFd<'a>>,
}

/// How many descriptors of each kind follow the cgroup, the network and the root.
#[derive(Serialize, Deserialize)]
struct Counts {
    ram: usize,
    v1_entrances: usize,
}

/// Returns QEMU's pid and a pidfd.
pub fn launch(job: &Job, cell: Cell) -> Result<(i32, OwnedFd)> {
    let (unified, entrances) = (cell.cgroup.open_unified()?, cell.cgroup.open_v1_entrances()?);
    let counts = Counts { ram: cell.ram.iter().len(), v1_entrances: entrances.len() };
    let descriptors = [unified.as_fd(), cell.network, cell.root].into_iter().chain(cell.ram);
    let descriptors: Vec<_> =
        descriptors.chain(entrances.iter().map(File::as_fd)).chain(cell.inherited).collect();
    let (socket, theirs) = channel::pair().to("make a socket pair")?;
    channel::send(&socket, &counts, &descriptors).to("reach the launcher")?;
    let job = serde_json::to_string(job).to("reach the launcher")?;
    let mut launcher = launcher::command().env(VARIABLE, job).stdin(theirs).spawn().to("start a launcher")?;
    let heard = channel::receive::<Answer>(&socket);
    let _ = launcher.kill().and_then(|()| launcher.wait());
    let (answer, mut descriptors) = heard.to("hear from the launcher")?;
    let pid = answer.map_err(HostError::Failed)?;
    Ok((pid, descriptors.pop().ok_or(io::ErrorKind::InvalidData).to("hear from the launcher")?))
}

pub fn run(process: &SingleThreaded, job: &OsStr) -> Result<()> {
    let job: Job = serde_json::from_slice(job.as_encoded_bytes()).to("read an order")?;
    let (counts, descriptors): (Counts, _) = channel::receive(io::stdin()).to("read an order")?;
    let descriptors: Vec<_> = descriptors.iter().map(OwnedFd::as_fd).collect();
    let split = || {
        let (fixed, rest) = descriptors.split_first_chunk()?;
        let (ram, rest) = rest.split_at_checked(counts.ram)?;
        let (entrances, inherited) = rest.split_at_checked(counts.v1_entrances)?;
        Some((*fixed, ram.first().copied(), entrances, inherited, *inherited.get(2)?))
    };
    let ([cgroup, network, root], ram, entrances, inherited, log) =
        split().ok_or(io::ErrorKind::InvalidData).to("read an order")?;
    process.reset_signals();
    let become_qemu = || -> Result<Infallible> {
        for entrance in entrances {
            rustix::io::write(entrance, b"0").to("join a cgroup")?;
        }
        let program = File::open(&job.program).to_path("open", &job.program)?;
        let id = FIRST_ID + outer_pid().to("choose QEMU's user id")?;
        fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT).to("rank QEMU for the OOM killer")?;
        rustix::thread::move_into_link_name_space(network, Some(LinkNameSpaceType::Network))
            .to("enter the sandbox's network")?;
        enter(root, ram).to("make QEMU's root")?;
        drop_privileges(id, job.largest_file).to("drop QEMU's privileges")?;
        let arguments = job.arguments.iter().map(|it| CString::new(it.as_str()));
        let arguments = arguments.collect::<Result<Vec<_>, _>>().to("run QEMU")?;
        let argv: Vec<&CStr> =
            [c"qemu-system-x86_64"].into_iter().chain(arguments.iter().map(|it| &**it)).collect();
        process.exec(program.as_fd(), &argv, &[], inherited).to("run QEMU")
    };
    let child = || {
        // Above the descriptors that `exec` replaces.
        let Ok(log) = rustix::io::fcntl_dupfd_cloexec(log, 64) else { return };
        let Err(error) = become_qemu();
        let _ = rustix::io::write(log, error.explain().as_bytes());
    };
    match process.fork_into(cgroup, libc::CLONE_NEWPID | libc::CLONE_NEWNS, child).to("fork QEMU") {
        Ok((pid, pidfd)) => channel::send(io::stdin(), &Answer::Ok(pid.as_raw_pid()), &[pidfd.as_fd()]),
        Err(error) => channel::send(io::stdin(), &Answer::Err(error.explain()), &[]),
    }
    .to("answer the host process")
}

fn outer_pid() -> io::Result<u32> {
    fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)
}

fn enter(root: BorrowedFd, ram: Option<BorrowedFd>) -> io::Result<()> {
    sys::unshare(libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP)?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    root::attach(root, STAGING)?;
    for name in SYSTEM.into_iter().filter(|name| fs::exists(format!("/{name}")).unwrap_or(false)) {
        let path = format!("{STAGING}/{name}");
        fs::create_dir(&path)?;
        rustix::mount::mount_bind(format!("/{name}"), &path)?;
        seal(&path)?;
    }
    // QEMU maps memory without reserving it only if this says that the kernel may overcommit. A kernel that
    // may not reserves it all the same.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    fs::create_dir_all(format!("{STAGING}/proc/sys/vm"))?;
    fs::write(format!("{STAGING}/proc/sys/vm/overcommit_memory"), "0\n")?;
    if let Some(ram) = ram {
        let path = format!("{STAGING}/{RAM}");
        File::create(&path)?;
        root::attach(ram, &path)?;
        seal(&path)?;
    }
    seal(STAGING)?;
    root::pivot(root)
}

/// Makes a mount read-only, which the kernel refuses while anyone writes through it. The host process does for
/// a moment, when its connect to a socket there updates an access time.
fn seal(path: &str) -> rustix::io::Result<()> {
    rustix::mount::mount_change(path, MountPropagationFlags::PRIVATE)?;
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    let deadline = Instant::now() + SEAL_PATIENCE;
    loop {
        match rustix::mount::mount_remount(path, flags, "") {
            Err(Errno::BUSY) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            outcome => return outcome,
        }
    }
}

fn drop_privileges(id: u32, largest_file: u64) -> io::Result<()> {
    rustix::process::setsid()?;
    for (resource, limit) in
        [(Resource::Fsize, largest_file), (Resource::Core, 0), (Resource::Nofile, OPEN_FILES)]
    {
        rustix::process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    for capability in 0.. {
        if !sys::drop_bounding_capability(capability)? {
            break;
        }
    }
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}
