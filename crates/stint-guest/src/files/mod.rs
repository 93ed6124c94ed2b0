//! File operations. Not served yet: the connection is closed.
use std::os::fd::BorrowedFd;
use std::time::Duration;

use stint_wire::guest::{FileOperation, User};

pub struct Staging;

impl Staging {
    pub const SWEEP_AFTER: Duration = Duration::from_secs(3600);
    pub fn for_this_boot() -> Self {
        Self
    }
    pub fn has_leftovers(&self) -> bool {
        false
    }
    pub fn sweep(&self) -> std::io::Result<()> {
        Ok(())
    }
}
pub fn is_upload(_: &FileOperation) -> bool {
    false
}
pub fn serve(_: BorrowedFd<'_>, _: User, _: FileOperation, _: &Staging) -> i32 {
    1
}
