//! Calls from the server to a host process.
//!
//! The caller connects, sends one [`Request`] and reads one [`Reply`], or many for a watch. A call runs
//! to its end even if the caller goes away, and repeating a call changes nothing. Calls about one
//! sandbox take effect in the order in which they arrive.

use serde::{Deserialize, Serialize};

use crate::network::{GatewaySettings, LogEntry, Network, Traffic, TrafficGrant};
use crate::parcel::{Room, Subject};
use crate::storage;

pub const VERSION: u32 = 1;

/// The directory, under the data directory, that holds the sockets below.
pub const RUN_DIR: &str = "run";
pub const HOST_SOCKET: &str = "host.sock";

/// The socket on which a sandbox's guest takes calls.
pub fn guest_socket(id: &str) -> String {
    format!("{id}.sock")
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Applies the settings. Answered by [`Reply::Hello`].
    Hello(Capacity),
    /// Asks whether a boundary can run here, and how. Answered by [`Reply::Offer`], or refused with
    /// [`ErrorCode::Unsupported`]. The first call may take as long as a trial boot.
    Offer { boundary: String, acceleration: Acceleration },
    /// Boots a sandbox, and answers once its guest does. On failure nothing is left running, and a
    /// disk that this call made is removed. Answered by [`Reply::Report`], as are the next five.
    Start { spec: Spec, grant: Grant },
    /// Answers once no task of the sandbox is running.
    Freeze { id: String },
    /// Also restores a saved sandbox: the boot is the same, and its counters carry on. If the memory is
    /// beyond restoring, this fails with [`ErrorCode::Corrupt`] and the sandbox has ended, with its files.
    Thaw { id: String, grant: Grant },
    /// Moves a frozen sandbox to disk, which leaves it no process. On failure it stays frozen.
    Save { id: String },
    /// Ends every process, frozen or not, drops any saved memory, and answers once the disk and the
    /// volumes are durable and unmounted.
    Stop { id: String },
    /// Ends every process and removes the disk. Its volumes are durable and free at the answer; the rest
    /// of the clean-up may finish later.
    Destroy { id: String },
    /// Replaces grants, and thaws the sandboxes that only an old grant's end was holding. Unknown ids
    /// are skipped. Answered by [`Reply::Reports`].
    Renew(Vec<(String, Grant)>),
    /// Reports on these ids, or on every sandbox with a process or a disk here. Unknown ids are
    /// skipped. Answered by [`Reply::Reports`].
    Inspect(Option<Vec<String>>),
    /// Replaces a live sandbox's network, unless the host has a higher version. Answered by
    /// [`Reply::Report`] once the connections that it forbids are cut.
    SetNetwork { id: String, network: Network },
    /// Answered by [`Reply::NetworkLog`], latest first. The log is bounded, and lasts as long as the disk.
    NetworkLog { id: String },
    /// Answered by [`Reply::Authority`].
    Authority,
    /// Connects to a port on the guest's loopback. After [`Reply::Done`] the connection carries raw
    /// bytes, which count as the sandbox's traffic.
    Tunnel { id: String, port: u16 },
    /// Answered by [`Reply::Items`].
    Storage(storage::Request),
    /// Answered by [`Reply::Room`].
    Room,
    /// Answered by [`Reply::Done`], or refused with [`ErrorCode::NotFound`].
    Holds(Subject),
    /// After [`Reply::Done`] the host sends a parcel. A [`Reply::Failed`] may take the place of any part.
    Export(Subject),
    /// After [`Reply::Done`] the caller sends a parcel. Its last frame has it replace what the host had, and
    /// is answered once that is durable.
    Import(Subject),
    /// Answered by [`Reply::Done`] once subscribed, then by a [`Reply::Report`] whenever a sandbox
    /// freezes or ends unasked, or needs a [`TrafficGrant`] or its [`Network`]. A watcher that falls
    /// behind is disconnected.
    Watch,
    /// Ends the host process, after [`Reply::Done`]. Sandboxes stay as they are.
    Exit,
}

/// What all sandboxes together may take. An absent value is the host's default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub total_memory_mib: Option<u64>,
    pub total_disk_mib: Option<u64>,
    pub tasks_per_sandbox: Option<u32>,
    /// Admit by the sum of sandbox sizes rather than by what is really free.
    pub no_overcommit: bool,
    #[serde(default)]
    pub gateway: GatewaySettings,
}

