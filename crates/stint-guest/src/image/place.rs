//! Writes a layer, an archive or the files of a `COPY` into the sandbox.
//!
//! Links are followed, as images expect (`/lib` to `/usr/lib`). That is safe only because this runs
//! inside the sandbox, where no path leads out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use stint_wire::image::{LONE, Placement};
use tar::{Archive, Entry, EntryType};

use crate::failure::{Context, Outcome};

/// Mounted by the host, and no part of an image.
pub(super) const MOUNTS: [&str; 3] = ["/dev", "/proc", "/sys"];
pub(super) const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// A sandbox has this many user and group ids.
const IDS: u32 = 1 << 16;
const NOBODY: u32 = 65_534;

pub fn place(
    body: impl Read,
    how: Placement,
    to: &str,
    owner: Option<&str>,
    mode: Option<u32>,
) -> Outcome<()> {
    let owner = owner.map(super::owner).transpose().cannot("find", "the owner")?;
    let mut target = Target {
        how,
        to: PathBuf::from(to),
        is_directory: to.ends_with('/') || Path::new(to).is_dir(),
        owner: owner.map(|owner| (owner.uid, owner.gid)),
        mode,
        written: HashSet::new(),
    };
    let mut body = BufReader::with_capacity(1 << 16, body);
    let mut archive = Archive::new(decompressed(&mut body).cannot("read", "the archive")?);
    for entry in archive.entries().cannot("read", "the archive")? {
        let mut entry = entry.cannot("read", "the archive")?;
        let name = entry.path().cannot("read", "the archive")?.into_owned();
        let shown: String = name.to_string_lossy().chars().take(512).collect();
        target.add(&name, &mut entry).cannot("unpack", format_args!("{shown:?}"))?;
    }
    // Checksums come at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).cannot("read", "the archive")?;
    io::copy(&mut body, &mut io::sink()).map(drop).cannot("read", "the archive")
}

fn decompressed<'a>(mut source: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let source = io::Cursor::new(magic.clone()).chain(source);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(source)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(Zstd::open(source)?),
        _ => Box::new(source),
    })
}

/// Reads on through further frames, and past the skippable ones in which some builders keep an index.
struct Zstd<R: BufRead>(Option<StreamingDecoder<R, FrameDecoder>>);

impl<R: BufRead> Zstd<R> {
    fn open(mut source: R) -> io::Result<Self> {
        while source.fill_buf()?.first().is_some_and(|first| first & 0xf0 == 0x50) {
            let mut header = [0; 8];
            source.read_exact(&mut header)?;
            let [.., a, b, c, d] = header;
            io::copy(&mut source.by_ref().take(u32::from_le_bytes([a, b, c, d]).into()), &mut io::sink())?;
        }
        if source.fill_buf()?.is_empty() {
            return Ok(Self(None));
        }
        let frame = StreamingDecoder::new(source).map_err(|_| io::Error::other("a zstd frame is damaged"))?;
        Ok(Self(Some(frame)))
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.0 {
            let count = frame.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            if let Some(ended) = self.0.take() {
                *self = Self::open(ended.into_inner())?;
            }
        }
        Ok(0)
    }
}

struct Target {
    how: Placement,
    to: PathBuf,
    is_directory: bool,
    owner: Option<(u32, u32)>,
    mode: Option<u32>,
    /// What this layer made, and the directories above it. A whiteout hides only what came before.
    written: HashSet<PathBuf>,
}

impl Target {
    fn locate(&self, name: &Path) -> io::Result<PathBuf> {
        if name.components().any(|step| step == Component::ParentDir) {
            return Err(io::Error::other("its path holds '..'"));
        }
        let mut steps = name.components().filter(|step| matches!(step, Component::Normal(_)));
        let lone = self.how == Placement::Copy && steps.next().is_some_and(|step| step.as_os_str() == LONE);
        let mut path: PathBuf = self.to.components().collect();
        if self.is_directory || !lone {
            path.extend(steps);
        }
        Ok(path)
    }

