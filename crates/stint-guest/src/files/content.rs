//! Reading a file, and replacing one atomically.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use stint_wire::frame::CHUNK_BYTES;
use stint_wire::guest::{ErrorCode, Part, Reply};

use super::channel::Channel;
use super::{inspect, make_directories, permissions};
use crate::accounts::open_regular;
use crate::failure::{Context, Outcome, failure};

/// Files up to this size are read whole, and sent with their digest.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const MAX_LINKS: usize = 40;
const TEMPORARY_PREFIX: &str = ".stint-";
const TEMPORARY_SUFFIX: &str = ".tmp";

/// Whether it names a file that a write is still filling.
pub fn is_temporary(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_SUFFIX))
}

fn open_to_read(path: &Path) -> Outcome<File> {
    // Looked at before it is opened, since opening a FIFO or a device has effects of its own.
    require_regular(&fs::metadata(path).cannot("read", path.display())?, "read", path)?;
    open_regular(path, OFlags::RDONLY).cannot("read", path.display())
}

pub fn read_part(channel: &mut Channel, path: &Path, part: Part) -> Outcome<()> {
    let (mut file, shown) = (open_to_read(path)?, path.display());
    let total = file.metadata().cannot("read", &shown)?.len();
    let (start, limit) = match part {
        Part::From { start, limit } => (start.min(total), limit),
        Part::Last(count) => (total.saturating_sub(count), count),
    };
    let size = limit.min(total - start);
    file.seek(SeekFrom::Start(start)).cannot("read", &shown)?;
    channel.reply(&Reply::Part { start, size, total })?;
    channel.send_body(|body| copy(&mut Exactly(file.take(size)), body).cannot("read", &shown))
}

pub fn read(channel: &mut Channel, path: &Path) -> Outcome<()> {
    let (file, shown) = (open_to_read(path)?, path.display());
    let mut head = Vec::new();
    (&file).take(SMALL_FILE_BYTES + 1).read_to_end(&mut head).cannot("read", &shown)?;
    let head_length = head.len() as u64;
    let (size, sha256) = if head_length <= SMALL_FILE_BYTES {
        (Some(head_length), Some(format!("{:x}", Sha256::digest(&head))))
    } else {
        // Files in /proc understate their size.
        (Some(file.metadata().cannot("read", &shown)?.len()).filter(|&size| size >= head_length), None)
    };
    channel.reply(&Reply::Content { size, sha256 })?;
    let mut content = head.as_slice().chain(file);
    channel.send_body(|body| {
        match size {
            Some(size) => copy(&mut Exactly(content.take(size)), body),
            None => copy(&mut content, body),
        }
        .cannot("read", &shown)
    })
}

pub fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(CHUNK_BYTES, from), to).map(drop)
}

/// Fails if the reader ends before its limit.
pub struct Exactly<R>(pub io::Take<R>);

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("it ended before its stated size"))
            }
            count => Ok(count),
        }
    }
}

fn require_regular(metadata: &Metadata, verb: &str, path: &Path) -> Outcome<()> {
    if metadata.is_dir() {
        return Err(Errno::ISDIR).cannot(verb, path.display());
    }
    if !metadata.is_file() {
        let message =
            format!("Cannot {verb} {}: it is a FIFO, socket or device. Use a command.", path.display());
        return Err(failure(ErrorCode::NotARegularFile, message));
    }
    Ok(())
}

pub fn write(path: &Path, mode: Option<u32>, content: &mut dyn Read) -> Outcome<()> {
    Destination::prepare(path, mode)?.fill(content)
}

/// A regular file that is about to be made or replaced.
pub struct Destination {
    path: PathBuf,
    mode: u32,
    replaced: Option<Metadata>,
}

impl Destination {
    /// Follows symbolic links, so that they stay links, and makes the parent directories.
    pub fn prepare(requested: &Path, mode: Option<u32>) -> Outcome<Self> {
        let mut path = requested.to_owned();
        for _ in 0..MAX_LINKS {
            let replaced = inspect(&path)?;
            if replaced.as_ref().is_some_and(Metadata::is_symlink) {
                path = path.with_file_name(fs::read_link(&path).cannot("write", requested.display())?);
                continue;
            }
            if let Some(replaced) = &replaced {
                require_regular(replaced, "write", requested)?;
            }
            let parent = path.parent().unwrap_or(&path);
            make_directories(parent)?;
            rustix::fs::access(parent, Access::WRITE_OK).cannot("write", requested.display())?;
            let mode = mode.or(replaced.as_ref().map(|old| old.mode() & 0o777)).unwrap_or(0o644);
            return Ok(Self { path, mode, replaced });
        }
        Err(Errno::LOOP).cannot("write", requested.display())
    }

    fn fill(&self, content: &mut dyn Read) -> Outcome<()> {
        let nanoseconds = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("{TEMPORARY_PREFIX}{:x}-{nanoseconds:x}{TEMPORARY_SUFFIX}", std::process::id());
        let temporary = self.path.with_file_name(name);
        let opened = File::options().write(true).create_new(true).mode(0o600).open(&temporary);
        let mut file = opened.cannot("write", self.path.display())?;
        let result = copy(content, &mut file).and_then(|()| self.install(&file, &temporary));
        if result.is_err() {
            let _ = fs::remove_file(&temporary);
        }
        result.cannot("write", self.path.display())
    }

    /// Moves a finished file into place, or copies it there from another filesystem.
    pub fn take(&self, source: &Path) -> Outcome<()> {
        let mut file = open_regular(source, OFlags::RDONLY).cannot("write", self.path.display())?;
        match self.install(&file, source) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => self.fill(&mut file),
            result => result.cannot("write", self.path.display()),
        }
    }

    fn install(&self, file: &File, name: &Path) -> io::Result<()> {
        if let Some(old) = &self.replaced {
            // Succeeds for root, whose edit should not take a file from its owner.
            let _ = fchown(file, Some(old.uid()), Some(old.gid()));
        }
        file.set_permissions(permissions(self.mode))?;
        fs::rename(name, &self.path).inspect_err(|_| drop(file.set_permissions(permissions(0o600))))
    }
}
