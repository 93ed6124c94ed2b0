//! The system calls that have no safe wrapper. This is the host's only `unsafe` code.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_int, c_long, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;

use rustix::process::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

fn check(result: impl Into<c_long>) -> io::Result<c_int> {
    c_int::try_from(result.into()).ok().filter(|value| *value >= 0).ok_or_else(io::Error::last_os_error)
}

fn child_pid(raw: c_int) -> io::Result<Pid> {
    Pid::from_raw(raw).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn fd_u64(fd: BorrowedFd) -> u64 {
    fd.as_raw_fd().unsigned_abs().into()
}

pub const LOOP_READ_ONLY: u32 = 1;
pub const LOOP_AUTOCLEAR: u32 = 4;
pub const LOOP_DIRECT_IO: u32 = 16;

/// `struct loop_info64`.
#[repr(C)]
pub struct LoopInfo {
    pub device: u64,
    pub inode: u64,
    geometry: [u64; 3],
    number_and_cipher: [u32; 3],
    flags: u32,
    pub label: [u8; 64],
    unused: [u64; 14],
}

impl LoopInfo {
    pub fn new(flags: u32, text: &str) -> Self {
        let mut label = [0; 64];
        label.iter_mut().take(63).zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
        Self {
            device: 0,
            inode: 0,
            geometry: [0; 3],
            number_and_cipher: [0; 3],
            flags,
            label,
            unused: [0; 14],
        }
    }
}

/// `struct loop_config`.
#[repr(C)]
struct LoopConfig<'a> {
    file: BorrowedFd<'a>,
    block_size: u32,
    info: LoopInfo,
    reserved: [u64; 8],
}

const _: () = assert!(size_of::<LoopInfo>() == 232 && size_of::<LoopConfig>() == 304);

/// The number of an unused loop device, which the kernel makes if there is none.
pub fn loop_find_free(control: BorrowedFd) -> io::Result<u32> {
    const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
    // SAFETY: the request takes no argument.
    check(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) }).map(c_int::unsigned_abs)
}

pub fn loop_configure(
    device: BorrowedFd,
    file: BorrowedFd,
    block_size: u32,
    info: LoopInfo,
) -> io::Result<()> {
    const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
    let config = LoopConfig { file, block_size, info, reserved: [0; 8] };
    // SAFETY: the request reads one `loop_config`, which outlives the call.
    check(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &raw const config) }).map(drop)
}

pub fn loop_use_direct_io(device: BorrowedFd) -> io::Result<()> {
    const LOOP_SET_DIRECT_IO: libc::Ioctl = 0x4C08;
    // SAFETY: the request takes an integer.
    check(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_SET_DIRECT_IO, 1_usize) }).map(drop)
}

pub fn loop_status(device: BorrowedFd) -> io::Result<LoopInfo> {
    const LOOP_GET_STATUS64: libc::Ioctl = 0x4C05;
    let mut info = LoopInfo::new(0, "");
    // SAFETY: the request writes one `loop_info64`, for which any bytes are valid.
    check(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_GET_STATUS64, &raw mut info) })?;
    Ok(info)
}

/// Makes an ext4 filesystem drop, rather than write, whatever it has not yet written.
pub fn ext4_shut_down(directory: BorrowedFd) -> io::Result<()> {
    const EXT4_IOC_SHUTDOWN: libc::Ioctl = 0x8004_587D;
    let no_log_flush = 2_u32;
    // SAFETY: the request reads one `u32`, which outlives the call.
    check(unsafe { libc::ioctl(directory.as_raw_fd(), EXT4_IOC_SHUTDOWN, &raw const no_log_flush) }).map(drop)
}

/// Appends the physical bytes that a file holds, once what is unwritten of it has been written.
pub fn physical_extents(file: BorrowedFd, ranges: &mut Vec<std::ops::Range<u64>>) -> io::Result<()> {
    const FS_IOC_FIEMAP: libc::Ioctl = 0xC020_660B;
    const FLAG_SYNC: u32 = 1;
    const BATCH: u32 = 512;
    /// `struct fiemap`. An extent starts with its logical offset, its physical offset and its length.
    #[repr(C)]
    struct Map {
        start: u64,
        length: u64,
        flags: u32,
        found: u32,
        room: u32,
        reserved: u32,
        extents: [[u64; 7]; BATCH as usize],
    }
    let extents = [[0; 7]; BATCH as usize];
    let mut map = Map { start: 0, length: 0, flags: FLAG_SYNC, found: 0, room: BATCH, reserved: 0, extents };
    loop {
        map.length = u64::MAX - map.start;
        // SAFETY: the request writes the header and at most `room` extents, for which any bytes are valid.
        check(unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, &raw mut map) })?;
        for [logical, physical, length, ..] in map.extents.iter().take(map.found as usize) {
            ranges.push(*physical..physical + length);
            map.start = logical + length;
        }
        if map.found < BATCH {
            return Ok(());
        }
    }
}

