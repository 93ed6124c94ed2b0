//! Files of the pool that are not finished, or no longer wanted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::{Context, Result, unless_absent};

const DRAFTS: &str = "drafts";

/// Emptied when a host process starts.
#[derive(Clone)]
pub struct Drafts(PathBuf);

impl Drafts {
    pub fn open(pool: &Path) -> Result<Self> {
        let path = pool.join(DRAFTS);
        let cleared = unless_absent(fs::remove_dir_all(&path)).and_then(|()| fs::create_dir(&path));
        cleared.to("remove unfinished files from the disk pool").map(|()| Self(path))
    }

    pub fn directory(&self) -> Result<TempDir> {
        tempfile::tempdir_in(&self.0).to("make a directory in the disk pool")
    }

    /// A copy without a name, which lasts as long as something uses it.
    pub fn private_copy(&self, of: &File) -> io::Result<File> {
        let copy = tempfile::tempfile_in(&self.0)?;
        rustix::fs::ioctl_ficlone(&copy, of)?;
        Ok(copy)
    }
}

/// The kernel holds writers off meanwhile, so the copy is of one instant.
pub fn clone_file(from: &Path, to: &Path) -> io::Result<File> {
    let copy = File::options().read(true).write(true).create_new(true).open(to)?;
    rustix::fs::ioctl_ficlone(&copy, File::open(from)?)?;
    Ok(copy)
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
