//! Programs that the server runs in a guest for its own ends. Every release's guest can run them.

use std::collections::BTreeMap;
use std::time::Duration;

use stint_core::time::millis;
use stint_wire::guest::{Command, Input, Process, ProcessKind, Spawn, User};
use uuid::Uuid;

use super::{Guest, Output};
use crate::http::error::{Result, excerpt};

const MAX_COMPLAINT_CHARS: usize = 500;

/// Runs as the sandbox user in `/workspace`, with the sandbox's environment, unless `spawn` is changed.
pub struct Program {
    pub spawn: Spawn,
    input: Vec<u8>,
}

/// A program that has ended.
pub struct Ran {
    pub process: Process,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Program {
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let spawn = Spawn {
            id: Uuid::new_v4().to_string(),
            first_attempt_at: None,
            kind: ProcessKind::Exec,
            command: Command::Argv(argv.into_iter().map(Into::into).collect()),
            user: User::Sandbox,
            cwd: None,
            env: BTreeMap::new(),
            input: Input::None,
            pty: None,
            timeout_ms: None,
            base64_output: false,
            attach: true,
            output_limit: None,
            artifacts: false,
        };
        Self { spawn, input: Vec::new() }
    }

    /// A script for `sh`, which gets `arguments` as `$1` and on. Callers' text goes there, never in the script.
    pub fn script(script: &str, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let shell = ["sh", "-c", script, "stint"].map(String::from);
        Self::new(shell.into_iter().chain(arguments.into_iter().map(Into::into)))
    }

    /// An id that the guest knows starts nothing, and stands for that process.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.spawn.id = id.into();
        self
    }

    pub fn user(mut self, user: User) -> Self {
        self.spawn.user = user;
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spawn.env.insert(name.into(), value.into());
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        (self.spawn.input, self.input) = (Input::Body, input.into());
        self
    }
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.process.exit_code == Some(0)
    }

    /// The start of its stderr, fit for a message.
    pub fn complaint(&self) -> String {
        excerpt(String::from_utf8_lossy(&self.stderr).trim(), MAX_COMPLAINT_CHARS)
    }
}

impl Guest {
    /// Runs it to its end, or kills it at `timeout`. Each stream keeps its first `limit` bytes.
    pub async fn run(&self, mut program: Program, timeout: Duration, limit: usize) -> Result<Ran> {
        (program.spawn.timeout_ms, program.spawn.output_limit) = (Some(millis(timeout)), Some(limit as u64));
        let (mut output, _) = self.launch(program).await?;
        let collected = output.collect(limit, timeout).await?;
        // A part must not pass for the whole.
        output.process.stdout_truncated |= collected.has_gap;
        Ok(Ran { process: output.process, stdout: collected.stdout, stderr: collected.stderr })
    }

    /// Starts it in the background, where it is no activity. Also says whether the guest knew the id.
    pub async fn start(&self, mut program: Program) -> Result<(Process, bool)> {
        (program.spawn.kind, program.spawn.attach) = (ProcessKind::Background, false);
        let (output, known) = self.launch(program).await?;
        Ok((output.process, known))
    }

    /// Starts it as a command and follows its output. Also says whether the guest knew the id.
    pub async fn launch(&self, Program { mut spawn, input }: Program) -> Result<(Output, bool)> {
        spawn.env = self.sandbox().guest_env().into_iter().chain(spawn.env).collect();
        self.spawn(spawn, &input).await
    }
}
