//! What one host asks another about the sandboxes there.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use stint_core::cluster::HostId;
use stint_core::load::Load;
use stint_core::sandbox::Sandbox;
use stint_core::{Refusal, SandboxId, Timestamp};
use stint_wire::host::Report;
use tokio::time::timeout;

use crate::Control;

/// A read does not wait out a host that is down; it shows what was last settled.
const SIGHT_PATIENCE: Duration = Duration::from_secs(3);
const REVIEW_PATIENCE: Duration = Duration::from_secs(20);
const HOSTS_AT_ONCE: usize = 64;
const IDS_PER_QUESTION: usize = 2_000;

type ByHome = BTreeMap<HostId, Vec<SandboxId>>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Sight(Vec<SandboxId>),
    /// Apply what has changed in their keys and secrets.
    Review(Vec<SandboxId>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    sightings: Vec<(SandboxId, Sighting)>,
    is_enforced: bool,
}

/// What only a sandbox's own host knows of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    pub report: Report,
    pub last_active_at: Timestamp,
    pub load: Option<(Timestamp, Load)>,
}

#[async_trait::async_trait]
pub trait Peers: Send + Sync {
    async fn ask(&self, address: &str, question: Question) -> Result<Answer, Refusal>;
}

impl Control {
    pub async fn answer(&self, question: Question) -> Answer {
        match question {
            Question::Review(ids) => Answer { is_enforced: self.review_here(ids).await, ..Answer::default() },
            Question::Sight(ids) => {
                let entries = ids.iter().filter_map(|id| self.0.registry.get(*id));
                let mut sandboxes = Vec::new();
                for entry in entries {
                    let mut sandbox = Sandbox::clone(&entry.sandbox());
                    entry.activity.lock().apply_to(&mut sandbox);
                    sandboxes.push(sandbox);
                }
                let (mut reports, loads) = (self.measure(ids).await, self.loads_here(&sandboxes).await);
                let sight = |Sandbox { id, last_active_at, .. }| {
                    Some((
                        id,
                        Sighting {
                            report: reports.remove(&id)?,
                            last_active_at,
                            load: loads.get(&id).copied(),
                        },
                    ))
                };
                Answer { sightings: sandboxes.into_iter().filter_map(sight).collect(), ..Answer::default() }
            }
        }
    }

    /// Of those that are funded on other hosts, as far as those answer.
    pub(crate) async fn sight(&self, sandboxes: &[impl Borrow<Sandbox>]) -> HashMap<SandboxId, Sighting> {
        let funded = self.by_home(sandboxes, |sandbox| sandbox.meter.hold.is_some());
        let answers = self.ask_homes(funded, Question::Sight, SIGHT_PATIENCE).await;
        answers.into_iter().flatten().flat_map(|answer| answer.sightings).collect()
    }

    /// Says whether every host has confirmed that its gateway has the result.
    pub(crate) async fn review_everywhere(&self, sandboxes: &[Arc<Sandbox>]) -> bool {
        let here =
            sandboxes.iter().filter(|it| it.placement.home == self.host_id()).map(|it| it.id).collect();
        // A halted one is brought up to date before it runs.
        let active = self.by_home(sandboxes, |sandbox| sandbox.state.is_active());
        let (is_enforced, answers) =
            tokio::join!(self.review_here(here), self.ask_homes(active, Question::Review, REVIEW_PATIENCE));
        is_enforced && answers.iter().all(|answer| answer.as_ref().is_some_and(|answer| answer.is_enforced))
    }

    async fn review_here(&self, ids: Vec<SandboxId>) -> bool {
        let mut entries = Vec::from_iter(ids.iter().filter_map(|id| self.0.registry.get(*id)));
        self.review_all(ids).await;
        if self.host_id().is_some() {
            // The same change also arrives through the database, and may have marked them again meanwhile.
            self.review_all(entries.iter().filter(|it| it.is_under_review()).map(|it| it.id).collect()).await;
        }
        entries.retain(|entry| entry.is_under_review() || !self.is_network_enforced(&entry.sandbox()));
        entries.is_empty()
    }

    /// Leaves out this host's own.
    fn by_home(&self, sandboxes: &[impl Borrow<Sandbox>], is_wanted: fn(&Sandbox) -> bool) -> ByHome {
        let mut by_home = ByHome::new();
        for sandbox in sandboxes.iter().map(Borrow::borrow).filter(|sandbox| is_wanted(sandbox)) {
            if let Some(home) = sandbox.placement.home.filter(|home| Some(*home) != self.host_id()) {
                by_home.entry(home).or_default().push(sandbox.id);
            }
        }
        by_home
    }

    async fn ask_homes(
        &self,
        by_home: ByHome,
        question: fn(Vec<SandboxId>) -> Question,
        patience: Duration,
    ) -> Vec<Option<Answer>> {
        let mut asks = Vec::new();
        for (home, ids) in by_home {
            for ids in ids.chunks(IDS_PER_QUESTION) {
                asks.push(self.ask(home, question(ids.to_vec()), patience));
            }
        }
        stream::iter(asks).buffer_unordered(HOSTS_AT_ONCE).collect().await
    }

    async fn ask(&self, host: HostId, question: Question, patience: Duration) -> Option<Answer> {
        let membership = self.membership()?;
        let member = self.store().look_up(move |tx| Ok(tx.member(host)?)).await.ok()?;
        let address = member.filter(|member| membership.is_live(member, self.now()))?.profile.address;
        timeout(patience, membership.links().ok()?.peers.ask(&address, question)).await.ok()?.ok()
    }
}
