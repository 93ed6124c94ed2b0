//! The few routing messages that the gateway sends.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use libc::{RT_SCOPE_HOST, RT_TABLE_LOCAL, RTN_LOCAL, RTPROT_STATIC};
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use stint_wire::network::GUEST_ADDRESS;

pub(super) const IPV4: u8 = 2;
const IPV6: u8 = 10;
const ICMP: u8 = 1;
pub(super) const LOOPBACK_INDEX: [u8; 4] = 1_u32.to_ne_bytes();
const HEADER_BYTES: usize = 16;
/// `NLM_F_REQUEST`, and with it `NLM_F_CREATE` and `NLM_F_EXCL`. Only failures are answered.
pub(super) const ASK: u16 = 0x001;
pub(super) const CREATE: u16 = 0x601;
const RULE_DESTINATION: u16 = 1;
const RULE_PRIORITY: u16 = 6;
const RULE_PROTOCOL: u16 = 22;
const USE_TABLE: u8 = 1;
const UNREACHABLE: u8 = 7;

pub fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?)
}

/// Gives the calling thread's namespace, a sandbox's, the addresses that its sockets may use, ahead of a link.
pub fn add_here() -> io::Result<()> {
    make_everything_local(&socket()?)
}

/// Makes the namespace take every IPv4 address for its own. What is already in place is left.
pub fn make_everything_local(netlink: &OwnedFd) -> io::Result<()> {
    // Without an address outside 127.0.0.0/8, `getaddrinfo` takes IPv4 to be absent.
    let guest = GUEST_ADDRESS.octets();
    let address = [[IPV4, 32, 0, 0], LOOPBACK_INDEX].concat();
    let everything = [IPV4, 0, 0, 0, RT_TABLE_LOCAL, RTPROT_STATIC, RT_SCOPE_HOST, RTN_LOCAL, 0, 0, 0, 0];
    let rule = |kind, flags, priority: u32, prefix, (table, action), selector: &[(u16, &[u8])]| {
        let priority = priority.to_ne_bytes();
        let attributes = [&[(RULE_PRIORITY, &priority[..])], selector].concat();
        message(kind, flags, &[IPV4, prefix, 0, 0, table, 0, 0, action, 0, 0, 0, 0], &attributes)
    };
    let local = (RT_TABLE_LOCAL, USE_TABLE);
    let messages = [
        // Without these rules the namespace would answer a ping to anywhere.
        rule(libc::RTM_NEWRULE, CREATE, 1, 8, local, &[(RULE_DESTINATION, &[127, 0, 0, 0])]),
        rule(libc::RTM_NEWRULE, CREATE, 2, 32, local, &[(RULE_DESTINATION, &guest)]),
        rule(libc::RTM_NEWRULE, CREATE, 3, 0, (0, UNREACHABLE), &[(RULE_PROTOCOL, &[ICMP])]),
        rule(libc::RTM_NEWRULE, CREATE, 4, 0, local, &[]),
        rule(libc::RTM_DELRULE, ASK, 0, 0, local, &[]),
        message(libc::RTM_NEWADDR, CREATE, &address, &[(libc::IFA_LOCAL, &guest)]),
        message(
            libc::RTM_NEWROUTE,
            CREATE,
            &everything,
            &[(libc::RTA_OIF, &LOOPBACK_INDEX), (libc::RTA_PREFSRC, &guest)],
        ),
    ];
    // A kernel without policy routing refuses the rules.
    send(netlink, &messages, &[Errno::EXIST, Errno::NOENT, Errno::OPNOTSUPP])
}

/// Fails if any of the messages does, other than in a `harmless` way.
pub(super) fn send(netlink: &OwnedFd, messages: &[Vec<u8>], harmless: &[Errno]) -> io::Result<()> {
    rustix::net::send(netlink, &messages.concat(), SendFlags::empty())?;
    loop {
        match receive(netlink) {
            Err(Errno::AGAIN) => return Ok(()),
            Err(error) if !harmless.contains(&error) => return Err(error.into()),
            _ => {}
        }
    }
}

/// Whether the address is one of this machine's own.
pub fn is_local(address: IpAddr) -> io::Result<bool> {
    const ROUTE_TYPE: usize = 7;
    let netlink = socket()?;
    let (family, bits, octets) = match address.to_canonical() {
        IpAddr::V4(address) => (IPV4, 32, address.octets().to_vec()),
        IpAddr::V6(address) => (IPV6, 128, address.octets().to_vec()),
    };
    let route = [family, bits, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let question = message(libc::RTM_GETROUTE, ASK, &route, &[(libc::RTA_DST, &octets)]);
    rustix::net::send(&netlink, &question, SendFlags::empty())?;
    match receive(&netlink) {
        Ok(route) => Ok(route[ROUTE_TYPE] == RTN_LOCAL),
        // How the kernel says that no route leads there.
        Err(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::ACCESS | Errno::INVAL) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The start of one answer's body. The kernel has queued all answers by the time a send returns.
fn receive(netlink: &OwnedFd) -> Result<[u8; 8], Errno> {
    let mut answer = [0; HEADER_BYTES + 8];
    rustix::net::recv(netlink, &mut answer, RecvFlags::empty())?;
    let [_, _, _, _, k0, k1, .., a, b, c, d, e, f, g, h] = answer;
    if i32::from(u16::from_ne_bytes([k0, k1])) == libc::NLMSG_ERROR {
        return Err(Errno::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])));
    }
    Ok([a, b, c, d, e, f, g, h])
}

#[expect(clippy::cast_possible_truncation, reason = "every message here is under 200 bytes")]
pub(super) fn message(kind: u16, flags: u16, body: &[u8], settings: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    bytes.extend_from_slice([[0; 2], [0; 2], kind.to_ne_bytes(), flags.to_ne_bytes()].as_flattened());
    bytes.resize(HEADER_BYTES, 0);
    bytes.extend_from_slice(body);
    bytes.extend(attributes(settings));
    let length = bytes.len() as u32;
    bytes[..4].copy_from_slice(&length.to_ne_bytes());
    bytes
}

#[expect(clippy::cast_possible_truncation, reason = "every message here is under 200 bytes")]
pub(super) fn attributes(settings: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (name, value) in settings {
        bytes.extend_from_slice([(4 + value.len() as u16).to_ne_bytes(), name.to_ne_bytes()].as_flattened());
        bytes.extend_from_slice(value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}
