//! Where in the pool saved sandboxes are.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::error::{self, Context, Result};
use crate::storage::{Drafts, names_in, sync};

/// A sandbox is saved exactly while it has a directory here and no process. The name carries the version.
const SAVED: &str = "saved-v1";
/// In the directory of a saved sandbox or of a snapshot, beside the disk as it was at that instant.
pub const MEMORY: &str = "memory";

pub struct Store {
    root: PathBuf,
    drafts: Drafts,
    /// What each one's memory takes.
    bytes: Mutex<HashMap<String, u64>>,
}

impl Store {
    pub fn open(pool: &Path, drafts: Drafts) -> Result<Self> {
        let root = pool.join(SAVED);
        fs::create_dir_all(&root).to("lay out the disk pool")?;
        let store = Self { root, drafts, bytes: Mutex::default() };
        store.ids()?.iter().for_each(|id| store.measure(id));
        Ok(store)
    }

    pub fn path(&self, id: &str) -> PathBuf {
        self.root.join(id)
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        names_in(&self.root)
    }

    pub fn bytes(&self, id: &str) -> u64 {
        self.bytes.lock().get(id).copied().unwrap_or(0)
    }

    pub fn total_bytes(&self) -> u64 {
        self.bytes.lock().values().sum()
    }

    fn measure(&self, id: &str) {
        let bytes = bytes_in(&self.path(id).join(MEMORY));
        self.bytes.lock().insert(id.to_owned(), bytes);
    }

    /// Makes everything in the pool durable, which is quicker than file by file.
    pub fn flush(&self) -> Result<()> {
        File::open(&self.root).and_then(|pool| Ok(rustix::fs::syncfs(pool)?)).to("write the memory to disk")
    }

    pub fn commit(&self, id: &str, draft: &Path) -> Result<()> {
        let committed = fs::rename(draft, self.path(id)).and_then(|()| sync(&self.root));
        committed
            .to("write the memory to disk")
            .inspect_err(|_| error::log(id, self.remove(id).map(drop)))?;
        self.measure(id);
        Ok(())
    }

    /// Takes a sandbox's saved state away for good, if it has any. Dropping the result frees the space.
    pub fn remove(&self, id: &str) -> Result<Option<TempDir>> {
        if !self.path(id).exists() {
            return Ok(None);
        }
        let bin = self.drafts.directory()?;
        fs::rename(self.path(id), bin.path().join(id)).to("remove the saved memory")?;
        self.bytes.lock().remove(id);
        sync(&self.root).to("remove the saved memory").map(|()| Some(bin))
    }
}

/// The blocks of a directory's files.
pub fn bytes_in(directory: &Path) -> u64 {
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.blocks() * 512).sum()
}
