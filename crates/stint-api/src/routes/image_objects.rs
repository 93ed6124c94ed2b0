//! An image, its log and a start command's outcome, as callers see them.

use std::collections::BTreeMap;

use serde::Serialize;
use stint_build::Started;
use stint_core::image::{Image, Limits, LogLine, LogSize, Source, State};
use stint_core::sandbox::REGION;
use utoipa::ToSchema;

use super::image_fields::StartCommand;
use super::sandbox_object::Time;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Image)]
pub struct ImageObject {
    id: String,
    /// Always `image`.
    kind: &'static str,
    state: State,
    /// Coarser than `state`: `pending`, `active`, `failed` or `deleted`.
    status: &'static str,
    name: Option<String>,
    version: Option<u32>,
    tags: Vec<String>,
    labels: BTreeMap<String, String>,
    region: &'static str,
    source: Source,
    build: ImageBuild,
    start: Option<StartCommand>,
    /// What it is billed for.
    size_bytes: Option<u64>,
    #[serde(rename = "sizeMiB")]
    size_mib: Option<u64>,
    /// The same as `sizeBytes`.
    stored_bytes: Option<u64>,
    rootfs_sha256: Option<String>,
    env: BTreeMap<String, String>,
    workdir: String,
    /// Why the build failed.
    error: Option<String>,
    logs: LogSize,
    notes: Vec<String>,
    created_at: Time,
    ready_at: Option<Time>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ImageBuild {
    #[serde(flatten)]
    limits: Limits,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    cached_steps: u32,
}

impl From<Image> for ImageObject {
    fn from(image: Image) -> Self {
        Self {
            id: image.id.to_string(),
            kind: "image",
            state: image.state,
            status: match image.state {
                State::Queued | State::Building => "pending",
                State::Ready => "active",
                state => state.name(),
            },
            name: image.name,
            version: image.version,
            tags: image.tags,
            labels: image.labels,
            region: REGION,
            source: image.source,
            build: ImageBuild {
                limits: image.limits,
                started_at: image.started_at.map(Time),
                ended_at: image.ended_at.map(Time),
                cached_steps: image.cached_steps,
            },
            start: image.defaults.start.map(Into::into),
            size_bytes: image.size_bytes,
            size_mib: image.size_bytes.map(|bytes| bytes.div_ceil(1 << 20)),
            stored_bytes: image.size_bytes,
            rootfs_sha256: image.file.and_then(|file| Some(file.split_once('-')?.1.to_owned())),
            env: image.defaults.env,
            workdir: image.defaults.workdir.unwrap_or_else(|| "/workspace".to_owned()),
            ready_at: image.ended_at.filter(|_| image.error.is_none()).map(Time),
            error: image.error,
            logs: image.log,
            notes: image.notes,
            created_at: Time(image.created_at),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct BuildLine {
    seq: u32,
    at: Time,
    /// `build` for a step's output, and `system` for Stint's own lines.
    stream: &'static str,
    text: String,
}

impl From<LogLine> for BuildLine {
    fn from(LogLine { seq, at, system, text }: LogLine) -> Self {
        Self { seq, at: Time(at), stream: if system { "system" } else { "build" }, text }
    }
}

/// What became of the image's start command.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartOutcome {
    /// `started` when there is no ready check, or `ready`, `timeout`, `exited` or `not_running`.
    state: &'static str,
    process_id: Option<&'static str>,
    exit_code: Option<i32>,
    ready_ms: Option<u64>,
    /// Why it is `not_running`.
    stderr: Option<String>,
}

impl From<Started> for StartOutcome {
    fn from(Started { state, process_id, exit_code, ready_ms, error }: Started) -> Self {
        Self { state, process_id, exit_code, ready_ms, stderr: error }
    }
}
