//! Joins callers to ports on the sandbox's loopback, which the host of a wired guest cannot reach itself.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};
use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::{ErrorCode, Reply};

use crate::connection::Connection;
use crate::failure::failure;
use crate::poller::{Event, Key, Poller, Source, Watched};

/// Twice what the host allows, since it may have let go of some that are still closing here.
const MAX_TUNNELS: usize = 512;
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// Left for calls.
const RESERVED_DESCRIPTORS: u64 = 64;

enum Tunnel {
    Dialling { caller: Connection, server: Watched, port: u16, loopback: usize },
    Open([End; 2]),
}

struct End {
    socket: Watched,
    /// Read from the other end, and still to be written to this one.
    pending: Vec<u8>,
    /// The other end has sent all it will, and this one has been told.
    shut: bool,
}

pub struct Tunnels {
    poller: Poller,
    /// By an even key. A tunnel's server is watched under the next one.
    open: BTreeMap<Key, Tunnel>,
    last_key: Key,
}

impl Tunnels {
    pub fn new(poller: Poller) -> Self {
        Self { poller, open: BTreeMap::new(), last_key: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn add(&mut self, caller: Connection, port: u16) {
        if self.open.len() >= MAX_TUNNELS {
            return caller.refuse(failure(ErrorCode::TransferLimit, "Too many tunnels are open."));
        }
        self.last_key += 2;
        self.dial(self.last_key, caller, port, 0);
    }

    fn dial(&mut self, key: Key, mut caller: Connection, port: u16, first_loopback: usize) {
        for (loopback, address) in LOOPBACKS.into_iter().enumerate().skip(first_loopback) {
            if let Ok(socket) = begin_connecting(SocketAddr::new(address, port))
                && self.poller.leaves_free(&socket, RESERVED_DESCRIPTORS)
            {
                let mut server = self.poller.adopt(socket);
                server.watch(Source::Tunnel, key + 1, EventFlags::OUT);
                caller.watch(Source::Tunnel, key, false);
                self.open.insert(key, Tunnel::Dialling { caller, server, port, loopback });
                return;
            }
        }
        caller.refuse(failure(ErrorCode::OperationFailed, format!("Nothing listens on port {port}.")));
    }

    pub fn handle(&mut self, event: &Event) {
        let (key, from_server) = (event.key & !1, event.key & 1 == 1);
        let mut ends = match self.open.remove(&key) {
            Some(Tunnel::Dialling { caller, server, port, loopback }) if from_server => {
                if !is_connected(&server, port) {
                    return self.dial(key, caller, port, loopback + 1);
                }
                let done = Frame::message(&Reply::Done).and_then(|frame| frame.encode()).unwrap_or_default();
                [End::new(caller.into_socket(), done), End::new(server, Vec::new())]
            }
            Some(Tunnel::Open(ends)) => ends,
            // The caller has left.
            _ => return,
        };
        let [caller, server] = &mut ends;
        // A socket that has failed is still read to its end, unless what it sent has nowhere to go yet.
        let (woken, other) = if from_server { (&*server, &*caller) } else { (&*caller, &*server) };
        let failed = event.hung_up && !woken.shut && !other.wants_more();
        if failed || pump(caller, server).and_then(|()| pump(server, caller)).is_err() {
            // So that a cut stream never looks complete.
            ends.iter().for_each(|end| _ = sockopt::set_socket_linger(&end.socket, Some(Duration::ZERO)));
        } else if !(caller.shut && server.shut) {
            caller.watch(key, server.wants_more());
            server.watch(key + 1, caller.wants_more());
            self.open.insert(key, Tunnel::Open(ends));
        }
    }
}

impl End {
    fn new(socket: Watched, pending: Vec<u8>) -> Self {
        let _ = sockopt::set_tcp_nodelay(&socket, true);
        Self { socket, pending, shut: false }
    }

    fn wants_more(&self) -> bool {
        self.pending.is_empty() && !self.shut
    }

    fn watch(&mut self, key: Key, is_read: bool) {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, is_read);
        flags.set(EventFlags::OUT, !self.pending.is_empty());
        if flags.is_empty() && self.shut {
            // It may have hung up in good order, which would wake the loop without end.
            self.socket.unwatch();
        } else {
            self.socket.watch(Source::Tunnel, key, flags);
        }
    }
}

/// Moves one chunk at most, so that a busy tunnel holds up nothing else.
fn pump(from: &End, to: &mut End) -> Result<()> {
    if to.wants_more() {
        to.pending.reserve_exact(CHUNK_BYTES);
        match rustix::io::read(&from.socket, spare_capacity(&mut to.pending)) {
            Ok(0) => {
                to.shut = true;
                rustix::net::shutdown(&to.socket, Shutdown::Write)?;
            }
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
    if !to.pending.is_empty() {
        match rustix::io::write(&to.socket, &to.pending) {
            Ok(count) => drop(to.pending.drain(..count)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
    if to.pending.is_empty() {
        to.pending = Vec::new();
    }
    Ok(())
}

fn begin_connecting(address: SocketAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// A socket whose port happens to be the one it dials connects to itself.
fn is_connected(server: &Watched, port: u16) -> bool {
    let own = rustix::net::getsockname(server).ok().and_then(|own| SocketAddr::try_from(own).ok());
    sockopt::socket_error(server) == Ok(Ok(())) && own.is_some_and(|own| own.port() != port)
}
