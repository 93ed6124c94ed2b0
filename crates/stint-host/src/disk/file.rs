//! A disk or a volume on its way into a sandbox.

use std::fs::File;

use super::loop_device::{Access, LoopDevice};
use super::{Disk, mark};
use crate::error::{Context, Result};

/// An ext4 file that nothing else uses. It goes either to the host's kernel or to a guest's.
pub struct DiskFile {
    file: File,
    label: String,
    /// It is an untouched copy of the template.
    pub(super) new: bool,
}

impl DiskFile {
    /// The lock lasts as long as the open file, and so tells when its user has gone.
    pub fn lock(file: File, label: &str) -> Result<Self> {
        file.lock().to("lock the disk")?;
        Ok(Self { file, label: label.to_owned(), new: false })
    }

    /// For the host's kernel. Refused if a guest kernel has ever had the file, or what it was cloned from.
    pub fn attach(self) -> Result<Disk> {
        let Self { file, label, new } = self;
        let device = LoopDevice::attach(&file, if new { Access::Buffered } else { Access::Direct }, &label)?;
        Ok(Disk { file, device, new })
    }

    /// For a guest kernel, for good. Whatever writes for that kernel must keep this very file open.
    pub fn give_to_guest(self) -> Result<File> {
        mark::mark(&self.file).and_then(|()| self.file.sync_all()).to("mark the disk")?;
        Ok(self.file)
    }
}
