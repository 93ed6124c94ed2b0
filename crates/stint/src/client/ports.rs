//! `preview` and `forward`: two ways to a sandbox's port.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use stint_client::Method;
use tokio::net::TcpListener;

use super::connect;
use crate::output;

#[derive(clap::Args)]
pub struct Preview {
    /// A name, an id, or the start of an id
    sandbox: String,
    /// The port on which the sandbox serves HTTP
    port: NonZeroU16,
    /// Let in anyone who knows the address, with no token
    #[arg(long)]
    public: bool,
    /// How long the link works, from 60 to 604800 [default: a day]
    #[arg(long, value_name = "SECONDS", conflicts_with = "public")]
    ttl: Option<u32>,
    /// Stop sharing the port, which ends all its links
    #[arg(long, conflicts_with_all = ["public", "ttl"])]
    delete: bool,
}

impl Preview {
    pub async fn run(self) -> Result<()> {
        let sandbox = connect::find(&connect::client()?, &self.sandbox).await?;
        if self.delete {
            sandbox.request(Method::DELETE, &format!("/previews/{}", self.port)).read().await?;
            return Ok(());
        }
        let visibility = if self.public { "public" } else { "private" };
        let fields = json!({ "port": self.port, "visibility": visibility, "ttlSeconds": self.ttl });
        let preview: Value = sandbox.request(Method::POST, "/previews").json(&fields).call().await?;
        let link = preview["urlWithToken"].as_str().or(preview["url"].as_str());
        Ok(output::line(link.context("the server's reply has no link")?)?)
    }
}

#[derive(clap::Args)]
pub struct Forward {
    /// A name, an id, or the start of an id
    sandbox: String,
    /// The sandbox's port, after the local one if that differs; local port 0 picks a free one
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: (u16, u16),
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let ports = local.parse().ok().zip(remote.parse().ok().map(NonZeroU16::get));
    ports.ok_or("give a port from 1 to 65535, as in 5432 or 15432:5432")
}

impl Forward {
    /// Runs until a signal ends the process.
    pub async fn run(self) -> Result<()> {
        let (local, remote) = self.ports;
        let sandbox = connect::find(&connect::client()?, &self.sandbox).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local))
            .await
            .with_context(|| format!("cannot listen on port {local}; choose another, as in 0:{remote}"))?;
        // A sandbox that cannot be reached is an error now, not at the first connection.
        sandbox.tunnel().await?;
        output::line(&listener.local_addr()?.to_string())?;
        output::note(&format!("forwarding to port {remote} of the sandbox; Ctrl-C ends it"));
        loop {
            let connection = match listener.accept().await {
                Ok((connection, _)) => connection,
                Err(error) => {
                    output::note(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let sandbox = sandbox.clone();
            tokio::spawn(async move {
                let _ = connection.set_nodelay(true);
                match async { sandbox.tunnel().await?.carry(remote, connection).await }.await {
                    // The local program hung up, which is its own affair.
                    Ok(()) | Err(stint_client::Error::Io(_)) => {}
                    Err(error) => output::note(&format!("{:#}", anyhow::Error::from(error))),
                }
            });
        }
    }
}