/// Starts to write a file's changed pages to disk.
pub fn start_writeback(file: BorrowedFd) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) }).map(drop)
}

/// Makes a range of `to` share the blocks of `from`, if the kernel finds their bytes equal.
pub fn dedupe(
    from: BorrowedFd,
    from_offset: u64,
    to: BorrowedFd,
    to_offset: u64,
    length: u64,
) -> io::Result<()> {
    const FIDEDUPERANGE: libc::Ioctl = 0xC018_9436;
    // `struct file_dedupe_range`: offset, length, a count of 1; and that one's descriptor, offset and results.
    let mut range = [from_offset, length, 1, fd_u64(to), to_offset, 0, 0];
    // SAFETY: the request reads and writes the header and one destination, which is all of `range`.
    check(unsafe { libc::ioctl(from.as_raw_fd(), FIDEDUPERANGE, range.as_mut_ptr()) })?;
    let [status @ .., _, _, _, _] = range[6].to_ne_bytes();
    match i32::from_ne_bytes(status) {
        0.. => Ok(()),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

/// Shows a detached mount's owners through a user namespace's id map.
pub fn map_mount_ids(mount: BorrowedFd, user_namespace: BorrowedFd) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        attr_clr: 0,
        propagation: 0,
        userns_fd: fd_u64(user_namespace),
    };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the path is a C string, and `attributes` has the size given; both outlive the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size,
        )
    })
    .map(drop)
}

/// Sets the calling thread's nice value. What the thread starts gets the default again.
pub fn raise_priority(nice: i32) -> io::Result<()> {
    raise_priority_of(0, nice)
}

pub fn raise_priority_of(thread: i32, nice: i32) -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: 0,
        sched_policy: libc::SCHED_OTHER.unsigned_abs(),
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK.unsigned_abs().into(),
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: 0,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: a size of 0 stands for the first version of the structure, which this is.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, thread, &raw const attributes, 0) }).map(drop)
}

/// Leaves the descriptor table shared, which is what makes this safe.
pub fn unshare(namespaces: c_int) -> io::Result<()> {
    // SAFETY: without `CLONE_FILES`, no descriptor changes its meaning for any thread.
    check(unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) }).map(drop)
}

/// Sets the ids with which the calling thread makes files.
pub fn set_filesystem_ids(id: u32) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::setfsuid(id);
        libc::setfsgid(id);
    }
}

/// `false` once `number` is past the kernel's last capability.
pub fn drop_bounding_capability(number: u32) -> io::Result<bool> {
    // SAFETY: the option takes no pointer.
    match check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(number), 0, 0, 0) }) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(false),
        other => other.map(|_| true),
    }
}

pub fn bring_loopback_up(socket: BorrowedFd) -> io::Result<()> {
    // `struct ifreq`: a name of 16 bytes, then the flags.
    let mut request = [0_u16; 20];
    request[0] = u16::from_ne_bytes(*b"lo");
    request[8] = 1;
    // SAFETY: the request reads one `ifreq`, which is 40 bytes.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, request.as_ptr()) }).map(drop)
}

pub fn load_seccomp(program: &[libc::sock_filter]) -> io::Result<()> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel copies `len` instructions, and writes nothing.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })
        .map(drop)
}

/// The processor's cycle counter, where there is one that QEMU passes on.
pub fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

pub fn watch_readable(fd: Arc<OwnedFd>) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the `Arc` keeps the descriptor open, and unchanged, for as long as the result lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Proof that the process has one thread, so that a forked child finds no lock held.
pub struct SingleThreaded(());

impl SingleThreaded {
    /// The caller must start no thread afterwards.
    pub fn check() -> io::Result<Self> {
        let alone = std::fs::read_dir("/proc/self/task")?.count() == 1;
        alone.then_some(Self(())).ok_or_else(|| io::Error::other("the process has several threads"))
    }

