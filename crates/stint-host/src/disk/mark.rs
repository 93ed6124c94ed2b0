//! The mark on a file that a guest kernel may have written.
//!
//! Linux trusts the filesystems that it mounts, and a guest kernel can write anything. So the host never
//! parses a marked file. The mark is never removed, and only real root can change a `trusted.` attribute.

use std::fs::File;
use std::io;

use rustix::fs::XattrFlags;
use rustix::io::Errno;

use crate::error::{Context, HostError, Result};

/// Its presence is the mark. The value is the version of that meaning.
const ATTRIBUTE: &str = "trusted.stint.guest-kernel";
const VERSION: &[u8] = b"1";

pub fn is_marked(file: &File) -> io::Result<bool> {
    match rustix::fs::fgetxattr(file, ATTRIBUTE, &mut [0; 0][..]) {
        Ok(_) => Ok(true),
        // Images may be on a filesystem without attributes, where `mark` would have failed.
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub fn mark(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fsetxattr(file, ATTRIBUTE, VERSION, XattrFlags::empty())?)
}

/// To be passed before the host's kernel or one of its tools reads a file as a filesystem.
pub(super) fn require_unmarked(file: &File, action: &str) -> Result<()> {
    if is_marked(file).to("read the disk's mark")? {
        return Err(HostError::GuestKernelDisk(format!(
            "a guest kernel has written the disk or volume, so the host will not {action} it"
        )));
    }
    Ok(())
}

/// Every copy of a disk is made here. The kernel holds writers off meanwhile, so it is of one instant.
pub fn reflink(from: &File, to: &File) -> io::Result<()> {
    let inherit = || if is_marked(from)? { mark(to) } else { Ok(()) };
    // Before, since the pool's log keeps this order through a crash. After, since a guest may just have
    // been given the original.
    inherit()?;
    rustix::fs::ioctl_ficlone(to, from)?;
    inherit()
}
