//! `stint image`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stint_build::Dockerignore;
use stint_client::{Client, Method, segment};

use super::connect;
use super::options::{self, Pair};
use crate::output::{self, Format};

const IMAGES: &str = "/v1/images";
const CHUNK_BYTES: u64 = 1 << 20;
const POLL_GAP: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pull an image from a registry, and print its id
    Pull {
        /// Such as registry.example.com/team/app:1.2
        reference: String,
        #[command(flatten)]
        options: Options,
    },
    /// Import an OCI archive or the output of `docker save`, and print its id
    Import {
        archive: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Build a directory's Dockerfile, and print the image's id
    Build(Build),
    /// List images
    Ls(Format),
    /// Print a build's log, and follow it until the build ends
    Logs {
        /// An id, NAME, NAME:TAG or NAME@VERSION
        image: String,
    },
    /// Delete images; their sandboxes run on
    Rm {
        #[arg(required = true)]
        images: Vec<String>,
    },
    /// Store a login for pulls; the password is read from standard input
    Login {
        /// A host, with its port if references name one
        registry: String,
        username: String,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// What `--image` will call it
    #[arg(short = 't', long, value_name = "NAME[:TAG]")]
    name: Option<String>,
    /// Attach a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = options::label)]
    label: Vec<Pair>,
    /// Room for the layers and all that the build writes, such as 20G [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = options::mebibytes)]
    disk: Option<u32>,
}

#[derive(clap::Args)]
pub struct Build {
    /// The files that COPY can name
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The Dockerfile [default: the directory's]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Set an ARG
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::label)]
    build_arg: Vec<Pair>,
    /// Build this stage rather than the last
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Run every step anew
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    options: Options,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client()?;
        match self {
            Self::Pull { reference, options } => options.make(client, json!({ "image": reference })).await?,
            Self::Import { archive, options } => {
                let file =
                    File::open(&archive).with_context(|| format!("cannot read {}", archive.display()))?;
                options.make(client, json!({ "archive": upload(client, file).await? })).await?;
            }
            Self::Build(build) => build.run(client).await?,
            Self::Ls(format) => list(client, format).await?,
            Self::Logs { image } => follow(client, &path_of(client, &image).await?, output::line).await?,
            Self::Rm { images } => {
                for image in images {
                    let path = format!("{}:delete", path_of(client, &image).await?);
                    client.request(Method::POST, &path).read().await?;
                }
            }
            Self::Login { registry, username } => {
                let password = io::read_to_string(io::stdin().take(1 << 16))?;
                let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
                let login = json!({ "registry": registry, "username": username, "password": password });
                client.request(Method::POST, &format!("{IMAGES}/registries")).json(&login).read().await?;
            }
        }
        Ok(())
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

async fn path_of(client: &Client, reference: &str) -> Result<String> {
    let request = client.request(Method::GET, &format!("{IMAGES}/resolve")).query(&[("ref", reference)]);
    Ok(format!("{IMAGES}/{}", segment(&text(&request.call::<Value>().await?["id"]))))
}

async fn follow(client: &Client, path: &str, show: impl Fn(&str) -> io::Result<()>) -> Result<()> {
    let mut after = String::from("0");
    loop {
        let page: Value =
            client.request(Method::GET, &format!("{path}/logs")).query(&[("after", after)]).call().await?;
        for line in page["lines"].as_array().into_iter().flatten() {
            let mark = if line["stream"] == "system" { "==> " } else { "" };
            show(&format!("{mark}{}", output::escape(&text(&line["text"]))))?;
        }
        if page["done"] != false {
            return Ok(());
        }
        after = text(&page["nextAfter"]);
        tokio::time::sleep(POLL_GAP).await;
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let (mut images, mut cursor) = (Vec::new(), None);
    loop {
        let page: Value = client.request(Method::GET, IMAGES).query(&[("cursor", cursor)]).call().await?;
        images.extend(page["data"].as_array().into_iter().flatten().cloned());
        cursor = page["nextCursor"].as_str().map(str::to_owned);
        if cursor.is_none() {
            let fields = ["id", "name", "version", "tags", "state", "sizeMiB", "createdAt"];
            let rows = images.iter().map(|image| fields.map(|field| text(&image[field])));
            return Ok(format.table(
                &images,
                ["ID", "NAME", "VERSION", "TAGS", "STATE", "MIB", "CREATED"],
                rows,
            )?);
        }
    }
}

/// Sends the chunks that the server lacks, and returns how a request names the whole.
async fn upload(client: &Client, mut source: impl Read) -> Result<Value> {
    let (mut whole, mut chunks) = (Sha256::new(), Vec::new());
    loop {
        let mut chunk = Vec::new();
        if source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            return Ok(json!({ "sha256": format!("{:x}", whole.finalize()), "chunks": chunks }));
        }
        whole.update(&chunk);
        let digest = format!("{:x}", Sha256::digest(&chunk));
        let ask = client.request(Method::POST, &format!("{IMAGES}/context/missing"));
        if ask.json(&json!({ "digests": [digest] })).call::<Value>().await?["missing"] != json!([]) {
            client.request(Method::PUT, &format!("{IMAGES}/context/{digest}")).bytes(chunk).read().await?;
        }
        chunks.push(digest);
    }
}

impl Options {
    async fn make(self, client: &Client, mut request: Value) -> Result<()> {
        if let Some(name) = &self.name {
            let (name, tag) = name.split_once(':').unwrap_or((name, "latest"));
            request["name"] = json!(name);
            request["tags"] = json!([tag]);
        }
        request["labels"] = json!(BTreeMap::from_iter(self.label));
        request["build"] = json!({ "diskMiB": self.disk });
        let id = text(&client.request(Method::POST, IMAGES).json(&request).call::<Value>().await?["id"]);
        let path = format!("{IMAGES}/{}", segment(&id));
        follow(client, &path, |line| io::Write::write_all(&mut io::stderr(), format!("{line}\n").as_bytes()))
            .await?;
        let image: Value = client.request(Method::GET, &path).call().await?;
        ensure!(
            image["state"] == "ready",
            "the image is {}. {}",
            text(&image["state"]),
            text(&image["error"])
        );
        Ok(output::line(&id)?)
    }
}

impl Build {
    async fn run(self, client: &Client) -> Result<()> {
        let file = self.file.unwrap_or_else(|| self.directory.join("Dockerfile"));
        let dockerfile =
            fs::read_to_string(&file).with_context(|| format!("cannot read {} as UTF-8", file.display()))?;
        let ignore = match fs::read_to_string(self.directory.join(".dockerignore")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => ".git".to_owned(),
            text => text.context("cannot read .dockerignore")?,
        };
        let mut tar = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
        tar.mode(tar::HeaderMode::Deterministic);
        pack(&mut tar, &self.directory, "", &Dockerignore::parse(&ignore))?;
        let mut context = tar.into_inner()?.into_inner()?;
        context.rewind()?;
        let request = json!({
            "dockerfile": dockerfile,
            "context": { "archive": upload(client, context).await? },
            "buildArgs": BTreeMap::from_iter(self.build_arg),
            "target": self.target,
            "cache": !self.no_cache,
        });
        self.options.make(client, request).await
    }
}

/// Adds the regular files. What is ignored never leaves this machine.
fn pack(
    tar: &mut tar::Builder<BufWriter<File>>,
    directory: &Path,
    prefix: &str,
    ignore: &Dockerignore,
) -> Result<()> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (name, kind) = (format!("{prefix}{}", entry.file_name().to_string_lossy()), entry.file_type()?);
        if kind.is_dir() && (!ignore.excludes(&name) || ignore.has_exceptions()) {
            pack(tar, &entry.path(), &format!("{name}/"), ignore)?;
        } else if kind.is_file() && !ignore.excludes(&name) {
            tar.append_path_with_name(entry.path(), &name).with_context(|| format!("cannot read {name}"))?;
        } else if !ignore.excludes(&name) {
            output::note(&format!("{name} is not a regular file, and is left out"));
        }
    }
    Ok(())
}
