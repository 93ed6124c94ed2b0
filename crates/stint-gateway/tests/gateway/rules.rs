use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, ipproto};
use stint_wire::network::{GatewaySettings, Network};

use crate::hosts;
use crate::world::{A, B, OWN, PRIVATE, World, assert_has, echoes, eventually, network, query};

#[test]
fn an_allowed_name_opens_nothing_else() {
    let world = World::new();
    let (a, b) = (hosts::web(A, 80), [hosts::echo(B, 80), hosts::echo(B, 443)]);
    let guest = world.sandbox("s", &network(&["a.test"], &[]));
    assert_has(&guest.curl("http://a.test/"), "200 OK");
    assert_has(&guest.shell("getent ahostsv4 a.test"), "198.19.");

    assert_has(&guest.curl("http://x.b.test/"), "Could not resolve");
    assert_eq!(guest.ask("x.b.test", RecordType::TXT).metadata.response_code, ResponseCode::NXDomain);
    assert_eq!(*world.queries.lock(), ["a.test"]);
    assert_eq!(guest.refusal("x.b.test", None).unwrap(), "rule-not-allowed");

    let refused = guest.curl(&format!("--resolve a.test:80:{B} http://a.test/"));
    for expected in ["403 Forbidden", "X-Runtime-Egress: rule-not-allowed", "Add it to `allow`"] {
        assert_has(&refused, expected);
    }
    assert_has(&guest.curl(&format!("--resolve a.test:443:{B} https://a.test/")), "access denied");
    assert_has(&guest.curl(&format!("http://{A}/")), "403 Forbidden");
    assert_eq!((a.lock().len(), b[0].lock().len(), b[1].lock().len()), (1, 0, 0));
}

#[test]
fn an_allowed_name_is_no_door_to_a_site_that_shares_its_address() {
    let world = World::new();
    let (web, tls) = (hosts::web(A, 80), hosts::sink(A, 443));
    let guest = world.sandbox("s", &network(&["a.test"], &[]));
    assert_has(&guest.curl("--connect-to ::a.test: http://b.test/"), "names b.test");
    assert_has(&guest.curl("--connect-to ::a.test: https://b.test/"), "access denied");
    assert!(web.lock().is_empty() && tls.lock().is_empty());

    let _ = hosts::serve::<()>(A, 21, |mut stream, _| stream.write_all(b"220"));
    guest.connect("a.test", 21).read_exact(&mut [0; 3]).expect("a server may speak first");
    guest.curl("--max-time 1 https://a.test:443/");
    crate::world::eventually(|| !tls.lock().is_empty());
}

#[test]
fn ranges_admit_addresses_but_no_look_ups() {
    let world = World::new();
    let _ = (hosts::echo(A, 7), hosts::echo(B, 7));
    let guest = world.sandbox("s", &network(&["10.9.0.0/24"], &[B]));
    assert!(echoes(guest.connect(A, 7)) && !echoes(guest.connect(B, 7)));
    assert_eq!(guest.resolve("a.test"), None);
    assert!(world.queries.lock().is_empty());

    world.set(&guest, network(&["*.test"], &[B]));
    assert!(echoes(guest.connect("a.test", 7)) && !echoes(guest.connect("b.test", 7)));
}

#[test]
fn every_set_of_rules_must_agree_and_none_means_closed() {
    let world = World::new();
    hosts::web(A, 80);
    let guest = world.sandbox("s", &Network::default());
    assert_has(&guest.curl(&format!("http://{A}/")), "X-Runtime-Egress: internet-off");
    let rules = [network(&[], &[]).rules, network(&["a.test"], &[]).rules].concat();
    world.set(&guest, Network { rules, ..Network::default() });
    assert!(guest.resolve("a.test").is_some() && guest.resolve("b.test").is_none());
}

#[test]
fn the_host_and_its_api_and_forbidden_ports_stay_closed_under_open_rules() {
    let world = World::new();
    let guest = world.sandbox("s", &network(&[], &[]));
    hosts::echo(A, 7);
    assert!(echoes(guest.connect("a.test", 7)));
    for (address, name, port, code) in [
        (PRIVATE, "private.test", 7, "address-not-public"),
        (OWN, "own.test", 7, "address-not-public"),
        (A, "a.test", 7420, "address-not-public"),
        (A, "a.test", 25, "port-forbidden"),
    ] {
        let canary = hosts::echo(address, port);
        for host in [address, name] {
            assert!(!echoes(guest.connect(host, port)));
            assert_eq!(guest.refusal(host, Some(port)).unwrap(), code);
        }
        assert!(canary.lock().is_empty());
    }
}

