//! A guest beyond a wire, played by the kernel's own stack in one more namespace, or by frames made by hand.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};

use hickory_proto::rr::RecordType;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stint_gateway::{Device, Namespace, WiredNamespace, inside};
use stint_wire::network::{CONTROL_ADDRESS, GATEWAY_ADDRESS, GATEWAY_MAC, GUEST_ADDRESS, GUEST_MAC};

use crate::hosts;
use crate::world::{A, B, PATIENCE, PLENTY, World, echoes, network, query};

const VIRTIO_HEADER: [u8; 10] = [0; 10];
const ICMP: u8 = 1;
const UDP: u8 = 17;

#[test]
fn rules_names_and_counts_are_as_without_a_wire() {
    let world = World::new();
    let guest = world.wired_sandbox("s", &network(&["a.test"], &[]));
    let (a, b) = (hosts::echo(A, 8080), hosts::echo(B, 8080));
    let connection = guest.connect("a.test", 8080);
    assert!(echoes(&connection));
    let before = guest.link.traffic().sent_bytes;
    assert!(echoes(&connection));
    assert_eq!(guest.link.traffic().sent_bytes, before + 1);
    assert_eq!(guest.resolve("b.test"), None);
    assert!(!echoes(guest.connect(B, 8080)));
    assert_eq!((a.lock().len(), b.lock().len()), (1, 0));

    let udp = guest.udp(&format!("{A}:123")).unwrap();
    assert_eq!(
        udp.send(b"x").and_then(|_| udp.recv(&mut [0])).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}

#[test]
fn a_relayed_call_tells_a_caller_that_has_finished_from_one_that_has_left() {
    let world = World::new();
    let guest = world.wired_sandbox("s", &network(&[], &[]));
    let control = guest.inside(|| TcpListener::bind(CONTROL_ADDRESS)).unwrap();
    let path = world.directory.path().join("calls");
    guest.link.relay_calls(UnixListener::bind(&path).unwrap()).unwrap();

    let mut caller = UnixStream::connect(&path).unwrap();
    caller.write_all(b"question").and_then(|()| caller.shutdown(Shutdown::Write)).unwrap();
    let (mut call, from) = control.accept().unwrap();
    assert_eq!(from.ip(), GATEWAY_ADDRESS);
    assert_eq!(std::io::read_to_string(&call).unwrap(), "question");
    call.write_all(b"answer").unwrap();
    caller.read_exact(&mut [0; 6]).unwrap();
    assert_eq!(guest.link.traffic().sent_bytes, 0);

    let hung_up = |wait: Timespec| poll(&mut [PollFd::new(&call, PollFlags::empty())], Some(&wait)) == Ok(1);
    assert!(!hung_up(Timespec::default()));
    drop(caller);
    assert!(hung_up(PATIENCE.try_into().unwrap()));
}

#[test]
fn frames_made_by_hand_reach_nothing_but_the_gateway() {
    let world = World::new();
    let WiredNamespace { namespace, tap } = WiredNamespace::new(Device::Tap).unwrap();
    let mut tap = File::from(tap.unwrap());
    let near = inside(namespace.as_fd(), || UdpSocket::bind("127.0.0.1:9000")).unwrap();
    let far = UdpSocket::bind((A, 9000)).unwrap();
    let wire = Namespace { fd: namespace, wired: true };
    let link = world.gateway.attach("s", 1, wire, Some(&network(&[], &[]))).unwrap();
    link.grant(PLENTY);

    let (a, look_up) = (A.parse().unwrap(), |name| datagram(53, &query(name, RecordType::A)));
    let ping = [8, 0, 0xf7, 0xff, 0, 0, 0, 0];
    for frame in [
        packet(GUEST_ADDRESS, Ipv4Addr::LOCALHOST, UDP, &datagram(9000, b"x")),
        packet(GUEST_ADDRESS, a, UDP, &datagram(9000, b"x")),
        packet(GUEST_ADDRESS, a, ICMP, &ping),
        packet(a, GATEWAY_ADDRESS, UDP, &look_up("b.test")),
        packet(GATEWAY_ADDRESS, GATEWAY_ADDRESS, UDP, &look_up("b.test")),
        // Frames are taken in order, so the answer to this shows that the others have had their turn.
        packet(GUEST_ADDRESS, GATEWAY_ADDRESS, UDP, &look_up("a.test")),
    ] {
        tap.write_all(&frame).unwrap();
    }
    let mut protocols_and_first_bytes = Vec::new();
    while protocols_and_first_bytes.last().is_none_or(|(protocol, _)| *protocol != UDP) {
        assert_eq!(poll(&mut [PollFd::new(&tap, PollFlags::IN)], Some(&PATIENCE.try_into().unwrap())), Ok(1));
        let mut frame = [0; 2048];
        let length = tap.read(&mut frame).unwrap();
        let ip = &frame[VIRTIO_HEADER.len() + 14..length];
        protocols_and_first_bytes.push((ip[9], ip[20]));
    }
    // "Destination unreachable", and then the name server.
    assert_eq!(protocols_and_first_bytes, [(ICMP, 3), (UDP, 0)]);
    assert!(world.queries.lock().iter().all(|name| name == "a.test"));
    for canary in [near, far] {
        canary.set_nonblocking(true).unwrap();
        assert_eq!(canary.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

fn datagram(port: u16, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(8 + payload.len()).unwrap();
    [[40_000, port, length, 0].map(u16::to_be_bytes).as_flattened(), payload].concat()
}

fn packet(from: Ipv4Addr, to: Ipv4Addr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = u16::try_from(20 + payload.len()).unwrap().to_be_bytes();
    let mut header =
        [[0x45, 0, high, low], [0; 4], [64, protocol, 0, 0], from.octets(), to.octets()].concat();
    let sum = header.as_chunks().0.iter().fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    });
    header[10..12].copy_from_slice(&(!sum).to_be_bytes());
    [&VIRTIO_HEADER[..], &GATEWAY_MAC, &GUEST_MAC, &[8, 0], &header, payload].concat()
}
