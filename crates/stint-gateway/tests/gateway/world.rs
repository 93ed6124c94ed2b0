//! A gateway between two network namespaces that the test made. Neither has a route out.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{RData, RecordType};
use nix::sched::{CloneFlags, setns, unshare};
use stint_gateway::{Device, Gateway, Link, Namespace, WiredNamespace, inside};
use stint_wire::network::{GatewaySettings, Network, Rules, TrafficGrant};
use tokio::runtime::Runtime;

use crate::hosts::{self, Seen};

/// `a.test` and the names below it, and `b.test`. The operator has opened both.
pub const A: &str = "10.9.0.1";
pub const B: &str = "10.9.0.2";
/// `private.test` and `own.test`: addresses of the gateway's machine that nobody has opened.
pub const PRIVATE: &str = "10.8.0.1";
pub const OWN: &str = "11.0.0.1";
pub const PLENTY: TrafficGrant =
    TrafficGrant { until_sent_bytes: 1 << 40, until_total_bytes: 1 << 40, last: None };
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct World {
    pub gateway: Arc<Gateway>,
    pub runtime: Runtime,
    pub directory: tempfile::TempDir,
    pub alerts: Arc<AtomicUsize>,
    /// The names that the upstream resolver was asked for.
    pub queries: Seen,
}

