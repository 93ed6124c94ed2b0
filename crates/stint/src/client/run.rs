//! `run` and `exec`.

use anyhow::{Context, Result};
use stint_client::{Client, NewSandbox};

use super::attach::attach;
use super::connect;
use super::network::Rules;
use super::options::{self, Invocation, Isolation, Size};
use super::private_server::{self, PrivateServer};
use super::signals::Signals;
use super::state::Contents;
use crate::output;

/// Marks throwaway sandboxes, so that one whose `stint run` was killed can be found.
const LABEL: (&str, &str) = ("stint", "run");

#[derive(clap::Args)]
pub struct Run {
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
    invocation: Invocation,
}

impl Run {
    pub async fn run(self) -> Result<u8> {
        if let Some(client) = connect::configured()? {
            return self.on(&client, &mut Signals::catch()?).await;
        }
        // Until signals are caught, Ctrl-C ends the first build of the image like any other program.
        private_server::prepare()?;
        let mut signals = Signals::catch()?;
        let mut server = PrivateServer::start()?;
        let client = tokio::select! {
            client = server.client() => client?,
            signal = signals.next() => return Ok(signal.status()),
        };
        self.on(&client, &mut signals).await
    }

    async fn on(&self, client: &Client, signals: &mut Signals) -> Result<u8> {
        let wanted = NewSandbox {
            image: self.image.clone(),
            boundary: self.isolation.boundary(),
            labels: [(LABEL.0.into(), LABEL.1.into())].into(),
            ..self.network.add_to(self.size.sandbox())?
        };
        let wanted = self.contents.add_to(client, wanted).await?;
        // A create that is under way must be seen through, or its sandbox could not be deleted.
        let mut creating = std::pin::pin!(client.create(&wanted));
        let (created, interruption) = tokio::select! {
            created = &mut creating => (created?, None),
            signal = signals.next() => tokio::select! {
                created = creating => (created?, Some(signal)),
                () = patience(signals) => return Ok(signal.status()),
            },
        };
        options::warn_if_emulated([&created]);
        let sandbox = client.sandbox(&created.id);
        let outcome = match interruption {
            Some(signal) => Ok(signal.status()),
            None => attach(&sandbox, &self.invocation, signals).await,
        };
        let deleted = tokio::select! {
            deleted = sandbox.delete() => deleted.map(drop).map_err(anyhow::Error::from),
            () = patience(signals) => Err(anyhow::anyhow!("interrupted")),
        };
        if let Err(error) = deleted.with_context(|| format!("delete it with `stint rm {}`", created.id)) {
            output::note(&format!("the sandbox may be left; {error:#}"));
        }
        outcome
    }
}

/// Ends a little after the next signal, so that a repeated Ctrl-C does not cut a prompt clean-up short.
async fn patience(signals: &mut Signals) {
    signals.next().await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
}

#[derive(clap::Args)]
pub struct Exec {
    /// A name, an id, or the start of an id
    sandbox: String,
    #[command(flatten)]
    invocation: Invocation,
}

impl Exec {
    pub async fn run(self) -> Result<u8> {
        let sandbox = connect::find(&connect::client()?, &self.sandbox).await?;
        attach(&sandbox, &self.invocation, &mut Signals::catch()?).await
    }
}
