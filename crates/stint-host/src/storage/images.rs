//! The images of a data directory.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use stint_wire::storage::{Item, Kind};
use tempfile::NamedTempFile;

use super::drafts::sync;
use super::{file_item, missing, names_in};
use crate::error::{Context, HostError, Result, unless_absent};

const IMAGES: &str = "images";

pub fn path(data_dir: &Path, id: &str) -> Result<PathBuf> {
    stint_image::path(data_dir, id).filter(|path| path.is_file()).ok_or_else(|| missing("image", id))
}

/// Read-only. An image is a raw ext4 filesystem, so it serves as a guest's block device as it is.
pub fn open(data_dir: &Path, id: &str) -> Result<File> {
    File::open(path(data_dir, id)?).to("open the image")
}

pub fn item(data_dir: &Path, id: &str) -> Option<Item> {
    file_item(Kind::Image, id, &stint_image::path(data_dir, id)?)
}

pub fn items(data_dir: &Path) -> Result<Vec<Item>> {
    Ok(names(data_dir)?.iter().filter_map(|name| item(data_dir, name.strip_suffix(".ext4")?)).collect())
}

pub fn remove(data_dir: &Path, id: &str) -> Result<()> {
    if stint_image::find_base(data_dir).is_some_and(|base| base == id) {
        return Err(HostError::Failed("the default image cannot be removed".to_owned()));
    }
    if stint_image::is_built_in(data_dir, id) {
        // The server would not know to build it again.
        return Ok(());
    }
    let Ok(path) = path(data_dir, id) else { return Ok(()) };
    unless_absent(fs::remove_file(path)).and_then(|()| sync(&data_dir.join(IMAGES))).to("remove the image")
}

pub fn draft(data_dir: &Path) -> Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(draft_prefix(), data_dir.join(IMAGES)).to("make an image file")
}

/// Names a finished draft after its contents, and returns the id.
pub fn publish(data_dir: &Path, mut draft: NamedTempFile) -> Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut draft, &mut hasher).and_then(|_| draft.as_file().sync_all()).to("save the image")?;
    let id = format!("v1-{}", hex::encode(hasher.finalize()));
    let path = stint_image::path(data_dir, &id).ok_or(io::ErrorKind::InvalidInput).to("name the image")?;
    draft.persist(path).to("save the image")?;
    sync(&data_dir.join(IMAGES)).to("save the image").map(|()| id)
}

/// Removes what a host process left unfinished. The server's drafts are its own.
pub fn remove_drafts(data_dir: &Path) -> Result<()> {
    names(data_dir)?.iter().filter(|name| name.starts_with(&draft_prefix())).try_for_each(|name| {
        unless_absent(fs::remove_file(data_dir.join(IMAGES).join(name))).to("remove an unfinished image")
    })
}

fn names(data_dir: &Path) -> Result<Vec<String>> {
    let directory = data_dir.join(IMAGES);
    if directory.exists() { names_in(&directory) } else { Ok(Vec::new()) }
}

fn draft_prefix() -> String {
    format!("{}host-", stint_image::DRAFT_PREFIX)
}