    /// Clears the signal mask and every inherited disposition, and has the kernel reap children.
    pub fn reset_signals(&self) {
        // The kernel's `struct sigaction`. The C library's wrapper skips the signals that it reserves.
        let default = [0_u64; 4];
        // SAFETY: no handler is installed, `default` outlives the calls, and a zeroed set is an empty one.
        unsafe {
            for signal in 1..=64 {
                libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    default.as_ptr(),
                    ptr::null::<c_void>(),
                    8_usize,
                );
            }
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
        }
    }

    pub fn ignore_signals(&self, signals: &[c_int]) {
        for signal in signals {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(*signal, libc::SIG_IGN) };
        }
    }

    /// Runs `inside` in a child that is born in a new user namespace and `others`, and that shares this
    /// process's memory and descriptors. Then calls `inspect` with the pid of the ended child.
    pub fn with_new_user_namespace<T>(
        &self,
        others: c_int,
        mut inside: &mut dyn FnMut(),
        inspect: impl FnOnce(Pid) -> io::Result<T>,
    ) -> io::Result<T> {
        extern "C" fn run(inside: *mut c_void) -> c_int {
            // SAFETY: this is the pointer given to `clone`, whose owner is suspended.
            (unsafe { &mut *inside.cast::<&mut dyn FnMut()>() })();
            0
        }
        let mut stack = [std::mem::MaybeUninit::<u128>::uninit(); 4096];
        let top = stack.as_mut_ptr_range().end.cast();
        // With no exit signal, the child stays a zombie although SIGCHLD is ignored.
        let flags = others | libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
        // SAFETY: the child runs on `stack`, and this process's only thread is suspended until it has ended.
        let pid = check(unsafe { libc::clone(run, top, flags, (&raw mut inside).cast()) })?;
        let outcome = inspect(child_pid(pid)?);
        // SAFETY: a null status is allowed.
        check(unsafe { libc::waitpid(pid, ptr::null_mut(), libc::__WALL) })?;
        outcome
    }

    /// Runs `child` in a new process, born in `cgroup` and `namespaces`. Returns its pid and a pidfd.
    pub fn fork_into(
        &self,
        cgroup: BorrowedFd,
        namespaces: c_int,
        child: impl FnOnce(),
    ) -> io::Result<(Pid, OwnedFd)> {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        let allowed = libc::CLONE_NEWNS | libc::CLONE_NEWPID;
        let mut pidfd: RawFd = -1;
        // `struct clone_args`: flags, pidfd, two tids, exit signal, stack, its size, tls, set_tid, its size, cgroup.
        let mut arguments = [0_u64; 11];
        arguments[0] =
            u64::from((namespaces & allowed | libc::CLONE_PIDFD).unsigned_abs()) | CLONE_INTO_CGROUP;
        arguments[1] = (&raw mut pidfd).expose_provenance() as u64;
        arguments[4] = libc::SIGCHLD.unsigned_abs().into();
        arguments[10] = fd_u64(cgroup);
        // SAFETY: without `CLONE_VM` this is a fork, of a process with one thread.
        let pid =
            check(unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) })?;
        if pid == 0 {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            // SAFETY: ends the child before it can return into the parent's code.
            unsafe { libc::_exit(1) }
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok((child_pid(pid)?, unsafe { OwnedFd::from_raw_fd(pidfd) }))
    }

    /// Replaces the process. The program gets `inherited` as descriptors 0, 1, 2 and so on, and no
    /// other. The caller's own low descriptors are lost even on failure.
    pub fn exec(
        &self,
        program: BorrowedFd,
        argv: &[&CStr],
        environment: &[CString],
        inherited: &[BorrowedFd],
    ) -> io::Result<Infallible> {
        let count = RawFd::try_from(inherited.len()).map_err(io::Error::other)?;
        let lift = |fd: BorrowedFd| rustix::io::fcntl_dupfd_cloexec(fd, count);
        let program = lift(program)?;
        let sources = inherited.iter().copied().map(lift).collect::<Result<Vec<_>, _>>()?;
        let argv: Vec<_> = argv.iter().map(|argument| argument.as_ptr()).chain([ptr::null()]).collect();
        let environment: Vec<_> = environment.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        // SAFETY: no other thread uses the descriptors that are replaced, and both arrays end in null.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            check(libc::syscall(libc::SYS_close_range, count, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            for (number, source) in (0..).zip(&sources) {
                check(libc::dup2(source.as_raw_fd(), number))?;
            }
            let (fd, path) = (program.as_raw_fd(), c"".as_ptr());
            libc::syscall(
                libc::SYS_execveat,
                fd,
                path,
                argv.as_ptr(),
                environment.as_ptr(),
                libc::AT_EMPTY_PATH,
            );
        }
        Err(io::Error::last_os_error())
    }
}
