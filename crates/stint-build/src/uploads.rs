//! The chunks of contexts and archives that keys have sent ahead of a build.

use std::fs::{self, DirEntry, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use stint_control::Caller;
use stint_core::settings::within;
use stint_core::{Code, KeyId, Refusal};
use stint_image::CHUNK_PREFIX;

use crate::oci::{Digest, is_sha256, sha256};
use crate::spool::{Files, Spool, cannot_store, check_room};
use crate::{Images, Result, blocking};

/// Of one key, at up to 1 MiB each.
const MAX_CHUNKS: usize = 4_096;
const KEPT_FOR: Duration = Duration::from_secs(3_600);

/// A file that was sent in chunks.
#[derive(Clone)]
pub struct Upload {
    pub sha256: String,
    pub chunks: Vec<String>,
}

fn chunks_in(directory: &Path, prefix: String) -> impl Iterator<Item = DirEntry> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(&prefix))
}

impl Images {
    fn chunk_path(&self, key: KeyId, digest: &str) -> Result<PathBuf> {
        if !is_sha256(digest) {
            return Err(Refusal::invalid("digest", "must be a SHA-256 in lower-case hexadecimal"));
        }
        Ok(self.directory().join(format!("{CHUNK_PREFIX}{key}-{digest}")))
    }

    /// Those that it has are kept for another hour.
    pub async fn missing_chunks(&self, caller: &Caller, mut digests: Vec<String>) -> Result<Vec<String>> {
        caller.key.may_write()?;
        within("the number of chunks", digests.len(), 0..=MAX_CHUNKS)?;
        let paths = digests.iter().map(|digest| self.chunk_path(caller.key.id, digest));
        let mut paths = paths.collect::<Result<Vec<_>>>()?.into_iter();
        let renew = |path| File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok();
        blocking(move || {
            digests.retain(|_| !paths.next().is_some_and(renew));
            Ok(digests)
        })
        .await
    }

    pub async fn put_chunk(&self, caller: &Caller, digest: &str, bytes: Bytes) -> Result<()> {
        caller.key.may_write()?;
        let (path, directory) = (self.chunk_path(caller.key.id, digest)?, self.directory());
        let (own, digest) = (format!("{CHUNK_PREFIX}{}", caller.key.id), digest.to_owned());
        blocking(move || {
            if sha256(&bytes) != digest {
                return Err(Refusal::new(Code::ChecksumMismatch, "The chunk does not match its digest."));
            }
            if chunks_in(&directory, own).count() >= MAX_CHUNKS {
                let message = format!("This key has sent {MAX_CHUNKS} chunks in the last hour.");
                return Err(Refusal::new(Code::KeptQuotaExceeded, message).hint("Wait for some to expire."));
            }
            stint_image::replace(&path, |file| check_room(file).and_then(|()| file.write_all(&bytes)))
                .map_err(cannot_store)
        })
        .await
    }

    pub(crate) async fn check_upload(&self, caller: &Caller, upload: &Upload) -> Result<()> {
        match self.missing_chunks(caller, upload.chunks.clone()).await?.first() {
            Some(digest) => {
                Err(Refusal::new(Code::UploadIncomplete, format!("The chunk {digest} is missing."))
                    .hint("Send it; chunks are kept for an hour."))
            }
            None => Ok(()),
        }
    }

    pub(crate) async fn unpack_upload(&self, key: KeyId, upload: &Upload, spool: &Spool) -> Result<Files> {
        let paths =
            upload.chunks.iter().map(|digest| self.chunk_path(key, digest)).collect::<Result<Vec<_>>>()?;
        let read = |path| blocking(move || fs::read(path).map(Bytes::from).map_err(cannot_store));
        let whole =
            Spool::new(&self.directory())?.download(stream::iter(paths).then(read).boxed(), 0).await?;
        Digest(upload.sha256.chars().take(64).collect()).check(&whole.sha256)?;
        let spool = spool.clone();
        blocking(move || spool.add_archive(whole.reader()).map_err(cannot_store)).await
    }

    /// Also removes the drafts that a killed server left.
    pub(crate) async fn expire_chunks(&self) -> Result<()> {
        let directory = self.directory();
        let is_old = |entry: &DirEntry| {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            modified.and_then(|at| at.elapsed().map_err(io::Error::other)).is_ok_and(|age| age > KEPT_FOR)
        };
        blocking(move || {
            for prefix in [CHUNK_PREFIX, stint_image::DRAFT_PREFIX] {
                for entry in chunks_in(&directory, prefix.to_owned()).filter(is_old) {
                    let _ = fs::remove_file(entry.path());
                }
            }
            Ok(())
        })
        .await
    }
}
