//! Where in the pool saved sandboxes are, and the drafts from which they are made.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::data_dir::{self, path_of};
use crate::error::{self, Context, Result};
use crate::wait::{self, RELEASE_TIMEOUT};

/// A sandbox is saved exactly while it has a directory here and no process. The name carries the version.
const SAVED: &str = "saved-v1";
const DRAFTS: &str = "memory-drafts";
/// In a sandbox's directory: its memory, and its disk as it was at that instant.
pub const MEMORY: &str = "memory";
pub const DISK: &str = "disk";

pub struct Store {
    /// Locked. A dump shares the lock, since it may outlive this process.
    saved: File,
    drafts: PathBuf,
    last_draft: AtomicU64,
}

/// A directory that is removed when this is dropped, or else when the next host process starts.
pub struct Draft(PathBuf);

impl Store {
    /// Returns once no dump of an earlier host process has its hands on a sandbox.
    pub fn open(pool: &Path) -> Result<Self> {
        let (saved, drafts) = (pool.join(SAVED), pool.join(DRAFTS));
        let saved =
            fs::create_dir_all(&saved).and_then(|()| File::open(saved)).to("lay out the disk pool")?;
        wait::until("an interrupted save to end", RELEASE_TIMEOUT, || {
            Ok(data_dir::try_lock(&saved).to("lock the saved sandboxes")?.then_some(()))
        })?;
        let cleared =
            error::unless_absent(fs::remove_dir_all(&drafts)).and_then(|()| fs::create_dir(&drafts));
        cleared.to("remove unfinished saves")?;
        Ok(Self { saved, drafts, last_draft: AtomicU64::new(0) })
    }

    pub fn lock(&self) -> BorrowedFd<'_> {
        self.saved.as_fd()
    }

    pub fn draft(&self) -> Result<Draft> {
        let draft = self.unmade_draft();
        fs::create_dir(draft.path()).to("make a directory in the disk pool").map(|()| draft)
    }

    pub fn path(&self, id: &str) -> PathBuf {
        path_of(&self.saved).join(id)
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        let names = fs::read_dir(path_of(&self.saved)).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        names.to("list the saved sandboxes")
    }

    pub fn memory_bytes(&self, id: &str) -> u64 {
        bytes_in(&self.path(id).join(MEMORY))
    }

    /// Makes everything in the pool durable, which is quicker than file by file.
    pub fn flush(&self) -> Result<()> {
        // Opened anew, or a failure that one caller has heard of would be news to no other.
        File::open(&self.drafts).and_then(|pool| Ok(rustix::fs::syncfs(pool)?)).to("write the memory to disk")
    }

    pub fn commit(&self, id: &str, draft: &Draft) -> Result<()> {
        let committed = fs::rename(draft.path(), self.path(id)).and_then(|()| self.saved.sync_all());
        committed.to("write the memory to disk").inspect_err(|_| error::log(id, self.remove(id).map(drop)))
    }

    /// Takes a sandbox's saved state away for good, if it has any. Dropping the result frees the space.
    pub fn remove(&self, id: &str) -> Result<Draft> {
        let draft = self.unmade_draft();
        match fs::rename(self.path(id), draft.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(draft),
            other => other.and_then(|()| self.saved.sync_all()).to("remove the saved memory").map(|()| draft),
        }
    }

    fn unmade_draft(&self) -> Draft {
        Draft(self.drafts.join(self.last_draft.fetch_add(1, Ordering::Relaxed).to_string()))
    }
}

impl Draft {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        error::log("", error::unless_absent(fs::remove_dir_all(&self.0)).to("remove a draft"));
    }
}

/// The blocks of a directory's files.
pub fn bytes_in(directory: &Path) -> u64 {
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.blocks() * 512).sum()
}

pub fn clone_file(from: &Path, to: &Path) -> io::Result<File> {
    let copy = File::options().read(true).write(true).create_new(true).open(to)?;
    rustix::fs::ioctl_ficlone(&copy, File::open(from)?)?;
    Ok(copy)
}
