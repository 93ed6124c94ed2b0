//! From the launcher's child to the guest.
//!
//! The child builds the sandbox as the host's root, alone in its PID namespace, and enters the user
//! namespace last.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::Mode;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType};
use stint_wire::guest::{LISTENER_FD, OOM_COUNTER_FD};

use super::channel::{self, Order, Parts};
use super::{IDS_PER_SANDBOX, namespaces, root, volumes};
use crate::error::{Context, Result};
use crate::sys::{self, SingleThreaded};

/// Keeps the guest answering while the sandbox's own processes fight for its CPU time.
pub const GUEST_NICE: i32 = -10;

/// All that the sandbox's root can ever have, and `WAKE_ALARM`, which the guest keeps to itself.
const CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::WAKE_ALARM);

pub fn become_guest(
    process: &SingleThreaded,
    parts: &Parts,
    filter: &[libc::sock_filter],
) -> Result<Infallible> {
    sys::raise_priority(GUEST_NICE).to("raise the guest's priority")?;
    for entrance in &parts.v1_entrances {
        rustix::io::write(entrance, b"0").to("join a cgroup")?;
    }
    sys::unshare(libc::CLONE_NEWCGROUP).to("make a cgroup namespace")?;
    // The kernel would refuse this in the sandbox's own mount namespace, which shows no other /proc.
    let proc = root::new_proc().to("mount /proc")?;
    let (order, _): (Order, _) = channel::receive(parts.host).to("receive the order")?;
    let users = namespaces::enter(process, proc.as_fd(), order.first_id).to("make namespaces")?;
    let users = users.as_fd();
    rustix::process::setsid().to("start a session")?;
    rustix::system::sethostname(stint_wire::root::HOSTNAME.as_bytes()).to("set the host name")?;

    let (volume_count, disk) = channel::receive(parts.host).to("receive the disk")?;
    let disk = disk.first().ok_or(io::ErrorKind::InvalidData).to("receive the disk")?;
    root::enter(&order, parts.image, disk.as_fd(), proc.as_fd(), users)?;
    volumes::receive(parts.host, volume_count, order.first_id, users)?;
    configure_network(order.first_id).to("configure the network")?;
    root::mask_proc()?;
    let null = File::options().read(true).write(true).open("/dev/null").to("open /dev/null")?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);

    become_sandbox_root(users).to("enter the user namespace")?;
    // Loaded while CAP_SYS_ADMIN stands in for no_new_privs, which would break sudo.
    sys::load_seccomp(filter).to("load the seccomp filter")?;
    drop_capabilities().to("drop capabilities")?;

    const { assert!(LISTENER_FD == 3 && OOM_COUNTER_FD == 4) };
    let inherited = [null.as_fd(), null.as_fd(), null.as_fd(), parts.listener, parts.oom_counter];
    let machine_id = CString::new(order.machine_id.as_str()).to("pass on the machine id")?;
    process.exec(parts.guest, &[c"stint-guest", c"init", &machine_id], &[], &inherited).to("run the guest")
}

/// Loopback only. Anyone inside may bind a low port and ping.
pub fn configure_network(first_id: u32) -> io::Result<()> {
    let socket =
        rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    sys::bring_loopback_up(socket.as_fd())?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    fs::write("/proc/sys/net/ipv4/ping_group_range", format!("{first_id} {}", first_id + IDS_PER_SANDBOX - 1))
}

fn become_sandbox_root(users: BorrowedFd) -> rustix::io::Result<()> {
    rustix::thread::move_into_link_name_space(users, Some(LinkNameSpaceType::User))?;
    rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)
}

fn drop_capabilities() -> io::Result<()> {
    for number in (0..u64::BITS).filter(|number| CAPABILITIES.bits() & (1 << number) == 0) {
        if !sys::drop_bounding_capability(number)? {
            break;
        }
    }
    let sets = CapabilitySets {
        effective: CAPABILITIES,
        permitted: CAPABILITIES,
        inheritable: CapabilitySet::empty(),
    };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
