//! What outlives a sandbox: snapshots, volumes and images. `docs/host.md` has the formats.

mod calls;
mod drafts;
mod extents;
mod flatten;
pub mod images;
mod ledger;
mod snapshots;
mod transcribe;
mod volumes;

use std::fs;
use std::path::Path;

pub use drafts::{Drafts, clone_file, sync};
pub use images::{open as open_image, remove_drafts as remove_image_drafts};
pub use snapshots::{DISK, SHARING_PENDING, Snapshots};
use stint_wire::storage::{Item, Kind};
pub use volumes::{Mounted, Volume, Volumes, check_attachments};

use crate::error::{Context, HostError, Result};

const LONGEST_ID: usize = 64;

/// An id becomes the name of a file.
pub fn check_id(id: &str) -> Result<&str> {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (plain && (1..=LONGEST_ID).contains(&id.len()))
        .then_some(id)
        .ok_or_else(|| HostError::Failed(format!("an id is 1 to {LONGEST_ID} letters, digits, - or _")))
}

pub fn names_in(directory: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(directory).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    names.to_path("list", directory)
}

/// An item that is one file, and shares no block. `None` if the file is gone.
fn file_item(kind: Kind, id: &str, path: &Path) -> Option<Item> {
    let bytes = rustix::fs::stat(path).ok()?.st_blocks.unsigned_abs() * 512;
    Some(Item { kind, id: id.to_owned(), stored_bytes: bytes, metered_bytes: bytes, sharing_pending: false })
}

fn missing(what: &str, id: &str) -> HostError {
    HostError::Missing(format!("this host has no {what} {id}"))
}
