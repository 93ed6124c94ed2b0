use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stint_gateway::GatewayError;
use stint_wire::network::{Traffic, TrafficGrant, TrafficLimit};

use crate::hosts;
use crate::world::{A, PATIENCE, PLENTY, World, assert_has, echoes, eventually, network};

#[test]
fn bytes_arrive_whole_and_are_counted_exactly() {
    // More streams than a sandbox has pipes, all stalled at first, so that some are copied instead.
    const STREAMS: u64 = 24;
    const BYTES: u32 = 3_000_000;
    let world = World::new();
    let data: Vec<u8> = (0..BYTES / 4).flat_map(u32::to_le_bytes).collect();
    hosts::echo(A, 7);
    let guest = world.sandbox("s", &network(&[], &[]));
    let streams: Vec<_> = (0..STREAMS).map(|_| guest.connect(A, 7)).collect();
    thread::scope(|scope| {
        for mut stream in &streams {
            let data = &data;
            scope.spawn(move || {
                stream.write_all(data).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap()
            });
        }
        for mut stream in &streams {
            let mut echoed = Vec::new();
            stream.read_to_end(&mut echoed).unwrap();
            assert!(echoed == data);
        }
    });
    let each_way = STREAMS * u64::from(BYTES);
    let expected = Traffic { sent_bytes: each_way, received_bytes: each_way };
    assert_eq!((guest.link.traffic(), guest.link.log()[0].traffic), (expected, expected));
}

#[test]
fn an_upload_waits_at_its_grant_and_ends_at_the_last() {
    let world = World::new();
    let reads = hosts::sink(A, 9);
    let arrived = || reads.lock().iter().sum::<u64>();
    let guest = world.sandbox("s", &network(&[], &[]));
    guest.link.grant(TrafficGrant { until_sent_bytes: 100_001, ..PLENTY });
    let mut stream = guest.connect(A, 9);
    let upload = thread::spawn(move || (0..2000).try_for_each(|_| stream.write_all(&[7; 50_000])));
    eventually(|| arrived() == 100_001 && world.alerts.load(SeqCst) > 0);

    guest.link.grant(TrafficGrant { until_sent_bytes: 1_000_003, ..PLENTY });
    eventually(|| arrived() == 1_000_003);
    guest.link.grant(TrafficGrant {
        until_sent_bytes: 1_000_003,
        last: Some(TrafficLimit::DailyCap),
        ..PLENTY
    });
    assert!(upload.join().unwrap().is_err());
    let refused = guest.curl("http://a.test:9/");
    assert_has(&refused, "429 Too Many Requests\r\nX-Runtime-Egress: quota-exhausted");
    assert_eq!((arrived(), guest.link.traffic().sent_bytes), (1_000_003, 1_000_003));
    assert!(world.queries.lock().is_empty());
}

#[test]
fn the_server_hears_when_half_a_grant_is_used() {
    let world = World::new();
    hosts::echo(A, 7);
    let guest = world.sandbox("s", &network(&[], &[]));
    guest.link.grant(TrafficGrant::default());
    guest.link.grant(TrafficGrant { until_total_bytes: 8, ..PLENTY });
    let stream = guest.connect(A, 7);
    let alerts_after_an_echo = || echoes(&stream).then(|| world.alerts.load(SeqCst));
    assert_eq!([(); 3].map(|()| alerts_after_an_echo()), [Some(0), Some(1), Some(1)]);
}

#[test]
fn a_guest_that_opens_connections_without_end_exhausts_only_its_own_quota() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let world = World::new();
    let connections = hosts::echo(A, 7);
    let [greedy, modest] = ["greedy", "modest"].map(|id| world.sandbox(id, &network(&[], &[])));
    let held: Vec<_> = (0..600).map(|_| greedy.connect(A, 7)).take_while(|stream| echoes(stream)).collect();
    assert_eq!((held.len(), connections.lock().len()), (512, 512));
    assert_has(&greedy.curl("http://a.test:7/"), "X-Runtime-Egress: too-many-connections");
    assert!(echoes(modest.connect("a.test", 7)));
    drop(held);
    eventually(|| echoes(greedy.connect(A, 7)));
}

#[test]
fn a_tunnel_reaches_the_guests_loopback_and_is_metered() {
    let world = World::new();
    let guest = world.sandbox("s", &Default::default());
    let _ = guest.inside(|| (hosts::echo("127.0.0.1", 3000), hosts::echo("::1", 3001)));
    let open = |port| {
        let (near, far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(PATIENCE)).and_then(|()| far.set_nonblocking(true)).unwrap();
        world.runtime.block_on(guest.link.tunnel(port)).map(|tunnel| tunnel.join(far)).map(|()| near)
    };
    let first = open(3000).unwrap();
    assert!(echoes(&first) && echoes(open(3001).unwrap()));
    assert_eq!(guest.link.traffic(), Traffic { sent_bytes: 2, received_bytes: 2 });
    assert!(matches!(open(3002), Err(GatewayError::PortClosed(3002))));

    guest.link.grant(TrafficGrant { until_sent_bytes: 2, last: Some(TrafficLimit::SpendingLimit), ..PLENTY });
    assert!(!echoes(&first) && matches!(open(3000), Err(GatewayError::Limit(_))));
}
