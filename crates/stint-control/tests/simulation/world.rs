//! One episode: an account, three keys, a host, and a server that keeps dying.

use std::collections::BTreeMap;
use std::sync::Arc;

use stint_control::cluster::Company;
use stint_control::{Caller, Config, Control, NewKey, Operator, Store, Vault};
use stint_core::boundary::Boundary;
use stint_core::funding::DEFAULT_LONGEST_WINDOW;
use stint_core::money::Dollars;
use stint_core::policy::Policy;
use stint_core::price::RateCard;
use stint_core::stored::Stored;
use stint_core::{Micros, SandboxId};
use stint_store::Engine;
use stint_wire::host::Acceleration;

use crate::fake_host::FakeHost;
use crate::faults::{Connection, Fate};
use crate::invariants::Memory;

pub const ACCOUNT: &str = "team";
pub const MAX_RUNNING: u32 = 12;

pub struct World {
    pub fate: Arc<Fate>,
    pub host: Arc<FakeHost>,
    pub control: Control,
    /// Uses the database from outside the server, and outlives its crashes.
    pub person: Operator,
    pub callers: Vec<Caller>,
    /// Each sandbox that was acknowledged, and the index of its caller.
    pub sandboxes: Vec<(SandboxId, usize)>,
    /// The same for snapshots and volumes.
    pub stored: Vec<(Stored, usize)>,
    pub memory: Memory,
    pub seen: BTreeMap<String, u64>,
}

fn policy() -> Policy {
    Policy {
        min_boundary: Some(Boundary::Gvisor),
        max_idle_seconds: Some(120),
        max_sandboxes: Some(3),
        max_vcpu: Some(2),
        max_memory_mib: Some(4_096),
        max_timeout_seconds: Some(200),
        max_cost_usd: Some(Dollars(Micros(3_000))),
        max_retention_days: Some(1),
        max_stored_mib: Some(20_000),
        budget_per_label_usd: [("task".to_owned(), Dollars(Micros(8_000)))].into(),
        ..Policy::default()
    }
}

impl World {
    pub async fn new(seed: u64, database: Arc<dyn Engine>) -> Self {
        let fate = Fate::new(seed);
        let store = |fate| Store::on(Arc::new(Connection { database: database.clone(), fate }));
        let person = Operator::with_environment(store(None), "owner", fate.clone());
        let mut callers = Vec::new();
        for (name, daily_limit, policy) in [
            ("bound", Some(50_000), Some(policy())),
            ("limited", Some(fate.pick(&[200, 3_000, 30_000])), None),
            ("free", None, None),
        ] {
            let (name, account, daily_limit) = (name.to_owned(), ACCOUNT.to_owned(), daily_limit.map(Micros));
            let new = NewKey { name, account, daily_limit, policy, ..NewKey::default() };
            let key = person.create_key(new).await.unwrap().0;
            callers.push(Caller::new(key, Default::default()));
        }
        if fate.one_in(2) {
            person.add_credit(ACCOUNT, Micros(fate.pick(&[1_000, 50_000]))).await.unwrap();
        }
        let config = Config {
            image: "base".to_owned(),
            boundary: fate.pick(&Boundary::ALL),
            acceleration: Acceleration { kvm: fate.one_in(2), emulation: true },
            rates: RateCard {
                traffic_allowance_gib: fate.pick(&[0, 1, 100]),
                ..fate.pick(&[RateCard::active(), RateCard::active(), RateCard::allocated()])
            },
            min_seconds: 60,
            save_after_seconds: 60,
            max_running: MAX_RUNNING,
            max_kept: 35,
            longest_window: DEFAULT_LONGEST_WINDOW,
            burst_creates: 5,
            daily_traffic_mib: 3_000,
        };
        let host = FakeHost::new(fate.clone());
        let control = Control::open(
            store(Some(fate.clone())),
            Vault::ephemeral(),
            host.clone(),
            config,
            fate.clone(),
            Company::Alone,
        )
        .await
        .unwrap();
        fate.allow_crashes(true);
        let (sandboxes, stored, memory, seen) = Default::default();
        Self { fate, host, control, person, callers, sandboxes, stored, memory, seen }
    }

    pub fn note(&mut self, what: impl Into<String>) {
        *self.seen.entry(what.into()).or_default() += 1;
    }

    /// The host carries on alone for a while, and then a new server starts, which may die too.
    pub async fn recover_if_crashed(&mut self) {
        while self.fate.revive() {
            self.note("crash");
            self.host.run_for(self.fate.pick(&[0, 300, 5_000, 600_000]));
            if self.fate.one_in(10) {
                self.host.reboot();
            }
            let (store, config) = (self.control.store().clone(), self.control.config().clone());
            if let Ok(control) = Control::open(
                store,
                Vault::ephemeral(),
                self.host.clone(),
                config,
                self.fate.clone(),
                Company::Alone,
            )
            .await
            {
                self.control = control;
            }
        }
    }

    /// Deletes everything, after which nothing may be held or left on the host.
    pub async fn wind_down(&mut self) {
        self.fate.allow_crashes(false);
        for caller in &self.callers {
            self.person.revoke_key(&caller.key.name, true).await.unwrap();
        }
        self.control.apply_reviews().await.unwrap();
        self.control.tend_stored().await.unwrap();
        self.stored.clear();
        self.check().await;
        self.check_books().await;
        self.check_nothing_is_left().await;
    }
}
