//! The sandbox's filesystem tree, which is laid out as a container's is.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MoveMountFlags, UnmountFlags};
use stint_wire::guest::User;
use stint_wire::network::CA_BUNDLE_PATH;
use stint_wire::root::{OVERLAY_OPTIONS, mount_point};
use stint_wire::vm::{
    CA_BUNDLE_DRIVE, DISK_DRIVE, FIRST_VOLUME_DRIVE, IMAGE_DRIVE, INIT_PATH, Start, Volume,
};

use super::Step;
use crate::identity::account;
use crate::sys;

pub const NO_PROGRAMS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);
const EXT4_OPTIONS: &str = "commit=30,discard,inode_readahead_blks=0,noinit_itable,no_prefetch_block_bitmaps";
const STINTS_FILES: &str = "/dev/stint";

/// The mounts that move into the sandbox's root.
pub struct Staged([(&'static str, io::Result<OwnedFd>); 3]);

/// The caller must have its own mount, PID and cgroup namespaces.
pub fn stage(memory_bytes: u64) -> io::Result<Staged> {
    rustix::mount::unmount("/cgroups", UnmountFlags::DETACH)?;
    mount("proc", "/proc", "proc", NO_PROGRAMS, "")?;
    mount("cgroup2", "/sys/fs/cgroup", "cgroup2", NO_PROGRAMS, "nsdelegate")?;
    let shared_memory = format!("mode=1777,size={}", memory_bytes / 2);
    mount("tmpfs", "/dev/shm", "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, &shared_memory)?;
    fs::create_dir(STINTS_FILES)?;
    rustix::mount::mount_bind(Path::new(INIT_PATH).parent().ok_or(Errno::NOENT)?, STINTS_FILES)?;
    let open = |path| Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    Ok(Staged(["/dev", "/proc", "/sys"].map(|path| (path, open(path)))))
}

impl Staged {
    pub fn enter(self, drives: &[String], start: &Start) -> io::Result<()> {
        if drives.len() != FIRST_VOLUME_DRIVE + start.volumes.len() {
            return Err(io::Error::other(format!("the kernel found only {} drives", drives.len())));
        }
        copy_ca_bundle(&drives[CA_BUNDLE_DRIVE], start.ca_bundle_bytes).to("read the certificates")?;
        mount(&drives[IMAGE_DRIVE], "/image", "ext4", MountFlags::RDONLY, "no_prefetch_block_bitmaps")?;
        mount(&drives[DISK_DRIVE], "/disk", "ext4", MountFlags::empty(), EXT4_OPTIONS)?;
        // A filesystem that its root has damaged must still boot, for its files to be rescued.
        let _ = grow(&drives[DISK_DRIVE], "/disk", start.disk_bytes);
        mount("overlay", "/sandbox", "overlay", MountFlags::empty(), OVERLAY_OPTIONS)?;
        // The kernel's first filesystem cannot be unmounted, so the overlay is laid over it.
        rustix::process::chdir("/sandbox")?;
        rustix::mount::mount_move(".", "/")?;
        rustix::process::chroot(".")?;
        for (path, staged) in self.0 {
            // If that fails the move says why.
            let _ = fs::create_dir(path);
            rustix::mount::move_mount(staged?, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
                .to(format_args!("mount {path}"))?;
        }
        start.volumes.iter().zip(&drives[FIRST_VOLUME_DRIVE..]).try_for_each(|(volume, drive)| {
            mount_volume(volume, drive).to(format_args!("mount a volume at {}", volume.path))
        })
    }
}

/// The host has only lengthened the file, since it parses no disk that a guest kernel wrote.
fn grow(drive: &str, mount_point: &str, bytes: u64) -> io::Result<()> {
    const BLOCK_BYTES: u64 = 4096;
    const SUPERBLOCK_BLOCK_COUNT: u64 = 1028;
    let (wanted, mut count) = (bytes / BLOCK_BYTES, [0; 4]);
    File::open(drive)?.read_exact_at(&mut count, SUPERBLOCK_BLOCK_COUNT)?;
    if u64::from(u32::from_le_bytes(count)) >= wanted {
        return Ok(());
    }
    sys::grow_ext4(&File::open(mount_point)?, wanted)
}

fn copy_ca_bundle(drive: &str, bytes: u64) -> io::Result<()> {
    let mut bundle = vec![0; bytes.try_into().map_err(io::Error::other)?];
    File::open(drive)?.read_exact(&mut bundle)?;
    fs::write(CA_BUNDLE_PATH, bundle)?;
    Ok(rustix::mount::mount_remount(STINTS_FILES, MountFlags::BIND | MountFlags::RDONLY, "")?)
}

fn mount_volume(volume: &Volume, drive: &str) -> io::Result<()> {
    sys::set_filesystem_ids(account(User::Sandbox).uid);
    let target = mount_point(volume.path.as_ref());
    sys::set_filesystem_ids(0);
    let target = target?;
    let mut flags = MountFlags::NODEV;
    flags.set(MountFlags::RDONLY, volume.read_only);
    let path = format!("/proc/self/fd/{}", target.as_fd().as_raw_fd());
    Ok(rustix::mount::mount(drive, path, "ext4", flags, CString::new(EXT4_OPTIONS)?.as_c_str())?)
}

/// Makes the mount point if need be.
pub fn mount(source: &str, target: &str, kind: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    let _ = fs::create_dir(target);
    rustix::mount::mount(source, target, kind, flags, CString::new(options)?.as_c_str())
        .to(format_args!("mount {target}"))
}