/// What a microVM may run on. KVM is preferred.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acceleration {
    /// Without this, `/dev/kvm` is never opened.
    pub kvm: bool,
    pub emulation: bool,
}

impl Acceleration {
    /// KVM unless it is switched off, and emulation only if it is asked for.
    pub fn from_settings(kvm: Option<bool>, allow_emulation: Option<bool>) -> Self {
        Self { kvm: kvm.unwrap_or(true), emulation: allow_emulation.unwrap_or(false) }
    }
}

/// How a boundary would run here.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// It would be slow, and no security boundary.
    pub emulated: bool,
    /// What it would run on, such as a program and its version.
    pub detail: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub id: String,
    /// Counts the sandbox's boots from 1. Boot 1 makes the disk; a later one needs it to exist.
    pub boot: u32,
    pub boundary: String,
    /// What an [`Offer`] said. The host never chooses emulation by itself.
    #[serde(default)]
    pub emulated: bool,
    /// The id of an image in the data directory.
    pub image: String,
    pub vcpu: u32,
    pub memory_mib: u32,
    /// A disk that is smaller is grown first. None is ever shrunk.
    pub disk_mib: u32,
    #[serde(default)]
    pub network: Network,
    /// The snapshot that boot 1 starts from: its disk, and its processes if it has memory.
    #[serde(default)]
    pub from: Option<String>,
    #[serde(default)]
    pub volumes: Vec<storage::Attachment>,
}

/// How long a sandbox may run. The watchdog freezes it at whichever bound comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The value of [`Report::running_ms`] at which the funded window lapses.
    pub until_running_ms: Option<u64>,
    /// The time limit, in Unix milliseconds.
    pub ends_at: Option<i64>,
    #[serde(default)]
    pub traffic: TrafficGrant,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Hello {
        version: u32,
        pid: u32,
        boundaries: Vec<String>,
        /// Why memory cannot be saved here, with the remedy.
        #[serde(default)]
        cannot_save: Option<String>,
    },
    Offer(Offer),
    Room(Room),
    Report(Report),
    Reports(Vec<Report>),
    Items(Vec<storage::Item>),
    NetworkLog(Vec<LogEntry>),
    /// The certificate, in PEM, that signs what the gateway shows for a secret's hosts.
    Authority(String),
    Done,
    Failed(Failure),
}

/// A sandbox as the host measures it. The counters cover one boot, start when the guest is ready and
/// never go back, so a report that is settled twice charges once. They are zero where a host that
/// rebooted has lost them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub id: String,
    pub boot: u32,
    pub condition: Condition,
    /// Time not frozen.
    pub running_ms: u64,
    pub cpu_us: u64,
    pub memory_bytes: u64,
    /// Blocks that the disk holds beyond its template, and any saved memory.
    pub disk_bytes: u64,
    /// The host wants memory back, which saving frozen sandboxes gives it.
    #[serde(default)]
    pub memory_short: bool,
    #[serde(default)]
    pub traffic: Traffic,
    /// The [`Network::version`] in force. Absent for a live sandbox when a restarted host process has
    /// lost its secrets and needs [`Request::SetNetwork`].
    #[serde(default)]
    pub network_version: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Running,
    Frozen(FreezeCause),
    /// No process is left, and the memory is on disk.
    Saved,
    /// No process is left, and the disk is kept.
    #[default]
    Ended,
    Destroyed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FreezeCause {
    Requested,
    WindowLapsed,
    TimeLimit,
    /// It was writing while the disk pool was nearly full.
    DiskPressure,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    NoCapacity,
    /// The host has neither a process nor a disk of that sandbox, or lacks a snapshot or volume.
    NotFound,
    /// The host lacks the boundary; the message says what to install.
    Unsupported,
    /// Nothing listens on a tunnel's port.
    PortClosed,
    /// A tunnel would pass the sandbox's last traffic grant, or its quota of tunnels.
    TrafficLimit,
    /// Saved state cannot be used, now or later.
    Corrupt,
    /// A guest kernel has written the disk or volume, so the host will not mount it.
    GuestKernelDisk,
    Failed,
}
