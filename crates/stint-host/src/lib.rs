//! One machine: boundaries, cgroups, disks and the watchdog.
//!
//! [`serve`] is the host process, which answers the calls of [`stint_wire::host`]. It is crash-only:
//! the kernel holds or releases everything that a sandbox has, so `kill -9` is an ordinary stop.

mod boundary;
mod capacity;
mod cgroup;
mod checks;
mod data_dir;
mod disk;
mod error;
mod host;
mod machine;
mod memory;
mod network;
mod parcel;
mod purge;
mod record;
mod recovery;
mod sandbox;
mod service;
mod storage;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod wait;
mod watchdog;
mod wired;

pub use boundary::container::launcher::{COMMAND as LAUNCHER_COMMAND, run as run_launcher};
pub use checks::{Check, checks, preflight};
pub use error::HostError;
pub use parcel::PROCESSOR;
pub use purge::purge;
pub use service::{CACHE_DIR_VARIABLE, DEFAULT_CACHE_DIR, serve};
pub use stint_gateway::{export_authority, import_authority};
