//! The code interpreter.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lines::Lines;
use crate::{ApiError, Result, Sandbox};

/// What a cell did.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    /// `ok`, `error`, `interrupted`, `timeout` or `lost`.
    pub status: String,
    pub stdout: String,
    pub stderr: String,
    pub results: Vec<CellResult>,
    pub error: Option<CellError>,
    /// The streams that were too long to come whole.
    pub overflow: Vec<Overflow>,
    /// The context was started for this cell, and so held nothing from earlier ones.
    pub context_started: bool,
}

/// One value, in each MIME type that it has.
#[derive(Debug, Clone, Deserialize)]
pub struct CellResult {
    pub data: BTreeMap<String, Value>,
    /// The forms that were too large for `data`.
    pub refs: BTreeMap<String, StoredResult>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct StoredResult {
    pub path: String,
    pub bytes: u64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct CellError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Overflow {
    pub stream: String,
    /// The file that holds the rest.
    pub path: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "k", rename_all = "camelCase")]
enum Line {
    Execution {
        execution: Execution,
    },
    Failure(ApiError),
    #[serde(other)]
    Progress,
}

impl Sandbox {
    /// Runs a cell in the default context of `language`. Dropping the future interrupts the cell.
    pub async fn run_cell(&self, language: &str, code: &str, timeout_ms: u64) -> Result<Execution> {
        let body = json!({"language": language, "code": code, "timeoutMs": timeout_ms, "stream": true});
        let mut lines = Lines::new(self.request(Method::POST, "/interpreter:run").json(&body).open().await?);
        loop {
            match lines.next(&self.client).await? {
                Line::Execution { execution } => return Ok(execution),
                Line::Failure(error) => return Err(error.into()),
                Line::Progress => {}
            }
        }
    }
}
