//! Snapshots: one directory each, which appears and disappears by a rename.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stint_wire::storage::{Item, Kind};

use super::drafts::{Drafts, sync};
use super::extents::Extents;
use super::ledger::Ledger;
use super::{check_id, missing, names_in};
use crate::error::{Context, HostError, Result};

const SNAPSHOTS: &str = "snapshots-v1";
pub const DISK: &str = "disk";
/// A line with the SHA-256 of the rest, which is JSON.
const MANIFEST: &str = "manifest";
/// An empty file, there until the snapshot's pages have been shared.
pub const SHARING_PENDING: &str = "sharing-pending";
const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    group: String,
    taken_at_us: u64,
}

pub struct Snapshots {
    root: PathBuf,
    templates: PathBuf,
    drafts: Drafts,
    /// By group. Snapshots come and go only under their ledger's lock.
    ledgers: Mutex<HashMap<String, Arc<Mutex<Ledger>>>>,
    groups: Mutex<HashMap<String, String>>,
}

impl Snapshots {
    pub fn open(pool: &Path, templates: PathBuf, drafts: Drafts) -> Result<Self> {
        let root = pool.join(SNAPSHOTS);
        fs::create_dir_all(&root).to("lay out the disk pool")?;
        let snapshots = Self { root, templates, drafts, ledgers: Mutex::default(), groups: Mutex::default() };
        for id in names_in(&snapshots.root)? {
            // A damaged one is still listed, so that it can be removed.
            let manifest = read_manifest(&snapshots.root.join(&id)).unwrap_or_default();
            snapshots.ledger(&manifest.group).lock().insert(manifest.taken_at_us, &id);
            snapshots.groups.lock().insert(id, manifest.group);
        }
        Ok(snapshots)
    }

    pub fn contains(&self, id: &str) -> bool {
        self.groups.lock().contains_key(id)
    }

    /// The directory of a snapshot that this version can use.
    pub fn directory(&self, id: &str) -> Result<PathBuf> {
        let directory = self.root.join(id);
        self.group_of(id).and_then(|_| read_manifest(&directory)).map(|_| directory)
    }

    pub fn open_disk(&self, id: &str) -> Result<File> {
        match File::open(self.directory(id)?.join(DISK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.group_of(id).and(Err(damaged("its disk is missing")))
            }
            other => other.to("open the snapshot's disk"),
        }
    }

    /// Makes a draft directory, which has a [`DISK`], a durable snapshot. If there is one already, that stays.
    pub fn publish(&self, draft: &Path, id: &str, group: &str) -> Result<()> {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let taken_at_us = since_epoch.as_micros().try_into().unwrap_or(u64::MAX);
        let manifest = Manifest { version: VERSION, group: group.to_owned(), taken_at_us };
        let json = serde_json::to_string(&manifest).to("encode a manifest")?;
        let written = fs::write(draft.join(MANIFEST), format!("{}\n{json}", digest(&json)));
        written.and_then(|()| sync_tree(draft)).to("write the snapshot")?;

        let ledger = self.ledger(group);
        let mut ledger = ledger.lock();
        match fs::rename(draft, self.root.join(check_id(id)?)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            other => other.to("write the snapshot")?,
        }
        let durable = sync(&self.root).to("write the snapshot");
        ledger.insert(taken_at_us, id);
        self.groups.lock().insert(id.to_owned(), manifest.group);
        durable
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        let Ok(group) = self.group_of(id) else { return Ok(()) };
        let (bin, ledger) = (self.drafts.directory()?, self.ledger(&group));
        let mut ledger = ledger.lock();
        let moved = fs::rename(self.root.join(id), bin.path().join(id));
        crate::error::unless_absent(moved).to("remove the snapshot")?;
        ledger.remove(id);
        self.groups.lock().remove(id);
        drop(ledger);
        bin.close().and_then(|()| sync(&self.root)).to("remove the snapshot")
    }

    pub fn item(&self, id: &str) -> Result<Item> {
        let items = self.items_where(Some(&self.group_of(id)?), |member| member == id)?;
        items.into_iter().next().ok_or_else(|| missing("snapshot", id))
    }

