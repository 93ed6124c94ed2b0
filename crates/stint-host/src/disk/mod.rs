//! Disks: files that go to a guest kernel, or onto loop devices that are mounted nowhere.
//!
//! Every loop device clears itself and every mount is detached, so each lasts exactly as long as
//! something uses it.

mod file;
mod filesystem;
mod grow;
pub mod loop_device;
mod mark;
pub mod mount;
mod pool;

pub use file::DiskFile;
pub use filesystem::{Disk, Filesystem};
pub use mark::{is_marked, mark, reflink};
pub use pool::{DEBUGFS, MKFS_XFS, Pool, Space, VOLUME_OWNER, format_volume};

pub const MIB: u64 = 1 << 20;
