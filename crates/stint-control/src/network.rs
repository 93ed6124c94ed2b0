//! Keeping a host's gateway in step with a sandbox's rules, secrets and traffic funds.

use std::sync::atomic::Ordering;

use stint_core::cluster::Copies;
use stint_core::sandbox::Sandbox;
use stint_core::saving::Saving;
use stint_core::secret::Secret;
use stint_core::traffic::Outbound;
use stint_core::{Refusal, SandboxId};
use stint_wire::host::{Grant, Reply, Report, Request};
use stint_wire::network::{self, LogEntry, Network, TrafficGrant};

use crate::host::HostError;
use crate::registry::{Entry, Owner};
use crate::{Caller, Control};

impl Control {
    /// Whether the host has confirmed the sandbox's latest rules and secrets, or has nothing to enforce.
    pub fn is_network_enforced(&self, sandbox: &Sandbox) -> bool {
        let confirmed =
            |entry: &Entry| entry.enforced_network.load(Ordering::Relaxed) >= sandbox.network.version;
        sandbox.ended_at.is_some()
            || sandbox.saving == Saving::Saved
            || self.0.registry.get(sandbox.id).is_none_or(|entry| confirmed(&entry))
    }

    /// The destinations that a sandbox reached and was refused, latest first.
    pub async fn network_log(&self, caller: &Caller, id: SandboxId) -> Result<Vec<LogEntry>, Refusal> {
        let sandbox = self.get(caller, id).await?;
        // The log of one that has moved arrives with its disk.
        if sandbox.is_gone() || sandbox.placement.copies == Copies::Store {
            return Ok(Vec::new());
        }
        match self.0.host.call(Request::NetworkLog { id: id.to_string() }).await? {
            Reply::NetworkLog(entries) => Ok(entries),
            _ => Err(HostError::out_of_turn().into()),
        }
    }

    /// The account's traffic this month, with what its running sandboxes have sent and not yet settled.
    pub async fn outbound(&self, caller: &Caller) -> Result<Outbound, Refusal> {
        let (account, now) = (caller.key.account, self.now());
        let read =
            move |tx: &stint_store::Tx<'_>| Ok((tx.outbound(account, now)?, tx.active_sandboxes(account)?));
        let (outbound, active) = self.store().read(read).await?;
        let mut books = stint_core::funding::Books { outbound, ..Default::default() };
        let mut reports = self.measure(active.iter().map(|sandbox| sandbox.id)).await;
        reports.extend(self.sight(&active).await.into_iter().map(|(id, sighting)| (id, sighting.report)));
        for mut sandbox in active {
            if let Some(report) = reports.get(&sandbox.id).filter(|report| report.boot == sandbox.boot) {
                books.settle_traffic(&mut sandbox, report.traffic, now);
            }
        }
        Ok(books.outbound)
    }

    /// What the gateway must know of a sandbox, with its secrets' values.
    pub(crate) async fn network_of(&self, sandbox: &Sandbox) -> Result<Network, Refusal> {
        let rules =
            std::iter::once(&sandbox.settings.network).chain(&sandbox.network.ceiling).cloned().collect();
        let mut network = Network { version: sandbox.network.version, rules, secrets: Vec::new() };
        if sandbox.network.secrets.is_empty() {
            return Ok(network);
        }
        let (account, key) = (sandbox.account, sandbox.key);
        for secret in self.store().read(move |tx| Ok(tx.secrets_offered_to(account, key)?)).await? {
            let Secret { placeholder, sealed_value, usage, .. } = secret;
            if !sandbox.network.secrets.iter().any(|bound| bound.placeholder == placeholder) {
                continue;
            }
            // One secret that cannot be read must not keep the rules from the gateway.
            match self.vault().unseal(&placeholder, &sealed_value) {
                Ok(value) => network.secrets.push(network::Secret {
                    placeholder,
                    value,
                    hosts: usage.hosts,
                    header: usage.header,
                    format: usage.format,
                    requests: usage.rules,
                }),
                Err(error) => {
                    tracing::error!(%error, secret = secret.name, "a sandbox goes without a secret")
                }
            }
        }
        Ok(network)
    }

    /// Sends the network to the host, unless `enforced` says that it has the latest.
    pub(crate) async fn enforce_network(&self, owner: &Owner, enforced: Option<u64>) -> Result<(), Refusal> {
        let sandbox = owner.sandbox();
        if enforced != Some(sandbox.network.version) {
            let network = self.network_of(&sandbox).await?;
            self.0.host.report(Request::SetNetwork { id: owner.id.to_string(), network }).await?;
        }
        owner.enforced_network.store(sandbox.network.version, Ordering::Relaxed);
        Ok(())
    }

    /// Freezes a sandbox if it runs, and stops its gateway from sending what it left in its sockets. The
    /// counters in the report are then final, and what covered the bounds can be released.
    pub(crate) async fn withdraw_grant(&self, owner: &Owner) -> Result<Option<Report>, Refusal> {
        let traffic = TrafficGrant { until_sent_bytes: 0, ..owner.sandbox().meter.traffic.grant };
        let grant = Grant { until_running_ms: Some(0), ends_at: None, traffic };
        Ok(self.0.host.reports(Request::Renew(vec![(owner.id.to_string(), grant)])).await?.pop())
    }
}
