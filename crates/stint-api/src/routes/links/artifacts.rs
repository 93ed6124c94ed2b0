//! A command's artifacts as callers see them, each with a link.

use serde::Serialize;
use stint_control::links::{Grant, Link, Terms};
use stint_core::time::HOUR;
use stint_wire::guest::{self as wire, MAX_ARTIFACTS, Process};
use utoipa::ToSchema;

use super::Linker;
use crate::guest::Guest;
use crate::routes::is_false;
use crate::routes::sandbox_object::Time;

/// A file under `/workspace/output` that was made or changed while a command ran.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    path: String,
    size: u64,
    /// Guessed from its name.
    content_type: &'static str,
    /// Downloads the file as it is by then, with no key.
    url: String,
    expires_at: Time,
    /// Rises with each artifact of a process. An event that is repeated after a resume keeps its number.
    sequence: u64,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Artifacts {
    /// One for each path, once the process has ended. Absent if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    artifacts: Vec<Artifact>,
    /// Whether some may be missing.
    #[serde(default, skip_serializing_if = "is_false")]
    artifacts_truncated: bool,
}

impl Linker {
    /// `None` for a path that no honest guest names.
    pub fn artifact(&self, guest: &Guest, artifact: &wire::Artifact) -> Option<Artifact> {
        let wire::Artifact { path, size, sequence } = Some(artifact).filter(|it| it.is_in_place())?.clone();
        let expires_at = self.control.now() + HOUR;
        let terms = Terms { path: path.clone(), grant: Grant::Read, filename: None, wakes: true, expires_at };
        Some(Artifact {
            url: self.url(&Link::new(&guest.sandbox(), terms)),
            content_type: super::download::content_type(&path),
            path,
            size,
            expires_at: Time(expires_at),
            sequence,
        })
    }

    pub fn artifacts(&self, guest: &Guest, process: &Process) -> Artifacts {
        let wire::Artifacts { files, truncated } = &process.artifacts;
        let artifacts: Vec<_> =
            files.iter().take(MAX_ARTIFACTS).filter_map(|file| self.artifact(guest, file)).collect();
        Artifacts { artifacts_truncated: *truncated || artifacts.len() < files.len(), artifacts }
    }
}
