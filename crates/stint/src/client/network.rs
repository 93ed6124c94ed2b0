//! `net`: a sandbox's network rules, and where it went.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stint_client::{Method, NewSandbox};

use super::connect;
use crate::output::{self, Format};

/// A destination is a host name, `*.domain`, an address or a CIDR range.
#[derive(clap::Args, Serialize)]
pub struct Rules {
    /// Close the network
    #[arg(long = "no-internet", action = clap::ArgAction::SetFalse, conflicts_with_all = ["allow", "deny"])]
    internet: bool,
    /// Reach only this name, *.domain, address or range; may be repeated
    #[arg(long, value_name = "DESTINATION")]
    allow: Vec<String>,
    /// Never reach this one; may be repeated
    #[arg(long, value_name = "DESTINATION")]
    deny: Vec<String>,
}

impl Rules {
    /// Without any flag the server chooses, within the key's policy.
    pub fn add_to(&self, mut sandbox: NewSandbox) -> Result<NewSandbox> {
        if !self.internet || !self.allow.is_empty() || !self.deny.is_empty() {
            sandbox.other.insert("network".to_owned(), serde_json::to_value(self)?);
        }
        Ok(sandbox)
    }
}

#[derive(clap::Args)]
pub struct Target {
    /// The sandbox's name or id
    sandbox: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
pub enum Net {
    /// List the destinations that a sandbox reached and was refused, latest first
    Log(Target),
    /// Show a sandbox's rules
    Show(Target),
    /// Replace a sandbox's rules, and cut the connections that they forbid; no flag opens the internet
    Set {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        rules: Rules,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Destination {
    host: String,
    port: Option<u16>,
    refused: Option<String>,
    explanation: Option<String>,
    attempts: u64,
    sent_bytes: u64,
    received_bytes: u64,
}

impl Net {
    pub async fn run(self) -> Result<()> {
        let (Self::Log(target) | Self::Show(target) | Self::Set { target, .. }) = &self;
        let sandbox = connect::find(&connect::client()?, &target.sandbox).await?;
        match &self {
            Self::Log(_) => {
                print_log(&sandbox.request(Method::GET, "/network/log").call().await?, target.format)
            }
            Self::Show(_) => {
                print_rules(&sandbox.request(Method::GET, "/network").call().await?, target.format)
            }
            Self::Set { rules, .. } => print_rules(
                &sandbox.request(Method::PUT, "/network").json(rules).call().await?,
                target.format,
            ),
        }
    }
}

fn print_log(log: &Value, format: Format) -> Result<()> {
    let rows = Vec::<Destination>::deserialize(&log["data"])?.into_iter().map(|it| {
        [
            it.port.map_or(format!("{} (look-up)", it.host), |port| format!("{}:{port}", it.host)),
            it.refused.unwrap_or_else(|| "reached".to_owned()),
            it.attempts.to_string(),
            it.sent_bytes.to_string(),
            it.received_bytes.to_string(),
            it.explanation.unwrap_or_default(),
        ]
    });
    Ok(format.table(&log["data"], ["DESTINATION", "RESULT", "ATTEMPTS", "SENT", "RECEIVED", "WHY"], rows)?)
}

fn print_rules(policy: &Value, format: Format) -> Result<()> {
    let row = |whose: &str, rules: &Value| {
        let list = |name| Vec::<String>::deserialize(&rules[name]).unwrap_or_default().join(" ");
        let internet = if rules["internet"] == true { "on" } else { "off" };
        [whose.to_owned(), internet.to_owned(), list("allow"), list("connect"), list("deny")]
    };
    let ceiling = Some(&policy["ceiling"]).filter(|rules| !rules.is_null()).map(|rules| row("policy", rules));
    let rows = std::iter::once(row("sandbox", policy)).chain(ceiling);
    if policy["enforced"] == false {
        output::note("the host has not confirmed these rules yet; the server keeps trying");
    }
    Ok(format.table(policy, ["RULES OF", "INTERNET", "ALLOW", "CONNECT", "DENY"], rows)?)
}