    pub fn items(&self, group: Option<&str>) -> Result<Vec<Item>> {
        self.items_where(group, |_| true)
    }

    pub fn total_bytes(&self) -> Result<u64> {
        Ok(self.items(None)?.iter().map(|item| item.metered_bytes).sum())
    }

    fn items_where(&self, group: Option<&str>, wanted: impl Fn(&str) -> bool) -> Result<Vec<Item>> {
        let ledgers: Vec<_> = match group {
            Some(group) => self.ledgers.lock().get(group).cloned().into_iter().collect(),
            None => self.ledgers.lock().values().cloned().collect(),
        };
        let mut items = Vec::new();
        for ledger in ledgers {
            let mut ledger = ledger.lock();
            let shares = ledger
                .shares(|| Extents::beneath(&self.templates), |id| Extents::beneath(&self.root.join(id)));
            for (id, share) in shares.to("measure the snapshots")?.filter(|(id, _)| wanted(id)) {
                items.push(Item {
                    kind: Kind::Snapshot,
                    id: id.to_owned(),
                    stored_bytes: share.stored_bytes,
                    metered_bytes: share.metered_bytes,
                    sharing_pending: self.root.join(id).join(SHARING_PENDING).exists(),
                });
            }
        }
        Ok(items)
    }

    fn group_of(&self, id: &str) -> Result<String> {
        self.groups.lock().get(id).cloned().ok_or_else(|| missing("snapshot", id))
    }

    fn ledger(&self, group: &str) -> Arc<Mutex<Ledger>> {
        self.ledgers.lock().entry(group.to_owned()).or_default().clone()
    }
}

impl Snapshots {
    pub fn path(&self, id: &str) -> PathBuf {
        self.root.join(id)
    }

    /// The ids of each group, oldest first.
    pub fn by_group(&self) -> Vec<Vec<String>> {
        let ledgers: Vec<_> = self.ledgers.lock().values().cloned().collect();
        ledgers.iter().map(|ledger| ledger.lock().ids().map(str::to_owned).collect()).collect()
    }

    /// To be called when a snapshot's files have moved to other blocks, as by sharing pages.
    pub fn remeasure(&self, id: &str) {
        if let Ok(group) = self.group_of(id) {
            self.ledger(&group).lock().forget_share(id);
        }
    }
}

/// Memory is many files, and flushing the whole pool is quicker than flushing each.
fn sync_tree(directory: &Path) -> io::Result<()> {
    if directory.join(SHARING_PENDING).exists() {
        return Ok(rustix::fs::syncfs(File::open(directory)?)?);
    }
    [&directory.join(MANIFEST), &directory.join(DISK), directory].into_iter().try_for_each(sync)
}

fn read_manifest(directory: &Path) -> Result<Manifest> {
    match fs::read(directory.join(MANIFEST)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged("its manifest is missing")),
        other => decode(&other.to("read the snapshot")?),
    }
}

fn decode(bytes: &[u8]) -> Result<Manifest> {
    let parts = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n'));
    let (_, json) = parts
        .filter(|(sum, json)| *sum == digest(json))
        .ok_or_else(|| damaged("its manifest does not match its checksum"))?;
    let manifest = serde_json::from_str(json).ok().filter(|it: &Manifest| it.version == VERSION);
    manifest
        .ok_or_else(|| HostError::Failed("the snapshot is from a newer Stint; run that version".to_owned()))
}

fn digest(json: &str) -> String {
    hex::encode(Sha256::digest(json))
}

fn damaged(problem: &str) -> HostError {
    HostError::Corrupt(format!("the snapshot is damaged: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"group":"g","taken_at_us":7}"#;

    fn stored(json: &str) -> Vec<u8> {
        format!("{}\n{json}", digest(json)).into_bytes()
    }

    #[test]
    fn version_1_is_read_and_damage_is_told_from_a_later_version() {
        assert_eq!(decode(&stored(VERSION_1)).unwrap().taken_at_us, 7);
        assert!(matches!(decode(&stored(&VERSION_1.replace('1', "2"))), Err(HostError::Failed(_))));
        let mut changed = stored(VERSION_1);
        changed.pop();
        assert!(matches!(decode(&changed), Err(HostError::Corrupt(_))));
    }
}
