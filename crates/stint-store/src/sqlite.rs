//! The SQLite engine: one writer that commits waiting transactions together, and a few readers.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::types::{Assign, ValueRef};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::sql::{Connection, Result, Row, Value};
use crate::{Dialect, Engine, Job, StoreError, Tx, migrate};

/// Writers beyond these wait their turn.
const QUEUED_WRITES: usize = 1_024;
const WRITES_PER_COMMIT: usize = 64;
const READERS: usize = 8;
/// How long a write that nobody waits for may wait for another's commit to share.
const SHARING_PATIENCE: Duration = Duration::from_millis(25);
/// How long to wait for another process's transaction.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

fn failed(error: impl std::fmt::Display) -> StoreError {
    StoreError::Database(error.to_string())
}

pub struct Database(rusqlite::Connection);

impl Database {
    /// A migrated database that is lost when it is dropped.
    pub fn in_memory() -> Result<Self> {
        Self::configured(rusqlite::Connection::open_in_memory().map_err(failed)?)?.migrated()
    }

    /// Runs `work` on this thread, while no other process can write to the database.
    pub fn inspect<T>(path: &Path, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        let database = Self::open(path)?;
        database.script("BEGIN IMMEDIATE")?;
        work(&Tx(&database))
    }

    fn open(path: &Path) -> Result<Self> {
        Self::configured(rusqlite::Connection::open(path).map_err(failed)?)
    }

    fn configured(connection: rusqlite::Connection) -> Result<Self> {
        connection.busy_timeout(LOCK_PATIENCE).map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(128);
        let database = Self(connection);
        database.script("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")?;
        Ok(database)
    }

    fn migrated(self) -> Result<Self> {
        self.transaction("BEGIN IMMEDIATE", || migrate(&Tx(&self), Dialect::Sqlite))?;
        Ok(self)
    }

    fn transaction(&self, begin: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.query(begin, &[])?;
        let outcome = work().and_then(|()| self.query("COMMIT", &[]).map(drop));
        if outcome.is_err() && !self.0.is_autocommit() {
            self.script("ROLLBACK")?;
        }
        outcome
    }

    /// Runs jobs in one commit. One that fails or panics is undone alone.
    pub fn commit(&self, jobs: impl IntoIterator<Item = Job>) -> Result<()> {
        self.transaction("BEGIN IMMEDIATE", || {
            jobs.into_iter().try_for_each(|job| {
                self.query("SAVEPOINT job", &[])?;
                if !catch_unwind(AssertUnwindSafe(|| job(&Tx(self)))).unwrap_or(false) {
                    self.query("ROLLBACK TO job", &[])?;
                }
                self.query("RELEASE job", &[]).map(drop)
            })
        })
    }

    pub fn view(&self, job: Job) -> Result<()> {
        self.transaction("BEGIN", || {
            job(&Tx(self));
            Ok(())
        })
    }
}

impl Connection for Database {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        // SQLite numbers `$n` in order of appearance; only `?n` means the nth.
        let mut statement = self.0.prepare_cached(&sql.replace('$', "?")).map_err(failed)?;
        let columns = statement.column_count();
        let read = |row: &rusqlite::Row<'_>| {
            (0..columns).map(|column| row.get(column)).collect::<rusqlite::Result<_>>().map(Row)
        };
        let rows = statement.query_map(rusqlite::params_from_iter(parameters), read).map_err(failed)?;
        rows.collect::<rusqlite::Result<_>>().map_err(failed)
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql).map_err(failed)
    }
}

impl rusqlite::ToSql for Value {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => rusqlite::types::Null.to_sql(assign),
            Self::Integer(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
        }
    }
}

impl rusqlite::types::FromSql for Value {
    fn column_result(value: ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        match value {
            ValueRef::Null => Ok(Self::Null),
            ValueRef::Integer(number) => Ok(Self::Integer(number)),
            other => other.as_str().map(Self::from),
        }
    }
}

type Write = (Job, oneshot::Sender<Result<()>>);

pub(crate) struct Sqlite {
    path: PathBuf,
    writes: mpsc::Sender<Write>,
    /// Taken along by the next commit.
    unhurried: Arc<Mutex<Vec<Write>>>,
    reader_slots: Arc<Semaphore>,
    idle_readers: Arc<Mutex<Vec<Database>>>,
}

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Switching to WAL does not wait for other processes, so those that open at once take turns.
        let turn = private_file(&path.with_extension("db-open"))?;
        turn.lock().map_err(failed)?;
        if !path.exists() {
            private_file(path)?;
        }
        let writer = Database::open(path)?;
        writer.query("PRAGMA journal_mode = WAL", &[])?;
        let writer = writer.migrated()?;
        let (writes, queue) = mpsc::channel(QUEUED_WRITES);
        let unhurried = Arc::<Mutex<_>>::default();
        let taken_along = unhurried.clone();
        let thread = std::thread::Builder::new().name("store".to_owned());
        thread.spawn(move || write_all(&writer, queue, &taken_along)).map_err(failed)?;
        let reader_slots = Arc::new(Semaphore::new(READERS));
        Ok(Self { path: path.to_owned(), writes, unhurried, reader_slots, idle_readers: Arc::default() })
    }
}

fn private_file(path: &Path) -> Result<std::fs::File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.map_err(|error| failed(format!("{}: {error}", path.display())))
}

fn write_all(database: &Database, mut queue: mpsc::Receiver<Write>, unhurried: &Mutex<Vec<Write>>) {
    let mut batch = Vec::new();
    while queue.blocking_recv_many(&mut batch, WRITES_PER_COMMIT) > 0 {
        let earlier = std::mem::take(&mut *unhurried.lock());
        let (jobs, waiters): (Vec<_>, Vec<_>) = earlier.into_iter().chain(batch.drain(..)).unzip();
        let outcome = database.commit(jobs);
        for waiter in waiters {
            let _ = waiter.send(outcome.clone());
        }
    }
}

#[async_trait::async_trait]
impl Engine for Sqlite {
    async fn write(&self, job: Job) -> Result<()> {
        let (waiter, outcome) = oneshot::channel();
        self.writes.send((job, waiter)).await.map_err(failed)?;
        outcome.await.map_err(failed)?
    }

    async fn write_unhurried(&self, job: Job) -> Result<()> {
        let (waiter, mut outcome) = oneshot::channel();
        self.unhurried.lock().push((job, waiter));
        if let Ok(shared) = tokio::time::timeout(SHARING_PATIENCE, &mut outcome).await {
            return shared.map_err(failed)?;
        }
        self.write(Box::new(|_| true)).await?;
        outcome.await.map_err(failed)?
    }

    /// Runs here and now, since handing a few microseconds of work to a thread takes ten times as long.
    async fn look_up(&self, job: Job) -> Result<()> {
        let reader = self.idle_readers.lock().pop();
        let Some(reader) = reader else { return self.read(job).await };
        reader.view(job)?;
        self.idle_readers.lock().push(reader);
        Ok(())
    }

    async fn read(&self, job: Job) -> Result<()> {
        let slot = self.reader_slots.clone().acquire_owned().await.map_err(failed)?;
        let (path, idle) = (self.path.clone(), self.idle_readers.clone());
        let read = tokio::task::spawn_blocking(move || {
            let reader = idle.lock().pop();
            let reader = reader.map_or_else(|| Database::open(&path), Ok)?;
            reader.view(job)?;
            idle.lock().push(reader);
            drop(slot);
            Ok(())
        });
        read.await.map_err(failed)?
    }
}
