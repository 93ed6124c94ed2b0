//! From a process of the launcher's kind to CRIU.
//!
//! CRIU follows paths that a sandbox chose, as the real root. So it runs in a mount namespace with
//! nothing of the host's but the system's programs and libraries, read-only, and the `/proc` that it needs.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode};
use rustix::mount::{MountFlags, OpenTreeFlags};
use rustix::thread::CapabilitiesSecureBits;
use serde::{Deserialize, Serialize};

use super::dev;
use crate::boundary::container::channel::{self, Order};
use crate::boundary::container::{namespaces, root};
use crate::error::{Context, HostError, Result};
use crate::sys::{self, SingleThreaded};

/// Set for a launcher that is to run CRIU once instead.
pub const VARIABLE: &str = "STINT_RUN_CRIU";

pub const OWN_ERROR: &str = "Failed: ";

const SYSTEM: [&str; 5] = ["/usr", "/lib", "/lib64", "/bin", "/sbin"];
const MOUNT_POINTS: [&str; 6] = ["/proc", "/dev", "/run", "/tmp", "/sandbox/dev", "/sandbox/pts"];

/// CRIU has its socket and the shim as 3 and 4, and then the first four descriptors of the job.
pub const FIRST_FD: u32 = 5;
const INHERITED: usize = 4;

/// Sent with CRIU's program, the shim and the working directory, and then the descriptors listed here.
#[derive(Serialize, Deserialize)]
pub enum Job {
    /// The stand-ins for the listener and for a connection, the cgroup, and a lock to hold.
    Save { first_id: u32, network_inode: u64 },
    /// The listener, a dead connection, the guest and the count of out-of-memory kills; the cgroup, the image,
    /// the disk and the saved `/dev`; the v1 cgroups.
    Restore(Order),
}

pub fn run(process: &SingleThreaded) -> Result<()> {
    run_job(process).inspect_err(complain)
}

/// Standard error is CRIU's log.
fn complain(error: &HostError) {
    eprintln!("{OWN_ERROR}{}", error.explain());
}

fn run_job(process: &SingleThreaded) -> Result<()> {
    let (job, descriptors): (Job, _) = channel::receive(io::stdin()).to("read an order")?;
    let ([program, shim, scratch], rest) = split(&descriptors)?;
    let (inherited, rest) = split::<INHERITED>(rest)?;
    let exec = |first_id: u32, network_inode: u64| {
        let environment = [
            "LD_PRELOAD=/proc/self/fd/4".to_owned(),
            format!("STINT_SANDBOX_ROOT={first_id}"),
            format!("STINT_SANDBOX_NETWORK={network_inode}"),
        ]
        .map(CString::new);
        let environment = environment.into_iter().collect::<Result<Vec<_>, _>>().to("run CRIU")?;
        let (null, socket, log) = (File::open("/dev/null").to("open /dev/null")?, io::stdin(), io::stderr());
        let first = [null.as_fd(), log.as_fd(), log.as_fd(), socket.as_fd(), shim];
        let inherited: Vec<_> = first.into_iter().chain(inherited).collect();
        process.exec(program, &[c"criu", c"swrk", c"3"], &environment, &inherited).to("run CRIU")
    };
    rustix::process::umask(Mode::empty());
    process.reset_signals();
    match job {
        Job::Save { first_id, network_inode } => {
            enter(scratch).to("make CRIU's mount namespace")?;
            // Neither an interruption nor the host process's death may end CRIU before it has tidied up.
            process.ignore_signals(&[
                libc::SIGXFSZ,
                libc::SIGPIPE,
                libc::SIGHUP,
                libc::SIGINT,
                libc::SIGTERM,
            ]);
            exec(first_id, network_inode).map(drop)
        }
        Job::Restore(order) => {
            let ([cgroup, image, disk, saved_dev], v1_entrances) = split(rest)?;
            let become_criu = || -> Result<Infallible> {
                for entrance in v1_entrances {
                    rustix::io::write(entrance, b"0").to("join a cgroup")?;
                }
                sys::unshare(libc::CLONE_NEWCGROUP).to("make a cgroup namespace")?;
                // The sandbox's ids are borrowed here and by the shim, with root's capabilities.
                rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
                    .to("keep capabilities")?;
                let proc = enter(scratch).to("make CRIU's mount namespace")?;
                let users = namespaces::make(process, proc.as_fd(), order.first_id, 0, &mut || ());
                root::mount_overlay(&order, image, disk, users.to("make a user namespace")?.as_fd())?;
                mount_dev(&order, saved_dev).to("restore /dev")?;
                sys::set_filesystem_ids(0);
                exec(order.first_id, 0)
            };
            let child = || {
                let Err(error) = become_criu();
                complain(&error);
            };
            let (_, criu) = process.fork_into(cgroup, 0, child).to("start CRIU")?;
            drop(descriptors);
            let ended = rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut [PollFd::new(&criu, PollFlags::IN)], None)
            });
            ended.map(drop).to("wait for CRIU")
        }
    }
}

fn split<const N: usize>(list: &[OwnedFd]) -> Result<([BorrowedFd<'_>; N], &[OwnedFd])> {
    let (first, rest) = list.split_first_chunk().ok_or(io::ErrorKind::InvalidData).to("read an order")?;
    Ok((first.each_ref().map(OwnedFd::as_fd), rest))
}

/// Returns the new `/proc`.
fn enter(scratch: BorrowedFd) -> io::Result<OwnedFd> {
    let clone = |path| {
        rustix::mount::open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)
    };
    let present = SYSTEM.into_iter().filter(|path| fs::exists(path).unwrap_or(false));
    let system = present.map(|path| Ok((path, clone(path)?))).collect::<io::Result<Vec<_>>>()?;
    root::enter_staging(&[&SYSTEM[..], &MOUNT_POINTS].concat())
        .map_err(|error| io::Error::other(error.explain()))?;
    for (path, tree) in system {
        root::attach(tree, path)?;
        rustix::mount::mount_change(path, rustix::mount::MountPropagationFlags::PRIVATE)?;
        rustix::mount::mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?;
    }
    root::attach(scratch, "/run")?;
    rustix::mount::mount_bind("/run", "/tmp")?;
    root::mount_dev(1 << 20, 0)?;
    let proc = root::new_proc()?;
    root::attach(&proc, "/proc")?;
    Ok(proc)
}

fn mount_dev(order: &Order, saved: BorrowedFd) -> io::Result<()> {
    root::attach(root::new_dev(order.shared_memory_bytes)?, "/sandbox/dev")?;
    dev::restore(saved.try_clone_to_owned()?.into(), "/sandbox/dev".as_ref(), order.first_id)?;
    root::attach(root::new_terminals(order.first_id)?, "/sandbox/pts")
}
