//! Commands and background processes.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Output, Request, Result, Sandbox, segment};

const MAX_WRITE_BYTES: usize = 1 << 20;
/// The wait after a write of which a process with a full input took nothing.
const FULL_INPUT_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    #[serde(flatten)]
    program: Program,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// `sandbox` or `root`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// All of the input. For binary or unending input, use [`Process::write`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
enum Program {
    Command(String),
    Argv(Vec<String>),
}

impl Command {
    /// A script for `bash -c`.
    pub fn shell(script: impl Into<String>) -> Self {
        Self::new(Program::Command(script.into()))
    }

    /// A program and its arguments, run with no shell.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Program::Argv(argv.into_iter().map(Into::into).collect()))
    }

    fn new(program: Program) -> Self {
        Self { program, cwd: None, env: BTreeMap::new(), user: None, stdin: None, timeout_ms: None }
    }

    fn with(&self, options: Value) -> impl Serialize {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            command: &'a Command,
            #[serde(flatten)]
            options: Value,
        }
        Body { command: self, options }
    }
}

/// How a command ended.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    /// `-N` for death by signal N; absent after a timeout.
    pub exit_code: Option<i32>,
    #[serde(default)]
    pub timed_out: bool,
    pub out_of_memory: Option<OutOfMemory>,
    /// One for each path.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// There were more than are listed.
    #[serde(default)]
    pub artifacts_truncated: bool,
}

/// A file that a command made or changed under `/workspace/output`.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub path: String,
    pub size: u64,
    pub content_type: String,
    /// A link that needs no key.
    pub url: Option<String>,
    /// Rises with each one of a process.
    pub sequence: u64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct OutOfMemory {
    pub message: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecResult {
    #[serde(flatten)]
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
}

impl Sandbox {
    /// Runs a command, and returns the first 64 KiB of each stream as text.
    pub async fn exec(&self, command: &Command) -> Result<ExecResult> {
        self.request(Method::POST, ":exec").json(command).call().await
    }

    /// Runs a command, and streams all of its output.
    pub async fn exec_stream(&self, command: &Command) -> Result<Output> {
        let request = self.request(Method::POST, ":exec").json(&command.with(json!({"stream": true})));
        Ok(Output::new(self.clone(), None, 0, request.open().await?))
    }

    /// Starts a background process. Unless the command has `stdin`, its input stays open for writes.
    pub async fn spawn(&self, command: &Command) -> Result<Process> {
        #[derive(Deserialize)]
        struct Started {
            id: String,
        }

        let mut options = json!({"outputEncoding": "base64"});
        if command.stdin.is_none() {
            options["stdinMode"] = "pipe".into();
        }
        let request = self.request(Method::POST, "/processes").json(&command.with(options));
        Ok(self.process(&request.call::<Started>().await?.id))
    }

    /// A handle on the process with this id. Nothing is sent.
    pub fn process(&self, id: &str) -> Process {
        Process { sandbox: self.clone(), id: id.to_owned() }
    }
}

#[derive(Clone)]
pub struct Process {
    sandbox: Sandbox,
    id: String,
}

impl Process {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The output from `cursor`, a position in the bytes of both streams together, up to the exit.
    ///
    /// Once this returns, the process waits for the reader rather than lose output. Until then only its last
    /// 1 MiB is retained.
    pub async fn follow(&self, cursor: u64) -> Result<Output> {
        let response = self.output_from(cursor).open().await?;
        Ok(Output::new(self.sandbox.clone(), Some(self.clone()), cursor, response))
    }

    pub(crate) fn output_from(&self, cursor: u64) -> Request {
        self.request(Method::GET, "/output").query(&[("cursor", cursor)]).query(&[("follow", true)])
    }

    /// Writes `data` at `offset` of the input, waiting while the process does not read, and returns the
    /// offset of the next write. With `eof`, closes the input afterwards.
    pub async fn write(&self, mut offset: u64, mut data: &[u8], eof: bool) -> Result<u64> {
        #[derive(Deserialize)]
        struct Written {
            offset: u64,
        }

        loop {
            let part = &data[..data.len().min(MAX_WRITE_BYTES)];
            let eof = eof && part.len() == data.len();
            let body = json!({"base64": BASE64_STANDARD.encode(part), "offset": offset, "eof": eof});
            let written: Written = self.request(Method::POST, ":write").json(&body).call().await?;
            let taken = written.offset.checked_sub(offset).and_then(|taken| usize::try_from(taken).ok());
            let taken = taken.filter(|taken| *taken <= part.len());
            let taken = taken.ok_or_else(|| Error::protocol("the input's offset is outside the write"))?;
            (offset, data) = (written.offset, &data[taken..]);
            if data.is_empty() {
                return Ok(offset);
            }
            if taken == 0 {
                tokio::time::sleep(FULL_INPUT_DELAY).await;
            }
        }
    }

    /// Sends a signal, such as `SIGTERM`, to the process group.
    pub async fn signal(&self, signal: &str) -> Result<()> {
        self.request(Method::POST, ":signal").json(&json!({"signal": signal})).read().await.map(drop)
    }

    fn request(&self, method: Method, route: &str) -> Request {
        self.sandbox.request(method, &format!("/processes/{}{route}", segment(&self.id)))
    }
}
