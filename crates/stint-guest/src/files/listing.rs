//! Describing files, and walking trees.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stint_wire::guest::{Entry, EntryKind, ErrorCode, Reply};

use super::channel::Channel;
use super::inspect;
use crate::accounts::{GROUP, PASSWD, name_of, read_config};
use crate::failure::{Context, Outcome, failure};

const MAX_DEPTH: usize = 64;
const MAX_GLOB_BYTES: usize = 1024;
/// Small enough that a batch of the longest entries, every byte escaped, fits a frame.
const BATCH_ENTRIES: usize = 64;

/// Yields paths relative to a root, in order, entering only the directories that it is told to.
pub struct Walk<'a> {
    root: &'a Path,
    /// The directories being read, each with the names still to come, last first.
    levels: Vec<(PathBuf, Vec<OsString>)>,
}

impl<'a> Walk<'a> {
    pub fn new(root: &'a Path) -> io::Result<Self> {
        let mut walk = Self { root, levels: Vec::new() };
        walk.enter(PathBuf::new())?;
        Ok(walk)
    }

    pub fn enter(&mut self, directory: PathBuf) -> io::Result<()> {
        let names = fs::read_dir(self.root.join(&directory))?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable_by(|a, b| b.cmp(a));
        self.levels.push((directory, names));
        Ok(())
    }
}

impl Iterator for Walk<'_> {
    type Item = PathBuf;

    fn next(&mut self) -> Option<PathBuf> {
        loop {
            let (directory, names) = self.levels.last_mut()?;
            if let Some(name) = names.pop() {
                return Some(directory.join(name));
            }
            self.levels.pop();
        }
    }
}

struct Names {
    passwd: String,
    group: String,
}

impl Names {
    fn read() -> Self {
        Self { passwd: read_config(PASSWD), group: read_config(GROUP) }
    }

    fn describe(&self, path: &Path, metadata: &Metadata) -> Entry {
        let kind = match metadata.file_type() {
            kind if kind.is_file() => EntryKind::File,
            kind if kind.is_dir() => EntryKind::Directory,
            kind if kind.is_symlink() => EntryKind::Symlink,
            _ => EntryKind::Other,
        };
        let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
        Entry {
            name: path.file_name().unwrap_or(path.as_os_str()).display().to_string(),
            path: path.display().to_string(),
            kind,
            size: metadata.len(),
            mode: metadata.mode() & 0o7777,
            modified_at: metadata
                .mtime()
                .saturating_mul(1000)
                .saturating_add(metadata.mtime_nsec() / 1_000_000),
            uid: metadata.uid(),
            gid: metadata.gid(),
            owner: name_of(&self.passwd, metadata.uid()),
            group: name_of(&self.group, metadata.gid()),
            symlink_target: target.map(|target| target.display().to_string()),
        }
    }
}

pub fn stat(path: &Path) -> Outcome<Option<Entry>> {
    Ok(inspect(path)?.map(|metadata| Names::read().describe(path, &metadata)))
}

/// Leaves out what vanishes meanwhile, and the contents of subdirectories that cannot be read.
pub fn list(
    channel: &mut Channel,
    root: &Path,
    depth: Option<u32>,
    glob: Option<&str>,
    hidden: bool,
    limit: u32,
) -> Outcome<()> {
    let glob = glob.map(|glob| glob.trim_start_matches("./"));
    if glob.is_some_and(|glob| glob.len() > MAX_GLOB_BYTES) {
        return Err(failure(
            ErrorCode::InvalidRequest,
            format!("A glob may have {MAX_GLOB_BYTES} bytes at most."),
        ));
    }
    let depth = depth.map(|depth| depth as usize).or(glob.map(depth_needed)).unwrap_or(1).min(MAX_DEPTH);
    let names = Names::read();
    let mut walk = Walk::new(root).cannot("list", root.display())?;
    let (mut batch, mut remaining) = (Vec::new(), limit);
    while remaining > 0
        && let Some(relative) = walk.next()
    {
        if !hidden && relative.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        }
        let path = root.join(&relative);
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        if glob.is_none_or(|glob| fast_glob::glob_match(glob, &*relative.to_string_lossy())) {
            batch.push(names.describe(&path, &metadata));
            remaining -= 1;
        }
        if metadata.is_dir() && relative.components().count() < depth {
            let _ = walk.enter(relative);
        }
        if batch.len() == BATCH_ENTRIES {
            channel.reply(&Reply::Entries(std::mem::take(&mut batch)))?;
        }
    }
    if batch.is_empty() { Ok(()) } else { channel.reply(&Reply::Entries(batch)) }
}

fn depth_needed(glob: &str) -> usize {
    if glob.contains("**") { MAX_DEPTH } else { glob.split('/').count() }
}
