//! The PostgreSQL engine, which several hosts share.
//!
//! A job runs once, so writes are ordered by locks rather than retried: one for each account, beneath one for
//! the whole database. That also keeps an account's rows in the order of their commits, which cursors rely on.

mod address;
mod session;
mod value;

use std::sync::Arc;
use std::time::Duration;

pub use address::{Address, AddressError};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedMutexGuard, Semaphore};
use tokio::time::{Instant, timeout};

use self::session::Session;
use crate::sql::Result;
use crate::{Dialect, Engine, Job, Scope, StoreError, Tx, migrate};

/// Each kind has connections apart, so that writes that wait for a lock starve neither reads nor beats.
const READERS: usize = 6;
const LOCKING_WRITERS: usize = 6;
const ROW_WRITERS: usize = 4;
const QUEUES: usize = 64;
const QUEUE_PATIENCE: Duration = Duration::from_secs(30);
/// After a failure to connect, others fail at once for this long, rather than each waiting in turn.
const REST: Duration = Duration::from_millis(250);
const COMPLAINT_GAP: Duration = Duration::from_secs(10);
/// The first half of every advisory lock's key.
const LOCK_CLASS: i32 = 0x5374_6e74;

/// A host that vanishes within a transaction must not keep its locks. A write that was reported must be durable,
/// whatever the server's default.
const BEGIN_WRITE: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL lock_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';";
const IMPATIENT: &str = "SET LOCAL lock_timeout = '250ms';";
const BEGIN_READ: &str =
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '60s'";

pub struct Postgres {
    address: Address,
    idle: Arc<Mutex<Vec<Session>>>,
    readers: Arc<Semaphore>,
    locking_writers: Arc<Semaphore>,
    row_writers: Arc<Semaphore>,
    /// Writes that want the same lock wait here, and leave the connections to others.
    queues: Vec<Arc<tokio::sync::Mutex<()>>>,
    migrated: OnceCell<()>,
    outage: Mutex<Option<Outage>>,
}

struct Outage {
    error: StoreError,
    tried_at: Instant,
    logged_at: Instant,
}

fn congested(_: tokio::time::error::Elapsed) -> StoreError {
    StoreError::Unavailable(format!("no connection came free in {} s", QUEUE_PATIENCE.as_secs()))
}

impl Postgres {
    /// Connects, and migrates, at the first transaction.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            idle: Arc::default(),
            readers: Arc::new(Semaphore::new(READERS)),
            locking_writers: Arc::new(Semaphore::new(LOCKING_WRITERS)),
            row_writers: Arc::new(Semaphore::new(ROW_WRITERS)),
            queues: (0..=QUEUES).map(|_| Arc::default()).collect(),
            migrated: OnceCell::new(),
            outage: Mutex::default(),
        }
    }

    async fn session(&self) -> Result<Session> {
        let open = std::iter::from_fn(|| self.idle.lock().pop()).find(Session::is_open);
        if let Some(session) = open {
            return Ok(session);
        }
        if let Some(outage) = self.outage.lock().as_ref().filter(|outage| outage.tried_at.elapsed() < REST) {
            return Err(outage.error.clone());
        }
        let session = Session::connect(&self.address).await;
        let (mut outage, now) = (self.outage.lock(), Instant::now());
        let logged_at = outage.take().map(|it| it.logged_at).filter(|at| at.elapsed() < COMPLAINT_GAP);
        session.inspect_err(|error| {
            if logged_at.is_none() {
                tracing::error!("{error}");
            }
            *outage =
                Some(Outage { error: error.clone(), tried_at: now, logged_at: logged_at.unwrap_or(now) });
        })
    }

    /// Runs to its end even if the caller stops waiting.
    async fn run(
        &self,
        slots: &Arc<Semaphore>,
        turn: Option<OwnedMutexGuard<()>>,
        begin: String,
        job: Job,
    ) -> Result<()> {
        let slot = timeout(QUEUE_PATIENCE, slots.clone().acquire_owned()).await.map_err(congested)?;
        let (session, idle) = (self.session().await?, self.idle.clone());
        let run = tokio::task::spawn_blocking(move || {
            let outcome = session.transaction(begin, job);
            if outcome.is_ok() {
                idle.lock().push(session);
            }
            drop((slot, turn));
            outcome
        });
        run.await.map_err(|_| StoreError::Database("a transaction panicked".to_owned()))?
    }

    async fn lock_and_run(&self, scope: Option<Scope>, job: Job) -> Result<()> {
        let lock = |function, key: u32| format!("SELECT {function}({LOCK_CLASS}, {key});");
        let (queue, locks) = match scope {
            None => (QUEUES, lock("pg_advisory_xact_lock", 0)),
            Some(Scope::Lull) => (QUEUES, format!("{IMPATIENT}{}", lock("pg_advisory_xact_lock", 0))),
            Some(Scope::Account(account)) => {
                let (high, low) = account.0.as_u64_pair();
                let key = u32::try_from((high ^ low) % u64::from(i32::MAX.unsigned_abs())).unwrap_or(0) + 1;
                let locks = lock("pg_advisory_xact_lock_shared", 0) + &lock("pg_advisory_xact_lock", key);
                (key as usize % QUEUES, locks)
            }
            Some(Scope::Rows) => return self.run(&self.row_writers, None, BEGIN_WRITE.to_owned(), job).await,
        };
        let turn =
            timeout(QUEUE_PATIENCE, self.queues[queue].clone().lock_owned()).await.map_err(congested)?;
        self.run(&self.locking_writers, Some(turn), format!("{BEGIN_WRITE}{locks}"), job).await
    }

    async fn ensure_migrated(&self) -> Result<()> {
        let migration = || async {
            let (sender, mut outcome) = tokio::sync::oneshot::channel();
            let job = Box::new(move |tx: &Tx<'_>| {
                let migrated = migrate(tx, Dialect::Postgres);
                migrated.is_ok() & sender.send(migrated).is_ok()
            });
            self.lock_and_run(None, job).await.and_then(|()| outcome.try_recv().unwrap_or(Ok(())))
        };
        self.migrated.get_or_try_init(migration).await.copied()
    }
}

#[async_trait::async_trait]
impl Engine for Postgres {
    async fn write(&self, job: Job) -> Result<()> {
        self.ensure_migrated().await?;
        self.lock_and_run(None, job).await
    }

    async fn write_in(&self, scope: Scope, job: Job) -> Result<()> {
        self.ensure_migrated().await?;
        self.lock_and_run(Some(scope), job).await
    }

    async fn write_unhurried(&self, job: Job) -> Result<()> {
        self.write_in(Scope::Rows, job).await
    }

    async fn read(&self, job: Job) -> Result<()> {
        self.ensure_migrated().await?;
        self.run(&self.readers, None, BEGIN_READ.to_owned(), job).await
    }
}
