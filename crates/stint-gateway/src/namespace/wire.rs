//! A network namespace for a guest that has a network stack of its own.
//!
//! The namespace holds one device, with the guest beyond it, and takes every other address for its own.
//! It has no way out and forwards nothing, so whatever frame a guest sends can reach only the sockets
//! that the gateway keeps here.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libc::{
    IFLA_ADDRESS, IFLA_IFNAME, IFLA_LINKINFO, RT_SCOPE_HOST, RT_SCOPE_LINK, RT_SCOPE_UNIVERSE,
    RT_TABLE_LOCAL, RT_TABLE_MAIN, RTA_DST, RTA_GATEWAY, RTA_OIF, RTA_PREFSRC, RTA_PRIORITY, RTN_LOCAL,
    RTN_UNICAST, RTPROT_STATIC,
};
use rustix::net::netdevice::name_to_index;
use stint_wire::network::{GATEWAY_ADDRESS, GATEWAY_MAC, GUEST_ADDRESS, GUEST_MAC, WIRE_PREFIX};

use super::routes::{self, ASK, CREATE, IPV4, LOOPBACK_INDEX, attributes, message};
use crate::sys;

const GATEWAYS_END: &str = "wire";
const GUESTS_END: &str = "eth0";
const VETH_PEER: u16 = 1;
/// `NLM_F_REQUEST` and `NLM_F_CREATE`: beside any other route to the same place.
const ADD: u16 = 0x401;

/// Under `/proc/sys/net`, and so the namespace's own. A new namespace inherits the first few from the host.
const SETTINGS: [(&str, &str); 12] = [
    ("ipv4/ip_forward", "0"),
    ("ipv4/conf/default/forwarding", "0"),
    ("ipv4/conf/all/route_localnet", "0"),
    ("ipv4/conf/default/route_localnet", "0"),
    ("ipv4/conf/all/accept_local", "0"),
    ("ipv4/conf/default/accept_local", "0"),
    ("ipv4/conf/all/arp_ignore", "0"),
    ("ipv4/conf/default/arp_ignore", "0"),
    // Otherwise every address would seem to answer a ping.
    ("ipv4/icmp_echo_ignore_all", "1"),
    // A frozen guest acknowledges nothing. With these, its connections wait for it for hours.
    ("ipv4/tcp_retries2", "255"),
    ("ipv4/tcp_syn_retries", "127"),
    ("ipv4/tcp_keepalive_probes", "127"),
];
/// Absent from a kernel without IPv6.
const NO_IPV6: &str = "/proc/sys/net/ipv6/conf/default/disable_ipv6";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    /// The guest's end is `eth0`, in the same namespace, with the address, the route and the neighbour
    /// that the guest is to copy. Whoever takes it over removes that address.
    Veth,
    Tap,
}

/// Lasts while a process or a socket is in it.
pub struct WiredNamespace {
    pub namespace: OwnedFd,
    /// Each frame has a virtio header before it.
    pub tap: Option<OwnedFd>,
}

impl WiredNamespace {
    pub fn new(device: Device) -> io::Result<Self> {
        let made = std::thread::Builder::new().spawn(move || {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)?;
            let namespace = File::open("/proc/thread-self/ns/net")?.into();
            Ok(Self { tap: furnish(device)?, namespace })
        });
        made?.join().map_err(|_| io::ErrorKind::Other)?
    }
}

