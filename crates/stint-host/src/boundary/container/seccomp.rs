//! The seccomp allow-list, as a binary search over ranges of system call numbers.
//!
//! The kernel compiles the filter anew for every sandbox, in time that grows with its length. Filter
//! libraries emit instructions for each call; ranges need a fraction of that.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_int, c_long, sock_filter,
};

use super::syscalls::{ALLOWED, ALLOWED_ON_THIS_ARCHITECTURE, REFUSED};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;

/// Offsets in `struct seccomp_data`. An argument's low half comes first, and the kernel heeds no more
/// of those that are checked here.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: [u32; 3] = [16, 24, 32];

/// Above every call that is listed.
const END_OF_NUMBERS: u32 = 1024;

const NEW_NAMESPACES: c_int = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWTIME
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

/// The program's last blocks, in this order, because a filter can only jump forward.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    CheckCloneFlags,
    CheckSocket,
    Allow,
    Refuse,
    Unknown,
}

#[derive(Clone, Copy)]
enum Target {
    Skip(usize),
    Block(Verdict),
}

enum Step {
    Load(u32),
    Test { test: u32, value: u32, yes: Target, no: Target },
    Return(u32),
}

const NEXT: Target = Target::Skip(0);
const ALLOW: Target = Target::Block(Verdict::Allow);
const REFUSE: Target = Target::Block(Verdict::Refuse);

/// `clone3` is unknown, since a filter cannot read its flags; the C library falls back to `clone`.
fn verdict(number: c_long) -> Verdict {
    match number {
        libc::SYS_clone | libc::SYS_unshare => Verdict::CheckCloneFlags,
        libc::SYS_socket | libc::SYS_socketpair => Verdict::CheckSocket,
        _ if ALLOWED.contains(&number) || ALLOWED_ON_THIS_ARCHITECTURE.contains(&number) => Verdict::Allow,
        _ if REFUSED.contains(&number) => Verdict::Refuse,
        _ => Verdict::Unknown,
    }
}

fn equals(value: c_int, yes: Target, no: Target) -> Step {
    Step::Test { test: BPF_JEQ, value: value.unsigned_abs(), yes, no }
}

fn fail_with(errno: c_int) -> Step {
    Step::Return(libc::SECCOMP_RET_ERRNO | errno.unsigned_abs())
}

fn block(verdict: Verdict) -> Vec<Step> {
    match verdict {
        Verdict::CheckCloneFlags => vec![
            Step::Load(ARGUMENTS[0]),
            Step::Test { test: BPF_JSET, value: NEW_NAMESPACES.unsigned_abs(), yes: REFUSE, no: ALLOW },
        ],
        // Unix sockets, TCP, UDP, ping, and netlink for reading routes and sockets. Any other family
        // or protocol would have the kernel load a module, and fails as if the kernel lacked it.
        Verdict::CheckSocket => vec![
            Step::Load(ARGUMENTS[0]),
            equals(libc::AF_UNIX, ALLOW, NEXT),
            equals(libc::AF_NETLINK, NEXT, Target::Skip(3)),
            Step::Load(ARGUMENTS[2]),
            equals(libc::NETLINK_ROUTE, ALLOW, NEXT),
            equals(libc::NETLINK_SOCK_DIAG, ALLOW, Target::Skip(9)),
            equals(libc::AF_INET, Target::Skip(2), NEXT),
            equals(libc::AF_INET6, Target::Skip(1), NEXT),
            fail_with(libc::EAFNOSUPPORT),
            Step::Load(ARGUMENTS[2]),
            equals(libc::IPPROTO_IP, ALLOW, NEXT),
            equals(libc::IPPROTO_TCP, ALLOW, NEXT),
            equals(libc::IPPROTO_UDP, ALLOW, NEXT),
            equals(libc::IPPROTO_ICMP, ALLOW, NEXT),
            equals(libc::IPPROTO_ICMPV6, ALLOW, NEXT),
            fail_with(libc::EPROTONOSUPPORT),
        ],
        Verdict::Allow => vec![Step::Return(libc::SECCOMP_RET_ALLOW)],
        Verdict::Refuse => vec![fail_with(libc::EPERM)],
        Verdict::Unknown => vec![fail_with(libc::ENOSYS)],
    }
}

