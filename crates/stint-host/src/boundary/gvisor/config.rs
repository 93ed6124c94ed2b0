//! What `runsc` is told: its flags, and the sandbox's OCI configuration.

use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use stint_wire::guest::PROGRAM_PATH;
use stint_wire::root::HOSTNAME;

use super::jail::Job;
use crate::boundary::container::IDS_PER_SANDBOX;

/// Where `runsc` finds things, in its own mount namespace.
pub const BUNDLE: &str = "/bundle";
pub const STATE: &str = "/state";
pub const ROOT: &str = "/root";
/// The guest and the certificates, and where the sandbox sees them.
pub const SUPPLIES: &str = "/bundle/supplies";
pub const SUPPLIES_INSIDE: &str = "/dev/stint";

pub const FLAGS: [&str; 8] = [
    "--platform=systrap",
    // Stint has made the cgroup, and `runsc` is born in it.
    "--ignore-cgroups",
    // Its own overlay would keep changed files off the sandbox's disk.
    "--overlay2=none",
    // Nothing else writes to a volume, so it may be cached like the root.
    "--file-access-mounts=exclusive",
    "--host-uds=none",
    "--host-fifo=none",
    "--network=sandbox",
    // Otherwise any connection, even the host's, would make a checkpoint fail.
    "--net-disconnect-ok",
];

/// As in a container. The Sentry has them too, within its user namespace.
const CAPABILITIES: [&str; 12] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

pub struct Volume {
    /// Inside the sandbox, without symbolic links.
    pub path: String,
    pub read_only: bool,
}

pub fn oci(job: &Job, volumes: &[Volume]) -> Value {
    let bind = |source: &str, destination: &str, read_only: bool| {
        let options = ["nodev", if read_only { "ro" } else { "rw" }];
        json!({"type": "bind", "source": source, "destination": destination, "options": options})
    };
    let shared_memory = ["mode=1777".to_owned(), format!("size={}", job.order.shared_memory_bytes)];
    let mut mounts = vec![
        json!({"type": "tmpfs", "destination": "/dev/shm", "options": shared_memory}),
        bind(SUPPLIES, SUPPLIES_INSIDE, true),
        // `runsc` would cover an empty /tmp with memory. A type that it does not know leaves it on the disk.
        json!({"type": "unmounted", "destination": "/tmp"}),
    ];
    mounts.extend(volumes.iter().map(|it| bind(&format!("{ROOT}{}", it.path), &it.path, it.read_only)));
    let limit = |name: &str, value: u64| json!({"type": name, "soft": value, "hard": value});
    let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let ids = json!([{"containerID": 0, "hostID": job.order.first_id, "size": IDS_PER_SANDBOX}]);
    json!({
        "ociVersion": "1.0.2",
        "hostname": HOSTNAME,
        "root": {"path": ROOT},
        "mounts": mounts,
        "process": {
            "args": [PROGRAM_PATH, "gvisor", job.order.machine_id],
            // Without it, `runsc` would search the image's /etc/passwd, which may be ruined.
            "env": ["HOME=/"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES},
            "rlimits": [limit("RLIMIT_NPROC", job.tasks), limit("RLIMIT_NOFILE", open_files)],
        },
        "linux": {
            "namespaces": [{"type": "user"}, {"type": "network", "path": "/proc/self/ns/net"}],
            "uidMappings": ids,
            "gidMappings": ids,
        },
    })
}
