//! One version of a sandbox's rules and secrets.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use stint_core::network::{Denial, Destination, Name, Pattern, RuleSet};
use stint_wire::network::{Network, Rules, Secret};
use tokio::sync::watch;

use crate::error::{GatewayError, Result};
use crate::refusal::Refused;

/// What is kept on disk: no secret, but where secrets belong.
#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    version: u64,
    rules: Vec<Rules>,
    secret_hosts: Vec<String>,
}

impl Stored {
    pub fn of(network: &Network) -> Self {
        let secret_hosts = network.secrets.iter().flat_map(|secret| secret.hosts.clone()).collect();
        Self { version: network.version, rules: network.rules.clone(), secret_hosts }
    }
}

pub struct Policy {
    pub version: u64,
    /// False when a restarted host process has lost the secrets, or everything.
    pub complete: bool,
    /// Whether the rules tell one host from another.
    pub is_selective: bool,
    /// Each connection holds a receiver until it has been checked against the next policy.
    pub superseded: watch::Sender<()>,
    rules: Vec<RuleSet>,
    secret_hosts: Vec<Pattern>,
    secrets: Vec<(Vec<Pattern>, Secret)>,
}

impl Policy {
    pub fn new(network: &Network) -> Result<Self> {
        let secrets =
            network.secrets.iter().map(|secret| (host_patterns(&secret.hosts), secret.clone())).collect();
        Ok(Self { complete: true, secrets, ..Self::without_secrets(&Stored::of(network))? })
    }

    pub fn resume(stored: Option<Stored>) -> Result<Self> {
        let complete = stored.as_ref().is_some_and(|stored| stored.secret_hosts.is_empty());
        Ok(Self { complete, ..Self::without_secrets(&stored.unwrap_or_default())? })
    }

    fn without_secrets(stored: &Stored) -> Result<Self> {
        let parse =
            |rules| RuleSet::parse(rules).map_err(|refusal| GatewayError::Invalid(refusal.to_string()));
        Ok(Self {
            version: stored.version,
            complete: false,
            is_selective: stored.rules.iter().any(|rules| !rules.allow.is_empty() || !rules.deny.is_empty()),
            superseded: watch::Sender::new(()),
            rules: stored.rules.iter().map(parse).collect::<Result<_>>()?,
            secret_hosts: host_patterns(&stored.secret_hosts),
            secrets: Vec::new(),
        })
    }

    pub fn admits(&self, name: Option<&Name>, address: Option<Ipv4Addr>, port: u16) -> Result<(), Refused> {
        self.all(|rules| rules.admits(&Destination { name, address: address.map(Into::into), port }))
    }

    pub fn admits_look_up(&self, name: &Name) -> Result<(), Refused> {
        self.all(|rules| rules.admits_look_up(name))
    }

    fn all(&self, check: impl Fn(&RuleSet) -> Result<(), Denial>) -> Result<(), Refused> {
        if self.rules.is_empty() {
            return Err(Refused::InternetOff);
        }
        Ok(self.rules.iter().try_for_each(check)?)
    }

    pub fn has_secret_for(&self, name: &Name) -> bool {
        self.secret_hosts.iter().any(|host| host.matches_name(name))
    }

    pub fn secrets_for<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a Secret> {
        let secrets =
            self.secrets.iter().filter(|(hosts, _)| hosts.iter().any(|host| host.matches_name(name)));
        secrets.map(|(_, secret)| secret)
    }
}

/// A range is never a secret's host.
fn host_patterns(hosts: &[String]) -> Vec<Pattern> {
    hosts
        .iter()
        .filter_map(|host| Pattern::parse(host))
        .filter(|host| !matches!(host, Pattern::Range(_)))
        .collect()
}
