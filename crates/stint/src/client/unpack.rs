//! Unpacking an archive that a sandbox made, and may have made to do harm.
//!
//! Nothing is written through a symbolic link or outside the target. Owners, special files, and the
//! setuid, setgid and sticky bits are not restored.

use std::cell::Cell;
use std::fs::{self, DirBuilder};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tar::{Archive, Entry, EntryType};

use crate::output;

const BLOCK_BYTES: u64 = 512;
/// The tar reader holds an entry's long names and attributes in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub fn unpack(source: impl Read, target: &Path) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot make the directory {}", target.display()))?;
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(Rationed { source: BufReader::new(source), allowance: &allowance });
    archive.set_mask(0o022);
    for entry in archive.entries()? {
        let mut entry = entry?;
        allowance.set(u64::MAX);
        let name = entry.path()?.into_owned();
        place(&mut entry, &name, target).with_context(|| format!("cannot unpack {name:?}"))?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // The reader stops at the first of the two closing blocks, but also at a bare end of input.
    let closing = io::copy(&mut archive.into_inner(), &mut io::sink())?;
    ensure!(closing >= BLOCK_BYTES, "the archive is cut short, so the copy is incomplete");
    Ok(())
}

fn place(entry: &mut Entry<impl Read>, name: &Path, target: &Path) -> Result<()> {
    let path = beneath(target, name)?;
    match entry.header().entry_type() {
        EntryType::Directory if path == target => {}
        EntryType::Directory => make_directory(&path, entry.header().mode()?)?,
        EntryType::Link => {
            let original = beneath(target, &entry.link_name()?.context("it links to nothing")?)?;
            let _ = fs::remove_file(&path);
            fs::hard_link(original, path)?;
        }
        EntryType::Regular | EntryType::Symlink => {
            // The tar reader takes such a file for a directory.
            ensure!(!entry.path_bytes().ends_with(b"/") && path != target, "it is not the name of a file");
            entry.unpack(path)?;
        }
        _ => output::note(&format!("skipped {name:?}, which is not a file, a directory or a link")),
    }
    Ok(())
}

/// Where `name` goes. Every directory on the way is a real one, made if need be.
fn beneath(target: &Path, name: &Path) -> Result<PathBuf> {
    let mut path = target.to_owned();
    for component in name.components().filter(|component| *component != Component::CurDir) {
        let Component::Normal(part) = component else { bail!("{name:?} leads out of the target") };
        if path != target {
            make_directory(&path, 0o755)?;
        }
        path.push(part);
    }
    Ok(path)
}

fn make_directory(path: &Path, mode: u32) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(existing) => ensure!(existing.is_dir(), "{path:?} is in the way, and is not a real directory"),
        // The owner must be able to fill it.
        Err(_) => DirBuilder::new().mode(mode & 0o755 | 0o700).create(path)?,
    }
    Ok(())
}

struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("the archive has a header above 1 MiB"))?);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use EntryType::{Char, Directory, Link, Regular, Symlink};

    use super::*;

    /// Each entry is a type, a name, and the content or link target. Names are stored unchecked.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            let is_link = matches!(kind, Link | Symlink);
            if is_link {
                header.set_link_name_literal(text).unwrap();
            }
            let content = if is_link { "" } else { text };
            header.set_entry_type(*kind);
            header.set_mode(0o6777);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn files_and_links_arrive_without_special_rights() {
        let target = tempfile::tempdir().unwrap();
        let entries = [
            (Directory, "./", ""),
            (Regular, "./a/b", "text"),
            (Link, "hard", "./a/b"),
            (Symlink, "soft", "a/b"),
            (Char, "device", ""),
        ];
        for _ in 0..2 {
            unpack(&archive(&entries)[..], target.path()).unwrap();
        }
        for name in ["a/b", "hard", "soft"] {
            assert_eq!(fs::read_to_string(target.path().join(name)).unwrap(), "text");
        }
        assert_eq!(fs::metadata(target.path().join("a/b")).unwrap().permissions().mode() & 0o7777, 0o755);
        assert!(!target.path().join("device").exists());
    }

    #[test]
    fn nothing_outside_the_target_is_touched() {
        let root = tempfile::tempdir().unwrap();
        let canary = root.path().join("canary");
        fs::write(&canary, "safe").unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode();
        let modes = (mode(root.path()), mode(&canary));
        let cases: [(bool, &[_]); 8] = [
            (false, &[(Regular, "../canary", "changed")]),
            (false, &[(Regular, canary.to_str().unwrap(), "changed")]),
            (false, &[(Symlink, "up", ".."), (Regular, "up/canary", "changed")]),
            (false, &[(Symlink, "up", ".."), (Directory, "up", "")]),
            (false, &[(Symlink, "up", ".."), (Regular, "up/", "")]),
            (false, &[(Link, "same", "../canary")]),
            (false, &[(Symlink, "up", ".."), (Link, "same", "up/canary")]),
            (true, &[(Symlink, "link", "../canary"), (Regular, "link", "changed")]),
        ];
        for (accepted, entries) in cases {
            let target = tempfile::tempdir_in(root.path()).unwrap();
            assert_eq!(unpack(&archive(entries)[..], target.path()).is_ok(), accepted, "{entries:?}");
            assert_eq!(fs::read_to_string(&canary).unwrap(), "safe");
            assert_eq!((mode(root.path()), mode(&canary)), modes);
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
        }
    }

    #[test]
    fn a_cut_or_bloated_archive_is_an_error() {
        let target = tempfile::tempdir().unwrap();
        let failure = |bytes: &[u8]| format!("{:#}", unpack(bytes, target.path()).unwrap_err());
        assert!(failure(&archive(&[(Regular, "a", "text")])[..1024]).contains("cut short"));
        let name = "n".repeat(2 << 20);
        let bloated = archive(&[(EntryType::GNULongName, "././@LongLink", &name), (Regular, "a", "")]);
        assert!(failure(&bloated).contains("above 1 MiB"));
    }
}
