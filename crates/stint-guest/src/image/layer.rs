//! Packs an overlay's upper directory as an OCI layer, for a host that must not read the disk itself.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::place::WHITEOUT;
use crate::failure::{Context, Outcome};

const OPAQUE: &str = "trusted.overlay.opaque";
/// On a directory that was renamed: where the rest of its files are in the lower layer.
const REDIRECT: &str = "trusted.overlay.redirect";
/// The kernel's bound on an attribute's value, and on a file's list of names.
const ATTRIBUTE_BYTES: usize = 1 << 16;

/// This sandbox's root stands for the lower layer, so it must be of the same image.
pub fn export_layer(upper: &str, body: &mut dyn Write) -> Outcome<()> {
    let mut layer = Layer { tar: Builder::new(body), linked: HashMap::new() };
    layer.tar.follow_symlinks(false);
    let top =
        Directory { name: PathBuf::new(), upper: Some(upper.into()), lower: Some("/".into()), whole: false };
    let mut directories = vec![top];
    while let Some(directory) = directories.pop() {
        for (entry, (path, in_upper)) in directory.entries().cannot("read", directory.name.display())? {
            let added = layer.add(&directory, &entry, path, in_upper);
            directories
                .extend(added.cannot("pack", Path::new("/").join(directory.name.join(entry)).display())?);
        }
    }
    layer.tar.finish().cannot("send", "the files")
}

struct Directory {
    name: PathBuf,
    upper: Option<PathBuf>,
    lower: Option<PathBuf>,
    /// Nothing that the image has under this name is kept, so the lower files are packed too.
    whole: bool,
}

impl Directory {
    /// Where each entry is, and whether that is in the upper layer.
    fn entries(&self) -> io::Result<BTreeMap<OsString, (PathBuf, bool)>> {
        let mut entries = BTreeMap::new();
        for (path, in_upper) in
            [(self.lower.as_ref().filter(|_| self.whole), false), (self.upper.as_ref(), true)]
        {
            for entry in path.map(fs::read_dir).transpose()?.into_iter().flatten() {
                let entry = entry?;
                entries.insert(entry.file_name(), (entry.path(), in_upper));
            }
        }
        Ok(entries)
    }

    /// The subdirectory at `upper`, if it is in that layer, and whether it replaces the image's.
    fn enter(&self, entry: &OsStr, upper: Option<PathBuf>) -> (Self, bool) {
        let read = |name| attribute(upper.as_ref()?, name);
        let (opaque, redirect) = (read(OPAQUE).is_some_and(|value| value == b"y"), read(REDIRECT));
        let replaces = opaque || redirect.is_some();
        let origin = redirect.map_or_else(|| entry.into(), |path| PathBuf::from(OsString::from_vec(path)));
        let lower =
            if origin.is_absolute() { Some(origin) } else { self.lower.as_ref().map(|it| it.join(origin)) };
        let lower = lower.filter(|path| !opaque && path.symlink_metadata().is_ok_and(|found| found.is_dir()));
        (Self { name: self.name.join(entry), upper, lower, whole: self.whole || replaces }, replaces)
    }
}

struct Layer<'a> {
    tar: Builder<&'a mut dyn Write>,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl Layer<'_> {
    /// Returns a directory whose contents are still to be added.
    fn add(
        &mut self,
        parent: &Directory,
        entry: &OsStr,
        path: PathBuf,
        in_upper: bool,
    ) -> io::Result<Option<Directory>> {
        if entry.as_bytes().starts_with(WHITEOUT) {
            return Err(io::Error::other("a layer cannot hold a name that starts with .wh.; rename it"));
        }
        let metadata = path.symlink_metadata()?;
        let kind = metadata.file_type();
        if kind.is_socket() || kind.is_char_device() || kind.is_block_device() {
            // The overlay's whiteouts are devices, and an image holds none of these.
            return self.hide(&parent.name, entry).map(|()| None);
        }
        let entered = kind.is_dir().then(|| parent.enter(entry, in_upper.then(|| path.clone())));
        if let Some((_, true)) = entered {
            self.hide(&parent.name, entry)?;
        }
        self.append(&path, &parent.name.join(entry), &metadata)?;
        Ok(entered.map(|(directory, _)| directory))
    }

    fn hide(&mut self, directory: &Path, entry: &OsStr) -> io::Result<()> {
        let name = OsString::from_vec([WHITEOUT, entry.as_bytes()].concat());
        self.tar.append_data(&mut empty(EntryType::Regular), directory.join(name), io::empty())
    }

    fn append(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        if !metadata.is_dir() && metadata.nlink() > 1 {
            match self.linked.entry((metadata.dev(), metadata.ino())) {
                Entry::Occupied(first) => {
                    return self.tar.append_link(&mut empty(EntryType::Link), name, first.get());
                }
                Entry::Vacant(first) => drop(first.insert(name.to_owned())),
            }
        }
        let attributes = attributes(path)?;
        self.tar
            .append_pax_extensions(attributes.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        if metadata.file_type().is_fifo() {
            let mut header = Header::new_gnu();
            header.set_metadata(metadata);
            return self.tar.append_data(&mut header, name, io::empty());
        }
        self.tar.append_path_with_name(path, name)
    }
}

fn empty(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header
}

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = Vec::with_capacity(ATTRIBUTE_BYTES);
    rustix::fs::lgetxattr(path, name, rustix::buffer::spare_capacity(&mut value)).ok().map(|_| value)
}

/// As the records of a tar, without the overlay's own.
fn attributes(path: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut names = Vec::with_capacity(ATTRIBUTE_BYTES);
    rustix::fs::llistxattr(path, rustix::buffer::spare_capacity(&mut names))?;
    let names = names.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok());
    let wanted = names.filter(|name| !name.is_empty() && !name.starts_with("trusted."));
    Ok(wanted.filter_map(|name| Some((format!("SCHILY.xattr.{name}"), attribute(path, name)?))).collect())
}
