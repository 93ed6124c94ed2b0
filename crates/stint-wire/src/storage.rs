//! Calls about what outlives a sandbox on its host: snapshots, volumes and images.
//!
//! Whatever a call makes is whole and durable when it is answered, and absent if it failed or the host
//! process died first. Repeating a call changes nothing.

use serde::{Deserialize, Serialize};

/// What a host leaves free of a filesystem of this size, for the server's state and for writes between two
/// measurements. Within it, every sandbox that writes is frozen.
pub fn reserve_bytes(filesystem_bytes: u64) -> u64 {
    (filesystem_bytes / 20).clamp(512 << 20, 4 << 30)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Captures a sandbox in any condition, and leaves it in that condition. `memory` needs one that is
    /// running, frozen or saved. Pages are shared, after the answer, with snapshots of the same `group`.
    /// Answered with the one [`Item`], as are the next two.
    Snapshot {
        sandbox: String,
        snapshot: String,
        group: String,
        memory: bool,
    },
    CreateVolume {
        volume: String,
        size_mib: u32,
    },
    /// Makes an image of the files that a disk snapshot shows over `image`. The item has the new image's id.
    Flatten {
        snapshot: String,
        image: String,
        max_mib: u32,
        /// How to run the microVM that reads the disk, if a guest kernel wrote it.
        #[serde(default)]
        emulated: bool,
    },
    /// Sandboxes made from a snapshot, and copies of a volume, are unharmed. Answered with no items.
    Remove {
        kind: Kind,
        id: String,
    },
    /// Answered with every item of this group, or of the host.
    Inventory {
        group: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Snapshot,
    Volume,
    Image,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub kind: Kind,
    pub id: String,
    /// Every block that it refers to.
    pub stored_bytes: u64,
    /// The blocks that no older snapshot of its group also holds, so that the sum counts each block once.
    pub metered_bytes: u64,
    /// Its pages have not been shared yet, so `metered_bytes` will fall.
    pub sharing_pending: bool,
}

/// A volume in a sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// For a `copy`, the host's own boots may also name a snapshot.
    pub volume: String,
    /// Resolved inside the sandbox.
    pub path: String,
    /// A read-only copy of the volume as it is at this boot, rather than the volume itself.
    pub copy: bool,
}
