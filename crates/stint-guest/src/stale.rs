//! Connections that a kernel of the sandbox's own still believes in after it was restored.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use rustix::net::{Shutdown, SocketAddrAny, SocketType, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use stint_wire::network::GUEST_ADDRESS;

/// The other ends of connections over the wire are gone, and a process that only reads would never find out.
pub fn reset_connections(spare: BorrowedFd) {
    let numbers = |directory: String| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok())
    };
    let stale = |inode: &u64| rustix::fs::fstat(spare).is_ok_and(|spare| spare.st_ino != *inode);
    let stale: Vec<_> = connected_inodes().filter(stale).map(|inode| format!("socket:[{inode}]")).collect();
    if stale.is_empty() {
        return;
    }
    for pid in numbers("/proc".to_owned()).filter_map(Pid::from_raw) {
        let directory = format!("/proc/{}/fd", pid.as_raw_pid());
        for fd in numbers(directory.clone()) {
            let target = fs::read_link(format!("{directory}/{fd}")).unwrap_or_default();
            if stale.iter().any(|name| target.as_os_str() == name.as_str()) {
                let _ = reset(pid, fd);
            }
        }
    }
}

/// Of the TCP sockets that have a peer, which spares most restores the search.
fn connected_inodes() -> impl Iterator<Item = u64> {
    const LISTENING: &str = "0A";
    let inode = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields.get(9).filter(|_| fields[3] != LISTENING)?.parse().ok().filter(|inode| *inode != 0)
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string);
    tables.flat_map(move |table| table.lines().filter_map(inode).collect::<Vec<_>>())
}

fn reset(pid: Pid, fd: i32) -> io::Result<()> {
    let socket = pidfd_getfd(pidfd_open(pid, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())?;
    let is_guest = |address: SocketAddrAny| {
        SocketAddr::try_from(address).is_ok_and(|address| address.ip().to_canonical() == GUEST_ADDRESS)
    };
    let crosses_wire = is_guest(rustix::net::getsockname(&socket)?)
        && rustix::net::getpeername(&socket)?.is_some_and(|peer| !is_guest(peer));
    if crosses_wire && sockopt::socket_type(&socket)? == SocketType::STREAM {
        // Some kernels refuse to disconnect a socket on which a thread is waiting.
        rustix::net::connect_unspec(&socket).or_else(|_| rustix::net::shutdown(&socket, Shutdown::Both))?;
    }
    Ok(())
}
