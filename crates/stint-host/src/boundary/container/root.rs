//! A sandbox's filesystem tree.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;
use rustix::mount::{
    MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use stint_wire::root::{DESCRIPTOR_LINKS, OVERLAY_OPTIONS, TTY_GROUP};

use super::channel::Order;
use crate::disk::mount::{self, detached};
use crate::error::{Context, Result, unless_absent};
use crate::sys;

const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const NO_PROGRAMS: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);

const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];
const DEVICE_LINKS: [(&str, &str); 2] = [("stint", "/sys/stint"), ("ptmx", "pts/ptmx")];

/// These tell of the host or of neighbours. The rest of `/proc` that matters only real root may open.
const MASKED_DIRECTORIES: [&str; 6] = ["acpi", "asound", "bus", "fs", "irq", "scsi"];
const MASKED_FILES: [&str; 10] = [
    "cmdline",
    "diskstats",
    "interrupts",
    "kcore",
    "keys",
    "latency_stats",
    "partitions",
    "sched_debug",
    "sysrq-trigger",
    "timer_list",
];
/// All sandboxes share one read-only copy, to which `/dev/stint` leads.
pub const SHARED_BUNDLE: &str = "/sys/stint/ca-bundle.crt";
const EMPTY_DIRECTORY: &str = "/sys/firmware";

/// Moves the launcher into a mount namespace that holds one read-only tmpfs: mount points, and the
/// `/sys` that sandboxes see.
pub fn enter_staging(more_mount_points: &[&str]) -> Result<()> {
    let mut facts = hardware_facts();
    // The launcher starts in the data directory.
    let bundle = Path::new(stint_gateway::DIRECTORY).join(stint_gateway::CA_BUNDLE);
    facts.push((SHARED_BUNDLE.into(), fs::read(&bundle).to_path("read", &bundle)?));
    let stage = || -> io::Result<()> {
        sys::unshare(libc::CLONE_NEWNS)?;
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let staging = detached("tmpfs", "source=tmpfs,mode=755", NO_DEVICES | NO_PROGRAMS)?;
        attach(&staging, "/proc")?;
        pivot(&staging)?;
        for directory in
            ["/image", "/disk", "/root", "/sys/fs/cgroup", EMPTY_DIRECTORY].iter().chain(more_mount_points)
        {
            make_directories(Path::new(directory))?;
        }
        for (path, contents) in facts {
            path.parent().map_or(Ok(()), make_directories)?;
            fs::write(&path, contents)?;
            rustix::fs::chmod(&path, Mode::from_raw_mode(0o444))?;
        }
        mount::change_options(&staging, "ro")
    };
    stage().to("make the launcher's mount namespace")
}

/// The files of `/sys` by which runtimes size their thread pools and heaps.
fn hardware_facts() -> Vec<(PathBuf, Vec<u8>)> {
    let cpus = Path::new("/sys/devices/system/cpu");
    let list =
        |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    ["online", "possible", "present", "kernel_max"]
        .map(|name| cpus.join(name))
        .into_iter()
        .chain(list(cpus).flat_map(|cpu| list(&cpu.join("topology"))))
        .chain(
            ["enabled", "hpage_pmd_size"]
                .map(|name| Path::new("/sys/kernel/mm/transparent_hugepage").join(name)),
        )
        .filter(|path| !path.ends_with("ppin"))
        .filter_map(|path| fs::read(&path).ok().map(|contents| (path, contents)))
        .collect()
}

/// Makes the sandbox's overlay the root, with `/dev`, `/sys` and `/proc`.
pub fn enter(
    order: &Order,
    image: BorrowedFd,
    disk: BorrowedFd,
    proc: BorrowedFd,
    users: BorrowedFd,
) -> Result<()> {
    let overlay = mount_overlay(order, image, disk, users)?;
    let sys = rustix::mount::open_tree(
        CWD,
        "/sys",
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    );
    pivot(&overlay).to("enter the overlay")?;

    // From here on, no path of the image or the disk can lead outside the sandbox.
    sys.map_err(io::Error::from).and_then(|sys| attach_at_top(sys, "/sys")).to("mount /sys")?;
    mount_dev(order.shared_memory_bytes, order.first_id).to("mount /dev")?;
    attach_at_top(proc, "/proc").to("mount /proc")?;
    sys::set_filesystem_ids(0);
    Ok(())
}

