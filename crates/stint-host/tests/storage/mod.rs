//! Snapshots, volumes, growing and flattening.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use stint_wire::host::{Condition, ErrorCode, Failure, Reply};
use stint_wire::storage::{Item, Kind};

use crate::{Host, eventually, report};

const MIB: u64 = 1 << 20;

pub const TESTS: [(&str, fn()); 7] = [
    ("snapshots_share_blocks_and_outlive_each_other", snapshots_share_blocks_and_outlive_each_other),
    ("a_host_killed_in_a_snapshot_loses_nothing", a_host_killed_in_a_snapshot_loses_nothing),
    ("a_volume_has_one_writer_and_many_copies", a_volume_has_one_writer_and_many_copies),
    ("a_volume_stays_inside_the_root_filesystem", a_volume_stays_inside_the_root_filesystem),
    ("a_disk_grows_at_a_later_boot", a_disk_grows_at_a_later_boot),
    ("a_snapshot_flattens_into_an_image", a_snapshot_flattens_into_an_image),
    ("storage_is_refused_without_room", storage_is_refused_without_room),
];

fn snapshots_share_blocks_and_outlive_each_other() {
    let mut host = Host::new().run();
    host.boot("a", json!({"disk_mib": 2048}));
    host.exec("a", "for n in $(seq 64); do yes $n | head -c 16M > file$n; done");
    let pool = host.directory.path().join("pool.xfs");
    for n in 1..=50 {
        host.exec("a", &format!("yes x{n} | head -c 1M | dd of=file{n} conv=notrunc; echo {n} > step"));
        assert!(host.snapshot("a", &format!("s{n}")).stored_bytes > 1024 * MIB);
    }
    let (taken, billed) = (fs::metadata(&pool).unwrap().blocks() * 512, host.billed());
    println!("50 snapshots take {} MiB and are billed {} MiB", taken / MIB, billed / MIB);
    assert!((1073 * MIB..1331 * MIB).contains(&billed) && taken < 1331 * MIB);
    let first = host.snapshot("a", "s1");
    assert_eq!(host.billed(), billed, "repeating a snapshot changes nothing");

    host.boot("copy", json!({"from": "s1", "disk_mib": 2048}));
    host.remove("snapshot", "s1");
    host.remove("snapshot", "s25");
    host.call(&json!({"destroy": {"id": "a"}}));
    assert!(host.snapshot("a", "s2").metered_bytes + MIB > first.metered_bytes, "the next oldest pays");
    let billed = host.billed();
    host.kill();

    let host = host.run();
    assert_eq!(host.billed(), billed);
    host.boot("later", json!({"from": "s26", "disk_mib": 2048}));
    let probe = "cat step; head -qn1 file1 file25 file27; yes 64 | head -c 16M | cmp - file64 && echo same";
    assert_eq!(host.exec("copy", probe), "1\nx1\n25\n27\nsame\n");
    assert_eq!(host.exec("later", probe), "26\nx1\nx25\n27\nsame\n");
    assert_ne!(host.exec("copy", "cat /etc/machine-id"), host.exec("later", "cat /etc/machine-id"));
    assert_eq!(failure(host.try_boot("none", json!({"from": "s1"}))).code, ErrorCode::NotFound);

    for item in host.storage(json!({"inventory": {"group": "g"}})) {
        host.remove("snapshot", &item.id);
    }
    for id in ["copy", "later"] {
        host.call(&json!({"destroy": {"id": id}}));
    }
    eventually(|| fs::metadata(&pool).unwrap().blocks() * 512 < 128 * MIB);
}

fn a_host_killed_in_a_snapshot_loses_nothing() {
    let mut host = Host::new().run();
    host.start("a", 1);
    for round in 0..20 {
        host.exec("a", &format!("echo {round} > step"));
        let _call = host.send("host", &json!({"storage": snapshot("a", &format!("s{round}"))}));
        thread::sleep(Duration::from_micros(150 * round * round));
        host.kill();
        host = host.run();
        assert_eq!(host.inspect("a").condition, Condition::Running);
    }
    host.snapshot("a", "s19");
    for item in host.storage(json!({"inventory": {"group": "g"}})) {
        host.boot(&item.id, json!({"from": item.id}));
        assert_eq!(format!("s{}", host.exec(&item.id, "cat step").trim()), item.id);
    }
    let open_files = fs::read_dir(format!("/proc/{}/fd", host.process.as_ref().unwrap().id())).unwrap();
    let mut drafts = open_files.flatten().filter_map(|fd| fs::read_dir(fd.path().join("drafts")).ok());
    assert_eq!(drafts.next().unwrap().count(), 0);

    host.call(&json!({"stop": {"id": "a"}}));
    host.snapshot("a", "stopped");
    host.boot("b", json!({"from": "stopped"}));
    assert_eq!(host.exec("b", "cat step"), "19\n");
}

