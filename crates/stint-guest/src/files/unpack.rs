//! Merges a tar into a directory, without touching anything outside it.
//!
//! Every name is resolved a step at a time from the directory's descriptor, never through `..` or
//! a symbolic link, so neither the archive nor a process racing with it can lead elsewhere.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::MultiGzDecoder;
use rustix::fs::{self as raw, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use stint_wire::guest::ErrorCode;
use tar::{Archive, Entry, EntryType};

use super::content::{Exactly, copy};
use super::{make_directories, permissions};
use crate::failure::{Context, Outcome, failure};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW);

pub fn unpack(mut source: impl BufRead, target: &Path) -> Outcome<()> {
    make_directories(target)?;
    let root = raw::open(target, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())
        .cannot("open", target.display())?;
    let gzipped = blame(source.fill_buf(), target)?.starts_with(&GZIP_MAGIC);
    let source: Box<dyn Read> =
        if gzipped { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let mut archive = Archive::new(source);
    let mut tree = Tree { root, directory_modes: Vec::new() };
    for entry in blame(archive.entries(), target)? {
        let mut entry = blame(entry, target)?;
        let name = blame(entry.path(), target)?.into_owned();
        blame(tree.add(&name, &mut entry), &name)?;
    }
    // A gzip stream's checksum comes at its very end.
    blame(copy(&mut archive.into_inner(), &mut io::sink()), target)?;
    tree.set_directory_modes();
    Ok(())
}

/// An error that did not come from the system came from the archive.
fn blame<T>(result: io::Result<T>, name: &Path) -> Outcome<T> {
    let shown = || name.to_string_lossy().chars().take(512).collect::<String>();
    match result {
        Ok(value) => Ok(value),
        Err(error) if error.raw_os_error().is_none() => {
            let cause: String = error.to_string().chars().filter(|c| !c.is_control()).take(200).collect();
            let message = format!(
                "Cannot unpack {}: {cause}. Send a whole tar or tar.gz that stays in its directory.",
                shown()
            );
            Err(failure(ErrorCode::InvalidArchive, message))
        }
        result => result.cannot("unpack", shown()),
    }
}

struct Tree {
    root: OwnedFd,
    /// Applied last, so that a read-only directory can be filled.
    directory_modes: Vec<(PathBuf, u32)>,
}

impl Tree {
    fn add(&mut self, name: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let mode = entry.header().mode().unwrap_or(0o644) & 0o777;
        let steps = steps(name)?;
        // The target itself keeps its mode, whatever the archive says of ".".
        let Some((&last, parents)) = steps.split_last() else { return Ok(()) };
        let vacate = || {
            let parent = self.descend(parents)?;
            match raw::unlinkat(&parent, last, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => io::Result::Ok(parent),
                Err(error) => Err(error.into()),
            }
        };
        let link = entry
            .link_name()?
            .map(|link| link.into_owned())
            .ok_or_else(|| io::Error::other("a link has no target"));
        match kind {
            EntryType::Directory => {
                self.descend(&steps)?;
                self.directory_modes.push((name.to_owned(), mode));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let mut file = File::from(raw::openat(vacate()?, last, flags, Mode::from_raw_mode(0o600))?);
                let size = entry.size();
                copy(&mut Exactly(entry.take(size)), &mut file)?;
                file.set_permissions(permissions(mode))?;
                let seconds = entry.header().mtime().ok().map(Duration::from_secs);
                if let Some(modified) = seconds.and_then(|seconds| UNIX_EPOCH.checked_add(seconds)) {
                    file.set_modified(modified)?;
                }
            }
            EntryType::Symlink => raw::symlinkat(link?, vacate()?, last)?,
            EntryType::Link => {
                let link = link?;
                let source = self::steps(&link)?;
                let (&original, above) = source.split_last().ok_or(Errno::ISDIR)?;
                if source != steps {
                    raw::linkat(self.descend(above)?, original, vacate()?, last, AtFlags::empty())?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Opens the directory at the end of `steps`, making those that are missing.
    fn descend(&self, steps: &[&OsStr]) -> io::Result<OwnedFd> {
        let mut directory = self.root.try_clone()?;
        for &step in steps {
            match raw::statat(&directory, step, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if FileType::from_raw_mode(found.st_mode) == FileType::Symlink => {
                    return Err(io::Error::other("the path goes through a symbolic link"));
                }
                Ok(_) => {}
                Err(_) => match raw::mkdirat(&directory, step, Mode::from_raw_mode(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                },
            }
            directory = raw::openat(&directory, step, DIRECTORY, Mode::empty())?;
        }
        Ok(directory)
    }

    /// A directory that was already there may be someone else's, and then keeps its mode.
    fn set_directory_modes(&self) {
        for (name, mode) in self.directory_modes.iter().rev() {
            if let Ok(directory) = steps(name).and_then(|steps| self.descend(&steps)) {
                let _ = raw::fchmod(directory, Mode::from_raw_mode(*mode));
            }
        }
    }
}

/// The names along a path. A leading slash is dropped, as `tar` drops it.
fn steps(name: &Path) -> io::Result<Vec<&OsStr>> {
    if name.as_os_str().len() >= 4096 {
        return Err(Errno::NAMETOOLONG.into());
    }
    let step = |component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(io::Error::other("the path holds '..'"))),
        _ => None,
    };
    name.components().filter_map(step).collect()
}
