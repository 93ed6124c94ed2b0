//! Loop devices that clear themselves when their last user goes.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::mark;
use crate::error::{Context, Result};
use crate::sys::{self, LoopInfo};
use crate::wait;

pub const CONTROL: &str = "/dev/loop-control";
const BLOCK_BYTES: u32 = 4096;

#[derive(Clone, Copy)]
pub enum Access {
    ReadOnly,
    Buffered,
    Direct,
}

pub struct LoopDevice {
    pub number: u32,
    /// Keeps the device attached until a mount does.
    node: File,
}

impl LoopDevice {
    /// The device keeps `file`'s open description, and with it any lock on it. Every mount of a file
    /// passes here, so this is where one that a guest kernel wrote is refused.
    pub fn attach(file: &File, access: Access, label: &str) -> Result<Self> {
        mark::require_unmarked(file, "mount")?;
        let flags = sys::LOOP_AUTOCLEAR
            | match access {
                Access::ReadOnly => sys::LOOP_READ_ONLY,
                Access::Buffered => 0,
                Access::Direct => sys::LOOP_DIRECT_IO,
            };
        wait::until("a free loop device", Duration::from_secs(10), || {
            let number = find_free()?;
            let attached = File::options().read(true).write(true).open(node(number)).and_then(|device| {
                sys::loop_configure(device.as_fd(), file.as_fd(), BLOCK_BYTES, LoopInfo::new(flags, label))?;
                Ok(Self { number, node: device })
            });
            match attached {
                // Another caller was offered the same device.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO)) => Ok(None),
                other => other.map(Some).to_path("attach", node(number)),
            }
        })
    }

    /// The device to which an earlier host process attached this file under this label.
    pub fn find(path: &Path, label: &str) -> Result<Option<Self>> {
        let file = fs::metadata(path).to_path("read", path)?;
        let wanted = (file.dev(), file.ino(), LoopInfo::new(0, label).label);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(fs::read_dir("/sys/block").to("list block devices")?.flatten().find_map(|entry| {
            let number = entry.file_name().to_str()?.strip_prefix("loop")?.parse().ok()?;
            // Opening a device delays its release, so only likely ones are opened.
            fs::read_to_string(entry.path().join("loop/backing_file"))
                .ok()
                .filter(|it| it.contains(&*name))?;
            let device = File::open(node(number)).ok()?;
            let info = sys::loop_status(device.as_fd()).ok()?;
            ((info.device, info.inode, info.label) == wanted).then_some(Self { number, node: device })
        }))
    }

    pub fn use_direct_io(&self) -> std::io::Result<()> {
        sys::loop_use_direct_io(self.node.as_fd())
    }

    pub fn path(&self) -> String {
        node(self.number)
    }
}

/// The number of a free device. The kernel adds one if all are taken.
pub fn find_free() -> Result<u32> {
    File::open(CONTROL).and_then(|control| sys::loop_find_free(control.as_fd())).to_path("use", CONTROL)
}

pub fn node(number: u32) -> String {
    format!("/dev/loop{number}")
}