fn a_volume_has_one_writer_and_many_copies() {
    let mut host = Host::new().run();
    host.storage(json!({"create_volume": {"volume": "v", "size_mib": 32}}));
    host.boot("writer", volume("/workspace/data", false));
    assert_eq!(host.exec("writer", "ls -A data; echo one > data/file; stat -c %U data"), "runtime\n");
    assert!(host.exec("writer", "grep /workspace/data /proc/mounts").contains("nodev"));
    assert!(host.exec("writer", "head -c 40M /dev/zero 2>&1 > data/big; rm data/big").contains("No space"));
    host.kill();

    let host = host.run();
    assert!(failure(host.try_boot("second", volume("/data", false))).message.contains("in use"));
    let removal = json!({"storage": {"remove": {"kind": "volume", "id": "v"}}});
    assert!(failure(host.call(&removal)).message.contains("in use"));
    host.exec("writer", "echo two >> data/file");
    host.boot("reader", volume("/data", true));
    host.exec("writer", "echo three >> data/file");
    assert!(host.exec("reader", "sudo touch /data/new 2>&1").contains("Read-only"));

    host.call(&json!({"destroy": {"id": "writer"}}));
    host.boot("second", volume("/data", false));
    assert_eq!(host.exec("second", "cat /data/file"), "one\ntwo\nthree\n");
    host.call(&json!({"stop": {"id": "second"}}));
    host.remove("volume", "v");
    assert_eq!(host.exec("reader", "cat /data/file"), "one\ntwo\n");
    assert_eq!(failure(host.try_boot("third", volume("/data", false))).code, ErrorCode::NotFound);
}

fn a_volume_stays_inside_the_root_filesystem() {
    let (host, outside) = (Host::new().run(), tempfile::tempdir().unwrap());
    host.storage(json!({"create_volume": {"volume": "v", "size_mib": 16}}));
    host.start("a", 1);
    let links = "ln -s /proc/self/root magic; ln -s ../dev dev; ln -s ../../.. top; ln -s /srv fine; ln -s";
    host.exec("a", &format!("{links} {} outside", outside.path().display()));
    host.snapshot("a", "s");
    let boot = |path: &str| {
        let mut spec = volume(path, false);
        spec["from"] = json!("s");
        host.try_boot("b", spec)
    };
    for path in ["magic/x", "dev", "dev/shm/x", "top", "top/sys", "outside/x"] {
        assert!(failure(boot(&format!("/workspace/{path}"))).message.contains("mount a volume at"), "{path}");
    }
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    report(boot("/workspace/fine/x"));
    assert_eq!(host.exec("b", "stat -c %m /srv/x"), "/srv/x\n");
}

fn a_disk_grows_at_a_later_boot() {
    let host = Host::new().run();
    host.boot("a", json!({"disk_mib": 32}));
    let write = "head -c 48M /dev/zero > big && echo fits; rm big";
    assert_eq!(host.exec("a", &format!("echo kept > file; {write} 2>/dev/null")).matches("fits").count(), 0);
    host.snapshot("a", "s");
    for (boot, disk_mib) in [(2, 129), (3, 20_000)] {
        host.call(&json!({"stop": {"id": "a"}}));
        host.boot("a", json!({"boot": boot, "disk_mib": disk_mib}));
        assert_eq!(host.exec("a", &format!("cat file; {write}")), "kept\nfits\n");
    }
    let size: u64 = host.exec("a", "df -BM --output=size . | tail -1 | tr -dc 0-9").parse().unwrap();
    assert!((19_000..=20_000).contains(&size), "{size}");
    host.boot("b", json!({"from": "s", "disk_mib": 128}));
    assert_eq!(host.exec("b", &format!("cat file; {write}")), "kept\nfits\n");
}