/// Finds the range that holds the loaded number. Each range is its first number and its verdict.
fn search(ranges: &[(u32, Verdict)]) -> Vec<Step> {
    if ranges.len() < 2 {
        return Vec::new();
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let target = |half: &[(u32, Verdict)], skip| {
        if half.len() == 1 { Target::Block(half[0].1) } else { Target::Skip(skip) }
    };
    let below = search(low);
    let test =
        Step::Test { test: BPF_JGE, value: high[0].0, yes: target(high, below.len()), no: target(low, 0) };
    [test].into_iter().chain(below).chain(search(high)).collect()
}

pub fn program() -> Vec<sock_filter> {
    let mut ranges: Vec<_> = (0..=END_OF_NUMBERS).map(|number| (number, verdict(number.into()))).collect();
    ranges.dedup_by_key(|(_, verdict)| *verdict);
    let mut steps = vec![
        Step::Load(ARCH),
        Step::Test { test: BPF_JEQ, value: ARCHITECTURE, yes: NEXT, no: Target::Block(Verdict::Unknown) },
        Step::Load(NUMBER),
    ];
    steps.extend(search(&ranges));
    let starts =
        [Verdict::CheckCloneFlags, Verdict::CheckSocket, Verdict::Allow, Verdict::Refuse, Verdict::Unknown]
            .map(|verdict| {
                let start = steps.len();
                steps.extend(block(verdict));
                start
            });
    let encode = |(index, step): (usize, &Step)| {
        let jump = |target| match target {
            Target::Skip(count) => count,
            Target::Block(verdict) => starts[verdict as usize] - index - 1,
        };
        match *step {
            Step::Load(offset) => instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0),
            Step::Test { test, value, yes, no } => instruction(BPF_JMP | test, value, jump(yes), jump(no)),
            Step::Return(action) => instruction(BPF_RET, action, 0, 0),
        }
    };
    steps.iter().enumerate().map(encode).collect()
}

fn instruction(code: u32, k: u32, yes: usize, no: usize) -> sock_filter {
    let fits = "the lists are constant, and a test builds the program";
    sock_filter {
        code: code.try_into().expect(fits),
        jt: yes.try_into().expect(fits),
        jf: no.try_into().expect(fits),
        k,
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::{ALLOWED, ALLOWED_ON_THIS_ARCHITECTURE, ARCHITECTURE, REFUSED, program};

    /// The errno that the filter gives, or 0.
    fn run(program: &[sock_filter], architecture: u32, number: c_long, [first, third]: [c_int; 2]) -> c_int {
        let data = [
            number.try_into().unwrap(),
            architecture,
            0,
            0,
            first.unsigned_abs(),
            0,
            0,
            0,
            third.unsigned_abs(),
        ];
        let (mut next, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            let jump = |taken| usize::from(if taken { jt } else { jf });
            next += 1;
            match u32::from(code) {
                BPF_RET if k == SECCOMP_RET_ALLOW => return 0,
                BPF_RET => return (k ^ SECCOMP_RET_ERRNO).try_into().unwrap(),
                BPF_ABS => loaded = data[k as usize / 4],
                code if code == BPF_JMP | BPF_JEQ => next += jump(loaded == k),
                code if code == BPF_JMP | BPF_JGE => next += jump(loaded >= k),
                code if code == BPF_JMP | BPF_JSET => next += jump(loaded & k != 0),
                code => panic!("unknown instruction {code}"),
            }
        }
    }

    #[test]
    fn every_number_gets_what_the_lists_say() {
        let program = program();
        let x32_read = 0x4000_0000;
        for number in (0..2000).chain([x32_read, u32::MAX.into()]) {
            let checked = [SYS_clone, SYS_unshare, SYS_socket, SYS_socketpair];
            let allowed = [ALLOWED, ALLOWED_ON_THIS_ARCHITECTURE, &checked].concat().contains(&number);
            let expected = if allowed {
                0
            } else if REFUSED.contains(&number) {
                EPERM
            } else {
                ENOSYS
            };
            assert_eq!(run(&program, ARCHITECTURE, number, [AF_UNIX, 0]), expected, "call {number}");
            let i386 = 0x4000_0003;
            assert_eq!(run(&program, i386, number, [AF_UNIX, 0]), ENOSYS);
        }
    }

    #[test]
    fn dangerous_calls_and_arguments_fail() {
        let program = program();
        let call = |number, arguments| run(&program, ARCHITECTURE, number, arguments);
        for number in
            [SYS_clone3, SYS_io_uring_setup, SYS_bpf, SYS_keyctl, SYS_mount, SYS_setns, SYS_userfaultfd]
        {
            assert_ne!(call(number, [0, 0]), 0, "call {number}");
        }
        for number in [SYS_clone, SYS_unshare] {
            assert_eq!(call(number, [CLONE_VM | CLONE_FILES | SIGCHLD, 0]), 0);
            assert_eq!(call(number, [CLONE_NEWUSER | SIGCHLD, 0]), EPERM);
        }
        for (socket, expected) in [
            ([AF_INET, 0], 0),
            ([AF_INET6, IPPROTO_TCP], 0),
            ([AF_INET6, IPPROTO_ICMPV6], 0),
            ([AF_NETLINK, NETLINK_ROUTE], 0),
            ([AF_INET, IPPROTO_SCTP], EPROTONOSUPPORT),
            ([AF_NETLINK, NETLINK_NETFILTER], EPROTONOSUPPORT),
            ([AF_VSOCK, 0], EAFNOSUPPORT),
            ([AF_ALG, 0], EAFNOSUPPORT),
            ([AF_PACKET, 0], EAFNOSUPPORT),
        ] {
            assert_eq!(call(SYS_socket, socket), expected, "{socket:?}");
        }
    }
}
