//! The gateway's foothold in a sandbox's network namespace.

pub mod routes;
mod steering;
pub mod wire;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
pub use steering::Attachment;
use steering::Steering;
use stint_wire::network::GATEWAY_ADDRESS;

use crate::error::{Context, GatewayError, Result};

pub const DNS_PORT: u16 = 53;
/// One that the guest will not want. Steering delivers every port to it.
const LISTENER_PORT: u16 = 1;
const BACKLOG: i32 = 1024;

/// A sandbox's network namespace.
pub struct Namespace {
    pub fd: OwnedFd,
    /// The guest is beyond the device of a [`wire::WiredNamespace`]. Otherwise its sockets are in here.
    pub wired: bool,
}

pub struct Foothold {
    pub listener: TcpListener,
    pub dns: UdpSocket,
    pub steering: Attachment,
}

pub struct Namespaces {
    home: File,
    steering: Arc<Steering>,
}

impl Namespaces {
    pub fn new() -> Result<Self> {
        let home = File::open("/proc/thread-self/ns/net").to("open the host's network namespace")?;
        let steering = Steering::new().to("load the gateway's BPF program (it needs Linux 5.9 and root)")?;
        Ok(Self { home, steering })
    }

    /// May be repeated once an earlier foothold has been dropped.
    pub fn settle(&self, Namespace { fd, wired }: &Namespace) -> Result<Foothold> {
        let namespace = fd.as_fd();
        let inode = |fd| rustix::fs::fstat(fd).map(|stat| stat.st_ino).to("identify a network namespace");
        if inode(namespace)? == inode(self.home.as_fd())? {
            return Err(GatewayError::Invalid("the sandbox has no network namespace of its own".to_owned()));
        }
        let sockets = || Ok((routes::socket()?, socket(SocketType::STREAM)?, socket(SocketType::DGRAM)?));
        let (netlink, listener, dns) = inside(namespace, sockets).to("enter the sandbox's network")?;
        if !wired {
            routes::make_everything_local(&netlink).to("route the sandbox's traffic")?;
        }
        listen(&listener).to("listen in the sandbox")?;
        listen_for_dns(&dns).to("listen for the sandbox's look-ups")?;
        let steering = self.steering.attach(namespace, listener.as_fd()).to("steer the sandbox's traffic")?;
        Ok(Foothold { listener: listener.into(), dns: dns.into(), steering })
    }
}

/// Runs `make` in another network namespace. A socket stays in the one in which it was made.
pub fn inside<T>(namespace: BorrowedFd, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let home = File::open("/proc/thread-self/ns/net")?;
    move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?;
    let made = make();
    if let Err(error) = move_into_link_name_space(home.as_fd(), Some(LinkNameSpaceType::Network)) {
        // This thread would open other sandboxes' connections inside this one.
        tracing::error!(%error, "cannot leave a sandbox's network namespace");
        std::process::abort();
    }
    made
}

/// Shares its port, so that the guest's own servers can bind it too.
fn socket(kind: SocketType) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, kind, flags, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(socket)
}

fn listen(listener: &OwnedFd) -> io::Result<()> {
    let bind = |port| rustix::net::bind(listener, &SocketAddrV4::new(GATEWAY_ADDRESS, port));
    bind(LISTENER_PORT).or_else(|_| bind(0))?;
    Ok(rustix::net::listen(listener, BACKLOG)?)
}

/// On every address, so that whatever name server the guest names is this one.
fn listen_for_dns(socket: &OwnedFd) -> io::Result<()> {
    nix::sys::socket::setsockopt(socket, nix::sys::socket::sockopt::Ipv4PacketInfo, &true)?;
    let bind = |address| rustix::net::bind(socket, &SocketAddrV4::new(address, DNS_PORT));
    Ok(bind(Ipv4Addr::UNSPECIFIED).or_else(|_| bind(GATEWAY_ADDRESS))?)
}
