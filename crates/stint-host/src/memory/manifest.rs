//! A directory of saved memory, and the checksums that vouch for it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stint_wire::host::Spec;
use tempfile::TempDir;

use crate::error::{Context, HostError, Result};

/// A line with the CRC-32 of the rest, which is JSON.
const MANIFEST: &str = "manifest";
const VERSION: u32 = 1;
/// Files that hold nothing but whole pages.
pub const PAGES_PREFIX: &str = "pages-";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// Without its network, whose secrets stay off the disk.
    spec: Spec,
    #[serde(default)]
    saver: String,
    files: BTreeMap<String, Checksum>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Checksum {
    bytes: u64,
    crc32: u32,
}

/// What was saved, and by which program.
pub struct Label {
    pub spec: Spec,
    pub saver: String,
}

/// Lists and checksums what a boundary has saved in `directory`. The caller makes it durable.
pub fn seal(directory: &Path, Label { spec, saver }: Label) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            files.insert(entry.file_name().to_string_lossy().into_owned(), checksum(&entry.path())?);
            // A sandbox's processes read their own images while they are being restored.
            fs::set_permissions(entry.path(), Permissions::from_mode(0o644))?;
        }
        let json = serde_json::to_string(&Manifest { version: VERSION, spec, saver, files })?;
        fs::write(directory.join(MANIFEST), format!("{:08x}\n{json}", crc32fast::hash(json.as_bytes())))
    };
    write().to("finish saving the memory")
}

/// The id of the sandbox that was saved.
pub fn source(directory: &Path) -> Option<String> {
    Some(decode(&fs::read(directory.join(MANIFEST)).ok()?).ok()?.spec.id)
}

/// Links to saved memory, for one restore: it may change them, and outlasts the original's removal.
pub struct Memory {
    manifest: Manifest,
    links: TempDir,
}

impl Memory {
    /// Verifies all but the pages, which nothing parses.
    pub fn open(directory: &Path, links: TempDir) -> Result<Self> {
        let manifest = decode(&found(MANIFEST, fs::read(directory.join(MANIFEST)))?)?;
        for name in manifest.files.keys() {
            found(name, fs::hard_link(directory.join(name), links.path().join(name)))?;
        }
        fs::set_permissions(links.path(), Permissions::from_mode(0o755)).to("open the saved memory")?;
        let memory = Self { manifest, links };
        memory.verify(false).map(|()| memory)
    }

    pub fn verify_pages(&self) -> Result<()> {
        self.verify(true)
    }

    pub fn path(&self) -> &Path {
        self.links.path()
    }

    /// Of the sandbox that was saved.
    pub fn spec(&self) -> &Spec {
        &self.manifest.spec
    }

    /// The memory is kept, since installing the right program makes it usable again.
    pub fn require_saver(&self, installed: &str) -> Result<()> {
        let saver = &self.manifest.saver;
        if saver == installed {
            return Ok(());
        }
        Err(HostError::Unsupported(format!(
            "the memory was saved by {saver}, and this host has {installed}; install the former, or stop the \
             sandbox and start it from its files"
        )))
    }

    pub fn page_bytes(&self) -> u64 {
        self.files(true).map(|(_, checksum)| checksum.bytes).sum()
    }

    fn files(&self, pages: bool) -> impl Iterator<Item = (&String, &Checksum)> {
        self.manifest.files.iter().filter(move |(name, _)| name.starts_with(PAGES_PREFIX) == pages)
    }

    fn verify(&self, pages: bool) -> Result<()> {
        self.files(pages).try_for_each(|(name, expected)| {
            let actual = found(name, checksum(&self.path().join(name)))?;
            if actual == *expected { Ok(()) } else { Err(damaged(name, "does not match its checksum")) }
        })
    }
}

fn decode(bytes: &[u8]) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let parts = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n'));
    let (_, json) = parts
        .filter(|(sum, json)| *sum == format!("{:08x}", crc32fast::hash(json.as_bytes())))
        .ok_or_else(|| damaged(MANIFEST, "does not match its checksum"))?;
    match serde_json::from_str(json) {
        Ok(Versioned { version: VERSION }) => serde_json::from_str(json).to("read the saved memory"),
        _ => Err(HostError::Failed("the memory was saved by a newer Stint; run that version".to_owned())),
    }
}

fn found<T>(name: &str, outcome: io::Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged(name, "is missing")),
        other => other.to("read the saved memory"),
    }
}

fn damaged(name: &str, problem: &str) -> HostError {
    HostError::Corrupt(format!("the saved memory is damaged: its file {name} {problem}"))
}

fn checksum(path: &Path) -> io::Result<Checksum> {
    let mut file = File::open(path)?;
    let (mut hasher, mut bytes, mut buffer) = (crc32fast::Hasher::new(), 0, vec![0; 128 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Checksum { bytes, crc32: hasher.finalize() }),
            length => {
                hasher.update(&buffer[..length]);
                bytes += length as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"spec":{"id":"a","boot":1,"boundary":"container","image":"i","vcpu":1,"memory_mib":128,"disk_mib":16},"files":{"dev":{"bytes":2,"crc32":7}}}"#;

    fn stored(json: &str) -> Vec<u8> {
        format!("{:08x}\n{json}", crc32fast::hash(json.as_bytes())).into_bytes()
    }

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_not_taken_for_damage() {
        assert_eq!(decode(&stored(VERSION_1)).unwrap().files["dev"].crc32, 7);
        assert!(matches!(decode(&stored(r#"{"version":2}"#)), Err(HostError::Failed(_))));
    }

    #[test]
    fn a_change_to_any_byte_is_damage() {
        for index in 0..stored(VERSION_1).len() {
            let mut bytes = stored(VERSION_1);
            bytes[index] ^= 1;
            assert!(matches!(decode(&bytes), Err(HostError::Corrupt(_))), "byte {index}");
        }
    }
}
