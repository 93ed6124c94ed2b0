//! Time, chance and crashes, and a store that is subject to them.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use stint_control::Environment;
use stint_core::Timestamp;
use stint_store::sqlite::Database;
use stint_store::{Engine, Job, StoreError};
use uuid::Uuid;

pub struct Fate(Mutex<State>);

struct State {
    random: StdRng,
    now: Timestamp,
    crashes: bool,
    dead: bool,
}

impl Fate {
    pub fn new(seed: u64) -> Arc<Self> {
        let (random, now) = (StdRng::seed_from_u64(seed), Timestamp(1_800_000_000_000));
        Arc::new(Self(Mutex::new(State { random, now, crashes: false, dead: false })))
    }

    pub fn number(&self, range: Range<u64>) -> u64 {
        self.0.lock().random.random_range(range)
    }

    pub fn one_in(&self, odds: u64) -> bool {
        self.number(0..odds) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.0.lock().random.random_range(0..choices.len())].clone()
    }

    /// One of the choices, one time in `odds`.
    pub fn maybe<T: Clone>(&self, odds: u64, choices: &[T]) -> Option<T> {
        self.one_in(odds).then(|| self.pick(choices))
    }

    pub fn set_time(&self, now: Timestamp) {
        self.0.lock().now = now;
    }

    pub fn allow_crashes(&self, allowed: bool) {
        self.0.lock().crashes = allowed;
    }

    /// A point at which the server may die. Once dead, it has no effect on anything until it is revived.
    pub fn survives(&self) -> bool {
        let mut state = self.0.lock();
        state.dead |= state.crashes && state.random.random_range(0..400) == 0;
        !state.dead
    }

    pub fn revive(&self) -> bool {
        std::mem::take(&mut self.0.lock().dead)
    }
}

impl Environment for Fate {
    fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    fn new_id(&self) -> Uuid {
        Uuid::from_u128(self.0.lock().random.random())
    }
}

/// One process's view of the database. That of a person or of the checks has no `fate`, and never fails.
pub struct Connection {
    pub database: Arc<dyn Engine>,
    pub fate: Option<Arc<Fate>>,
}

impl Connection {
    fn crash_point(&self) -> Result<(), StoreError> {
        let alive = self.fate.as_ref().is_none_or(|fate| fate.survives());
        alive.then_some(()).ok_or_else(|| StoreError::Database("the server died".to_owned()))
    }
}

#[async_trait::async_trait]
impl Engine for Connection {
    async fn write(&self, job: Job) -> Result<(), StoreError> {
        self.crash_point()?;
        self.database.write(job).await.expect("the commit");
        self.crash_point()
    }

    async fn read(&self, job: Job) -> Result<(), StoreError> {
        self.database.read(job).await
    }
}

/// SQLite in memory, on the caller's thread.
pub struct InMemory(Mutex<Database>);

impl InMemory {
    pub fn engine() -> Arc<dyn Engine> {
        Arc::new(Self(Mutex::new(Database::in_memory().unwrap())))
    }
}

#[async_trait::async_trait]
impl Engine for InMemory {
    async fn write(&self, job: Job) -> Result<(), StoreError> {
        self.0.lock().commit([job])
    }

    async fn read(&self, job: Job) -> Result<(), StoreError> {
        self.0.lock().view(job)
    }
}
