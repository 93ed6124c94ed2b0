//! A real host process, called directly, for what cannot be seen through the server. Needs root.

use std::io::{Read, Write};
mod storage;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::{Value, json};
use stint_wire::frame::Frame;
use stint_wire::guest;
use stint_wire::host::{Condition, ErrorCode, FreezeCause, Reply, Report};

const TESTS: [(&str, fn()); 5] = [
    ("the_gateway_outlives_the_host_process", the_gateway_outlives_the_host_process),
    ("a_restarted_host_enforces_a_lapsed_grant", a_restarted_host_enforces_a_lapsed_grant),
    ("counters_never_go_back", counters_never_go_back),
    ("a_failed_boot_leaves_nothing", a_failed_boot_leaves_nothing),
    ("synced_data_is_in_the_pool_file_at_once", synced_data_is_in_the_pool_file_at_once),
];

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.first().map(String::as_str) {
        Some(stint_host::LAUNCHER_COMMAND) => stint_host::run_launcher().unwrap(),
        Some("host-process") => stint_host::serve(Path::new(&arguments[1])).unwrap(),
        first => {
            let filter = first.filter(|it| !it.starts_with('-')).unwrap_or_default();
            for (name, test) in TESTS.iter().chain(&storage::TESTS).filter(|(name, _)| name.contains(filter))
            {
                test();
                println!("test {name} ... ok");
            }
        }
    }
}

fn a_restarted_host_enforces_a_lapsed_grant() {
    let mut host = Host::new().run();
    host.start("free", 1);
    host.start("funded", 1);
    host.call(&json!({"renew": [["funded", {"until_running_ms": host.inspect("funded").running_ms + 300}]]}));
    host.kill();
    thread::sleep(Duration::from_millis(400));

    let host = host.run();
    let frozen = host.inspect("funded");
    assert_eq!(frozen.condition, Condition::Frozen(FreezeCause::WindowLapsed));
    assert!(frozen.running_ms >= 300);
    eventually(|| {
        fs::read_to_string(host.cgroup("funded").join("cgroup.events")).unwrap().contains("frozen 1")
    });
    assert_eq!(host.inspect("free").condition, Condition::Running);

    host.call(&json!({"renew": [["funded", {}]]}));
    assert_eq!(host.exec("funded", "echo thawed"), "thawed\n");
}

fn counters_never_go_back() {
    let mut host = Host::new().run();
    host.start("a", 1);
    host.exec("a", "head -c 10000000 /dev/zero | sha256sum");
    let before = host.inspect("a");
    assert!(before.running_ms > 0 && before.cpu_us > 0);
    host.kill();
    fs::write(host.cgroup("a").join("cgroup.kill"), "1").unwrap();
    eventually(|| fs::read_to_string(host.cgroup("a").join("cgroup.procs")).unwrap().is_empty());

    let mut host = host.run();
    let ended = report(host.call(&json!({"stop": {"id": "a"}})));
    assert_eq!(ended.condition, Condition::Ended);
    assert!(ended.running_ms >= before.running_ms && ended.cpu_us >= before.cpu_us);
    host.kill();

    let host = host.run();
    assert_eq!(host.start("a", 1), ended, "repeating a boot changes nothing");
    assert_eq!(host.start("a", 2).condition, Condition::Running);
}

fn the_gateway_outlives_the_host_process() {
    const REFUSAL: &str = "curl -s -o /dev/null -w '%header{x-runtime-egress}' http://198.19.255.1/";
    let mut host = Host::new().run();
    host.start("a", 1);
    assert_eq!(host.exec("a", REFUSAL), "internet-off");
    let Reply::Authority(authority) = host.call(&json!("authority")) else { panic!("no authority") };
    assert!(host.exec("a", &format!("cat {}", stint_wire::network::CA_BUNDLE_PATH)).ends_with(&authority));
    assert_eq!(host.exec("a", "cat /etc/resolv.conf"), "nameserver 198.19.255.1\n");

    let rules = json!({"internet": true, "allow": ["a.test"], "deny": [], "connect": []});
    host.call(
        &json!({"set_network": {"id": "a", "network": {"version": 2, "rules": [rules], "secrets": []}}}),
    );
    host.call(&json!({"renew": [["a", {"traffic": {"until_sent_bytes": 9999, "until_total_bytes": 9999}}]]}));
    let tunnel = json!({"tunnel": {"id": "a", "port": 3000}});
    assert!(matches!(host.call(&tunnel), Reply::Failed(failure) if failure.code == ErrorCode::PortClosed));
    host.exec("a", "setsid python3 -m http.server --bind 127.0.0.1 3000 >/dev/null 2>&1 &");
    eventually(|| host.call(&tunnel) == Reply::Done);
    let fetch = |host: &Host| {
        let (mut stream, mut page) = (host.send("host", &tunnel), String::new());
        assert_eq!(Frame::read(&mut stream).unwrap().parse::<Reply>().unwrap(), Reply::Done);
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
        assert!(page.starts_with("HTTP/1.0 200"));
        page.len() as u64
    };
    let first = fetch(&host);
    host.kill();
    assert_eq!(host.exec("a", REFUSAL), "", "no gateway, no network");

    let host = host.run();
    let resumed = host.inspect("a");
    assert_eq!((resumed.traffic.sent_bytes, resumed.network_version), (first, Some(2)));
    assert_eq!(host.exec("a", REFUSAL), "rule-not-allowed");
    let second = fetch(&host);
    assert_eq!(report(host.call(&json!({"stop": {"id": "a"}}))).traffic.sent_bytes, first + second);
    assert_eq!(host.start("a", 2).traffic.sent_bytes, 0);
    let Reply::NetworkLog(log) = host.call(&json!({"network_log": {"id": "a"}})) else { panic!("no log") };
    assert_eq!(log[0].refused.as_deref(), Some("rule-not-allowed"));
}

