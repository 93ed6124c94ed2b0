//! The control plane: asks the rules, commits to the store, then tells a host.
//!
//! Every transition commits its intent, calls the host, and commits the outcome. Whatever a crash leaves
//! in between, `converge` carries out, so recovery is the same code as a request.

#![forbid(unsafe_code)]

mod access;
mod activity;
mod background;
mod boundaries;
mod budgets;
mod change;
pub mod cluster;
mod commands;
mod console;
mod credit;
mod environment;
pub mod host;
pub mod links;
mod loads;
mod local_host;
mod network;
mod operator;
mod people;
pub mod previews;
mod reads;
mod registry;
mod requests;
mod resize;
mod saving;
mod secrets;
mod snapshots;
mod stored;
mod target;
mod transitions;
mod upkeep;
mod usage;
mod vault;
mod volumes;
mod webhooks;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

pub use access::{Access, AfterBoot, Manner};
pub use console::{Counts, Day, KeyStanding, Listed, Overview, StorageItem, StorageTotal};
pub use credit::Credit;
pub use environment::{Environment, System};
pub use host::{GuestStream, Host, HostError};
pub use loads::History;
pub use local_host::LocalHost;
pub use operator::{HostSummary, KeySummary, NewKey, Operator, SignInLink};
use parking_lot::Mutex;
pub use people::{People, SignedIn, Welcome};
pub use requests::{Created, NewSandbox};
pub use secrets::{Applied, NewSecret};
pub use snapshots::{Fork, NewSnapshot};
use stint_core::boundary::Boundary;
use stint_core::event::{Actor, BurstWatch, Origin};
use stint_core::key::{self, Key};
use stint_core::person::PersonId;
use stint_core::price::RateCard;
use stint_core::{KeyId, Refusal, Timestamp};
pub use stint_store::{
    Audience, Command, CommandEnding, Filter, ForkOutcome, Grouping, LedgerLine, LogFilter, Outcome, Page,
    Receipt, Search, Show, Store, StoredFilter, StoredTotal, UsageGroup, UsageScope,
};
use stint_wire::host::{Acceleration, Report};
pub use stored::{Making, StoredPatch};
pub use target::Target;
use tokio::sync::{RwLock, watch};
pub use usage::{AccountSummary, Standing, Usage};
pub use vault::{Vault, VaultError};
pub use webhooks::{WebhookPatch, Webhooks};

use crate::cluster::{Company, Membership};
use crate::loads::Loads;
use crate::registry::Registry;

#[derive(Debug, Clone)]
pub struct Config {
    /// The id of the default image.
    pub image: String,
    /// For a sandbox that names none, unless its key's minimum is higher.
    pub boundary: Boundary,
    pub acceleration: Acceleration,
    pub rates: RateCard,
    /// The shortest idle time and time limit.
    pub min_seconds: u32,
    /// Per account, unless the account has its own.
    pub max_running: u32,
    pub max_kept: u32,
    pub longest_window: Duration,
    /// How many creates by one key in a minute make a `key.burst` event.
    pub burst_creates: u32,
    /// One sandbox's traffic in 24 hours, both ways together.
    pub daily_traffic_mib: u32,
    /// How long a sandbox stays paused before its memory goes to disk; 0 is never.
    pub save_after_seconds: u32,
}

/// Who is asking.
#[derive(Debug, Clone)]
pub struct Caller {
    pub key: Key,
    pub origin: Origin,
    /// If set, a lifecycle call stores it, with its outcome, in the commit that completes the call.
    pub receipt: Option<Receipt>,
    /// Present when it is not the key itself that asks.
    pub person: Option<InPerson>,
}

/// A signed-in person who acts in a key's name, and within its limits.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct InPerson {
    pub id: PersonId,
    pub name: String,
    /// The request wakes no sandbox, and is no activity.
    pub is_looking: bool,
}

impl Caller {
    pub fn new(key: Key, origin: Origin) -> Self {
        Self { key, origin, receipt: None, person: None }
    }

    pub fn actor(&self) -> Actor {
        let origin = self.origin.clone();
        match &self.person {
            Some(person) => Actor::Console { id: person.id, name: person.name.clone(), origin },
            None => Actor::Key { id: self.key.id, name: self.key.name.clone(), origin },
        }
    }

    /// The key that events name as the cause.
    fn cause(&self) -> Option<KeyId> {
        self.person.is_none().then_some(self.key.id)
    }
}

#[derive(Clone)]
pub struct Control(Arc<Shared>);

struct Shared {
    store: Store,
    vault: Vault,
    host: Arc<dyn Host>,
    config: Config,
    environment: Arc<dyn Environment>,
    membership: Option<Membership>,
    registry: Registry,
    workshop: stored::Workshop,
    commands: commands::Commands,
    bursts: Mutex<HashMap<KeyId, BurstWatch>>,
    samples: watch::Sender<Arc<Vec<Report>>>,
    loads: RwLock<Loads>,
    after_boot: OnceLock<Weak<AfterBoot>>,
}

impl Control {
    /// Loads the sandboxes and reconciles them with the host. Spawn [`Control::run`] next.
    pub async fn open(
        store: Store,
        vault: Vault,
        host: Arc<dyn Host>,
        config: Config,
        environment: Arc<dyn Environment>,
        company: Company,
    ) -> Result<Self, Refusal> {
        let (registry, bursts, samples, loads) = Default::default();
        let control = Self(Arc::new(Shared {
            store,
            vault,
            host,
            config,
            environment,
            membership: company.membership(),
            registry,
            workshop: Default::default(),
            commands: Default::default(),
            bursts,
            samples,
            loads,
            after_boot: OnceLock::new(),
        }));
        control.publish_terms().await?;
        control.join().await?;
        control.recover().await?;
        Ok(control)
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn vault(&self) -> &Vault {
        &self.0.vault
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn now(&self) -> Timestamp {
        self.0.environment.now()
    }

    /// Looked up afresh each time, so that a revocation takes effect at once.
    pub async fn authenticate(&self, secret: &str) -> Result<Key, Refusal> {
        let digest = key::digest(secret);
        let wanted = digest.clone();
        let key = self.store().look_up(move |tx| Ok(tx.key_with_digest(&wanted)?)).await?;
        let key = key.filter(|key| key.revoked.is_none());
        self.note_key(digest, key.as_ref());
        key.ok_or_else(key::unauthorized)
    }
}
