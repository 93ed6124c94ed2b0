//! `mcp`.

use std::time::Duration;

use anyhow::Result;
use stint_client::NewSandbox;
use stint_mcp::Offer;

use super::connect;
use super::network::Rules;
use super::options::{self, Identity, Isolation, Pair, Size};
use super::signals::Signals;
use super::state::Contents;

#[derive(clap::Args)]
pub struct Mcp {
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
    /// Attach a label, such as one that has a budget
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = options::label)]
    label: Vec<Pair>,
    /// Keep the sandboxes when the client leaves, for the next one with this key, name and labels
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    workspace: Option<String>,
    /// Pause a sandbox after this long without a call [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    idle: Option<Duration>,
    /// Discard a sandbox that has been paused this long [default: 1]
    #[arg(long, value_name = "DAYS")]
    keep_days: Option<u32>,
    /// The most output that one call shows a model [default: 24]
    #[arg(long, value_name = "KIB")]
    output_kib: Option<u32>,
}

impl Mcp {
    pub async fn run(self) -> Result<()> {
        let sandbox = NewSandbox {
            image: self.image,
            boundary: self.isolation.boundary(),
            labels: self.label.into_iter().collect(),
            env: self.identity.env.into_iter().collect(),
            user: self.identity.user.name,
            idle_pause_seconds: self.idle.map(|time| time.as_secs()),
            ..self.network.add_to(self.size.sandbox())?
        };
        let client = connect::client()?;
        let sandbox = self.contents.add_to(&client, sandbox).await?;
        let offer = Offer::new(sandbox, self.keep_days, self.output_kib, "--")?;
        let mut signals = Signals::catch()?;
        let interrupted = async {
            signals.next().await;
        };
        Ok(stint_mcp::serve_stdio(client, offer, self.workspace.as_deref(), interrupted).await?)
    }
}
