//! Holds back a network namespace's packets while its TCP connections are being restored.
//!
//! One end of a connection would otherwise send before the other end exists, and be reset.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// CRIU gives this mark to the packets with which it closes half of a connection.
const CRIU_MARK: u32 = 0xC114;

const NFTABLES: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = NFTABLES << 8;
const NEW_CHAIN: u16 = NEW_TABLE | 3;
const NEW_RULE: u16 = NEW_TABLE | 6;
/// `NLM_F_REQUEST` and `NLM_F_CREATE`. Only failures are answered.
const CREATE: u16 = 0x401;
const NAME: &[u8] = b"stint\0";

/// Adds an nftables table to the calling thread's namespace, which goes when the result is closed.
pub fn hold() -> io::Result<OwnedFd> {
    let (goes_with_socket, input, drop, accept, mark, equals) = (2, 1, 0, 1, 3, 0);
    let (verdict_register, register) = (0, 1);
    let hook = [number(1, input), number(2, 0)];
    let accept = nested(2, &[nested(2, &[number(1, accept)])]);
    let accept_marked = [
        expression(b"meta\0", &[number(1, register), number(2, mark)]),
        expression(
            b"cmp\0",
            &[number(1, register), number(2, equals), nested(3, &[attribute(1, &CRIU_MARK.to_ne_bytes())])],
        ),
        expression(b"immediate\0", &[number(1, verdict_register), accept]),
    ];
    let batch = [
        message(BATCH_BEGIN, &[]),
        message(NEW_TABLE, &[attribute(1, NAME), number(2, goes_with_socket)]),
        message(NEW_CHAIN, &[attribute(1, NAME), attribute(3, NAME), nested(4, &hook), number(5, drop)]),
        message(NEW_RULE, &[attribute(1, NAME), attribute(2, NAME), nested(4, &accept_marked)]),
        message(BATCH_END, &[]),
    ];
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::NETFILTER))?;
    rustix::net::send(&socket, &batch.concat(), SendFlags::empty())?;
    let mut answer = [0; 20];
    match rustix::net::recv(&socket, &mut answer, RecvFlags::empty()) {
        Err(Errno::AGAIN) => Ok(socket),
        Err(error) => Err(error.into()),
        Ok(_) => {
            let [.., a, b, c, d] = answer;
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "every message here is under 200 bytes")]
fn message(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    let (attributes, both_ip_versions) = (attributes.concat(), 1);
    let length = (20 + attributes.len()) as u32;
    let header = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &CREATE.to_ne_bytes(), &[0; 8]].concat();
    [&header[..], &[both_ip_versions, 0], &NFTABLES.to_be_bytes(), &attributes].concat()
}

#[expect(clippy::cast_possible_truncation, reason = "every attribute here is under 200 bytes")]
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | 0x8000, &attributes.concat())
}

fn expression(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, name), nested(2, attributes)])
}
