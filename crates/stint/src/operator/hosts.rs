//! `stint host`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use stint_control::{HostSummary, Operator};
use stint_core::Code;
use stint_core::cluster::HostState;
use tokio::time::{Instant, sleep};

use super::data_dir::DataDir;
use super::enrolment::Enrolment;
use super::sandboxes;
use super::settings::Location;
use crate::output::{self, Format};

const HEADER: [&str; 7] = ["NAME", "STATE", "SANDBOXES", "STORED", "FREE MEMORY", "BOUNDARIES", "ID"];
const POLL_GAP: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Hosts {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the cluster's hosts
    Ls(Format),
    /// Move everything off a host, and give it no new work. Sandboxes with volumes boot again; others keep their processes
    Drain {
        /// A name or an id [default: this host]
        name: Option<String>,
        /// Make it active again when its server next starts
        #[arg(long)]
        until_restart: bool,
        /// Stop waiting after this long, and fail. The drain goes on
        #[arg(long, value_name = "SECONDS", default_value_t = 3_600)]
        timeout: u64,
    },
    /// End a drain, so that the host takes work again
    Resume {
        /// A name or an id [default: this host]
        name: Option<String>,
    },
    /// Give up a silent host as lost now or, if it has nothing, take it off the list
    Rm { name: String },
}

impl Hosts {
    pub async fn run(self) -> Result<()> {
        let data = DataDir::existing(self.location.settings()?.data_dir())?;
        let enrolment = Enrolment::settled(&data)?;
        let own =
            enrolment.with_context(|| format!("{} is in no cluster", data.path.display()))?.host.to_string();
        let operator = data.operator()?;
        match self.action {
            Action::Ls(format) => {
                let hosts = operator.hosts().await?;
                format.table(&Vec::from_iter(hosts.iter().map(value)), HEADER, hosts.iter().map(row))?;
            }
            Action::Drain { name, until_restart, timeout } => {
                let id = operator.drain_host(&name.unwrap_or(own), until_restart).await?;
                await_drain(&operator, &id.to_string(), Duration::from_secs(timeout)).await?;
            }
            Action::Resume { name } => drop(operator.resume_host(&name.unwrap_or(own)).await?),
            Action::Rm { name } => drop(operator.remove_host(&name).await?),
        }
        Ok(())
    }
}

async fn await_drain(operator: &Operator, id: &str, patience: Duration) -> Result<()> {
    let (began, mut said) = (Instant::now(), String::new());
    while began.elapsed() < patience {
        let news = match operator.host(id).await {
            Err(refusal) if refusal.code == Code::DatabaseUnavailable => {
                "waiting for the database".to_owned()
            }
            host => match host? {
                host if host.member.state == HostState::Drained && host.sandboxes + host.stored == 0 => {
                    output::note(&format!("{} is drained", host.member.profile.name));
                    return Ok(());
                }
                host if matches!(host.member.state, HostState::Active | HostState::Lost) => {
                    bail!("the drain has ended unfinished, and the host is {}", host.member.state.name())
                }
                host => progress(&host)?,
            },
        };
        if news != said {
            output::note(&news);
            said = news;
        }
        sleep(POLL_GAP).await;
    }
    bail!("the drain goes on, and `stint host resume` would end it; {said}")
}

fn progress(HostSummary { member, is_heard, sandboxes: count, stored }: &HostSummary) -> Result<String> {
    let left = format!("{} and {stored} stored things are left", sandboxes(usize::try_from(*count)?));
    Ok(match &member.profile.obstacle {
        _ if !is_heard => format!("{left}. The host is silent; start its server"),
        Some(obstacle) => format!("{left}. {obstacle}"),
        None => left,
    })
}

fn state(HostSummary { member, is_heard, .. }: &HostSummary) -> &'static str {
    if *is_heard || matches!(member.state, HostState::Lost | HostState::Drained) {
        member.state.name()
    } else {
        "silent"
    }
}

fn boundaries(host: &HostSummary) -> Vec<&'static str> {
    host.member.profile.offers.iter().map(|(boundary, _)| boundary.name()).collect()
}

fn value(host: &HostSummary) -> Value {
    let (member, profile) = (&host.member, &host.member.profile);
    json!({
        "id": member.id,
        "name": profile.name,
        "state": state(host),
        "address": profile.address,
        "version": profile.version,
        "seenAt": member.seen_at.to_string(),
        "sandboxes": host.sandboxes,
        "stored": host.stored,
        "freeMemoryBytes": profile.room.memory_bytes,
        "freeDiskBytes": profile.room.disk_bytes,
        "processor": profile.room.processor,
        "boundaries": boundaries(host),
        "obstacle": profile.obstacle,
    })
}

fn row(host: &HostSummary) -> [String; 7] {
    [
        host.member.profile.name.clone(),
        state(host).to_owned(),
        host.sandboxes.to_string(),
        host.stored.to_string(),
        format!("{} MiB", host.member.profile.room.memory_bytes >> 20),
        boundaries(host).join(", "),
        host.member.id.to_string(),
    ]
}