fn a_failed_boot_leaves_nothing() {
    let mut host = Host::new().run();
    let image = std::mem::replace(&mut host.image, "missing".to_owned());
    let code = |reply| match reply {
        Reply::Failed(failure) => failure.code,
        other => panic!("{other:?}"),
    };
    assert_eq!(code(host.try_start("a", 1)), ErrorCode::Failed);
    assert!(!host.cgroup("a").exists());
    host.image = image;
    assert_eq!(code(host.try_start("a", 2)), ErrorCode::NotFound);
    for id in ["", "..", "a/b", "host"] {
        assert_eq!(code(host.try_start(id, 1)), ErrorCode::Failed);
    }
    host.kill();

    let host = host.run();
    assert_eq!(host.call(&json!({"inspect": null})), Reply::Reports(Vec::new()));
    assert_eq!(host.start("a", 1).condition, Condition::Running);
}

/// A copy of the pool's file lacks whatever is only in the memory of its two filesystems.
fn synced_data_is_in_the_pool_file_at_once() {
    let host = Host::new().run();
    host.start("a", 1);
    host.exec("a", "echo kept > file; sync file .");
    let copy = Host::new();
    let pool = host.directory.path().join("pool.xfs");
    assert!(
        Command::new("cp")
            .arg("--sparse=always")
            .arg(pool)
            .arg(copy.directory.path())
            .status()
            .unwrap()
            .success()
    );

    let copy = copy.run();
    assert_eq!(copy.inspect("a").condition, Condition::Ended);
    copy.start("a", 2);
    assert_eq!(copy.exec("a", "cat file"), "kept\n");
    assert_eq!(host.inspect("a").condition, Condition::Running);
}

struct Host {
    directory: tempfile::TempDir,
    image: String,
    process: Option<Child>,
}

impl Host {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let cache = env::var_os("STINT_CACHE_DIR").map_or("/var/cache/stint".into(), PathBuf::from);
        Self { image: stint_image::ensure_base(&cache, directory.path()).unwrap(), directory, process: None }
    }

    fn run(mut self) -> Self {
        // So that no sandbox has a route out.
        let mut command = Command::new("unshare");
        command.arg("--net").arg(env::current_exe().unwrap());
        self.process = Some(command.arg("host-process").arg(self.directory.path()).spawn().unwrap());
        eventually(|| UnixStream::connect(self.socket("host")).is_ok());
        self
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    fn socket(&self, name: &str) -> PathBuf {
        self.directory.path().join(format!("run/{name}.sock"))
    }

    fn cgroup(&self, id: &str) -> PathBuf {
        let recorded: Value =
            serde_json::from_slice(&fs::read(self.directory.path().join("cgroups.json")).unwrap()).unwrap();
        Path::new(recorded["directories"]["unified"].as_str().unwrap()).join(format!("sandbox-{id}"))
    }

    fn send(&self, socket: &str, request: &Value) -> UnixStream {
        let mut stream = UnixStream::connect(self.socket(socket)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Frame::message(request).unwrap().write(&mut stream).unwrap();
        stream
    }

    fn call(&self, request: &Value) -> Reply {
        Frame::read(&mut self.send("host", request)).unwrap().parse().unwrap()
    }

    fn try_start(&self, id: &str, boot: u32) -> Reply {
        let spec = json!({
            "id": id, "boot": boot, "boundary": "container", "image": self.image,
            "vcpu": 1, "memory_mib": 128, "disk_mib": 256,
        });
        self.call(&json!({"start": {"spec": spec, "grant": {}}}))
    }

    fn start(&self, id: &str, boot: u32) -> Report {
        report(self.try_start(id, boot))
    }

    fn inspect(&self, id: &str) -> Report {
        report(self.call(&json!({"inspect": [id]})))
    }

    fn exec(&self, id: &str, command: &str) -> String {
        let spawn = json!({
            "id": format!("{:?}", Instant::now()), "kind": "exec", "command": {"shell": command}, "user": "sandbox",
            "env": {}, "input": "none", "base64_output": false, "attach": true,
        });
        let (mut stream, mut output) = (self.send(id, &json!({"spawn": spawn})), Vec::new());
        loop {
            match Frame::read(&mut stream).unwrap() {
                Frame::Output { bytes, .. } => output.extend(bytes),
                frame if matches!(frame.parse(), Ok(guest::Reply::Exited(_))) => {
                    return String::from_utf8(output).unwrap();
                }
                _ => {}
            }
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        stint_host::purge(self.directory.path()).unwrap();
    }
}

fn report(reply: Reply) -> Report {
    match reply {
        Reply::Report(report) => report,
        Reply::Reports(mut reports) if reports.len() == 1 => reports.remove(0),
        other => panic!("{other:?}"),
    }
}

fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        thread::sleep(Duration::from_millis(10));
    }
}
