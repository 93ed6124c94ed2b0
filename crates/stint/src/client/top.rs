//! `top`: what is running, and what it costs.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use stint_client::{Client, Method};
use stint_core::Micros;

use super::connect;
use crate::output::{self, Format};

const REFRESH: Duration = Duration::from_secs(2);
const SHORT_ID: usize = 8;
/// Moves to the top left, and clears all below.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Top {
    /// Print once and exit, as it does with --json or when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    id: String,
    name: Option<String>,
    key_name: String,
    vcpu: u32,
    #[serde(rename = "memoryMiB")]
    memory_mib: u32,
    cpu_cores: Option<f64>,
    memory_bytes: u64,
    hourly_micros: Value,
    charged_micros: Value,
}

fn amount(decimal: &Value) -> Option<Micros> {
    decimal.as_str()?.parse().ok().map(Micros)
}

impl Top {
    pub async fn run(self) -> Result<()> {
        let client = connect::client()?;
        if self.format.json {
            return Ok(output::json(&fetch(&client).await?)?);
        }
        let mut text = screen(&fetch(&client).await?)?;
        if self.once || !io::stdout().is_terminal() {
            return Ok(output::line(&text)?);
        }
        loop {
            let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row);
            let fitting = usize::from(rows).checked_sub(1).unwrap_or(usize::MAX);
            output::line(&format!(
                "{CLEAR_SCREEN}{}",
                Vec::from_iter(text.lines().take(fitting)).join("\n")
            ))?;
            tokio::time::sleep(REFRESH).await;
            // It outlasts a restart of the server.
            let next = fetch(&client).await.and_then(|figures| screen(&figures));
            text = next.unwrap_or_else(|error| output::escape(&format!("{error:#}")));
        }
    }
}

async fn fetch(client: &Client) -> Result<Value> {
    let get = |path| client.request(Method::GET, path).call::<Value>();
    let (limits, live) = tokio::try_join!(get("/v1/limits"), get("/v1/usage/live"))?;
    Ok(json!({ "limits": limits, "sandboxes": live["data"] }))
}

fn screen(figures: &Value) -> Result<String> {
    let running = Vec::<Running>::deserialize(&figures["sandboxes"]).context("unexpected reply")?;
    let (daily, credit) = (&figures["limits"]["daily"], &figures["limits"]["credit"]);
    let hourly: Micros = running.iter().filter_map(|it| amount(&it.hourly_micros)).sum();
    let mut summary = format!("{} running, at {hourly} an hour.", running.len());
    summary += &format!(" This key's day: {}", amount(&daily["usedMicros"]).unwrap_or_default());
    summary += &amount(&daily["limitMicros"]).map_or(", no limit.".into(), |limit| format!(" of {limit}."));
    summary.extend(amount(&credit["availableMicros"]).map(|available| format!(" Credit: {available}.")));
    let rows = running.into_iter().map(|it| {
        [
            it.id.chars().take(SHORT_ID).collect(),
            it.name.unwrap_or_else(|| "-".into()),
            it.key_name,
            format!("{} of {}", it.cpu_cores.map_or("-".into(), |cores| format!("{cores:.2}")), it.vcpu),
            format!("{} of {} MiB", it.memory_bytes >> 20, it.memory_mib),
            amount(&it.hourly_micros).unwrap_or_default().to_string(),
            amount(&it.charged_micros).unwrap_or_default().to_string(),
        ]
    });
    let table = output::render(["ID", "NAME", "KEY", "CPU", "MEMORY", "PER HOUR", "CHARGED"], rows);
    Ok(format!("{summary}\n\n{table}"))
}
