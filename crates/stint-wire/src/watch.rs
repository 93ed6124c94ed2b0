//! File watches. Each is a process of the guest's own program, started with [`Command::Watch`], so it has
//! a process's retained output and cursor. It prints one [`Line`] of JSON per line, and `SIGTERM` stops it.
//!
//! [`Command::Watch`]: crate::guest::Command::Watch

use serde::{Deserialize, Serialize};

/// Running in one sandbox.
pub const MAX_WATCHES: usize = 4;
pub const MAX_CHANGES_PER_SECOND: u32 = 5_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    /// A directory or a file. Changes are named from here, even if it is a symbolic link.
    pub path: String,
    pub recursive: bool,
    pub kinds: Vec<Kind>,
    /// Globs of relative paths. One that matches a directory matches all that is in it.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub batch_ms: u64,
    pub timeout_ms: Option<u64>,
    pub max_directories: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Create,
    Write,
    Remove,
    Rename,
    Chmod,
    Access,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub kind: Kind,
    pub path: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dir: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_path: Option<String>,
    /// How many were merged into this one, if it stands for several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    Changes(Vec<Change>),
    /// The kernel's queue was full, and it does not say how many it dropped.
    KernelOverflow,
    /// This many changes were over [`MAX_CHANGES_PER_SECOND`].
    RateOverflow(u64),
    /// No more directories are watched than this many.
    Limit(u32),
}

/// Why a watch ended in good order, as its exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped = 0,
    Timeout = 10,
    RootRemoved = 11,
}

impl Ending {
    pub fn of(exit_code: i32) -> Option<Self> {
        [Self::Stopped, Self::Timeout, Self::RootRemoved].into_iter().find(|it| *it as i32 == exit_code)
    }
}
