//! One upload in its staging directory. It is finished once it has a plan and no data.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stint_wire::frame::CHUNK_BYTES;
use stint_wire::guest::{ErrorCode, Failure};

use super::content::{self, Destination, copy};
use super::make_directories;
use super::unpack::unpack;
use crate::accounts::open_regular;
use crate::failure::{Context, Outcome, failure};

pub const DATA: &str = "data";
const PLAN: &str = "plan";
/// A line "start end" for each chunk received.
const RECEIVED: &str = "received";

/// Read only by the boot that wrote it.
#[derive(Serialize, Deserialize)]
pub enum Plan {
    File { path: PathBuf, size: u64, sha256: String, mode: Option<u32> },
    Archive { path: PathBuf },
}

pub fn not_found() -> Failure {
    let message = "There is no such upload. It was aborted, expired or lost in a restart; begin it again.";
    failure(ErrorCode::TransferNotFound, message)
}

pub struct Upload {
    place: PathBuf,
}

impl Upload {
    pub fn at(place: PathBuf) -> Self {
        Self { place }
    }

    pub fn begin(&self, plan: &Plan) -> Outcome<()> {
        let _lock = self.lock(FlockOperation::LockExclusive)?;
        if self.plan().is_ok() {
            return Ok(());
        }
        // What the commit would refuse is refused now, before the bytes travel.
        match plan {
            Plan::Archive { path } => make_directories(path)?,
            Plan::File { path, size, mode, .. } => {
                Destination::prepare(path, *mode)?;
                let disk = rustix::fs::statvfs(&self.place).cannot("begin", "the upload")?;
                if disk.f_blocks > 0 && *size > disk.f_bfree.saturating_mul(disk.f_frsize) {
                    return Err(Errno::NOSPC).cannot("upload", format!("{size} bytes"));
                }
            }
        }
        self.open(DATA, OFlags::WRONLY | OFlags::CREATE).cannot("begin", "the upload")?;
        let json = serde_json::to_vec(plan).cannot("begin", "the upload")?;
        content::write(&self.place.join(PLAN), None, &mut json.as_slice())
    }

    pub fn add(&self, offset: u64, bytes: &[u8]) -> Outcome<()> {
        let directory = self.lock(FlockOperation::LockShared)?;
        let plan = self.plan()?;
        let Some(data) = self.data(OFlags::WRONLY)? else { return Ok(()) };
        let _ = directory.set_modified(SystemTime::now());
        let end = offset.saturating_add(bytes.len() as u64);
        let stored = match plan {
            Plan::File { size, .. } if end > size => {
                let message =
                    format!("The chunk ends at byte {end}, but the upload was begun with a size of {size}.");
                return Err(failure(ErrorCode::SizeExceeded, message));
            }
            Plan::File { .. } => data.write_all_at(bytes, offset).and_then(|()| {
                let mut received = self.open(RECEIVED, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)?;
                received.write_all(format!("{offset} {end}\n").as_bytes())
            }),
            Plan::Archive { .. } => {
                let length = data.metadata().cannot("store", "the part")?.len();
                if offset > length {
                    let message =
                        format!("The archive has {length} bytes so far. Send from there, not {offset}.");
                    return Err(failure(ErrorCode::OffsetMismatch, message));
                }
                let repeated = usize::try_from(length - offset).unwrap_or(usize::MAX);
                data.write_all_at(bytes.get(repeated..).unwrap_or_default(), length)
            }
        };
        stored.cannot("store", "the chunk")
    }

    /// After a failure the upload stays open, so that the caller can mend it or abort.
    pub fn commit(&self) -> Outcome<()> {
        let _lock = self.lock(FlockOperation::LockExclusive)?;
        let plan = self.plan()?;
        let Some(mut data) = self.data(OFlags::RDONLY)? else { return Ok(()) };
        match plan {
            Plan::Archive { path } => unpack(BufReader::with_capacity(CHUNK_BYTES, data), &path)?,
            Plan::File { path, size, sha256, mode } => {
                self.verify(&mut data, &path, size, &sha256)?;
                Destination::prepare(&path, mode)?.take(&self.place.join(DATA))?;
            }
        }
        self.remove(&[DATA, RECEIVED])
    }

    fn verify(&self, data: &mut File, path: &Path, size: u64, expected: &str) -> Outcome<()> {
        let mut received = String::new();
        let _ = self.open(RECEIVED, OFlags::RDONLY).and_then(|mut file| file.read_to_string(&mut received));
        let gap = first_gap(&received);
        if gap < size {
            let message = format!("The upload lacks its chunk at offset {gap}. Send it, then commit again.");
            return Err(failure(ErrorCode::UploadIncomplete, message));
        }
        let mut hasher = Sha256::new();
        copy(data, &mut hasher).cannot("check", "the upload")?;
        let actual = format!("{:x}", hasher.finalize());
        if !actual.eq_ignore_ascii_case(expected) {
            let message = format!(
                "{} was not written: what arrived has SHA-256 {actual}. Upload it again.",
                path.display()
            );
            return Err(failure(ErrorCode::ChecksumMismatch, message));
        }
        Ok(())
    }

    /// Changes nothing once the upload is committed.
    pub fn abort(&self) -> Outcome<()> {
        let _lock = self.lock(FlockOperation::LockExclusive)?;
        if self.place.join(DATA).exists() { self.remove(&[PLAN, DATA, RECEIVED]) } else { Ok(()) }
    }

    fn lock(&self, operation: FlockOperation) -> Outcome<File> {
        let directory =
            rustix::fs::open(&self.place, OFlags::DIRECTORY, Mode::empty()).map_err(|_| not_found())?;
        rustix::fs::flock(&directory, operation).cannot("lock", "the upload")?;
        Ok(directory.into())
    }

    fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        open_regular(self.place.join(name), flags)
    }

    fn plan(&self) -> Outcome<Plan> {
        let file = self.open(PLAN, OFlags::RDONLY).map_err(|_| not_found())?;
        serde_json::from_reader(BufReader::new(file)).map_err(|_| not_found())
    }

    fn data(&self, flags: OFlags) -> Outcome<Option<File>> {
        match self.open(DATA, flags) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).cannot("open", "the upload"),
        }
    }

    fn remove(&self, names: &[&str]) -> Outcome<()> {
        names.iter().try_for_each(|name| super::remove(&self.place.join(name), false).map(drop))
    }
}

/// The first offset that no line of the record of chunks covers.
fn first_gap(received: &str) -> u64 {
    let range =
        |line: &str| line.split_once(' ').and_then(|(start, end)| start.parse().ok().zip(end.parse().ok()));
    let mut ranges: Vec<(u64, u64)> = received.lines().filter_map(range).collect();
    ranges.sort_unstable();
    ranges
        .into_iter()
        .fold(0, |covered, (start, end)| if start <= covered { covered.max(end) } else { covered })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_first_gap_is_found_whatever_the_order(chunks in proptest::collection::vec((0..20u64, 0..12u64), 0..20)) {
            let record: String = chunks.iter().map(|(start, length)| format!("{start} {}\n", start + length)).collect();
            let gap = (0..).find(|at| !chunks.iter().any(|&(start, length)| (start..start + length).contains(at)));
            prop_assert_eq!(Some(super::first_gap(&record)), gap);
        }
    }
}