fn furnish(device: Device) -> io::Result<Option<OwnedFd>> {
    for (name, value) in SETTINGS {
        fs::write(format!("/proc/sys/net/{name}"), value)?;
    }
    if fs::exists(NO_IPV6)? {
        fs::write(NO_IPV6, "1")?;
    }
    let netlink = routes::socket()?;
    let send = |messages: &[Vec<u8>]| routes::send(&netlink, messages, &[]);
    let index = |name| name_to_index(&netlink, name).map(u32::to_ne_bytes);
    let (gateway, guest) = (GATEWAY_ADDRESS.octets(), GUEST_ADDRESS.octets());

    let tap = match device {
        Device::Tap => Some(open_tap()?),
        Device::Veth => {
            send(&[veth_pair()])?;
            let end = index(GUESTS_END)?;
            let address = [[IPV4, WIRE_PREFIX, 0, 0], end].concat();
            send(&[
                bring_up(end, &[(IFLA_ADDRESS, &GUEST_MAC)]),
                message(libc::RTM_NEWADDR, CREATE, &address, &[(libc::IFA_LOCAL, &guest)]),
                route(RT_TABLE_MAIN, 0, RT_SCOPE_UNIVERSE, &[(RTA_OIF, &end), (RTA_GATEWAY, &gateway)]),
                neighbour(end, gateway, GATEWAY_MAC),
            ])?;
            None
        }
    };
    let end = index(GATEWAYS_END)?;
    // Yields to the local route of a veth's own address, which goes when the guest takes that over.
    let second = 1_u32.to_ne_bytes();
    send(&[
        bring_up(LOOPBACK_INDEX, &[]),
        bring_up(end, &[(IFLA_ADDRESS, &GATEWAY_MAC)]),
        route(RT_TABLE_LOCAL, 0, RT_SCOPE_HOST, &[(RTA_OIF, &LOOPBACK_INDEX)]),
        route(RT_TABLE_LOCAL, 32, RT_SCOPE_HOST, &[(RTA_OIF, &LOOPBACK_INDEX), (RTA_DST, &gateway)]),
        route(
            RT_TABLE_LOCAL,
            32,
            RT_SCOPE_LINK,
            &[(RTA_OIF, &end), (RTA_DST, &guest), (RTA_PREFSRC, &gateway), (RTA_PRIORITY, &second)],
        ),
        neighbour(end, guest, GUEST_MAC),
    ])?;
    Ok(tap)
}

fn open_tap() -> io::Result<OwnedFd> {
    let tap = File::options().read(true).write(true).open("/dev/net/tun")?;
    sys::make_tap(tap.as_fd(), GATEWAYS_END).map(|()| tap.into())
}

fn veth_pair() -> Vec<u8> {
    let one = 1_u32.to_ne_bytes();
    let end = |name: &str| {
        let name = [name.as_bytes(), &[0]].concat();
        let settings =
            [(IFLA_IFNAME, &name[..]), (libc::IFLA_NUM_TX_QUEUES, &one), (libc::IFLA_NUM_RX_QUEUES, &one)];
        [vec![0; 16], attributes(&settings)].concat()
    };
    let peer = attributes(&[(VETH_PEER, &end(GUESTS_END))]);
    let kind = attributes(&[(libc::IFLA_INFO_KIND, b"veth"), (libc::IFLA_INFO_DATA, &peer)]);
    message(libc::RTM_NEWLINK, CREATE, &end(GATEWAYS_END), &[(IFLA_LINKINFO, &kind)])
}

fn bring_up(device: [u8; 4], settings: &[(u16, &[u8])]) -> Vec<u8> {
    let up = libc::IFF_UP.to_ne_bytes();
    message(libc::RTM_SETLINK, ASK, [[0; 4], device, up, up].as_flattened(), settings)
}

fn route(table: u8, prefix: u8, scope: u8, settings: &[(u16, &[u8])]) -> Vec<u8> {
    let kind = if scope == RT_SCOPE_HOST { RTN_LOCAL } else { RTN_UNICAST };
    let route = [IPV4, prefix, 0, 0, table, RTPROT_STATIC, scope, kind, 0, 0, 0, 0];
    message(libc::RTM_NEWROUTE, ADD, &route, settings)
}

fn neighbour(device: [u8; 4], address: [u8; 4], mac: [u8; 6]) -> Vec<u8> {
    let [low, high] = libc::NUD_PERMANENT.to_ne_bytes();
    let neighbour = [[IPV4, 0, 0, 0], device, [low, high, 0, 0]];
    let settings = [(libc::NDA_DST, &address[..]), (libc::NDA_LLADDR, &mac)];
    message(libc::RTM_NEWNEIGH, CREATE, neighbour.as_flattened(), &settings)
}
