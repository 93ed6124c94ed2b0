//! Keeps the sandbox's signals from PID 1, which gVisor would deliver like any other.
//!
//! The filter is gVisor's to enforce, and everything in the sandbox inherits it.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int, c_long, sock_filter};

use crate::sys;

/// Each takes the receiver first. The signals of `kill -1` already pass PID 1 by.
const SIGNALLING: [c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];
const F_SETSIG: c_int = 10;
/// A user namespace would lift the limit on tasks. A child given to PID 1 could send any signal as it ends.
const FORBIDDEN_CLONES: c_int = libc::CLONE_NEWUSER | libc::CLONE_PARENT;

/// Of the low half of an argument, which is all that these calls read.
enum Test {
    Is(usize, c_int),
    HasAny(usize, c_int),
}

pub fn raise() -> io::Result<()> {
    // A descriptor can be told to signal any process, and only two signals cannot be blocked.
    sys::block_all_signals();
    rustix::thread::set_no_new_privs(true)?;
    sys::load_seccomp(&program())
}

fn program() -> Vec<sock_filter> {
    let signalling = SIGNALLING.map(|call| refuse(call, &[Test::Is(0, 1)], libc::EPERM));
    let by_descriptor = [libc::SIGKILL, libc::SIGSTOP]
        .map(|signal| refuse(libc::SYS_fcntl, &[Test::Is(1, F_SETSIG), Test::Is(2, signal)], libc::EPERM));
    let cloning = [libc::SYS_clone, libc::SYS_unshare]
        .map(|call| refuse(call, &[Test::HasAny(0, FORBIDDEN_CLONES)], libc::EPERM));
    // Its flags are out of a filter's sight. C libraries fall back to `clone`.
    let clone3 = refuse(libc::SYS_clone3, &[], libc::ENOSYS);
    let rules = signalling.into_iter().chain(by_descriptor).chain(cloning).chain([clone3]);
    rules.flatten().chain([instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0)]).collect()
}

/// Fails the call if every test holds, and otherwise goes on to what follows. gVisor has one ABI.
fn refuse(call: c_long, tests: &[Test], error: c_int) -> Vec<sock_filter> {
    let argument = |index: usize| offset_of!(libc::seccomp_data, args) + index * size_of::<u64>();
    let number = (offset_of!(libc::seccomp_data, nr), BPF_JEQ, c_int::try_from(call).unwrap_or(-1));
    let tests = tests.iter().map(|test| match *test {
        Test::Is(index, value) => (argument(index), BPF_JEQ, value),
        Test::HasAny(index, bits) => (argument(index), BPF_JSET, bits),
    });
    // Built from its end, so that each jump knows how much is left.
    let mut rule = vec![instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | error.cast_unsigned(), 0)];
    for (offset, comparison, value) in tests.rev().chain([number]) {
        rule.push(instruction(BPF_JMP | comparison | BPF_K, value.cast_unsigned(), rule.len()));
        rule.push(instruction(BPF_LD | BPF_W | BPF_ABS, u32::try_from(offset).unwrap_or(u32::MAX), 0));
    }
    rule.reverse();
    rule
}

/// Numbers that do not fit would make gVisor refuse the program.
fn instruction(code: u32, k: u32, skip_if_false: usize) -> sock_filter {
    let (code, jf) = (code.try_into().unwrap_or(u16::MAX), skip_if_false.try_into().unwrap_or(u8::MAX));
    sock_filter { code, jt: 0, jf, k }
}
