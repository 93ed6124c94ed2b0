//! From a process of the launcher's kind to `runsc`.
//!
//! `runsc` starts as the host's root, and ends once the guest runs. Its mount namespace has the
//! sandbox's files, a `/proc`, and nothing else of the host's.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, StatVfsMountFlags};
use rustix::mount::{MountAttrFlags, OpenTreeFlags};
use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};
use stint_wire::guest::PROGRAM_PATH;

use super::config::{self, BUNDLE, ROOT, STATE, SUPPLIES, SUPPLIES_INSIDE, Volume};
use super::{checkpoint, state};
use crate::boundary::GUEST;
use crate::boundary::container::channel::{self, Order};
use crate::boundary::container::{launcher, namespaces, root, volumes};
use crate::data_dir::path_of;
use crate::disk::mount;
use crate::error::{Context, HostError, Result, unless_absent};
use crate::sys::{self, SingleThreaded};

/// Set for a launcher that is to run `runsc` once instead.
pub const VARIABLE: &str = "STINT_RUN_RUNSC";

/// The kernel lets the Sentry mount a `/proc` only where one is in full view, and parts of ours are covered.
const WHOLE_PROC: &str = "/whole-proc";
/// `runsc` inherits these, and passes on only the log.
const LOG: &str = "/proc/self/fd/3";
const SAVED: &str = "/proc/self/fd/4";

/// Sent with [`Parts`], and followed by the volumes.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub order: Order,
    /// Its [`state::relative_path`].
    pub state: PathBuf,
    pub memory_mib: u32,
    pub tasks: u64,
    pub volumes: usize,
    pub restores: bool,
}

pub struct Parts<'a> {
    pub runsc: BorrowedFd<'a>,
    pub cgroup: BorrowedFd<'a>,
    pub network: BorrowedFd<'a>,
    pub image: BorrowedFd<'a>,
    pub disk: BorrowedFd<'a>,
    /// The directory of saved memory, if the job restores.
    pub saved: Option<BorrowedFd<'a>>,
    pub v1_entrances: Vec<BorrowedFd<'a>>,
}

impl<'a> Parts<'a> {
    pub fn into_list(self) -> Vec<BorrowedFd<'a>> {
        let Self { runsc, cgroup, network, image, disk, saved, v1_entrances } = self;
        [runsc, cgroup, network, image, disk].into_iter().chain(saved).chain(v1_entrances).collect()
    }

    fn from_list(list: &'a [OwnedFd], restores: bool) -> Option<Self> {
        let (fixed, rest) = list.split_first_chunk()?;
        let [runsc, cgroup, network, image, disk] = fixed.each_ref().map(OwnedFd::as_fd);
        let mut rest = rest.iter().map(OwnedFd::as_fd);
        let saved = if restores { Some(rest.next()?) } else { None };
        Some(Self { runsc, cgroup, network, image, disk, saved, v1_entrances: rest.collect() })
    }
}

/// Takes the job on standard input, and ends when `runsc` has. Standard error is the log.
pub fn run(process: &SingleThreaded) -> Result<()> {
    let (job, descriptors): (Job, _) = channel::receive(io::stdin()).to("read an order")?;
    let parts =
        Parts::from_list(&descriptors, job.restores).ok_or(io::ErrorKind::InvalidData).to("read an order")?;
    launcher::prepare_inheritance(process).to("prepare the launcher")?;
    let child = || {
        let Err(error) = become_runsc(process, &job, &parts);
        eprintln!("{}", error.explain());
    };
    let (_, runsc) = process.fork_into(parts.cgroup, 0, child).to("start runsc")?;
    drop(descriptors);
    let mut ended = [PollFd::new(&runsc, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, None)).map(drop).to("wait for runsc")
}

fn become_runsc(process: &SingleThreaded, job: &Job, parts: &Parts) -> Result<Infallible> {
    for entrance in &parts.v1_entrances {
        rustix::io::write(entrance, b"0").to("join a cgroup")?;
    }
    sys::unshare(libc::CLONE_NEWCGROUP).to("make a cgroup namespace")?;
    rustix::thread::move_into_link_name_space(parts.network, Some(LinkNameSpaceType::Network))
        .to("enter the sandbox's network")?;
    // The launcher starts in the data directory.
    let state = clone_tree(&job.state).to_path("open", &job.state)?;
    root::enter_staging(&["/proc", "/dev", "/tmp", WHOLE_PROC, BUNDLE, STATE])?;
    let proc = furnish(job, state).to("make runsc's mount namespace")?;
    write_supplies(parts.saved).to("supply the guest")?;

    let users = namespaces::make(process, proc.as_fd(), job.order.first_id, 0, &mut || ())
        .to("make a user namespace")?;
    let volumes = mount_files(job, parts, users.as_fd())?;
    fs::write(format!("{BUNDLE}/config.json"), config::oci(job, &volumes).to_string())
        .to("write runsc's configuration")?;

    let null = File::options().read(true).write(true).open("/dev/null").to("open /dev/null")?;
    let log = io::stderr();
    let inherited = [null.as_fd(), null.as_fd(), null.as_fd(), log.as_fd()];
    let inherited: Vec<_> = inherited.into_iter().chain(parts.saved).collect();
    let arguments = arguments(job).into_iter().map(CString::new).collect::<Result<Vec<_>, _>>();
    let arguments = arguments.to("run runsc")?;
    let arguments: Vec<_> = arguments.iter().map(CString::as_c_str).collect();
    process.exec(parts.runsc, &arguments, &[], &inherited).to("run runsc")
}

