//! A command that the guest's `sudo` runs descends from PID 1, but belongs to whoever asked for it.

use std::cell::RefCell;

use rustix::process::Pid;

use super::sweep::parent_of;

const MOST_GENERATIONS: usize = 1024;

thread_local! {
    /// Pairs of a monitor and the ancestor of its caller. Both are children of PID 1.
    static FOSTERED: RefCell<Vec<(i32, i32)>> = const { RefCell::new(Vec::new()) };
}

/// Counts `monitor` as a descendant of the child of PID 1 that `caller` descends from.
pub fn foster(monitor: Pid, caller: Pid) {
    let parent = |pid: &i32| parent_of(*pid).filter(|parent| *parent > 1);
    let eldest = std::iter::successors(Some(caller.as_raw_pid()), parent).take(MOST_GENERATIONS).last();
    if let Some(eldest) = eldest.filter(|eldest| parent_of(*eldest) == Some(1)) {
        FOSTERED.with_borrow_mut(|pairs| pairs.push((monitor.as_raw_pid(), eldest)));
    }
}

pub fn foster_parent(pid: i32) -> Option<i32> {
    FOSTERED.with_borrow(|pairs| pairs.iter().find(|(monitor, _)| *monitor == pid).map(|(_, parent)| *parent))
}

/// For every child that PID 1 reaps, before its number can be used again.
pub fn forget(pid: Pid) {
    let pid = pid.as_raw_pid();
    let heir = foster_parent(pid);
    FOSTERED.with_borrow_mut(|pairs| {
        pairs.retain_mut(|(monitor, parent)| {
            if *parent == pid {
                *parent = heir.unwrap_or(pid);
            }
            *monitor != pid && *parent != pid
        });
    });
}
