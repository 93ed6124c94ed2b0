//! Telling a service manager that the server is ready.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Set by systemd for a unit with `Type=notify`.
pub const SOCKET_VARIABLE: &str = "NOTIFY_SOCKET";

pub fn announce_ready() -> io::Result<()> {
    let Some(socket) = std::env::var_os(SOCKET_VARIABLE) else { return Ok(()) };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
