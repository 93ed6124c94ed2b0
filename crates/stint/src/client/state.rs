//! `snapshot`, `fork`, `volume` and `resize`, and starting a sandbox with a snapshot or volumes.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use stint_client::{Client, Method, NewSandbox, Request, segment};

use super::connect;
use super::options::{self, Pair, Size};
use super::sandboxes::SHORT_ID;
use crate::output::{self, Format};

/// A kind of thing that outlives sandboxes.
#[derive(Clone, Copy)]
struct Kind(&'static str);

const SNAPSHOT: Kind = Kind("snapshot");
const VOLUME: Kind = Kind("volume");

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn short_id(id: &Value) -> String {
    text(id).chars().take(SHORT_ID).collect()
}

fn mebibytes(bytes: &Value) -> String {
    format!("{} MiB", bytes.as_u64().unwrap_or_default().div_ceil(1 << 20))
}

/// Sends a request that makes or changes one thing, and prints its id.
async fn announce(request: Request, format: &Format) -> Result<()> {
    let made: Value = request.call().await?;
    Ok(if format.json { output::json(&made) } else { output::line(&text(&made["id"])) }?)
}

impl Kind {
    fn request(self, client: &Client, method: Method, rest: &str) -> Request {
        client.request(method, &format!("/v1/{}s{rest}", self.0))
    }

    async fn list(self, client: &Client) -> Result<Vec<Value>> {
        let (mut all, mut cursor) = (Vec::new(), None);
        loop {
            let request = self.request(client, Method::GET, "").query(&[("limit", 1_000)]);
            let page: Value = request.query(&[("cursor", cursor)]).call().await?;
            all.extend(page["data"].as_array().into_iter().flatten().cloned());
            cursor = page["nextCursor"].as_str().map(str::to_owned);
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    /// The id of the one thing that has this name, or whose id starts so.
    async fn find(self, client: &Client, reference: &str) -> Result<String> {
        let all = self.list(client).await?;
        let mut found: Vec<_> = all.iter().filter(|it| it["name"] == reference).collect();
        if found.is_empty() && !reference.is_empty() {
            found.extend(all.iter().filter(|it| text(&it["id"]).starts_with(reference)));
        }
        match found[..] {
            [only] => Ok(text(&only["id"])),
            [] => bail!("there is no {0} {reference:?}; `stint {0} ls` lists them", self.0),
            _ => bail!("{reference:?} could be any of {} {}s; give more of an id", found.len(), self.0),
        }
    }

    async fn delete(self, client: &Client, references: &[String]) -> Result<()> {
        for reference in references {
            let id = self.find(client, reference).await?;
            self.request(client, Method::POST, &format!("/{}:delete", segment(&id))).call::<Value>().await?;
            output::line(&id)?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Naming {
    /// A name, which other commands take in place of the id
    #[arg(long)]
    name: Option<String>,
    /// Attach a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = options::label)]
    label: Vec<Pair>,
    #[command(flatten)]
    format: Format,
}

impl Naming {
    fn add_to(&self, mut body: Value) -> Value {
        let labels: BTreeMap<_, _> = self.label.iter().cloned().collect();
        body["name"] = json!(self.name);
        body["labels"] = json!((!labels.is_empty()).then_some(labels));
        body
    }
}

#[derive(clap::Args)]
pub struct References {
    /// A name, an id, or the start of an id
    #[arg(required = true, value_name = "NAME")]
    references: Vec<String>,
}

#[derive(clap::Subcommand)]
pub enum Snapshot {
    /// Capture a sandbox's files, memory and processes, and print the snapshot's id
    Create {
        sandbox: String,
        /// Capture only the files
        #[arg(long)]
        disk_only: bool,
        /// Delete it after this many days
        #[arg(long, value_name = "COUNT")]
        days: Option<u32>,
        #[command(flatten)]
        naming: Naming,
    },
    /// List snapshots
    Ls(Format),
    /// Delete snapshots; sandboxes made from them are unharmed
    Rm(References),
}

impl Snapshot {
    pub async fn run(self) -> Result<()> {
        let client = connect::client()?;
        match self {
            Self::Create { sandbox, disk_only, days, naming } => {
                let body =
                    json!({ "mode": if disk_only { "disk" } else { "memory" }, "retentionDays": days });
                let request = connect::find(&client, &sandbox).await?.request(Method::POST, ":snapshot");
                announce(request.json(&naming.add_to(body)), &naming.format).await
            }
            Self::Ls(format) => {
                let all = SNAPSHOT.list(&client).await?;
                let row = |it: &Value| {
                    let [name, mode, expires] = ["name", "mode", "expiresAt"].map(|field| text(&it[field]));
                    let [stored, billed] = ["storedBytes", "meteredBytes"].map(|field| mebibytes(&it[field]));
                    [
                        short_id(&it["id"]),
                        name,
                        mode,
                        short_id(&it["sourceSandboxId"]),
                        stored,
                        billed,
                        expires,
                    ]
                };
                let header = ["ID", "NAME", "MODE", "SOURCE", "SIZE", "BILLED", "EXPIRES"];
                Ok(format.table(&all, header, all.iter().map(row))?)
            }
            Self::Rm(References { references }) => SNAPSHOT.delete(&client, &references).await,
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Volume {
    /// Create a volume and print its id
    Create {
        /// Such as 512M or 20G
        #[arg(value_parser = options::mebibytes)]
        size: u32,
        #[command(flatten)]
        naming: Naming,
    },
    /// List volumes
    Ls(Format),
    /// Delete volumes and their files
    Rm(References),
}

impl Volume {
    pub async fn run(self) -> Result<()> {
        let client = connect::client()?;
        match self {
            Self::Create { size, naming } => {
                let body = naming.add_to(json!({ "sizeMiB": size }));
                announce(VOLUME.request(&client, Method::POST, "").json(&body), &naming.format).await
            }
            Self::Ls(format) => {
                let all = VOLUME.list(&client).await?;
                let row = |it: &Value| {
                    let holders = it["attachments"].as_array().into_iter().flatten();
                    let holders: Vec<_> = holders.map(|holder| short_id(&holder["sandboxId"])).collect();
                    [
                        short_id(&it["id"]),
                        text(&it["name"]),
                        format!("{} MiB", it["sizeMiB"]),
                        holders.join(","),
                    ]
                };
                Ok(format.table(&all, ["ID", "NAME", "SIZE", "SANDBOXES"], all.iter().map(row))?)
            }
            Self::Rm(References { references }) => VOLUME.delete(&client, &references).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Fork {
    sandbox: String,
    /// How many copies, up to 100
    #[arg(short = 'n', long, default_value_t = 1)]
    count: u32,
    #[command(flatten)]
    naming: Naming,
}

impl Fork {
    pub async fn run(self) -> Result<()> {
        let request = connect::find(&connect::client()?, &self.sandbox).await?.request(Method::POST, ":fork");
        let forked: Value = request.json(&self.naming.add_to(json!({ "count": self.count }))).call().await?;
        if self.naming.format.json {
            return Ok(output::json(&forked["sandboxes"])?);
        }
        let mut copies = forked["sandboxes"].as_array().into_iter().flatten();
        Ok(copies.try_for_each(|copy| output::line(&text(&copy["id"])))?)
    }
}

#[derive(clap::Args)]
#[command(
    mut_arg("vcpu", |arg| arg.help("Most CPUs to use at once")),
    mut_arg("memory", |arg| arg.help("Most memory, such as 512M or 8G")),
    mut_arg("disk", |arg| arg.help("Most disk, such as 20G; it can only grow")),
)]
pub struct Resize {
    sandbox: String,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    format: Format,
}

impl Resize {
    pub async fn run(self) -> Result<()> {
        let NewSandbox { vcpu, memory_mib, disk_mib, .. } = self.size.sandbox();
        let body = json!({ "restart": true, "vcpu": vcpu, "memoryMiB": memory_mib, "diskMiB": disk_mib });
        let request =
            connect::find(&connect::client()?, &self.sandbox).await?.request(Method::POST, ":resize");
        announce(request.json(&body), &self.format).await
    }
}

/// What a new sandbox starts with.
#[derive(clap::Args)]
pub struct Contents {
    /// Start from this snapshot, at its size
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Mount a volume, or with :ro a read-only copy of it
    #[arg(short, long, value_name = "NAME:PATH[:ro]", value_parser = mount)]
    volume: Vec<Mount>,
}

#[derive(Clone)]
struct Mount {
    volume: String,
    path: String,
    mode: &'static str,
}

fn mount(text: &str) -> Result<Mount, &'static str> {
    let (text, mode) = text.strip_suffix(":ro").map_or((text, "rw"), |rest| (rest, "snapshot"));
    let (volume, path) = text.split_once(":/").ok_or("write it as NAME:/PATH or NAME:/PATH:ro")?;
    Ok(Mount { volume: volume.to_owned(), path: format!("/{path}"), mode })
}

impl Contents {
    pub async fn add_to(&self, client: &Client, mut sandbox: NewSandbox) -> Result<NewSandbox> {
        if let Some(snapshot) = &self.snapshot {
            sandbox.other.insert("snapshot".to_owned(), SNAPSHOT.find(client, snapshot).await?.into());
        }
        let mut volumes = Vec::new();
        for Mount { volume, path, mode } in &self.volume {
            volumes
                .push(json!({ "volumeId": VOLUME.find(client, volume).await?, "path": path, "mode": mode }));
        }
        sandbox.other.extend((!volumes.is_empty()).then(|| ("volumes".to_owned(), volumes.into())));
        Ok(sandbox)
    }
}
