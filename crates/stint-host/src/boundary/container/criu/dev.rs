//! The files of a sandbox's `/dev`, and with them `/dev/shm`.
//!
//! CRIU would run `tar` and `gzip` on them, and could not make the devices again. The archive is a line of
//! JSON for each file, parents first, and after each the bytes of its extents.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, SeekFrom, Timespec, Timestamps};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::data_dir::path_of;

const MOST_FILES: usize = 100_000;
/// Leaves room for the directory under which it is restored.
const LONGEST_PATH: usize = 2048;

#[derive(Serialize, Deserialize)]
struct Entry {
    path: Vec<u8>,
    mode: u32,
    /// As the sandbox sees them.
    uid: u32,
    gid: u32,
    modified: (i64, i64),
    content: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Directory,
    /// Each extent is its start and its end.
    File {
        length: u64,
        extents: Vec<(u64, u64)>,
    },
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Node {
        device: u64,
    },
}

/// `dev` is of a sandbox that is standing still.
pub fn save(dev: BorrowedFd, first_id: u32, archive: File) -> io::Result<()> {
    let mut archive = BufWriter::new(archive);
    let mut first_names = HashMap::new();
    let (mut paths, mut count) = (vec![PathBuf::from(".")], 0);
    while let Some(path) = paths.pop() {
        count += 1;
        if count + paths.len() > MOST_FILES || path.as_os_str().len() > LONGEST_PATH {
            return Err(io::Error::other(format!(
                "it has over {MOST_FILES} files, or a path over {LONGEST_PATH} bytes"
            )));
        }
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = match rustix::fs::openat2(dev, &path, flags, Mode::empty(), within) {
            Err(Errno::XDEV) => {
                write_entry(&mut archive, &Entry::mount_point(&path))?;
                continue;
            }
            other => File::from(other?),
        };
        let metadata = handle.metadata()?;
        let name = path.as_os_str().as_bytes().to_vec();
        let first_name = first_names.entry(metadata.ino()).or_insert_with(|| name.clone());
        let mut file = None;
        let content = if *first_name != name {
            Content::HardLink(first_name.clone())
        } else if metadata.is_dir() {
            for child in fs::read_dir(path_of(&handle))?.take(MOST_FILES) {
                paths.push(path.join(child?.file_name()));
            }
            Content::Directory
        } else if metadata.is_file() {
            Content::File {
                length: metadata.len(),
                extents: extents(file.insert(File::open(path_of(&handle))?))?,
            }
        } else if metadata.is_symlink() {
            Content::Symlink(rustix::fs::readlinkat(&handle, "", Vec::new())?.into_bytes())
        } else {
            Content::Node { device: metadata.rdev() }
        };
        let inside = |id: u32| u16::try_from(id.wrapping_sub(first_id)).map_or(0, u32::from);
        let (uid, gid) = (inside(metadata.uid()), inside(metadata.gid()));
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        let entry = Entry { path: name, mode: metadata.mode(), uid, gid, modified, content };
        write_entry(&mut archive, &entry)?;
        if let (Some(mut file), Content::File { extents, .. }) = (file, entry.content) {
            for (start, end) in extents {
                file.seek(io::SeekFrom::Start(start))?;
                copy_exactly(&mut file, &mut archive, end - start)?;
            }
        }
    }
    archive.flush()
}

impl Entry {
    fn mount_point(path: &Path) -> Self {
        let path = path.as_os_str().as_bytes().to_vec();
        Self { path, mode: 0o755, uid: 0, gid: 0, modified: (0, 0), content: Content::Directory }
    }
}

fn write_entry(archive: &mut impl Write, entry: &Entry) -> io::Result<()> {
    serde_json::to_writer(&mut *archive, entry)?;
    archive.write_all(b"\n")
}

fn extents(file: &File) -> io::Result<Vec<(u64, u64)>> {
    let mut extents: Vec<(u64, u64)> = Vec::new();
    loop {
        match rustix::fs::seek(file, SeekFrom::Data(extents.last().map_or(0, |(_, end)| *end))) {
            Ok(start) => extents.push((start, rustix::fs::seek(file, SeekFrom::Hole(start))?)),
            Err(Errno::NXIO) => return Ok(extents),
            Err(error) => return Err(error.into()),
        }
    }
}

/// A copy that came out short would let a file's bytes be read as the next entry.
fn copy_exactly(from: &mut impl Read, to: &mut impl Write, length: u64) -> io::Result<()> {
    if io::copy(&mut from.take(length), to)? == length {
        Ok(())
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// Every path's parent is a directory that this has made, since `save` never follows a link.
pub fn restore(archive: File, dev: &Path, first_id: u32) -> io::Result<()> {
    let mut archive = BufReader::new(archive);
    let mut line = String::new();
    while archive.read_line(&mut line)? > 0 {
        let Entry { path, mode, uid, gid, modified, content } = serde_json::from_str(&line)?;
        line.clear();
        let within = |path| dev.join(OsString::from_vec(path));
        let (path, kind) = (within(path), FileType::from_raw_mode(mode));
        match content {
            Content::Directory if path == dev => {}
            Content::Directory => fs::create_dir(&path)?,
            Content::File { length, extents } => {
                let mut file = File::create_new(&path)?;
                file.set_len(length)?;
                for (start, end) in extents {
                    file.seek(io::SeekFrom::Start(start))?;
                    copy_exactly(&mut archive, &mut file, end - start)?;
                }
            }
            Content::Symlink(target) => symlink(OsString::from_vec(target), &path)?,
            Content::HardLink(first) => fs::hard_link(within(first), &path)?,
            Content::Node { device } => rustix::fs::mknodat(CWD, &path, kind, Mode::empty(), device)?,
        }
        lchown(&path, Some(first_id + uid), Some(first_id + gid))?;
        if kind != FileType::Symlink {
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
        }
        let time = Timespec { tv_sec: modified.0, tv_nsec: modified.1 };
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}