impl World {
    /// Moves the calling thread into a new namespace.
    pub fn new() -> Self {
        enter_new_namespace();
        for address in [A, B, PRIVATE, OWN] {
            run(Command::new("ip").args(["address", "add", address, "dev", "lo"]));
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let (directory, alerts) = (tempfile::tempdir().unwrap(), Arc::default());
        let gateway = open(&directory, &runtime, &alerts);
        gateway.configure(&Self::settings()).unwrap();
        Self { gateway, runtime, directory, alerts, queries: hosts::resolver() }
    }

    pub fn settings() -> GatewaySettings {
        let (reachable, api) = (vec!["10.9.0.0/24".to_owned()], vec!["0.0.0.0:7420".to_owned()]);
        GatewaySettings { reachable, api, dns: Some(hosts::RESOLVER.to_owned()), proxy: None }
    }

    pub fn sandbox(&self, id: &'static str, network: &Network) -> Guest {
        let namespace = thread::spawn(enter_new_namespace).join().unwrap();
        let link = self.gateway.attach(id, 1, plain(&namespace), Some(network)).unwrap();
        link.grant(PLENTY);
        Guest { id, link, namespace, name_server: "127.0.0.1:53" }
    }

    /// Its guest is a namespace that has taken over the far end of a veth.
    pub fn wired_sandbox(&self, id: &'static str, network: &Network) -> Guest {
        let wire = WiredNamespace::new(Device::Veth).unwrap().namespace;
        let namespace = thread::spawn(enter_new_namespace).join().unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
        let hand_over = || Command::new("ip").args(["link", "set", "eth0", "netns", &path]).status();
        assert!(inside(wire.as_fd(), hand_over).unwrap().success());
        let link = self.gateway.attach(id, 1, Namespace { fd: wire, wired: true }, Some(network)).unwrap();
        link.grant(PLENTY);
        let guest = Guest { id, link, namespace, name_server: "198.19.255.1:53" };
        let set_up = "ip address add 198.19.255.2/30 dev eth0; ip link set eth0 up; ip route add default via 198.19.255.1";
        assert_eq!(guest.shell(set_up), "");
        guest
    }

    /// As a new host process would, with only the files to go on.
    pub fn restart(&mut self, guest: &mut Guest) {
        guest.link.detach();
        self.gateway = open(&self.directory, &self.runtime, &self.alerts);
        guest.link = self.gateway.attach(guest.id, 1, plain(&guest.namespace), None).unwrap();
        guest.link.grant(PLENTY);
    }

    pub fn set(&self, guest: &Guest, network: Network) {
        let network = Network { version: guest.link.network_version().map_or(100, |it| it + 1), ..network };
        self.runtime.block_on(guest.link.set_network(network)).unwrap();
    }
}

fn open(directory: &tempfile::TempDir, runtime: &Runtime, alerts: &Arc<AtomicUsize>) -> Arc<Gateway> {
    let alerts = alerts.clone();
    Gateway::open(directory.path(), runtime.handle().clone(), move |_| _ = alerts.fetch_add(1, SeqCst))
        .unwrap()
}

fn plain(namespace: &File) -> Namespace {
    Namespace { fd: namespace.try_clone().unwrap().into(), wired: false }
}

fn enter_new_namespace() -> File {
    unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root");
    run(Command::new("ip").args(["link", "set", "lo", "up"]));
    File::open("/proc/thread-self/ns/net").unwrap()
}

fn run(command: &mut Command) {
    assert!(command.status().expect("these tests need iproute2").success());
}

pub fn network(allow: &[&str], deny: &[&str]) -> Network {
    let owned = |list: &[&str]| list.iter().map(ToString::to_string).collect();
    let rules = Rules { internet: true, allow: owned(allow), deny: owned(deny), connect: Vec::new() };
    Network { version: 1, rules: vec![rules], secrets: Vec::new() }
}

pub struct Guest {
    id: &'static str,
    pub link: Link,
    namespace: File,
    name_server: &'static str,
}

impl Guest {
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let entered = || setns(self.namespace.as_fd(), CloneFlags::CLONE_NEWNET).map(|()| work());
            scope.spawn(entered).join().unwrap().unwrap()
        })
    }

    /// Runs a shell command with a `resolv.conf` and no proxy settings. Returns all its output.
    pub fn shell(&self, script: &str) -> String {
        let resolv_conf = tempfile::NamedTempFile::new().unwrap();
        fs::write(&resolv_conf, "nameserver 198.19.255.1\n").unwrap();
        let script = format!(
            "exec 2>&1; mount --bind {} /etc/resolv.conf || exit; {script}",
            resolv_conf.path().display()
        );
        let mut command = Command::new("unshare");
        command
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .args(["--mount", "sh", "-c", &script]);
        String::from_utf8(self.inside(|| command.output()).unwrap().stdout).unwrap()
    }

    pub fn curl(&self, arguments: &str) -> String {
        self.shell(&format!("curl -q -sSi --max-time 30 {arguments}"))
    }

    pub fn udp(&self, to: &str) -> io::Result<UdpSocket> {
        let socket = self.inside(|| UdpSocket::bind("0.0.0.0:0"))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.connect(to).map(|()| socket)
    }

    pub fn ask(&self, name: &str, kind: RecordType) -> Message {
        let (socket, mut answer) = (self.udp(self.name_server).unwrap(), [0; 512]);
        socket.send(&query(name, kind)).unwrap();
        let length = socket.recv(&mut answer).unwrap();
        Message::from_vec(&answer[..length]).unwrap()
    }

    pub fn resolve(&self, name: &str) -> Option<Ipv4Addr> {
        let answers = self.ask(name, RecordType::A).answers;
        answers
            .iter()
            .find_map(|record| if let RData::A(address) = &record.data { Some(address.0) } else { None })
    }

    pub fn connect(&self, host: &str, port: u16) -> TcpStream {
        let address = host.parse().unwrap_or_else(|_| self.resolve(host).unwrap());
        let stream = self.inside(|| TcpStream::connect(SocketAddr::from((address, port)))).unwrap();
        stream
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| stream.set_write_timeout(Some(PATIENCE)))
            .unwrap();
        stream
    }

    /// The code of the latest refusal for a destination.
    pub fn refusal(&self, host: &str, port: Option<u16>) -> Option<String> {
        self.link.log().into_iter().filter(|it| it.host == host && it.port == port).find_map(|it| it.refused)
    }
}

pub fn query(name: &str, kind: RecordType) -> Vec<u8> {
    Message::query().add_query(Query::query(format!("{name}.").parse().unwrap(), kind)).to_vec().unwrap()
}

/// Whether a connection to an echo host carries a byte there and back.
pub fn echoes(mut stream: impl Read + Write) -> bool {
    match stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0])) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("neither an echo nor an end"),
        outcome => outcome.is_ok(),
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never held");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.to_lowercase().contains(&expected.to_lowercase()), "no {expected:?} in:\n{text}");
}
