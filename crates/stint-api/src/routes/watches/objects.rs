//! Watches and their changes as callers see them.

use serde::{Deserialize, Serialize};
use stint_core::Refusal;
use stint_core::settings::within;
use stint_wire::watch::{Change, Ending, Kind, Line, Watch};
use utoipa::ToSchema;

use crate::guest::{Reading, Record, Running};
use crate::http::error::{ErrorObject, Result};
use crate::routes::command::MAX_TIMEOUT_MS;
use crate::routes::file_fields::{MAX_GLOB_BYTES, absolute};
use crate::routes::is_false;
use crate::routes::process_object::ProcessState;
use crate::routes::unoffered::not_offered;

const DEFAULT_KINDS: [Kind; 5] = [Kind::Create, Kind::Write, Kind::Remove, Kind::Rename, Kind::Chmod];
const DEFAULT_BATCH_MS: u64 = 100;
const MAX_BATCH_MS: u64 = 10_000;
const DEFAULT_TIMEOUT_MS: u64 = 3_600_000;
const DEFAULT_DIRECTORIES: u32 = 8_192;
const MAX_DIRECTORIES: u32 = 100_000;
const MAX_GLOBS: usize = 64;
const MAX_ID_BYTES: usize = 40;

macro_rules! same_kinds {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        enum FileEventType { $($name,)* }

        impl From<Kind> for FileEventType {
            fn from(kind: Kind) -> Self {
                match kind { $(Kind::$name => Self::$name,)* }
            }
        }

        impl From<FileEventType> for Kind {
            fn from(kind: FileEventType) -> Self {
                match kind { $(FileEventType::$name => Self::$name,)* }
            }
        }
    };
}

same_kinds! { Create Write Remove Rename Chmod Access }

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewWatch {
    /// A directory or a file, which must exist.
    path: String,
    recursive: Option<bool>,
    /// Default: all but `access`.
    events: Option<Vec<FileEventType>>,
    /// Globs of paths relative to `path`. One that matches a directory matches all that is in it.
    include: Option<Vec<String>>,
    /// The same. An excluded directory is not watched at all.
    exclude: Option<Vec<String>>,
    /// How long changes are gathered, up to 10000. Default 100.
    batch_ms: Option<u64>,
    /// Ends the watch after this long, up to 86400000; 0 is never. Default an hour.
    timeout_ms: Option<u64>,
    /// The most directories to watch, up to 100000. Default 8192.
    max_watches: Option<u32>,
    /// 1 to 40 of `a-z0-9-`. A running watch with this id and the same settings is returned as it is.
    id: Option<String>,
    /// Not offered.
    webhook: Option<bool>,
}

impl NewWatch {
    /// With the id, if the caller chose one.
    pub fn checked(self) -> Result<(Option<String>, Watch)> {
        if self.webhook == Some(true) {
            let refusal = not_offered("webhooks for file watches");
            return Err(refusal.hint("Leave out `webhook`, and read the watch's events."));
        }
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let is_id = |id: &str| (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_plain);
        if !self.id.as_deref().is_none_or(is_id) {
            return Err(Refusal::invalid("id", format!("must be 1 to {MAX_ID_BYTES} of `a-z0-9-`")));
        }
        let kinds = match self.events {
            None => DEFAULT_KINDS.to_vec(),
            Some(events) => {
                within("the number of events", events.len(), 1..=MAX_GLOBS)?;
                events.into_iter().map(Kind::from).collect()
            }
        };
        let timeout_ms =
            within("timeoutMs", self.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS), 0..=MAX_TIMEOUT_MS)?;
        let directories = self.max_watches.unwrap_or(DEFAULT_DIRECTORIES);
        let watch = Watch {
            path: absolute("path", self.path)?,
            recursive: self.recursive == Some(true),
            kinds,
            include: globs("include", self.include)?,
            exclude: globs("exclude", self.exclude)?,
            batch_ms: within("batchMs", self.batch_ms.unwrap_or(DEFAULT_BATCH_MS), 0..=MAX_BATCH_MS)?,
            timeout_ms: Some(timeout_ms).filter(|ms| *ms > 0),
            max_directories: within("maxWatches", directories, 1..=MAX_DIRECTORIES)?,
        };
        Ok((self.id, watch))
    }
}

fn globs(field: &str, globs: Option<Vec<String>>) -> Result<Vec<String>> {
    let globs = globs.unwrap_or_default();
    let is_fit = |glob: &String| (1..=MAX_GLOB_BYTES).contains(&glob.len()) && !glob.starts_with('/');
    if globs.len() <= MAX_GLOBS && globs.iter().all(is_fit) {
        return Ok(globs);
    }
    let rule = format!("may hold {MAX_GLOBS} globs of 1 to {MAX_GLOB_BYTES} bytes, each relative to path");
    Err(Refusal::invalid(field, rule))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Watch)]
