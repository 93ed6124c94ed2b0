//! One machine: boundaries, cgroups, disks and the watchdog.

use std::io;
use std::path::Path;

pub type HostError = io::Error;

/// Checks that this machine can run sandboxes. An error names the remedy.
pub fn preflight() -> Result<(), HostError> {
    Err(io::Error::other("the host side is not built yet"))
}

/// Ends a data directory's host process and sandboxes, and removes all that is theirs.
pub fn purge(_data_dir: &Path) -> Result<(), HostError> {
    Err(io::Error::other("the host side is not built yet"))
}
