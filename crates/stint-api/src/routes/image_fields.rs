//! The body of a request for an image.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use stint_build::{File, NewImage, Recipe, Source, Upload};
use stint_core::Refusal;
use stint_core::image::Limits;
use stint_wire::image::Start;
use utoipa::ToSchema;

use super::sandbox_fields::check_region;
use crate::http::error::Result;
use crate::http::extract::nullable;

/// Takes one of `image`, `archive`, `dockerfile` and `recipe`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateImage {
    /// A reference to pull, such as `registry.example.com/team/app:1.2`.
    image: Option<String>,
    /// An OCI archive, or the output of `docker save`.
    archive: Option<ChunkedFile>,
    /// The text of a Dockerfile.
    dockerfile: Option<String>,
    recipe: Option<ImageRecipe>,
    /// With a Dockerfile: up to 256 files and 1 MiB, laid over the `context`.
    files: Option<Vec<InlineFile>>,
    context: Option<BuildContext>,
    dockerignore: Option<String>,
    build_args: Option<BTreeMap<String, String>>,
    /// The stage to build. Default: the last.
    target: Option<String>,
    name: Option<String>,
    /// They move to this version when it is ready. Default `latest`.
    tags: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    /// `local`.
    region: Option<String>,
    /// For every command of its sandboxes.
    env: Option<BTreeMap<String, String>>,
    /// Whether to use and fill the step cache. Default true.
    cache: Option<bool>,
    build: Option<Limits>,
    /// Null drops a Dockerfile's `CMD` and `HEALTHCHECK`.
    #[serde(default, deserialize_with = "nullable")]
    start: Option<Option<StartCommand>>,
}

/// A file that was sent to `/v1/images/context/{digest}` in chunks.
#[derive(Deserialize, ToSchema)]
struct ChunkedFile {
    sha256: String,
    chunks: Vec<String>,
    /// Ignored.
    #[serde(rename = "size")]
    _size: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
struct BuildContext {
    /// A tar or tar.gz.
    archive: ChunkedFile,
    /// Ignored: the server reads the archive itself.
    #[serde(rename = "files")]
    #[schema(value_type = Option<Vec<Object>>)]
    _files: Option<Vec<serde_json::Value>>,
}

/// Applied in this order: base, env, apt, pip, npm, files, commands.
#[derive(Deserialize, ToSchema)]
struct ImageRecipe {
    /// As after `FROM`. Default `base`.
    base: Option<String>,
    env: Option<BTreeMap<String, String>>,
    apt: Option<Vec<String>>,
    pip: Option<Vec<String>>,
    npm: Option<Vec<String>>,
    files: Option<Vec<InlineFile>>,
    /// Run as root.
    commands: Option<Vec<String>>,
    /// Default `/workspace`.
    workdir: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct InlineFile {
    path: String,
    content: String,
    /// `utf8`, the default, or `base64`.
    encoding: Option<String>,
    /// Default 420, which is 644 in octal.
    mode: Option<u32>,
}

/// What a sandbox of the image runs in the background whenever it boots. Takes `command` or `argv`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartCommand {
    command: Option<String>,
    argv: Option<Vec<String>>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    /// It is ready once something listens on this TCP port.
    ready_port: Option<u16>,
    /// It is ready once this succeeds.
    ready_command: Option<String>,
    /// The same, with no shell.
    ready_argv: Option<Vec<String>>,
    /// From 1 to 300. Default 60.
    ready_timeout_seconds: Option<u32>,
}

impl From<StartCommand> for Start {
    fn from(start: StartCommand) -> Self {
        let StartCommand {
            command,
            argv,
            cwd,
            env,
            ready_port,
            ready_command,
            ready_argv,
            ready_timeout_seconds,
        } = start;
        Self {
            command,
            argv,
            cwd,
            env: env.unwrap_or_default(),
            ready_port,
            ready_command,
            ready_argv,
            ready_timeout_seconds,
        }
    }
}

impl From<Start> for StartCommand {
    fn from(start: Start) -> Self {
        let Start { command, argv, cwd, env, ready_port, ready_command, ready_argv, ready_timeout_seconds } =
            start;
        Self {
            command,
            argv,
            cwd,
            env: Some(env),
            ready_port,
            ready_command,
            ready_argv,
            ready_timeout_seconds,
        }
    }
}

impl From<ChunkedFile> for Upload {
    fn from(ChunkedFile { sha256, chunks, .. }: ChunkedFile) -> Self {
        Self { sha256, chunks }
    }
}

fn decoded(InlineFile { path, content, encoding, mode }: InlineFile) -> Result<File> {
    let content = match encoding.as_deref() {
        None | Some("utf8") => content.into_bytes(),
        Some("base64") => BASE64_STANDARD
            .decode(content)
            .map_err(|_| Refusal::invalid("files", "has content that is not base64"))?,
        Some(_) => return Err(Refusal::invalid("files", "has an encoding other than utf8 and base64")),
    };
    Ok(File { path, content, mode: mode.unwrap_or(0o644) & 0o7777 })
}

impl TryFrom<CreateImage> for NewImage {
    type Error = Refusal;

    fn try_from(fields: CreateImage) -> Result<Self> {
        check_region(fields.region.as_deref())?;
        let of_a_dockerfile = [
            ("files", fields.files.is_some()),
            ("context", fields.context.is_some()),
            ("dockerignore", fields.dockerignore.is_some()),
            ("buildArgs", fields.build_args.is_some()),
            ("target", fields.target.is_some()),
        ];
        if let Some((field, _)) =
            of_a_dockerfile.iter().find(|(_, given)| *given && fields.dockerfile.is_none())
        {
            return Err(Refusal::invalid(field, "goes only with dockerfile"));
        }
        let (source, files) = match (fields.image, fields.archive, fields.dockerfile, fields.recipe) {
            (Some(reference), None, None, None) => (Source::Registry(reference), None),
            (None, Some(archive), None, None) => (Source::Archive(archive.into()), None),
            (None, None, Some(text), None) => (Source::Dockerfile(text), fields.files),
            (None, None, None, Some(ImageRecipe { base, env, apt, pip, npm, files, commands, workdir })) => {
                let [apt, pip, npm, commands] = [apt, pip, npm, commands].map(Option::unwrap_or_default);
                let env = env.unwrap_or_default();
                (Source::Recipe(Recipe { base, env, apt, pip, npm, commands, workdir }), files)
            }
            _ => {
                return Err(Refusal::invalid(
                    "body",
                    "must have exactly one of image, archive, dockerfile and recipe",
                ));
            }
        };
        Ok(Self {
            source,
            name: fields.name,
            tags: fields.tags,
            labels: fields.labels.unwrap_or_default(),
            env: fields.env.unwrap_or_default(),
            cache: fields.cache.unwrap_or(true),
            limits: fields.build.unwrap_or_default(),
            start: fields.start.map(|start| start.map(Into::into)),
            files: files.into_iter().flatten().map(decoded).collect::<Result<_>>()?,
            context: fields.context.map(|context| context.archive.into()),
            dockerignore: fields.dockerignore,
            arguments: fields.build_args.unwrap_or_default(),
            target: fields.target,
        })
    }
}
