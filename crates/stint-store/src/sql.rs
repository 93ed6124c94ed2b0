//! The little that the queries need of a database: `$n` parameters, integers, text and null.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stint_core::cluster::HostId;
use stint_core::person::PersonId;
use stint_core::{AccountId, BudgetId, EventId, KeyId, Micros, SandboxId, StoredId, Timestamp};

use crate::StoreError;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
}

pub trait Connection {
    /// Runs one statement, and returns its rows.
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>>;
    /// Runs several statements that have no parameters.
    fn script(&self, sql: &str) -> Result<()>;

    /// A failure may show only at a later statement, or at the commit.
    fn execute(&self, sql: &str, parameters: &[Value]) -> Result<()> {
        self.query(sql, parameters).map(drop)
    }
}

/// Builds the parameters of a statement.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::Value::from($value)),*] };
}

#[derive(Debug, Clone)]
pub struct Row(pub Vec<Value>);

impl Row {
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        let value = self.0.get(column).and_then(T::from_value);
        value.ok_or_else(|| {
            StoreError::Corrupt(format!("column {column} is no {}", std::any::type_name::<T>()))
        })
    }

    pub fn record<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        // The parser's own message could quote a stored value, which may be a secret.
        serde_json::from_str(&self.get::<String>(column)?).map_err(|error| {
            StoreError::Corrupt(format!("a {}, at byte {}", std::any::type_name::<T>(), error.column()))
        })
    }
}

pub fn record(value: &impl Serialize) -> Result<Value> {
    serde_json::to_string(value).map(Value::Text).map_err(|error| StoreError::Corrupt(error.to_string()))
}

/// A run of rows, and the cursor of the next run if there is one.
#[derive(Debug, Clone, PartialEq)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<i64>,
}

/// An open transaction.
pub struct Tx<'a>(pub &'a dyn Connection);

impl Tx<'_> {
    pub fn execute(&self, sql: &str, parameters: &[Value]) -> Result<()> {
        self.0.execute(sql, parameters)
    }

    pub fn all<T>(
        &self,
        sql: &str,
        parameters: &[Value],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.0.query(sql, parameters)?.iter().map(read).collect()
    }

    pub fn first<T>(
        &self,
        sql: &str,
        parameters: &[Value],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0.query(sql, parameters)?.first().map(read).transpose()
    }

    /// For a row that the store's own invariants promise.
    pub fn one<T>(&self, sql: &str, parameters: &[Value], read: impl Fn(&Row) -> Result<T>) -> Result<T> {
        self.first(sql, parameters, read)?.ok_or_else(|| StoreError::Corrupt(format!("no row for `{sql}`")))
    }

    /// Up to `limit` rows of an ordered query whose first column is its cursor.
    pub fn page<T>(&self, mut query: Query, limit: u32, read: impl Fn(&Row) -> Result<T>) -> Result<Page<T>> {
        query.push(" LIMIT ?", values![limit + 1]);
        let mut rows = self.0.query(&query.sql, &query.parameters)?;
        let more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let next = rows.last().filter(|_| more).map(|row| row.get(0)).transpose()?;
        Ok(Page { items: rows.iter().map(read).collect::<Result<_>>()?, next })
    }
}

/// A statement with optional clauses. Its text is always the program's own; values are parameters.
#[derive(Debug, Default)]
pub struct Query {
    pub sql: String,
    pub parameters: Vec<Value>,
}

impl Query {
    pub fn new(clause: &'static str, parameters: &[Value]) -> Self {
        let mut query = Self::default();
        query.push(clause, parameters);
        query
    }

    /// Appends a clause that has a `?` for each parameter.
    pub fn push(&mut self, clause: &'static str, parameters: &[Value]) {
        let mut pieces = clause.split('?');
        self.sql.extend(pieces.next());
        for (piece, parameter) in pieces.zip(parameters) {
            self.parameters.push(parameter.clone());
            self.sql += &format!("${}{piece}", self.parameters.len());
        }
    }

    /// Appends a clause with one `?` if there is a value for it.
    pub fn push_some(&mut self, clause: &'static str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.push(clause, &[value.into()]);
        }
    }
}

pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Option<Self>;
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

macro_rules! stored_as_integer {
    ($($type:ty: $write:expr, $read:expr;)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                let write: fn($type) -> i64 = $write;
                Self::Integer(write(value))
            }
        }

        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                let read: fn(i64) -> Option<$type> = $read;
                if let Value::Integer(number) = value { read(*number) } else { None }
            }
        }
    )*};
}

stored_as_integer! {
    i64: |number| number, Some;
    u32: i64::from, |number| number.try_into().ok();
    u64: |number| number.try_into().unwrap_or(i64::MAX), |number| number.try_into().ok();
    bool: i64::from, |number| Some(number != 0);
    Micros: |amount| amount.0.try_into().unwrap_or(i64::MAX), |number| number.try_into().ok().map(Micros);
    Timestamp: |time| time.0, |number| Some(Timestamp(number));
}

macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::Text(value.to_string())
            }
        }

        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                if let Value::Text(text) = value { text.parse().ok() } else { None }
            }
        }
    )*};
}

stored_as_text!(String, AccountId, BudgetId, EventId, HostId, KeyId, PersonId, SandboxId, StoredId);
