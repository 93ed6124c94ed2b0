//! Putting volumes into a sandbox's tree, from inside it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::MoveMountFlags;

use super::channel;
use crate::disk::VOLUME_OWNER;
use crate::error::{Context, Result};
use crate::storage::Mounted;
use crate::sys;

/// A child that has failed says why by itself.
pub fn send(child: impl AsFd, volumes: Vec<Mounted>) {
    for Mounted { path, root } in volumes {
        let _ = channel::send(&child, &path, &[root.as_fd()]);
    }
}

/// The caller's root must be the sandbox's, with everything else mounted.
pub fn receive(host: BorrowedFd, count: usize, first_id: u32, users: BorrowedFd) -> Result<()> {
    for _ in 0..count {
        let (path, volume): (PathBuf, _) = channel::receive(host).to("receive a volume")?;
        let volume = volume.first().ok_or(io::ErrorKind::InvalidData).to("receive a volume")?;
        sys::set_filesystem_ids(first_id + VOLUME_OWNER);
        let target = mount_point(&path);
        sys::set_filesystem_ids(0);
        let attach = |target: OwnedFd| {
            sys::map_mount_ids(volume.as_fd(), users)?;
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            Ok(rustix::mount::move_mount(volume, "", target, "", flags)?)
        };
        target.and_then(attach).to_path("mount a volume at", &path)?;
    }
    Ok(())
}

/// Makes the directories that are missing. Symbolic links are followed only within the root filesystem.
fn mount_point(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let root = rustix::fs::open("/", flags, Mode::empty())?;
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV | ResolveFlags::NO_MAGICLINKS;
    let open = |path: &Path| {
        // A mount or a rename anywhere on the machine makes the kernel ask for another try.
        let attempts = (0..1000).map(|_| rustix::fs::openat2(&root, path, flags, Mode::empty(), confined));
        attempts.into_iter().find(|it| !matches!(it, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    };
    let (mut directory, mut walked) = (root.try_clone()?, PathBuf::new());
    for name in path {
        walked.push(name);
        let opened = match open(&walked) {
            Err(Errno::NOENT) => {
                rustix::fs::mkdirat(&directory, name, Mode::from_raw_mode(0o755)).and_then(|()| open(&walked))
            }
            other => other,
        };
        directory = match opened {
            Err(Errno::XDEV) => {
                return Err(io::Error::other("it leads into /proc, /dev, /sys or another volume"));
            }
            Err(Errno::EXIST) => return Err(io::Error::other("it has a symbolic link that leads nowhere")),
            other => other?,
        };
    }
    let identity = |fd: &OwnedFd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    if identity(&directory)? == identity(&root)? {
        Err(io::Error::other("it leads to /"))
    } else {
        Ok(directory)
    }
}
