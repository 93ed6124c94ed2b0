//! Durable state and its migrations.
//!
//! The queries are methods of [`Tx`], one module per subject, in SQL that both SQLite and PostgreSQL run.
//! An [`Engine`] runs them in transactions.

#![forbid(unsafe_code)]

mod accounts;
mod budgets;
mod commands;
mod copy;
mod credit;
mod events;
mod images;
mod ledger;
mod loads;
mod members;
mod migrate;
mod network;
mod outbox;
mod parcels;
mod people;
pub mod postgres;
mod previews;
mod receipts;
mod sandboxes;
mod search;
mod spend;
pub mod sql;
pub mod sqlite;
mod stored;
mod turns;
mod usage;

use std::path::Path;
use std::sync::Arc;

pub use budgets::BudgetScope;
pub use commands::{Command, CommandEnding};
pub use copy::copy_rows;
pub use credit::Grant;
pub use events::{Audience, LogFilter};
pub use images::ImageFilter;
pub use migrate::{Dialect, migrate};
pub use parcels::Parcel;
pub use receipts::{ForkOutcome, Outcome, Receipt};
pub use sandboxes::Filter;
pub use search::{Search, Show};
pub use spend::{DailyLabelSpend, DailySpend, Label, Unsummed};
pub use sql::{Page, Tx};
use stint_core::{AccountId, Code, Refusal};
pub use stored::{StoredFilter, StoredTotal};
pub use turns::Turn;
pub use usage::{Grouping, LedgerLine, UsageGroup, UsageScope};

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(String),
    /// A commit that ends so may have been made.
    #[error("the database cannot be reached: {0}")]
    Unavailable(String),
    #[error("the database holds something unreadable: {0}")]
    Corrupt(String),
    #[error(
        "the database has format {found}, and this Stint knows up to {known}: run the newer Stint that wrote it"
    )]
    TooNew { found: i64, known: i64 },
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if let StoreError::Unavailable(_) = error {
            return Refusal::new(Code::DatabaseUnavailable, "The server cannot reach its database.")
                .hint("Try again. If it persists, the server's log has the cause.");
        }
        tracing::error!(%error, "store error");
        Refusal::new(Code::InternalError, "The server could not use its database.")
            .hint("The server's log has the cause; check that its disk is not full.")
    }
}

/// The work of one transaction. It returns whether to keep what it wrote.
pub type Job = Box<dyn FnOnce(&Tx<'_>) -> bool + Send>;

/// A promise of how little a write touches, which lets a shared database run others beside it.
#[derive(Debug, Clone, Copy)]
pub enum Scope {
    /// Anything. It gives up rather than wait long for other writes, since all later ones would wait behind it.
    Lull,
    /// Only what belongs to this account.
    Account(AccountId),
    /// Only statements that are each right on their own, and add nothing that a cursor follows.
    Rows,
}

#[async_trait::async_trait]
pub trait Engine: Send + Sync {
    /// Runs a job as if no other were running, and returns once what it kept is durable.
    async fn write(&self, job: Job) -> Result<(), StoreError>;
    /// Runs a job on one consistent view of committed state.
    async fn read(&self, job: Job) -> Result<(), StoreError>;

    async fn write_in(&self, _scope: Scope, job: Job) -> Result<(), StoreError> {
        self.write(job).await
    }

    /// A write of [`Scope::Rows`] that may wait a little, to share another's commit.
    async fn write_unhurried(&self, job: Job) -> Result<(), StoreError> {
        self.write(job).await
    }

    /// A read of a few rows by their keys.
    async fn look_up(&self, job: Job) -> Result<(), StoreError> {
        self.read(job).await
    }
}

#[derive(Clone)]
pub struct Store(Arc<dyn Engine>);

impl Store {
    /// Opens or makes an SQLite database, and migrates it. Several processes may have it open.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Ok(Self::on(Arc::new(sqlite::Sqlite::open(path)?)))
    }

    /// Says why a database cannot be used, where a refusal would leave that to the log.
    pub async fn check(&self) -> Result<(), StoreError> {
        self.0.read(Box::new(|_| true)).await
    }

    pub fn on(engine: Arc<dyn Engine>) -> Self {
        Self(engine)
    }

    /// Commits what `work` wrote if it succeeds, and nothing otherwise.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        with_result(work, |job| self.0.write(job)).await
    }

    pub async fn write_in<T: Send + 'static>(
        &self,
        scope: Scope,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        with_result(work, |job| self.0.write_in(scope, job)).await
    }

    /// For a write that no reply waits for.
    pub async fn write_unhurried(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        with_result(work, |job| self.0.write_unhurried(job)).await
    }

    /// For a read of a few rows by their keys, and no more: it may run on the caller's thread.
    pub async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        with_result(work, |job| self.0.look_up(job)).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        with_result(work, |job| self.0.read(job)).await
    }
}

async fn with_result<T: Send + 'static, Run: Future<Output = Result<(), StoreError>>>(
    work: impl FnOnce(&Tx<'_>) -> Result<T, Refusal> + Send + 'static,
    run: impl FnOnce(Job) -> Run,
) -> Result<T, Refusal> {
    let (sender, mut receiver) = tokio::sync::oneshot::channel();
    run(Box::new(move |tx| {
        let result = work(tx);
        let keep = result.is_ok();
        let _ = sender.send(result);
        keep
    }))
    .await?;
    receiver.try_recv().map_err(|_| StoreError::Database("a transaction panicked".to_owned()))?
}
