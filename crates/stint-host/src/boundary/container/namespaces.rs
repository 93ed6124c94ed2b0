//! A sandbox's user namespace, and the namespaces that belong to it.
//!
//! CRIU saves only namespaces that belong to the sandbox's user namespace. Nobody inside has power over
//! them all the same: that takes capabilities which are outside the bounding set.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Uid};

use super::IDS_PER_SANDBOX;
use crate::sys::SingleThreaded;

const OWNED: c_int = libc::CLONE_NEWIPC | libc::CLONE_NEWNET | libc::CLONE_NEWUTS | libc::CLONE_NEWNS;
const OWNED_FILES: [&CStr; 4] = [c"self/ns/ipc", c"self/ns/net", c"self/ns/uts", c"self/ns/mnt"];

/// Makes the namespaces, and enters all but the user namespace, which is returned.
pub fn enter(process: &SingleThreaded, proc: BorrowedFd, first_id: u32) -> io::Result<OwnedFd> {
    let mut opened = None;
    let users = make(process, proc, first_id, OWNED, &mut || {
        opened = Some(OWNED_FILES.map(|file| open(proc, file, OFlags::RDONLY)));
    })?;
    for namespace in opened.ok_or(io::ErrorKind::NotFound)? {
        rustix::thread::move_into_link_name_space(namespace?.as_fd(), None)?;
    }
    Ok(users)
}

/// The namespace's owner is the sandbox's own root, because the kernel charges per-user quotas to the owner.
pub fn make(
    process: &SingleThreaded,
    proc: BorrowedFd,
    first_id: u32,
    others: c_int,
    inside: &mut dyn FnMut(),
) -> io::Result<OwnedFd> {
    let act_as = |uid| rustix::thread::set_thread_res_uid(Uid::ROOT, uid, Uid::ROOT);
    let map_ids = |pid: Pid| {
        let open = |file, access| open(proc, format!("{}/{file}", pid.as_raw_pid()), access);
        let line = format!("0 {first_id} {IDS_PER_SANDBOX}");
        for map in ["uid_map", "gid_map"] {
            rustix::io::write(open(map, OFlags::WRONLY)?, line.as_bytes())?;
        }
        Ok(open("ns/user", OFlags::RDONLY)?)
    };
    act_as(Uid::from_raw(first_id))?;
    let namespace = process.with_new_user_namespace(others, inside, map_ids);
    act_as(Uid::ROOT)?;
    namespace
}

fn open(proc: BorrowedFd, path: impl rustix::path::Arg, access: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(proc, path, access | OFlags::CLOEXEC, Mode::empty())
}