/// Mounts it at `/root`, and leaves the caller making files as the sandbox's root.
pub fn mount_overlay(
    order: &Order,
    image: BorrowedFd,
    disk: BorrowedFd,
    users: BorrowedFd,
) -> Result<OwnedFd> {
    for (layer, path) in [(image, "/image"), (disk, "/disk")] {
        sys::map_mount_ids(layer, users)
            .and_then(|()| attach(layer, path))
            .to_path("map the owners of", path)?;
    }
    // The overlay acts on its layers with the ids of whoever mounted it, and they must be mapped there.
    sys::set_filesystem_ids(order.first_id);
    let overlay = detached("overlay", &format!("source=overlay,{OVERLAY_OPTIONS}"), NO_DEVICES)
        .to("mount the overlay (it needs Linux 5.19)")?;
    attach(&overlay, "/root").to("attach the overlay").map(|()| overlay)
}

/// Shows the caller's PID namespace.
pub fn new_proc() -> io::Result<OwnedFd> {
    detached("proc", "source=proc", NO_DEVICES | NO_PROGRAMS)
}

pub fn mask_proc() -> Result<()> {
    for (cover, names) in [(EMPTY_DIRECTORY, &MASKED_DIRECTORIES[..]), ("/dev/null", &MASKED_FILES[..])] {
        for name in names {
            unless_absent(rustix::mount::mount_bind(cover, format!("/proc/{name}"))).to_path("mask", name)?;
        }
    }
    let read_only =
        MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount_bind("/proc/sys", "/proc/sys")
        .and_then(|()| rustix::mount::mount_remount("/proc/sys", read_only, ""))
        .to("make /proc/sys read-only")
}

/// One tmpfs holds the devices and `/dev/shm`.
pub fn mount_dev(bytes: u64, first_id: u32) -> io::Result<()> {
    attach_at_top(new_dev(bytes)?, "/dev")?;
    for (name, major, minor) in DEVICES {
        let (mode, device) = (Mode::from_raw_mode(0o666), rustix::fs::makedev(major, minor));
        rustix::fs::mknodat(CWD, format!("/dev/{name}"), FileType::CharacterDevice, mode, device)?;
    }
    for (name, target) in DEVICE_LINKS.into_iter().chain(DESCRIPTOR_LINKS) {
        symlink(target, format!("/dev/{name}"))?;
    }
    rustix::fs::mkdir("/dev/shm", Mode::from_raw_mode(0o1777))?;
    attach_at_top(new_terminals(first_id)?, "/dev/pts")
}

pub fn new_dev(bytes: u64) -> io::Result<OwnedFd> {
    detached("tmpfs", &format!("source=tmpfs,mode=755,size={bytes}"), NO_SETUID)
}

pub fn new_terminals(first_id: u32) -> io::Result<OwnedFd> {
    // All sandboxes draw on the machine's one supply of terminals.
    let options = format!("source=devpts,ptmxmode=0666,mode=0620,max=128,gid={}", first_id + TTY_GROUP);
    detached("devpts", &options, NO_PROGRAMS)
}

fn make_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

/// Never follows a symbolic link at `path`.
pub fn attach(mount: impl AsFd, path: &str) -> io::Result<()> {
    Ok(rustix::mount::move_mount(mount, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Makes the mount point if the image lacks it.
pub fn attach_at_top(mount: impl AsFd, path: &str) -> io::Result<()> {
    match rustix::fs::mkdir(path, Mode::from_raw_mode(0o755)) {
        Ok(()) | Err(Errno::EXIST) => attach(mount, path),
        Err(error) => Err(error.into()),
    }
}

/// Makes `root` the root, and unmounts everything else.
pub fn pivot(root: impl AsFd) -> io::Result<()> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?)
}
