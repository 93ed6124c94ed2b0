//! Files of the pool that are not finished, or no longer wanted.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use crate::data_dir::try_lock;
use crate::disk::reflink;
use crate::error::{Context, Result, unless_absent};
use crate::wait::{self, RELEASE_TIMEOUT};

const DRAFTS: &str = "drafts";

/// Emptied when a host process starts.
#[derive(Clone)]
pub struct Drafts {
    path: PathBuf,
    locked_pool: Arc<File>,
}

impl Drafts {
    /// Returns once no dump of an earlier host process writes here, or has its hands on a sandbox.
    pub fn open(pool: &Path) -> Result<Self> {
        let locked_pool = Arc::new(File::open(pool).to("open the disk pool")?);
        wait::until("an interrupted save to end", RELEASE_TIMEOUT, || {
            Ok(try_lock(&locked_pool).to("lock the disk pool")?.then_some(()))
        })?;
        let path = pool.join(DRAFTS);
        let cleared = unless_absent(fs::remove_dir_all(&path)).and_then(|()| fs::create_dir(&path));
        cleared.to("remove unfinished files from the disk pool").map(|()| Self { path, locked_pool })
    }

    /// For a process that may outlive this one to hold.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.locked_pool.as_fd()
    }

    pub fn directory(&self) -> Result<TempDir> {
        tempfile::tempdir_in(&self.path).to("make a directory in the disk pool")
    }

    /// A copy without a name, which lasts as long as something uses it.
    pub fn private_copy(&self, of: &File) -> io::Result<File> {
        let copy = tempfile::tempfile_in(&self.path)?;
        reflink(of, &copy)?;
        Ok(copy)
    }
}

pub fn clone_file(from: &Path, to: &Path) -> io::Result<File> {
    let copy = File::options().read(true).write(true).create_new(true).open(to)?;
    reflink(&File::open(from)?, &copy)?;
    Ok(copy)
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