    fn add(&mut self, name: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let path = self.locate(name)?;
        let (Some(parent), Some(last)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if MOUNTS.iter().any(|mount| path.starts_with(mount)) {
            return Ok(());
        }
        if let Some(hidden) = last.as_bytes().strip_prefix(WHITEOUT).filter(|_| self.how == Placement::Layer)
        {
            return match hidden {
                OPAQUE => self.hide_contents(parent),
                b"" | b"." | b".." => Err(io::Error::other("it is a whiteout of no name")),
                _ => self.hide(&parent.join(OsStr::from_bytes(hidden))),
            };
        }
        self.make_parents(parent)?;
        if self.how == Placement::Layer {
            self.written.extend(path.ancestors().map(Path::to_owned));
        }
        let link = entry.link_name()?.map(|link| link.into_owned()).ok_or(ErrorKind::InvalidData);
        match entry.header().entry_type() {
            // A copy merges into a directory that is there, even through a link, and leaves it as it is.
            EntryType::Directory if self.how != Placement::Layer && path.is_dir() => return Ok(()),
            EntryType::Directory if path.symlink_metadata().is_ok_and(|found| found.is_dir()) => {}
            EntryType::Directory => fs::create_dir(vacate(&path)?)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                if io::copy(entry, &mut File::create_new(vacate(&path)?)?)? != entry.size() {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            EntryType::Symlink => symlink(link?, vacate(&path)?)?,
            EntryType::Link => {
                let original = self.locate(&link?)?;
                return if original == path { Ok(()) } else { fs::hard_link(original, vacate(&path)?) };
            }
            EntryType::Fifo => rustix::fs::mknodat(CWD, vacate(&path)?, FileType::Fifo, Mode::empty(), 0)?,
            _ => return Ok(()),
        }
        self.describe(&path, entry)
    }

    /// The owner comes first, because changing it clears set-id bits and capabilities.
    fn describe(&self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let header = entry.header();
        let id = |id: io::Result<u64>| {
            u32::try_from(id.unwrap_or(0)).ok().filter(|&id| id < IDS).unwrap_or(NOBODY)
        };
        let (uid, gid) = self.owner.unwrap_or_else(|| (id(header.uid()), id(header.gid())));
        lchown(path, Some(uid), Some(gid))?;
        if header.entry_type() != EntryType::Symlink {
            fs::set_permissions(path, Permissions::from_mode(self.mode.unwrap_or(header.mode()?) & 0o7777))?;
        }
        let time = Timespec { tv_sec: i64::try_from(header.mtime().unwrap_or(0)).unwrap_or(0), tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
            if let Some(name) = extension.key().ok().and_then(|key| key.strip_prefix("SCHILY.xattr.")) {
                // Most that cannot be set here are labels of the machine that built the layer.
                let _ = rustix::fs::lsetxattr(path, name, extension.value_bytes(), XattrFlags::empty());
            }
        }
        Ok(())
    }

    fn make_parents(&self, directory: &Path) -> io::Result<()> {
        let missing: Vec<_> = directory.ancestors().take_while(|above| !above.is_dir()).collect();
        for directory in missing.into_iter().rev() {
            match fs::read_link(directory) {
                Ok(leads_to) => fs::create_dir_all(directory.with_file_name("").join(leads_to))?,
                Err(_) => fs::create_dir(directory)?,
            }
            if let Some((uid, gid)) = self.owner {
                lchown(directory, Some(uid), Some(gid))?;
            }
        }
        Ok(())
    }

    fn hide(&self, path: &Path) -> io::Result<()> {
        if MOUNTS.iter().any(|mount| path == Path::new(mount)) {
            Ok(())
        } else if !self.written.contains(path) {
            vacate(path).map(drop)
        } else if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            self.hide_contents(path)
        } else {
            Ok(())
        }
    }

    fn hide_contents(&self, directory: &Path) -> io::Result<()> {
        let Ok(entries) = fs::read_dir(directory) else { return Ok(()) };
        entries.collect::<io::Result<Vec<_>>>()?.iter().try_for_each(|entry| self.hide(&entry.path()))
    }
}

/// Removes whatever is at `path`.
fn vacate(path: &Path) -> io::Result<&Path> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path)?,
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    Ok(path)
}
