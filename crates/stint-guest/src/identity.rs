//! The two users, and how a child of PID 1 becomes one of them.

use std::io::{self, Write};

use rustix::fs::OFlags;
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior, setpriority_process};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use stint_wire::guest::User;

use crate::accounts::{self, GROUP, PASSWD, open_regular, read_config};

pub const WORKSPACE: &str = "/workspace";

/// Puts every command ahead of PID 1 in the out-of-memory killer's queue.
const OOM_SCORE_ADJUSTMENT: &[u8] = b"1000";

pub struct Account {
    pub name: &'static str,
    pub uid: u32,
    pub home: &'static str,
}

pub const fn account(user: User) -> Account {
    match user {
        User::Sandbox => Account { name: "runtime", uid: 1000, home: WORKSPACE },
        User::Root => Account { name: "root", uid: 0, home: "/root" },
    }
}

/// Sheds PID 1's privileges and protections. Only for a child that has closed PID 1's descriptors.
pub fn assume(user: User) -> io::Result<()> {
    let Account { name, uid, .. } = account(user);
    let valid = |id: u32| (id != u32::MAX).then(|| Gid::from_raw(id));
    let own = Gid::from_raw(uid);
    let primary = accounts::primary_group(&read_config(PASSWD), name).and_then(valid).unwrap_or(own);
    let mut groups = vec![primary];
    groups
        .extend(accounts::groups_of(&read_config(GROUP), name).filter_map(valid).filter(|&id| id != primary));

    // An id outside the user namespace's range is refused, and must not lock everyone out.
    set_thread_groups(&groups).or_else(|_| set_thread_groups(&[own]))?;
    set_thread_res_gid(primary, primary, primary).or_else(|_| set_thread_res_gid(own, own, own))?;
    let _ = setpriority_process(None, 0);
    let uid = Uid::from_raw(uid);
    set_thread_res_uid(uid, uid, uid)?;

    // gVisor ignores the score. The memory may be a supervisor's there, and must never be open to the user.
    if crate::gvisor::is_here() {
        return Ok(());
    }
    // The files in /proc/self belong to a process only while it is dumpable.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let _ = open_regular("/proc/self/oom_score_adj", OFlags::WRONLY)
        .and_then(|mut file| file.write_all(OOM_SCORE_ADJUSTMENT));
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
