//! Disks: files on loop devices, mounted nowhere.
//!
//! Every loop device clears itself and every mount is detached, so each lasts exactly as long as
//! something uses it.

mod filesystem;
mod grow;
pub mod loop_device;
pub mod mount;
mod pool;

pub use filesystem::{Disk, Filesystem};
pub use pool::{DEBUGFS, MKFS_XFS, Pool, Space, VOLUME_OWNER, format_volume};

pub const MIB: u64 = 1 << 20;
