//! What the directory of artifacts holds at one moment.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use stint_wire::guest::{ARTIFACT_DIRECTORY, MAX_ARTIFACT_PATH_BYTES};

use crate::files::is_temporary;

/// PID 1 makes the listing itself, and serves no call meanwhile.
const MAX_ENTRIES: usize = 2_048;

/// Stands for one version of one path.
pub type Fingerprint = u64;

pub struct File {
    pub path: String,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    pub fingerprint: Fingerprint,
}

impl File {
    /// Leaves out the inode's number and change time, which gVisor can change by itself.
    pub fn new(path: String, size: u64, modified: (i64, i64)) -> Self {
        Self { fingerprint: hash((&path, size, modified)), path, size, modified }
    }

    pub fn timeless_fingerprint(&self) -> Fingerprint {
        hash((&self.path, self.size))
    }
}

fn hash(value: impl Hash) -> Fingerprint {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

pub struct Listing {
    /// The regular files, in path order.
    pub(super) files: Vec<File>,
    /// Sorted.
    pub(super) fingerprints: Vec<Fingerprint>,
    pub(super) is_whole: bool,
}

impl Listing {
    /// Follows no symbolic link.
    pub fn take() -> Self {
        let exists = fs::symlink_metadata(ARTIFACT_DIRECTORY).is_ok_and(|it| it.is_dir());
        let mut pending = Vec::from_iter(exists.then(|| PathBuf::from(ARTIFACT_DIRECTORY)));
        let (mut files, mut room) = (Vec::new(), MAX_ENTRIES);
        while let Some(directory) = pending.pop() {
            let entries = match fs::read_dir(directory) {
                Ok(entries) => entries,
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                Err(_) => return Self::of(files, false),
            };
            for entry in entries.map_while(Result::ok) {
                let Some(less) = room.checked_sub(1) else { return Self::of(files, false) };
                room = less;
                let Ok(path) = entry.path().into_os_string().into_string() else { continue };
                if path.len() > MAX_ARTIFACT_PATH_BYTES || is_temporary(&entry.file_name()) {
                    continue;
                }
                match entry.metadata() {
                    Ok(it) if it.is_dir() => pending.push(path.into()),
                    Ok(it) if it.is_file() => {
                        files.push(File::new(path, it.len(), (it.mtime(), it.mtime_nsec())))
                    }
                    _ => {}
                }
            }
        }
        Self::of(files, true)
    }

    pub(super) fn of(mut files: Vec<File>, is_whole: bool) -> Self {
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let mut fingerprints: Vec<_> = files.iter().map(|file| file.fingerprint).collect();
        fingerprints.sort_unstable();
        Self { files, fingerprints, is_whole }
    }

    pub(super) fn has(&self, fingerprint: Fingerprint) -> bool {
        self.fingerprints.binary_search(&fingerprint).is_ok()
    }
}