fn arguments(job: &Job) -> Vec<String> {
    let mut words = vec!["runsc".to_owned(), format!("--root={STATE}"), format!("--log={LOG}")];
    words.extend(config::FLAGS.map(str::to_owned));
    if job.restores {
        words.extend(["restore".to_owned(), format!("--image-path={SAVED}")]);
    } else {
        words.push("run".to_owned());
    }
    words.extend(["--detach".to_owned(), format!("--bundle={BUNDLE}"), state::CONTAINER.to_owned()]);
    words
}

/// Mounts what `runsc` itself needs, and returns the whole `/proc`.
fn furnish(job: &Job, state: OwnedFd) -> io::Result<OwnedFd> {
    root::attach(state, STATE)?;
    root::attach(mount::detached("tmpfs", "source=tmpfs,mode=755", MountAttrFlags::empty())?, BUNDLE)?;
    root::mount_dev(1, job.order.first_id)?;
    root::attach(root::new_proc()?, "/proc")?;

    // The Sentry reports as its memory what `runsc` reads here.
    let meminfo = format!("{BUNDLE}/meminfo");
    fs::write(&meminfo, format!("MemTotal: {} kB\n", u64::from(job.memory_mib) << 10))?;
    rustix::mount::mount_bind(meminfo, "/proc/meminfo")?;
    // `runsc` takes a file in here as the sign of the host's own network. Newer kernels show it in all.
    unless_absent(rustix::mount::mount_bind("/tmp", "/proc/sys/net/core"))?;

    let whole = root::new_proc()?;
    root::attach(&whole, WHOLE_PROC).map(|()| whole)
}

/// Restored processes map the very guest that they were saved with, whatever Stint's version is now.
fn write_supplies(saved: Option<BorrowedFd>) -> io::Result<()> {
    let supplies = Path::new(SUPPLIES);
    fs::DirBuilder::new().create(supplies)?;
    let path = PROGRAM_PATH.replace(SUPPLIES_INSIDE, SUPPLIES);
    let mut guest = File::options().write(true).create_new(true).mode(0o555).open(path)?;
    match saved {
        Some(saved) => io::copy(&mut File::open(path_of(saved).join(checkpoint::GUEST))?, &mut guest),
        None => io::copy(&mut &*GUEST, &mut guest),
    }?;
    fs::copy(root::SHARED_BUNDLE, supplies.join(stint_gateway::CA_BUNDLE))?;
    rustix::fs::chmod(supplies, rustix::fs::Mode::from_raw_mode(0o555)).map_err(Into::into)
}

/// Builds the sandbox's tree at [`ROOT`], as a container's is built.
fn mount_files(job: &Job, parts: &Parts, users: BorrowedFd) -> Result<Vec<Volume>> {
    let overlay = root::mount_overlay(&job.order, parts.image, parts.disk, users)?;
    // The Sentry mounts its own over these. They keep volumes out, and mount points off the disk.
    let stand_ins = ["/sys", "/dev", "/proc"].map(|path| (path, clone_tree(Path::new("/sys"))));
    let staging = File::open("/").to("open /")?;

    // Within it, no path of the image or the disk can lead outside the sandbox.
    change_root(overlay).to("enter the overlay")?;
    for (path, stand_in) in stand_ins {
        stand_in.and_then(|it| root::attach_at_top(it, path)).to_path("mount", path)?;
    }
    sys::set_filesystem_ids(0);
    let volumes = volumes::receive(io::stdin().as_fd(), job.volumes, job.order.first_id, users)?;
    change_root(staging).to("leave the overlay")?;
    volumes.iter().map(describe).collect()
}

fn describe(volume: &OwnedFd) -> Result<Volume> {
    let path = fs::read_link(path_of(volume)).to("find a volume")?;
    let path = path.to_str().and_then(|path| path.strip_prefix(ROOT)).ok_or_else(|| {
        HostError::Failed("cannot mount a volume: its path leads to a name that is not UTF-8".to_owned())
    })?;
    let flags = rustix::fs::fstatvfs(volume).to("find a volume")?.f_flag;
    Ok(Volume { path: path.to_owned(), read_only: flags.contains(StatVfsMountFlags::RDONLY) })
}

fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(rustix::mount::open_tree(CWD, path, flags)?)
}

fn change_root(directory: impl AsFd) -> rustix::io::Result<()> {
    rustix::process::fchdir(directory)?;
    rustix::process::chroot(".")
}
