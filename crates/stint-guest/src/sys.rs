//! All of the guest's `unsafe`. Everything here relies on the guest having one thread.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Resource, Signal, getrlimit};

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

/// Runs `child` in a new process that borrows this one's memory, and returns once it has run another program
/// or ended. It may be killed at any point, so the caller must not rely on the heap afterwards.
pub fn vfork(mut child: &mut dyn FnMut() -> i32) -> io::Result<Pid> {
    extern "C" fn run(child: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the pointer given to `clone`, whose owner is suspended.
        let child = unsafe { &mut *child.cast::<&mut dyn FnMut() -> i32>() };
        catch_unwind(AssertUnwindSafe(child)).unwrap_or(libc::EXIT_FAILURE)
    }
    const STACK_BYTES: usize = 1 << 20;
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child runs on `stack`, and this process's only thread is suspended while it shares memory.
    let pid =
        unsafe { libc::clone(run, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut child).cast()) };
    Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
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
    // gVisor refuses a higher one.
    close_range(first, RawFd::MAX.cast_unsigned());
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
    set_mask(&signal_set(|_| 0));
    catch_signals(&[Signal::CHILD])
}

/// Blocks these too, unless they are ignored, and returns a signalfd for them.
pub fn catch_signals(signals: &[Signal]) -> io::Result<OwnedFd> {
    let mut set = signal_set(|_| 0);
    for signal in signals.iter().map(|signal| signal.as_raw()) {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: the first call only fills `action`, which is valid as zeroes too, and `set` is valid.
        unsafe {
            libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
            if action.assume_init().sa_sigaction != libc::SIG_IGN {
                libc::sigaddset(&raw mut set, signal);
            }
        }
    }
    // SAFETY: `set` is valid, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()) };
    // SAFETY: `set` is valid.
    let fd = unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: just opened.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The number of a signal that has come to a signalfd.
pub fn next_signal(signals: BorrowedFd<'_>) -> Option<u8> {
    let mut info = [0; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(signals, &mut info).ok()?;
    u32::from_ne_bytes(*info.first_chunk()?).try_into().ok()
}

/// Adds to the kernel's entropy, and has its generator start again from there at once.
pub fn reseed(random: BorrowedFd<'_>, entropy: [u8; 32]) -> io::Result<()> {
    const ADD_ENTROPY: libc::Ioctl = 0x4008_5203;
    const RESEED: libc::Ioctl = 0x5207;
    #[repr(C)]
    struct Addition {
        bits: i32,
        bytes: i32,
        entropy: [u8; 32],
    }
    let (fd, addition) = (random.as_raw_fd(), Addition { bits: 256, bytes: 32, entropy });
    // SAFETY: the first call reads a `struct rand_pool_info` of the length that it states, the second nothing.
    let done =
        unsafe { libc::ioctl(fd, ADD_ENTROPY, &raw const addition) == 0 && libc::ioctl(fd, RESEED) == 0 };
    if done { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn load_seccomp(program: &[libc::sock_filter]) -> io::Result<()> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel copies `len` instructions, and writes nothing.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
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
    if crate::gvisor::is_here() {
        return;
    }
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

/// Leaves the descriptor table shared, which is what makes this safe.
pub fn unshare(namespaces: libc::c_int) -> io::Result<()> {
    // SAFETY: without `CLONE_FILES`, no descriptor changes its meaning.
    succeeded(unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) })
}

/// Sets the ids with which files are made, and keeps root's right to make them anywhere.
pub fn set_filesystem_ids(id: u32) {
    let capabilities = rustix::thread::capabilities(None);
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::setfsuid(id);
        libc::setfsgid(id);
    }
    let _ = capabilities.and_then(|sets| rustix::thread::set_capabilities(None, sets));
}

/// Runs `work` with the rights to files that these ids have. Only for PID 1.
pub fn with_filesystem_owner(uid: u32, gid: u32, work: impl FnOnce()) {
    let set = |uid, gid| {
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::setfsgid(gid);
            libc::setfsuid(uid);
        }
        // A change of ids sets this as the host's `suid_dumpable` says.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    };
    // gVisor has no such ids, and lets root see every process's descriptors.
    if crate::gvisor::is_here() {
        return work();
    }
    set(uid, gid);
    work();
    set(0, 0);
}

/// Brings up `lo`, and `eth0` with the guest's address and a default route through the gateway.
pub fn configure_wire() -> io::Result<()> {
    use stint_wire::network::{GATEWAY_ADDRESS, GATEWAY_MAC, GUEST_ADDRESS, WIRE_PREFIX};

    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::DGRAM, None)?;
    let address = |octets: [u8; 4]| {
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&octets.map(|octet| libc::c_char::from_ne_bytes([octet])));
        libc::sockaddr { sa_family: rustix::net::AddressFamily::INET.as_raw(), sa_data }
    };
    let set = |device: &[u8], request, ifr_ifru| {
        let ifr_name = std::array::from_fn(|at| libc::c_char::from_ne_bytes([*device.get(at).unwrap_or(&0)]));
        let setting = libc::ifreq { ifr_name, ifr_ifru };
        // SAFETY: each of the requests below reads one `ifreq`.
        succeeded(unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw const setting) })
    };
    let mask = (u32::MAX << (32 - WIRE_PREFIX)).to_be_bytes();
    let up = libc::__c_anonymous_ifr_ifru { ifru_flags: 1 };
    set(b"lo", libc::SIOCSIFFLAGS, up)?;
    set(
        b"eth0",
        libc::SIOCSIFADDR,
        libc::__c_anonymous_ifr_ifru { ifru_addr: address(GUEST_ADDRESS.octets()) },
    )?;
    set(b"eth0", libc::SIOCSIFNETMASK, libc::__c_anonymous_ifr_ifru { ifru_netmask: address(mask) })?;
    set(b"eth0", libc::SIOCSIFFLAGS, up)?;

    let mut mac = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data: [0; 14] };
    mac.sa_data[..6].copy_from_slice(&GATEWAY_MAC.map(|byte| libc::c_char::from_ne_bytes([byte])));
    let neighbour = libc::arpreq {
        arp_pa: address(GATEWAY_ADDRESS.octets()),
        arp_ha: mac,
        arp_flags: libc::ATF_PERM | libc::ATF_COM,
        arp_netmask: address([0; 4]),
        arp_dev: [0; 16],
    };
    // SAFETY: the request reads one `arpreq`.
    succeeded(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSARP, &raw const neighbour) })?;

    // SAFETY: all zeroes is a route with no device, to nowhere.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    (route.rt_dst, route.rt_genmask) = (address([0; 4]), address([0; 4]));
    route.rt_gateway = address(GATEWAY_ADDRESS.octets());
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: the request reads one `rtentry`, whose only pointer is null.
    succeeded(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &raw const route) })
}

pub fn grow_ext4(root: &std::fs::File, blocks: u64) -> io::Result<()> {
    const EXT4_IOC_RESIZE_FS: libc::Ioctl = 0x4008_6610;
    // SAFETY: the request reads one `u64`.
    succeeded(unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_RESIZE_FS, &raw const blocks) })
}

fn succeeded(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
