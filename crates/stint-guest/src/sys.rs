//! All of the guest's `unsafe`. Everything here relies on the guest having one thread.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Resource, getrlimit};

/// Takes a descriptor that the launcher left open. Call it once for each, before opening anything.
pub fn inherited(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: F_SETFD touches no memory, and fails if `fd` is not open.
    let open = unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) } == 0;
    // SAFETY: it is open, and nothing else in the process knows of it.
    open.then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Runs `child` in a new process that has only the descriptors in `keep`, and that exits with the
/// status returned. `child` must not use or drop any other descriptor of the parent's.
pub fn fork(keep: &[BorrowedFd<'_>], child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held and the child may do anything that the parent could.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(pid) = Pid::from_raw(pid) {
        return Ok(pid);
    }
    close_all_but(keep);
    let status = catch_unwind(AssertUnwindSafe(child)).unwrap_or(libc::EXIT_FAILURE);
    // SAFETY: ends the child without returning to the owners of the descriptors just closed.
    unsafe { libc::_exit(status) }
}

/// Only for a child of [`fork`], which never returns to the descriptors' owners.
pub fn close_all_but(keep: &[BorrowedFd<'_>]) {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd().cast_unsigned()).collect();
    keep.sort_unstable();
    let mut first = 0;
    for kept in keep {
        if kept > first {
            close_range(first, kept - 1);
        }
        first = kept + 1;
    }
    close_range(first, u32::MAX);
}

fn close_range(first: u32, last: u32) {
    // SAFETY: touches no memory; see `close_all_but` for ownership.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| u32::try_from(limit).ok());
    for fd in first..=last.min(limit.unwrap_or(1 << 20)) {
        // SAFETY: as above, for kernels before 5.9.
        unsafe { libc::close(fd.cast_signed()) };
    }
}

fn signal_set(fill: impl FnOnce(*mut libc::sigset_t) -> i32) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    fill(set.as_mut_ptr());
    // SAFETY: all zeroes is the empty set.
    unsafe { set.assume_init() }
}

fn set_mask(set: &libc::sigset_t) {
    // SAFETY: `set` is valid, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, set, std::ptr::null_mut()) };
}

/// Leaves PID 1 with no handler, not even the Rust runtime's, and nothing blocked but SIGCHLD. The
/// kernel then drops whatever else the sandbox sends it. Returns a signalfd for SIGCHLD.
pub fn take_over_signals() -> io::Result<OwnedFd> {
    // Not through libc, which refuses two signals that `posix_spawn` leaves ignored.
    let default_action = [0u64; 4];
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the kernel's `sigaction` is at most 32 bytes, and all zeroes means SIG_DFL.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, &raw const default_action, 0usize, size_of::<u64>())
        };
    }
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // SAFETY: the pointer is to a valid set.
    let set = signal_set(|set| unsafe { libc::sigaddset(set, libc::SIGCHLD) });
    set_mask(&set);
    // SAFETY: `set` is valid.
    let fd = unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: just opened.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn block_all_signals() {
    // SAFETY: the pointer is to a valid set.
    set_mask(&signal_set(|set| unsafe { libc::sigfillset(set) }));
}

/// Undoes [`take_over_signals`] and [`block_all_signals`], for a command.
pub fn restore_default_signals() {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    set_mask(&signal_set(|_| 0));
}

/// Gives large buffers mappings of their own, which go back to the kernel when freed, and stops
/// the heap from shrinking and growing again for every chunk of a stream.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: both only set a number in the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: releases only pages that no allocation uses.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Reaps children as they end, until `last` does. That one is left a zombie.
pub fn reap_until_exit_of(last: Pid) {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: `info` is valid for the call to fill.
        if unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), libc::WEXITED | libc::WNOWAIT) } != 0 {
            if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted {
                continue;
            }
            return;
        }
        // SAFETY: a successful `waitid` fills in the fields of SIGCHLD.
        let ended = Pid::from_raw(unsafe { info.assume_init().si_pid() });
        if ended == Some(last) {
            return;
        }
        let _ = rustix::process::waitpid(ended, rustix::process::WaitOptions::NOHANG);
    }
}
