//! A sandbox's disk, mounted by the host's kernel.
//!
//! With write barriers, mounting and unmounting wait for the hardware several times, which is a large
//! part of a short sandbox's life. So a new disk starts without them, on a file that is written through
//! instead: that is as safe, and costs nothing until the sandbox writes. If it lives on, it settles into
//! barriers and direct I/O, which suit real work.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Advice, IFlags, Mode, OFlags};
use rustix::mount::MountAttrFlags;
use tokio::sync::Semaphore;

use super::loop_device::LoopDevice;
use super::{MIB, mount};
use crate::sys;

pub const OPTIONS: &str = "commit=30,discard,inode_readahead_blks=0,noinit_itable,no_prefetch_block_bitmaps";
const SETTLE_AFTER: Duration = Duration::from_secs(2);
/// A discarded disk that holds more than this is shut down rather than written out.
const WORTH_SHUTTING_DOWN: u64 = 8 * MIB;

/// Settling waits for the hardware, and a burst of creates must not queue behind a burst of that.
static SETTLING: Semaphore = Semaphore::const_new(1);

/// A disk's file, locked, on a loop device.
pub struct Disk {
    pub file: File,
    pub device: LoopDevice,
    /// It is an untouched copy of the template, and is attached for buffered I/O.
    pub new: bool,
}

pub struct Filesystem {
    pub root: OwnedFd,
    unsettled: Mutex<Option<Disk>>,
}

impl Filesystem {
    pub fn mount(disk: Disk) -> io::Result<Arc<Self>> {
        let barrier = if disk.new { "nobarrier" } else { "barrier" };
        let options = format!("source={},{barrier},{OPTIONS}", disk.device.path());
        rustix::fs::fadvise(&disk.file, 0, None, Advice::Random)?;
        // Mounting writes only the superblock, and the template's already asks for the journal's replay.
        let root = mount::detached("ext4", &options, MountAttrFlags::empty())?;
        write_through(&disk.file, disk.new)?;
        let filesystem = Arc::new(Self { root, unsettled: Mutex::new(disk.new.then_some(disk)) });
        tokio::spawn(settle_later(Arc::downgrade(&filesystem)));
        Ok(filesystem)
    }

    /// Spares the unmount of an unwanted disk its waits for the hardware.
    pub fn skip_flush(&self) -> io::Result<()> {
        let unsettled = self.unsettled.lock().take();
        let space = rustix::fs::fstatvfs(&self.root)?;
        // A shutdown writes an alert to the kernel's log, so it is kept for when it saves real work.
        if (space.f_blocks - space.f_bfree) * space.f_frsize > WORTH_SHUTTING_DOWN {
            let root = rustix::fs::openat(&self.root, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
            return sys::ext4_shut_down(root.as_fd());
        }
        match unsettled {
            Some(disk) => write_through(&disk.file, false),
            None => mount::change_options(&self.root, "nobarrier"),
        }
    }

    fn settle(&self) -> io::Result<()> {
        let mut unsettled = self.unsettled.lock();
        let Some(Disk { file, device, .. }) = unsettled.take() else { return Ok(()) };
        mount::change_options(&self.root, "barrier")?;
        write_through(&file, false)?;
        device.use_direct_io()?;
        Ok(rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?)
    }
}

async fn settle_later(filesystem: Weak<Filesystem>) {
    tokio::time::sleep(SETTLE_AFTER).await;
    let _turn = SETTLING.acquire().await;
    if let Some(filesystem) = filesystem.upgrade()
        && let Ok(Err(error)) = tokio::task::spawn_blocking(move || filesystem.settle()).await
    {
        tracing::warn!(%error, "a disk stays slow to write until its next boot");
    }
}

/// While set, a write to the file is durable when it returns.
fn write_through(file: &File, on: bool) -> io::Result<()> {
    let flags = rustix::fs::ioctl_getflags(file)?;
    Ok(rustix::fs::ioctl_setflags(file, if on { flags | IFlags::SYNC } else { flags - IFlags::SYNC })?)
}
