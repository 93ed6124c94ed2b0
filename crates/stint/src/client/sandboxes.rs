//! `create`, `ls`, and the commands that change a sandbox's state.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use stint_client::{Filter, NewSandbox, Sandbox, SandboxInfo, Transition};

use super::connect;
use super::network::Rules;
use super::options::{self, Identity, Isolation, Pair, Size};
use super::state::Contents;
use crate::output::{self, Format};

pub const SHORT_ID: usize = 8;

#[derive(clap::Args)]
pub struct Create {
    /// A name, unique in the account, that other commands take in place of the id
    #[arg(long)]
    name: Option<String>,
    /// Attach a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = options::label)]
    label: Vec<Pair>,
    /// `full`, `desktop`, or one of `stint image ls` [default: base]
    #[arg(long, value_name = "NAME[:TAG]")]
    image: Option<String>,
    #[command(flatten)]
    isolation: Isolation,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    network: Rules,
    #[command(flatten)]
    identity: Identity,
    /// Pause after running this long, such as 2h
    #[arg(short, long, value_name = "TIME", value_parser = options::duration)]
    timeout: Option<Duration>,
    /// Pause after being idle this long; 0 for never [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    idle: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

impl Create {
    pub async fn run(self) -> Result<()> {
        let sandbox = NewSandbox {
            name: self.name,
            image: self.image,
            boundary: self.isolation.boundary(),
            labels: self.label.into_iter().collect(),
            env: self.identity.env.into_iter().collect(),
            user: self.identity.user.name,
            timeout_seconds: self.timeout.map(|time| time.as_secs()),
            idle_pause_seconds: self.idle.map(|time| time.as_secs()),
            ..self.network.add_to(self.size.sandbox())?
        };
        let client = connect::client()?;
        let info = client.create(&self.contents.add_to(&client, sandbox).await?).await?;
        options::warn_if_emulated([&info]);
        Ok(if self.format.json { output::json(&info) } else { output::line(&info.id) }?)
    }
}

#[derive(clap::Args)]
pub struct List {
    /// Only those with this label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = options::label)]
    label: Vec<Pair>,
    /// Only those in this state, such as running, paused or stopped
    #[arg(long)]
    state: Vec<String>,
    /// Also stopped ones that have no files left
    #[arg(short, long)]
    all: bool,
    /// Print only whole ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let filter = Filter { name: None, labels: self.label, states: self.state, include_stopped: self.all };
        let sandboxes = connect::client()?.list(&filter).await?;
        if self.quiet {
            return Ok(sandboxes.iter().try_for_each(|info| output::line(&info.id))?);
        }
        options::warn_if_emulated(&sandboxes);
        let header = ["ID", "NAME", "STATE", "BOUNDARY", "VCPU", "MEMORY", "CREATED", "LABELS"];
        Ok(self.format.table(&sandboxes, header, sandboxes.iter().map(row))?)
    }
}

fn row(info: &SandboxInfo) -> [String; 8] {
    let labels: Vec<_> = info.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        info.id.chars().take(SHORT_ID).collect(),
        info.name.clone().unwrap_or_else(|| "-".into()),
        info.state.clone(),
        format!("{}{}", info.boundary, if info.emulated { "/emulated" } else { "" }),
        info.vcpu.to_string(),
        format!("{} MiB", info.memory_mib),
        info.created_at.split_once('.').map_or(info.created_at.clone(), |(seconds, _)| format!("{seconds}Z")),
        labels.join(","),
    ]
}

#[derive(clap::Args)]
pub struct Targets {
    /// A name, an id, or the start of an id
    #[arg(required = true, value_name = "SANDBOX")]
    sandboxes: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl Targets {
    pub async fn change(self, transition: Transition) -> Result<ExitCode> {
        self.each(async |sandbox| sandbox.change(transition).await).await
    }

    pub async fn delete(self) -> Result<ExitCode> {
        self.each(async |sandbox| sandbox.delete().await).await
    }

    /// One that fails does not spare the others.
    async fn each<T: Serialize>(
        self,
        action: impl AsyncFn(&Sandbox) -> stint_client::Result<T>,
    ) -> Result<ExitCode> {
        let client = connect::client()?;
        let mut replies = Vec::new();
        for reference in &self.sandboxes {
            let outcome = async {
                let sandbox = connect::find(&client, reference).await?;
                anyhow::Ok((action(&sandbox).await?, sandbox))
            };
            match outcome.await {
                Ok((reply, sandbox)) => {
                    replies.push(reply);
                    if !self.format.json {
                        output::line(sandbox.id())?;
                    }
                }
                Err(error) => output::note(&format!("{reference}: {error:#}")),
            }
        }
        if self.format.json {
            output::json(&replies)?;
        }
        Ok(if replies.len() == self.sandboxes.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
