//! Putting volumes into a sandbox's tree, from inside it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::mount::MoveMountFlags;
use stint_wire::root::mount_point;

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

/// The caller's root must be the sandbox's, with everything else mounted. Returns the mounts.
pub fn receive(host: BorrowedFd, count: usize, first_id: u32, users: BorrowedFd) -> Result<Vec<OwnedFd>> {
    let mut mounts = Vec::new();
    for _ in 0..count {
        let (path, mut volume): (PathBuf, _) = channel::receive(host).to("receive a volume")?;
        let volume = volume.pop().ok_or(io::ErrorKind::InvalidData).to("receive a volume")?;
        sys::set_filesystem_ids(first_id + VOLUME_OWNER);
        let target = mount_point(&path);
        sys::set_filesystem_ids(0);
        let attach = |target: OwnedFd| {
            sys::map_mount_ids(volume.as_fd(), users)?;
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            Ok(rustix::mount::move_mount(&volume, "", target, "", flags)?)
        };
        target.and_then(attach).to_path("mount a volume at", &path)?;
        mounts.push(volume);
    }
    Ok(mounts)
}
