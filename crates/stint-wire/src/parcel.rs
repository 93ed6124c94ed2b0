//! What leaves a host for the object store, and comes back on any host.
//!
//! To the server a parcel is opaque bytes, sent as [`Frame::Data`](crate::frame::Frame::Data) frames of which
//! an empty one is the last.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// One that has no process: its disk, its counters, its network's files and any saved memory.
    Sandbox(String),
    Snapshot(String),
    Volume(String),
    Image(String),
}

impl Subject {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sandbox(_) => "sandbox",
            Self::Snapshot(_) => "snapshot",
            Self::Volume(_) => "volume",
            Self::Image(_) => "image",
        }
    }

    pub fn id(&self) -> &str {
        let (Self::Sandbox(id) | Self::Snapshot(id) | Self::Volume(id) | Self::Image(id)) = self;
        id
    }
}

/// What a host could take on now.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Room {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// The same on hosts whose processors have the same features, and so can carry on each other's processes.
    pub processor: String,
    /// Some of the images that it holds.
    pub images: Vec<String>,
}
