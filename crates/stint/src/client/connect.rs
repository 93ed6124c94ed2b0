//! Finding the server, and the sandbox that the user means.

use anyhow::{Context, Result, bail};
use stint_client::{Client, Filter, Sandbox};

const DEFAULT_URL: &str = "http://127.0.0.1:7420";
/// Shorter ones would let a mistyped name pick some other sandbox.
const SHORTEST_PREFIX: usize = 4;

/// The client that the environment describes, if it names a server or a key.
pub fn configured() -> Result<Option<Client>> {
    let url = first_set(["STINT_URL", "RUNTIME_API_URL"]);
    match (url, first_set(["STINT_KEY", "RUNTIME_API_KEY"])) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(no_key()),
        (url, Some(key)) => Client::new(url.as_deref().unwrap_or(DEFAULT_URL), &key)
            .map(Some)
            .context("check STINT_URL and STINT_KEY"),
    }
}

pub fn client() -> Result<Client> {
    configured()?.ok_or_else(no_key)
}

fn no_key() -> anyhow::Error {
    anyhow::anyhow!("STINT_KEY is not set; make a key on the server's machine with `stint key create NAME`")
}

fn first_set(names: [&str; 2]) -> Option<String> {
    let values = names.into_iter().filter_map(std::env::var_os);
    values.map(|value| value.to_string_lossy().trim().to_owned()).find(|value| !value.is_empty())
}

/// The sandbox with this id, or else this name, or else the only one whose id starts so.
pub async fn find(client: &Client, reference: &str) -> Result<Sandbox> {
    let may_be_id = reference.len() >= SHORTEST_PREFIX;
    if may_be_id && unless_unknown(client.sandbox(reference).info().await)?.is_some() {
        return Ok(client.sandbox(reference));
    }
    let by_name = Filter { name: Some(reference.to_owned()), ..Filter::default() };
    let mut found = unless_unknown(client.list(&by_name).await)?.unwrap_or_default();
    found.retain(|info| info.name.as_deref() == Some(reference));
    if found.is_empty() && may_be_id {
        found = client.list(&Filter { include_stopped: true, ..Filter::default() }).await?;
        found.retain(|info| info.id.starts_with(reference));
    }
    match &found[..] {
        [only] => Ok(client.sandbox(&only.id)),
        [] => bail!("no sandbox has the name or id {reference:?}; `stint ls` lists them"),
        several => bail!("{reference:?} fits {} sandboxes; give more of the id", several.len()),
    }
}

fn unless_unknown<T>(reply: stint_client::Result<T>) -> stint_client::Result<Option<T>> {
    match reply {
        Err(stint_client::Error::Api(refusal)) if matches!(refusal.status, 400 | 404) => Ok(None),
        reply => reply.map(Some),
    }
}