pub struct WatchObject {
    id: String,
    path: String,
    /// Where its events begin.
    cursor: u64,
    process_id: String,
    state: ProcessState,
    /// Unix milliseconds.
    started_at: i64,
}

impl From<Running> for WatchObject {
    fn from(Running { id, path, process }: Running) -> Self {
        let (state, started_at) = (process.state.into(), process.started_at);
        Self { id, path, cursor: 0, process_id: process.id, state, started_at }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileEvent {
    #[serde(rename = "type")]
    kind: FileEventType,
    /// Absolute.
    path: String,
    is_dir: bool,
    /// Of a rename.
    #[serde(skip_serializing_if = "Option::is_none")]
    old_path: Option<String>,
    /// How many writes or reads it stands for, if several.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u32>,
}

impl From<Change> for FileEvent {
    fn from(Change { kind, path, is_dir, old_path, count }: Change) -> Self {
        Self { kind: kind.into(), path, is_dir, old_path, count }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WatchOverflow {
    Kernel,
    Rate,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WatchEnding {
    Stopped,
    Timeout,
    RootRemoved,
}

/// One line of a follow, or a notice of a poll. `cursor` is where to read on from.
#[derive(Serialize, ToSchema)]
#[serde(tag = "k", rename_all = "snake_case")]
pub enum WatchLine {
    Events {
        cursor: u64,
        events: Vec<FileEvent>,
    },
    /// Changes were missed.
    Overflow {
        cursor: u64,
        reason: WatchOverflow,
        #[serde(skip_serializing_if = "Option::is_none")]
        dropped: Option<u64>,
    },
    /// Only this many directories are watched, and changes in the others are missed.
    Limit {
        cursor: u64,
        watches: u32,
    },
    /// Changes from the reader's cursor on are no longer retained.
    Lost {
        cursor: u64,
        bytes: u64,
    },
    End {
        cursor: u64,
        reason: WatchEnding,
    },
    /// This response ends. The watch goes on when the sandbox wakes.
    Paused {
        cursor: u64,
    },
    /// This response ends. Follow again for the rest.
    Continue {
        cursor: u64,
    },
    Failure {
        cursor: u64,
        #[serde(flatten)]
        error: ErrorObject,
    },
}

impl WatchLine {
    pub fn of((record, cursor): (Record, u64)) -> Self {
        match record {
            Record::Line(Line::Changes(changes)) => {
                Self::Events { cursor, events: changes.into_iter().map(FileEvent::from).collect() }
            }
            Record::Line(Line::KernelOverflow) => {
                Self::Overflow { cursor, reason: WatchOverflow::Kernel, dropped: None }
            }
            Record::Line(Line::RateOverflow(dropped)) => {
                Self::Overflow { cursor, reason: WatchOverflow::Rate, dropped: Some(dropped) }
            }
            Record::Line(Line::Limit(watches)) => Self::Limit { cursor, watches },
            Record::Lost(bytes) => Self::Lost { cursor, bytes },
        }
    }

    pub fn end(ending: Ending, cursor: u64) -> Self {
        let reason = match ending {
            Ending::Stopped => WatchEnding::Stopped,
            Ending::Timeout => WatchEnding::Timeout,
            Ending::RootRemoved => WatchEnding::RootRemoved,
        };
        Self::End { cursor, reason }
    }
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WatchPage {
    events: Vec<FileEvent>,
    /// Of the kinds `overflow`, `limit` and `end`.
    notices: Vec<WatchLine>,
    next_cursor: u64,
    /// How much from the cursor on is no longer retained.
    lost_bytes: u64,
    /// Nothing more will come. Without an `end` notice, the watch's process was killed.
    ended: bool,
    /// The sandbox is paused, so nothing could be read.
    #[serde(skip_serializing_if = "is_false")]
    paused: bool,
}

impl WatchPage {
    pub fn paused_at(cursor: u64) -> Self {
        Self { next_cursor: cursor, paused: true, ..Self::default() }
    }
}

impl From<Reading> for WatchPage {
    fn from(Reading { records, cursor, end }: Reading) -> Self {
        let mut page = Self { next_cursor: cursor, ended: end.is_some(), ..Self::default() };
        for line in records.into_iter().map(WatchLine::of) {
            match line {
                WatchLine::Events { events, .. } => page.events.extend(events),
                WatchLine::Lost { bytes, .. } => page.lost_bytes += bytes,
                notice => page.notices.push(notice),
            }
        }
        page.notices.extend(end.flatten().map(|ending| WatchLine::end(ending, cursor)));
        page
    }
}
