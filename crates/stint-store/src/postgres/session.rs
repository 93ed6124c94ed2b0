//! One connection, as the blocking [`Connection`] that queries are written against.
//!
//! A statement without rows is sent and not waited for, so only reads cost a round trip while a lock is held.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, maybe_done};
use futures_util::{FutureExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use super::Address;
use crate::sql::{Connection, Result, Row, Value};
use crate::{Job, StoreError, Tx};

const MOST_STATEMENTS: usize = 256;
const MOST_UNANSWERED: usize = 256;

type Sent<T> = BoxFuture<'static, Result<T>>;

pub struct Session {
    client: Arc<Client>,
    runtime: Handle,
    statements: RefCell<HashMap<(String, Vec<Type>), Statement>>,
    unanswered: RefCell<Vec<Sent<()>>>,
    /// PostgreSQL would answer the commit of a failed transaction with a quiet rollback.
    failure: RefCell<Option<StoreError>>,
}

fn failed(error: tokio_postgres::Error) -> StoreError {
    let Some(refusal) = error.as_db_error() else {
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
        return StoreError::Unavailable(format!("{error}{}", cause.unwrap_or_default()));
    };
    // The detail could quote a stored value.
    let (code, message) = (refusal.code().code(), refusal.message().to_owned());
    // Connections, an idle transaction, deadlocks, resources, a lock's time-out, a shutdown, and a standby.
    let passes =
        ["08", "25P03", "40", "53", "55P03", "57", "25006"].iter().any(|class| code.starts_with(class));
    if passes { StoreError::Unavailable(message) } else { StoreError::Database(message) }
}

impl Session {
    pub async fn connect(Address { config, tls }: &Address) -> Result<Self> {
        let (client, connection) = config.connect(tls.clone()).await.map_err(failed)?;
        tokio::spawn(connection);
        let (statements, unanswered, failure) = Default::default();
        Ok(Self { client: Arc::new(client), runtime: Handle::current(), statements, unanswered, failure })
    }

    pub fn is_open(&self) -> bool {
        !self.client.is_closed()
    }

    /// Blocks. After an error the session must be dropped, which ends its transaction.
    pub fn transaction(&self, begin: String, job: Job) -> Result<()> {
        self.unanswered.borrow_mut().push(self.send_script(begin));
        let keeps = job(&Tx(self));
        self.script(if keeps { "COMMIT" } else { "ROLLBACK" })
    }

    /// The client puts a request on the wire when it is first polled.
    fn send<T: Send + 'static>(&self, request: impl Future<Output = Result<T>> + Send + 'static) -> Sent<T> {
        let mut request = Box::pin(maybe_done(request));
        request.as_mut().now_or_never();
        async move {
            request.as_mut().await;
            request.as_mut().take_output().expect("it has just ended")
        }
        .boxed()
    }

    fn send_script(&self, sql: String) -> Sent<()> {
        let client = self.client.clone();
        self.send(async move { client.batch_execute(&sql).await.map_err(failed) })
    }

    /// Answers come in order, so this first takes those of everything that was sent before.
    fn wait<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        let earlier = self.unanswered.take();
        let all = async {
            for request in earlier {
                request.await?;
            }
            answer.await
        };
        self.runtime.block_on(all).inspect_err(|error| *self.failure.borrow_mut() = Some(error.clone()))
    }

    fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    fn prepare(&self, sql: &str, parameters: &[Value]) -> Result<Statement> {
        self.check()?;
        let key = (sql.to_owned(), Vec::from_iter(parameters.iter().map(Value::postgres_type)));
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(&key) {
            return Ok(statement.clone());
        }
        let statement = self.wait(async { self.client.prepare_typed(sql, &key.1).await.map_err(failed) })?;
        if statements.len() >= MOST_STATEMENTS {
            statements.clear();
        }
        statements.insert(key, statement.clone());
        Ok(statement)
    }
}

impl Connection for Session {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let (statement, client, parameters) =
            (self.prepare(sql, parameters)?, self.client.clone(), parameters.to_vec());
        let rows = self.wait(self.send(async move {
            let rows = client.query_raw(&statement, parameters).await.map_err(failed)?;
            rows.try_collect::<Vec<_>>().await.map_err(failed)
        }))?;
        let read = |row: &tokio_postgres::Row| {
            let cells = (0..row.len()).map(|column| row.try_get::<_, Value>(column));
            cells
                .collect::<std::result::Result<_, _>>()
                .map(Row)
                .map_err(|error| StoreError::Corrupt(error.to_string()))
        };
        rows.iter().map(read).collect()
    }

    fn execute(&self, sql: &str, parameters: &[Value]) -> Result<()> {
        let (statement, client, parameters) =
            (self.prepare(sql, parameters)?, self.client.clone(), parameters.to_vec());
        let sent = self
            .send(async move { client.execute_raw(&statement, parameters).await.map(drop).map_err(failed) });
        if self.unanswered.borrow().len() >= MOST_UNANSWERED {
            return self.wait(sent);
        }
        self.unanswered.borrow_mut().push(sent);
        Ok(())
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.check()?;
        self.wait(self.send_script(sql.to_owned()))
    }
}