fn a_snapshot_flattens_into_an_image() {
    let (host, canary) = (Host::new().run(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&canary, "canary").unwrap();
    host.start("a", 1);
    let capability =
        "os.setxattr('one', 'security.capability', struct.pack('<5I', 2 << 24, 1 << 10, 0, 0, 0))";
    host.exec(
        "a",
        &format!("echo one > one; ln one two; ln -s {} link; mkfifo pipe", canary.path().display()),
    );
    host.exec(
        "a",
        "sudo sh -c 'chown 12:34 one; chmod 4604 one; rm -r /usr/bin/git; mv /etc/apt /etc/moved'",
    );
    host.exec("a", &format!("sudo python3 -c \"import os, struct; {capability}\""));
    let probe = "stat -c '%u:%g %a %h %F' one two pipe /tmp; cat link /etc/apt /usr/bin/git 2>&1; ls /etc/moved; \
                 sudo python3 -c \"import os; print(os.getxattr('one', 'security.capability').hex())\"";
    let expected = host.exec("a", probe);
    assert!(
        expected.starts_with("12:34 4604 2 regular") && expected.contains("0000000200040000"),
        "{expected}"
    );
    host.snapshot("a", "s");

    let flatten = |max_mib| json!({"flatten": {"snapshot": "s", "image": host.image, "max_mib": max_mib}});
    assert!(failure(host.call(&json!({"storage": flatten(10)}))).message.contains("over 10 MiB"));
    let image = host.storage(flatten(2048)).remove(0);
    assert_eq!(host.storage(flatten(2048))[0].id, image.id, "repeating it changes nothing");
    host.boot("b", json!({"image": image.id}));
    assert_eq!(host.exec("b", probe), expected);

    let images = || {
        let items = host.storage(json!({"inventory": {}}));
        items.into_iter().filter(|item| item.kind == Kind::Image).count()
    };
    let attached = || {
        let devices = fs::read_dir("/sys/block").unwrap().flatten();
        let mut files = devices.filter_map(|it| fs::read_to_string(it.path().join("loop/backing_file")).ok());
        files.any(|file| file.contains(&image.id))
    };
    assert_eq!((images(), attached()), (2, true));
    host.call(&json!({"destroy": {"id": "b"}}));
    host.remove("image", &image.id);
    assert_eq!(images(), 1);
    eventually(|| !attached());
}

fn storage_is_refused_without_room() {
    let host = Host::new().run();
    let limit = |mib: u64| host.call(&json!({"hello": {"total_disk_mib": mib, "no_overcommit": false}}));
    host.start("a", 1);
    host.exec("a", "head -c 16M /dev/zero > file");
    host.snapshot("a", "s");
    host.call(&json!({"destroy": {"id": "a"}}));
    host.start("b", 1);
    let requests = [
        json!({"flatten": {"snapshot": "s", "image": host.image, "max_mib": 2048}}),
        snapshot("b", "t"),
        json!({"create_volume": {"volume": "v", "size_mib": 16}}),
    ];
    limit(12);
    for request in &requests {
        assert_eq!(failure(host.call(&json!({"storage": request}))).code, ErrorCode::NoCapacity);
    }
    limit(64);
    assert_eq!(failure(host.call(&json!({"storage": requests[0]}))).code, ErrorCode::NoCapacity);
    for request in &requests[1..] {
        assert_eq!(host.storage(request.clone()).len(), 1);
    }
}

impl Host {
    /// `changes` replace fields of a small sandbox's first boot.
    fn try_boot(&self, id: &str, mut changes: Value) -> Reply {
        let mut spec = json!({
            "id": id, "boot": 1, "boundary": "container", "image": self.image,
            "vcpu": 1, "memory_mib": 256, "disk_mib": 256,
        });
        spec.as_object_mut().unwrap().append(changes.as_object_mut().unwrap());
        self.call(&json!({"start": {"spec": spec, "grant": {}}}))
    }

    fn boot(&self, id: &str, changes: Value) {
        assert_eq!(report(self.try_boot(id, changes)).condition, Condition::Running);
    }

    fn storage(&self, request: Value) -> Vec<Item> {
        match self.call(&Value::Object([("storage".to_owned(), request)].into_iter().collect())) {
            Reply::Items(items) => items,
            other => panic!("{other:?}"),
        }
    }

    fn snapshot(&self, sandbox: &str, id: &str) -> Item {
        self.storage(snapshot(sandbox, id)).remove(0)
    }

    fn remove(&self, kind: &str, id: &str) {
        self.storage(json!({"remove": {"kind": kind, "id": id}}));
    }

    fn billed(&self) -> u64 {
        self.storage(json!({"inventory": {"group": "g"}})).iter().map(|item| item.metered_bytes).sum()
    }
}

fn snapshot(sandbox: &str, id: &str) -> Value {
    json!({"snapshot": {"sandbox": sandbox, "snapshot": id, "group": "g", "memory": false}})
}

fn volume(path: &str, copy: bool) -> Value {
    json!({"volumes": [{"volume": "v", "path": path, "copy": copy}]})
}

fn failure(reply: Reply) -> Failure {
    match reply {
        Reply::Failed(failure) => failure,
        other => panic!("{other:?}"),
    }
}
