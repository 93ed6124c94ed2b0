//! What the interpreter's routes answer with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::language::Language;
use crate::http::error::ErrorObject;
use crate::routes::is_false;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InterpreterContext {
    pub id: String,
    pub language: Language,
    /// Where it started.
    pub cwd: String,
    /// Its output is what the context printed between cells.
    pub process_id: String,
    pub state: ContextState,
    /// Unix milliseconds.
    pub started_at: i64,
}

/// A context that has `stopped` starts again, empty, with its next cell.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContextState {
    Idle,
    Busy,
    Stopped,
}

/// `lost`: the context ended under the cell, and its variables are gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Ok,
    Error,
    Interrupted,
    Timeout,
    Lost,
}

/// One value, in each MIME type that it has.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CellResult {
    /// Whether it is the cell's final value.
    pub main: bool,
    /// By MIME type: text, a JSON value, or base64 for any other.
    #[schema(value_type = BTreeMap<String, serde_json::Value>)]
    pub data: BTreeMap<String, Box<RawValue>>,
    /// The forms that were too large for `data`.
    pub refs: BTreeMap<String, ResultRef>,
}

/// A file in the sandbox, which the context's `results` route also serves.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ResultRef {
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CellError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

/// What did not fit in an execution.
#[derive(Serialize, ToSchema)]
#[schema(as = CellOverflow)]
pub struct Overflow {
    /// `stdout`, `stderr` or `results`.
    pub stream: &'static str,
    /// The file in the sandbox that goes on where the execution's text ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// How many bytes that file holds.
    pub bytes: u64,
    /// How many more were kept nowhere.
    pub dropped: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    pub id: String,
    pub context_id: String,
    pub language: Language,
    /// Counts from 1 since the context started. Null if the cell never began.
    pub execution_count: Option<u64>,
    pub status: CellStatus,
    /// The first 256 KiB.
    pub stdout: String,
    /// The first 256 KiB.
    pub stderr: String,
    pub results: Vec<CellResult>,
    /// Null exactly when the status is `ok`.
    pub error: Option<CellError>,
    pub overflow: Vec<Overflow>,
    /// Includes the wait for its turn.
    pub duration_ms: u64,
    /// The context was not running when this cell came, so no earlier variable is there.
    pub context_started: bool,
    /// Output that the sandbox no longer had, as on a late retry, or that made no sense.
    pub lost_bytes: u64,
    #[serde(skip_serializing_if = "is_false")]
    pub replayed: bool,
}

/// One line of a stream, which ends with `execution` or `failure`. Blank lines come between them.
#[derive(Serialize, ToSchema)]
#[serde(tag = "k", rename_all = "snake_case")]
pub enum CellEvent {
    /// Another cell is running in the context.
    Queued,
    Start {
        /// The execution count.
        n: u64,
    },
    Stdout {
        text: String,
    },
    Stderr {
        text: String,
    },
    Result(CellResult),
    Error(CellError),
    End {
        status: CellStatus,
    },
    Execution {
        execution: Box<Execution>,
    },
    Failure(ErrorObject),
}
