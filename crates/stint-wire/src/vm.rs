//! The serial line between the host and a microVM's init: one JSON value on each line.
//!
//! It works whatever the sandbox has done to its network or to its own PID 1. The kernel writes to the
//! same line when it panics, so the host passes over lines that are not answers.

use serde::{Deserialize, Serialize};

use crate::guest::Fresh;

/// Init is this program, started as `guest vm MEMORY_MIB`.
pub const INIT_PATH: &str = "/stint/guest";
/// Init loads these in the order of their names.
pub const MODULES_PATH: &str = "/modules";

/// A drive's serial number is its place in this order.
pub const IMAGE_DRIVE: usize = 0;
pub const CA_BUNDLE_DRIVE: usize = 1;
pub const DISK_DRIVE: usize = 2;
pub const FIRST_VOLUME_DRIVE: usize = 3;

/// The id with which init says, unasked, that it has booted. It has read nothing from a drive by then.
pub const BOOTED: u64 = 0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Mounts the drives and starts the guest.
    Start(Start),
    /// Writes all files to their drives.
    Sync,
    /// Holds the sandbox's processes still, and then syncs.
    Hold,
    /// Takes the time and the entropy, and then lets the processes run. It is not answered.
    Resume(Fresh),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub machine_id: String,
    pub fresh: Fresh,
    pub tasks: u64,
    /// The drives' own sizes mean nothing.
    pub ca_bundle_bytes: u64,
    pub disk_bytes: u64,
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Volume {
    pub path: String,
    pub read_only: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: u64,
    pub failure: Option<String>,
}
