//! The OCI image format, which Docker's own also fits.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

use crate::budget::weight;
use crate::{Body, Result, failed};

pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// How many indexes may lie above a manifest.
pub const MAX_INDEX_DEPTH: usize = 4;
const MAX_LAYERS: usize = 256;
const MAX_SETTINGS_BYTES: usize = 256 << 10;

/// A SHA-256, in lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(pub String);

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hex = text.strip_prefix("sha256:").filter(|hex| is_sha256(hex));
        hex.map(|hex| Self(hex.to_owned())).ok_or("A digest must be sha256: and 64 hexadecimal digits")
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "sha256:{}", self.0)
    }
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Digest {
    pub fn check(&self, found: &str) -> Result<()> {
        if self.0 == found {
            return Ok(());
        }
        Err(failed(format!("The content of {self} does not match its digest"))
            .hint("It is damaged, or was altered."))
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
}

impl Descriptor {
    /// Passes a blob on, and fails in place of its end unless it was the one described.
    pub fn verify(self, body: Body) -> Body {
        stream::try_unfold((body, self, Sha256::new(), 0), |(mut body, blob, mut hasher, seen)| async move {
            match body.next().await.transpose()? {
                Some(bytes) if seen + bytes.len() as u64 <= blob.size => {
                    hasher.update(&bytes);
                    let seen = seen + bytes.len() as u64;
                    Ok(Some((bytes, (body, blob, hasher, seen))))
                }
                Some(_) => Err(failed(format!("{} is larger than its manifest says", blob.digest))),
                None => blob.digest.check(&hex::encode(hasher.finalize())).map(|()| None),
            }
        })
        .boxed()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

impl Platform {
    fn runs_here(&self) -> bool {
        self.os == "linux" && self.architecture == architecture()
    }
}

fn wrong_platform<'a>(offered: impl Iterator<Item = &'a Platform>) -> stint_core::Refusal {
    let offered: Vec<_> =
        offered.map(|one| format!("{:.20}/{:.20}", one.os, one.architecture)).take(20).collect();
    failed(format!("The image is not built for linux/{}, only for: {}", architecture(), offered.join(", ")))
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Document {
    Manifest { config: Descriptor, layers: Vec<Descriptor> },
    Index { manifests: Vec<Descriptor> },
}

pub fn for_this_machine(manifests: &[Descriptor]) -> Result<&Descriptor> {
    let fits = |manifest: &&Descriptor| manifest.platform.as_ref().is_none_or(Platform::runs_here);
    manifests.iter().find(fits).ok_or_else(|| wrong_platform(manifests.iter().flat_map(|one| &one.platform)))
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    // The parser's message could quote the reply of a service that is not a registry.
    serde_json::from_slice(bytes).map_err(|_| failed(format!("The image's {what} is not in a known format")))
}

#[derive(Deserialize)]
pub struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    #[serde(default)]
    pub rootfs: RootFs,
}

#[derive(Default, Deserialize)]
pub struct RootFs {
    pub diff_ids: Option<Vec<Digest>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    user: Option<String>,
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
    shell: Option<Vec<String>>,
}

/// What a stage inherits from its base, and its instructions then change.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub user: Option<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub shell: Option<Vec<String>>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub healthcheck: Option<Vec<String>>,
    /// Whether a Dockerfile asked for the command. That of a pulled image is often an idle shell.
    pub starts: bool,
}

impl Settings {
    pub fn weight(&self) -> usize {
        let Self { user, env, workdir, shell, entrypoint, cmd, healthcheck, starts: _ } = self;
        let commands = shell.iter().chain(healthcheck).chain([entrypoint, cmd]).flatten();
        weight(commands.chain(user).chain(workdir).chain(env.keys()).chain(env.values()))
    }
}

impl Configuration {
    pub fn into_settings(self, layers: usize) -> Result<Settings> {
        if !self.platform.runs_here() {
            return Err(wrong_platform([&self.platform].into_iter()));
        }
        if layers > MAX_LAYERS {
            return Err(failed(format!("The image has more than {MAX_LAYERS} layers")));
        }
        let process = self.config.unwrap_or_default();
        let pairs = process.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let settings = Settings {
            env: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            user: process.user.filter(|user| !user.is_empty()),
            workdir: process.working_dir.filter(|path| path.starts_with('/')),
            shell: process.shell.filter(|shell| !shell.is_empty()),
            entrypoint: process.entrypoint.unwrap_or_default(),
            cmd: process.cmd.unwrap_or_default(),
            ..Settings::default()
        };
        if settings.weight() > MAX_SETTINGS_BYTES {
            let limit = MAX_SETTINGS_BYTES >> 10;
            return Err(failed(format!(
                "The image's variables, commands and shell take more than {limit} KiB"
            )));
        }
        Ok(settings)
    }
}

#[test]
fn an_images_settings_are_bounded() {
    for field in ["Env", "Cmd", "Entrypoint", "Shell"] {
        let fits = |bytes| {
            let config = serde_json::json!({ field: [format!("A={}", "a".repeat(bytes))] });
            let image =
                serde_json::json!({ "os": "linux", "architecture": architecture(), "config": config });
            serde_json::from_value::<Configuration>(image).unwrap().into_settings(1).is_ok()
        };
        assert_eq!([fits(255 << 10), fits(256 << 10)], [true, false], "{field}");
    }
}
