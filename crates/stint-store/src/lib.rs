//! Durable state and its migrations.
//!
//! The queries are methods of [`Tx`], one module per subject, in SQL that both SQLite and PostgreSQL run.
//! An [`Engine`] runs them in transactions.

#![forbid(unsafe_code)]

mod accounts;
mod budgets;
mod commands;
mod credit;
mod events;
mod images;
mod ledger;
mod loads;
mod migrate;
mod network;
mod outbox;
mod people;
mod previews;
mod receipts;
mod sandboxes;
mod search;
mod spend;
pub mod sql;
pub mod sqlite;
mod stored;
mod usage;

use std::path::Path;
use std::sync::Arc;

pub use budgets::BudgetScope;
pub use commands::{Command, CommandEnding};
pub use credit::Grant;
pub use events::{Audience, LogFilter};
pub use images::ImageFilter;
pub use migrate::{Dialect, migrate};
pub use receipts::{ForkOutcome, Outcome, Receipt};
pub use sandboxes::Filter;
pub use search::{Search, Show};
pub use spend::{DailyLabelSpend, DailySpend, Label, Unsummed};
pub use sql::{Page, Tx};
use stint_core::{Code, Refusal};
pub use stored::{StoredFilter, StoredTotal};
pub use usage::{Grouping, LedgerLine, UsageGroup, UsageScope};

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(String),
    #[error("the database holds something unreadable: {0}")]
    Corrupt(String),
    #[error(
        "the database has format {found}, and this Stint knows up to {known}: run the newer Stint that wrote it"
    )]
    TooNew { found: i64, known: i64 },
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "store error");
        Refusal::new(Code::InternalError, "The server could not use its database.")
            .hint("The server's log has the cause; check that its disk is not full.")
    }
}

/// The work of one transaction. It returns whether to keep what it wrote.
pub type Job = Box<dyn FnOnce(&Tx<'_>) -> bool + Send>;

#[async_trait::async_trait]
pub trait Engine: Send + Sync {
    /// Runs a job as if no other were running, and returns once what it kept is durable.
    async fn write(&self, job: Job) -> Result<(), StoreError>;
    /// Runs a job on one consistent view of committed state.
    async fn read(&self, job: Job) -> Result<(), StoreError>;

    /// A write that may wait a little, to share another's commit.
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
