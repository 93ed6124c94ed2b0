//! The host's part of a data directory.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};

pub const HOST_LOCK: &str = "host.lock";
pub const SERVER_LOCK: &str = "server.lock";
pub const CGROUPS: &str = "cgroups.json";
pub const POOL: &str = "pool.xfs";

pub struct DataDir {
    pub path: PathBuf,
    /// Unique on this machine. It names the directory's cgroups and labels its loop devices, and a
    /// copy of the directory gets another, so that it cannot take over the original's sandboxes.
    pub name: String,
    directory: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        let path = fs::canonicalize(path).to_path("open", path)?;
        let directory = File::open(&path).to_path("open", &path)?;
        let metadata = directory.metadata().to_path("open", &path)?;
        Ok(Self { name: format!("stint-{:x}-{:x}", metadata.dev(), metadata.ino()), path, directory })
    }

    /// A socket's path, short enough to bind however deep the directory lies.
    pub fn socket(&self, name: &str) -> PathBuf {
        path_of(&self.directory).join(stint_wire::host::RUN_DIR).join(name)
    }

    pub fn open_lock(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        options.open(&path).to_path("open", &path)
    }

    /// `None` while another process holds the lock.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let file = self.open_lock(name)?;
        Ok(try_lock(&file).to_path("lock", name)?.then_some(file))
    }
}

pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// A path that leads to an open file, for as long as it is open.
pub fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), fd.as_fd().as_raw_fd()).into()
}
