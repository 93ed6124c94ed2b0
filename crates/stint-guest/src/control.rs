//! Where a wired guest takes calls: a TCP port that answers only the gateway.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use stint_wire::network::{CONTROL_ADDRESS, GATEWAY_ADDRESS};

const BACKLOG: i32 = 2048;

pub fn listen() -> io::Result<OwnedFd> {
    let socket =
        rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    rustix::net::bind(&socket, &CONTROL_ADDRESS)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Says whether a connection is the host's, and if so makes it ready. Calls have root's rights, and only
/// root could give a socket in here the gateway's address.
pub fn admit(socket: impl AsFd) -> bool {
    let peer =
        rustix::net::getpeername(&socket).ok().flatten().and_then(|it| SocketAddrV4::try_from(it).ok());
    peer.is_some_and(|peer| *peer.ip() == GATEWAY_ADDRESS) && sockopt::set_tcp_nodelay(socket, true).is_ok()
}
