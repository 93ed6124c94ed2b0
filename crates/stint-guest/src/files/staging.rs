//! Where uploads wait for their commit: a directory each, owned by the user who began it.
//!
//! Their state is on disk because every call has a worker of its own.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use stint_wire::guest::{ErrorCode, User};

use super::upload::{DATA, not_found};
use crate::failure::{Context, Outcome, failure};
use crate::identity::account;

const ROOT: &str = "/var/lib/stint-guest/uploads";
const MAX_OPEN_UPLOADS: usize = 64;
const UNFINISHED_LIFETIME: Duration = Duration::from_secs(3600);
/// A finished upload is remembered so that its commit can be repeated.
const FINISHED_LIFETIME: Duration = Duration::from_secs(600);

pub struct Staging {
    /// Starts the name of every upload of this boot.
    prefix: String,
}

impl Staging {
    /// How long after the last call about an upload every upload has expired.
    pub const SWEEP_AFTER: Duration = UNFINISHED_LIFETIME.saturating_add(FINISHED_LIFETIME);

    pub fn for_this_boot() -> Self {
        Self { prefix: format!("{:x}-", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()) }
    }

    pub fn has_leftovers(&self) -> bool {
        fs::read_dir(ROOT).is_ok_and(|mut entries| entries.next().is_some())
    }

    /// Removes what has expired or is from an earlier boot, and counts the open uploads that remain.
    pub fn sweep(&self) -> io::Result<usize> {
        let mut open = 0;
        for entry in fs::read_dir(ROOT)?.flatten() {
            let Ok(touched) = entry.metadata().and_then(|metadata| metadata.modified()) else { continue };
            let unfinished = entry.path().join(DATA).exists();
            let lifetime = if unfinished { UNFINISHED_LIFETIME } else { FINISHED_LIFETIME };
            let current = entry.file_name().as_encoded_bytes().starts_with(self.prefix.as_bytes());
            if current && touched.elapsed().unwrap_or_default() < lifetime {
                open += usize::from(unfinished);
            } else {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(open)
    }

    /// Like [`Staging::find`], but makes a place for an upload that is new.
    pub fn reserve(&self, id: &str, user: User) -> Outcome<(PathBuf, User)> {
        if let Ok(known) = self.find(id) {
            return Ok(known);
        }
        let place = self.place(id)?;
        fs::create_dir_all(ROOT).cannot("make", ROOT)?;
        if self.sweep().cannot("read", ROOT)? >= MAX_OPEN_UPLOADS {
            let message =
                format!("{MAX_OPEN_UPLOADS} uploads are open in this sandbox. Commit or abort one first.");
            return Err(failure(ErrorCode::TransferLimit, message));
        }
        match DirBuilder::new().mode(0o700).create(&place) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => lchown(&place, Some(account(user).uid), None),
        }
        .cannot("begin", "the upload")?;
        Ok((place, user))
    }

    /// An upload's directory, and who began it.
    pub fn find(&self, id: &str) -> Outcome<(PathBuf, User)> {
        let place = self.place(id)?;
        let owner = fs::symlink_metadata(&place).map_err(|_| not_found())?.uid();
        Ok((place, if owner == account(User::Root).uid { User::Root } else { User::Sandbox }))
    }

    fn place(&self, id: &str) -> Outcome<PathBuf> {
        let plain =
            id.len() <= 200 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        plain.then(|| Path::new(ROOT).join(format!("{}{id}", self.prefix))).ok_or_else(not_found)
    }
}
