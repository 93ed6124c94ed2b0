//! The record of one custom image, and the rules of names, versions and tags.

use serde::{Deserialize, Serialize};
use stint_wire::image::Defaults;
use utoipa::ToSchema;

use crate::settings::Labels;
use crate::{AccountId, Code, KeyId, Refusal, Timestamp};

/// An image shares its id with the stored resource that bills it.
pub type ImageId = crate::StoredId;

/// On a build's sandboxes, with the image's id.
pub const BUILD_LABEL: &str = "stint.build";

/// The names of the default image.
pub const BASE: [&str; 2] = ["base", "runtime"];
pub const FULL: &str = "full";
pub const EMPTY: &str = "scratch";
pub const LATEST: &str = "latest";
pub const MAX_TAGS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ImageState)]
pub enum State {
    Queued,
    Building,
    Ready,
    Failed,
    Deleted,
}

impl State {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Queued | Self::Building)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Building => "building",
            Self::Ready => "ready",
            Self::Failed => "failed",
            Self::Deleted => "deleted",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub id: ImageId,
    pub account: AccountId,
    pub key: KeyId,
    pub name: Option<String>,
    /// Counts the key's builds of the name from 1.
    pub version: Option<u32>,
    pub tags: Vec<String>,
    pub labels: Labels,
    pub state: State,
    pub source: Source,
    pub limits: Limits,
    pub cached_steps: u32,
    /// The id of its file on the host, from when it is ready until it is deleted.
    pub file: Option<String>,
    pub size_bytes: Option<u64>,
    pub defaults: Defaults,
    pub error: Option<String>,
    pub notes: Vec<String>,
    pub log: LogSize,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = ImageSource)]
pub struct Source {
    /// `dockerfile`, `oci` or `recipe`.
    pub kind: String,
    /// A digest of the base and of every step, once they are known.
    pub digest: Option<String>,
    pub base: Option<String>,
    pub steps: u32,
}

/// A size that is absent is that of any sandbox of the key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = BuildLimits)]
pub struct Limits {
    pub vcpu: Option<u32>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u32>,
    /// Room for the layers and for all that the steps write.
    #[serde(rename = "diskMiB")]
    pub disk_mib: Option<u32>,
    /// Up to 65536. Default 8192.
    #[serde(rename = "maxImageMiB")]
    pub max_image_mib: Option<u32>,
    /// Up to 86400. Default 1800.
    pub timeout_seconds: Option<u32>,
    /// What the key's step cache may hold after this build. Default 4096.
    #[serde(rename = "cacheMiB")]
    pub cache_mib: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = BuildLogSize)]
pub struct LogSize {
    pub bytes: u64,
    pub lines: u32,
    pub truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// Counts from 1.
    pub seq: u32,
    pub at: Timestamp,
    /// Whether Stint wrote it, rather than a step.
    pub system: bool,
    pub text: String,
}

/// What a key's pulls from one registry sign in with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub id: uuid::Uuid,
    pub registry: String,
    pub username: String,
    pub sealed_password: String,
    pub created_at: Timestamp,
}

pub fn is_tag(text: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= 128 && text.starts_with(word) && text.chars().all(|c| word(c) || ".-".contains(c))
}

pub fn check_tag(tag: &str) -> Result<(), Refusal> {
    if is_tag(tag) { Ok(()) } else { Err(Refusal::invalid("tag", "must be 1 to 128 of `A-Za-z0-9_.-`")) }
}

pub fn check_name(name: &str) -> Result<(), Refusal> {
    if BASE.contains(&name) || [FULL, EMPTY].contains(&name) {
        Err(Refusal::invalid("name", "is that of a built-in image"))
    } else if !is_tag(name) || name.parse::<ImageId>().is_ok() {
        Err(Refusal::invalid("name", "must be 1 to 128 of `A-Za-z0-9_.-`, and not look like an id"))
    } else {
        Ok(())
    }
}

/// The name in `name`, `name:tag` or `name@version`.
pub fn name_in(reference: &str) -> &str {
    reference.split([':', '@']).next().unwrap_or_default()
}

impl Image {
    pub fn answers_to(&self, reference: &str) -> bool {
        match self
            .name
            .as_ref()
            .and_then(|name| reference.strip_prefix(name))
            .map(|rest| rest.split_at_checked(1))
        {
            Some(None) => self.has_tag(LATEST),
            Some(Some((":", tag))) => self.has_tag(tag),
            Some(Some(("@", version))) => version.parse().ok() == self.version,
            _ => false,
        }
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    /// The file to boot from.
    pub fn usable_file(&self) -> Result<&str, Refusal> {
        match (&self.file, self.state) {
            (Some(file), _) => Ok(file),
            (_, State::Failed) => Err(Refusal::new(Code::InvalidState, "That image's build failed.")
                .hint("Its `error` and its log say why.")),
            (_, State::Deleted) => Err(not_found(self.id)),
            _ => Err(Refusal::new(Code::ImageNotReady, "That image is still being built.")),
        }
    }
}

pub fn not_found(reference: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::ImageNotFound, format!("This key has no image {:.200}.", reference.to_string()))
        .hint("Use `base`, `full` or `desktop`, or pull or build it first. List images to see yours.")
}
