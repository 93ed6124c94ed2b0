//! What a guest does for a build, and what an image tells its guest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Holds an image's [`Defaults`], so that they reach every snapshot and fork of its sandboxes.
pub const DEFAULTS_FILE: &str = "/etc/stint-image.json";
/// While this file exists the guest adds no accounts, so that a build step may add uid 1000 itself.
pub const BUILD_MARK: &str = "/.stint-build";

/// In a tar of [`Placement::Copy`], the directory of what goes beneath the destination.
pub const TREE: &str = "tree";
/// The directory of a file that was the only source, and so may take the destination's name.
pub const LONE: &str = "lone";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Defaults {
    pub version: u32,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub start: Option<Start>,
}

/// What runs whenever a sandbox of the image boots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Start {
    pub command: Option<String>,
    pub argv: Option<Vec<String>>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub ready_port: Option<u16>,
    pub ready_command: Option<String>,
    pub ready_argv: Option<Vec<String>>,
    pub ready_timeout_seconds: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// A body follows: a tar, perhaps under gzip or zstd. Unlike other bodies, one that is cut short
    /// leaves what it had written. `owner` is `user[:group]`; without it the tar's owners are kept.
    Place { how: Placement, to: String, owner: Option<String>, mode: Option<u32> },
    /// Answered by `Content` and a body for [`Placement::Copy`]. Each name of a source may be a pattern.
    Export { sources: Vec<String> },
    /// Answered by `Content` and a body for [`Placement::Layer`]: what the upper directory of another
    /// overlay on this sandbox's image changes.
    ExportLayer { upper: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// An OCI layer, with whiteouts.
    Layer,
    Archive,
    Copy,
}