#[test]
fn the_guests_own_servers_work_and_other_protocols_fail() {
    let world = World::new();
    let guest = world.sandbox("s", &network(&[], &[]));
    let outside = hosts::echo(A, 8080);
    let held = guest.connect(A, 8080);
    assert!(echoes(&held));
    let own = guest.inside(|| hosts::echo("0.0.0.0", 8080));
    for address in ["127.0.0.1", "127.1.2.3", "198.19.255.2", A] {
        assert!(echoes(guest.connect(address, 8080)));
    }
    assert_eq!((own.lock().len(), outside.lock().len()), (3, 2));

    let _own = guest.inside(|| std::net::UdpSocket::bind("0.0.0.0:123")).unwrap();
    let udp = guest.udp(&format!("{A}:123")).unwrap();
    assert_eq!(
        udp.send(b"x").and_then(|_| udp.recv(&mut [0])).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    assert!(guest.inside(|| TcpStream::connect("[2001:db8::1]:80")).is_err());

    guest.inside(|| std::fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0")).unwrap();
    let ping = |address: &str| {
        let socket = guest
            .inside(|| rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, Some(ipproto::ICMP)))?;
        let to = std::net::SocketAddrV4::new(address.parse().unwrap(), 0);
        rustix::net::sendto(socket, &[8, 0, 0, 0, 0, 0, 0, 1], rustix::net::SendFlags::empty(), &to)
    };
    assert_eq!((ping("127.0.0.1"), ping(A)), (Ok(8), Err(Errno::NETUNREACH)));
}

#[test]
fn look_ups_tell_the_truth_about_names_and_work_over_tcp() {
    let world = World::new();
    let guest = world.sandbox("s", &network(&[], &[]));
    assert_eq!(guest.ask("absent.test", RecordType::A).metadata.response_code, ResponseCode::NXDomain);
    let ipv6 = guest.ask("a.test", RecordType::AAAA);
    assert_eq!((ipv6.metadata.response_code, ipv6.answers.len()), (ResponseCode::NoError, 0));
    assert_eq!(guest.resolve("A.tEsT"), guest.resolve("a.test"));

    assert!(guest.ask("a.test", RecordType::TXT).metadata.truncation);
    let (mut stream, query, mut length) =
        (guest.connect("198.19.255.1", 53), query("a.test", RecordType::TXT), [0; 2]);
    stream.write_all(&[&u16::try_from(query.len()).unwrap().to_be_bytes(), &query[..]].concat()).unwrap();
    stream.read_exact(&mut length).unwrap();
    let mut answer = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(Message::from_vec(&answer).unwrap().answers.len(), 1);
    assert!(guest.link.traffic().received_bytes > 1600, "look-ups are traffic");
}

#[test]
fn a_change_cuts_only_what_it_forbids() {
    let world = World::new();
    let _ = (hosts::echo(A, 7), hosts::echo(B, 7));
    let guest = world.sandbox("s", &network(&[], &[]));
    let [a, b, by_address] = ["a.test", "b.test", B].map(|host| guest.connect(host, 7));
    assert!(echoes(&a) && echoes(&b) && echoes(&by_address));
    world.set(&guest, network(&[], &[B]));
    assert!(echoes(&a) && !echoes(&b) && !echoes(&by_address));

    world.runtime.block_on(guest.link.set_network(Network::default())).unwrap();
    assert!(echoes(&a), "an older version changes nothing");
    world.set(&guest, Network::default());
    assert!(!echoes(&a));
}

#[test]
fn rules_names_counters_and_the_log_outlive_the_gateway() {
    let mut world = World::new();
    let _ = (hosts::echo(A, 7), hosts::echo(B, 7));
    let mut guest = world.sandbox("s", &network(&["a.test"], &[]));
    let stand_in = guest.resolve("a.test").unwrap().to_string();
    assert!(echoes(guest.connect(&stand_in, 7)));
    let (traffic, log) = (guest.link.traffic(), guest.link.log());

    guest.link.detach();
    // A child that another test has just forked holds the gateway's sockets until it runs its program.
    let connect = || guest.inside(|| TcpStream::connect((A, 7)));
    eventually(|| connect().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused));
    assert_eq!(world.gateway.stored_log("s").len(), log.len());
    world.restart(&mut guest);
    assert_eq!((guest.link.traffic(), guest.link.network_version()), (traffic, Some(1)));
    assert!(echoes(guest.connect(&stand_in, 7)) && !echoes(guest.connect(B, 7)));
    assert_eq!(
        guest.link.log().iter().find(|it| it.port == Some(7) && it.host == "a.test").unwrap().attempts,
        2
    );
}

#[test]
fn an_upstream_proxy_gets_what_the_rules_admit() {
    let world = World::new();
    let requests = hosts::serve("127.0.0.1", 3128, |mut stream, seen| {
        let head = hosts::read_head(&mut stream)?;
        seen.lock().push(head.clone());
        let known = head.starts_with("CONNECT far.test:80 ");
        stream.write_all(if known { b"HTTP/1.1 200 OK\r\n\r\n" } else { b"HTTP/1.1 403 No\r\n\r\n" })?;
        hosts::answer_requests(stream, &hosts::Seen::default())
    });
    let proxy = Some("http://user:p%40ss@127.0.0.1:3128".to_owned());
    world.gateway.configure(&GatewaySettings { proxy, ..World::settings() }).unwrap();
    hosts::web(A, 80);
    let guest = world.sandbox("s", &network(&["*.test"], &["b.test"]));

    assert_has(&guest.curl("http://far.test/"), "200 OK");
    assert_has(&requests.lock()[0], "Proxy-Authorization: Basic dXNlcjpwQHNz\r\n");
    assert_has(&guest.curl("http://other.test/"), "the upstream proxy answered 403");
    assert_has(&guest.curl("http://a.test/"), "200 OK");
    assert_has(&guest.curl("http://private.test/"), "address-not-public");
    assert_has(&guest.curl("http://b.test/"), "Could not resolve");
    assert_eq!(requests.lock().len(), 2);
    let kept = std::fs::read_to_string(world.directory.path().join("network/settings.json")).unwrap();
    assert!(kept.contains("3128") && !kept.contains("user"));
}
