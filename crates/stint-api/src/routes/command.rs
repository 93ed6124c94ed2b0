//! What exec, spawn and terminals share: the fields of a command, and starting it once.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use stint_core::settings::{self, User, check_env, within};
use stint_core::{Code, Refusal};
use stint_wire::guest::{self as wire, Command, Input, ProcessKind, Spawn, WindowSize};
use utoipa::ToSchema;

use crate::guest::{Guest, Output, is_the_guests_own};
use crate::http::context::Context;
use crate::http::error::Result;
use crate::http::idempotency::Attempt;

pub const MAX_TIMEOUT_MS: u64 = 86_400_000;

/// Declares a body with the fields of a command. See `with_settings` for why it is a macro.
macro_rules! with_command {
    ($name:ident { $($own:tt)* }) => {
        /// Takes either `command` or `argv`.
        #[derive(serde::Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "camelCase")]
        struct $name {
            /// Run by `bash -c`.
            command: Option<String>,
            /// Run with no shell.
            argv: Option<Vec<String>>,
            /// Default `/workspace`.
            cwd: Option<String>,
            /// Laid over the sandbox's own.
            env: Option<std::collections::BTreeMap<String, String>>,
            /// Default: the sandbox's.
            user: Option<User>,
            /// Written to its input, which is then closed.
            stdin: Option<String>,
            /// The same, for bytes.
            stdin_base64: Option<String>,
            /// Kills it, and all that it started, after this long. Up to 86400000.
            timeout_ms: Option<u64>,
            /// Not offered.
            trace_files: Option<bool>,
            $($own)*
        }

        impl $name {
            /// Checks the fields of the command, and moves them out.
            fn take_launch(&mut self, kind: stint_wire::guest::ProcessKind) -> $crate::http::error::Result<Launch> {
                use $crate::routes::command::{bytes_of, command_of, no_file_trace};
                if self.trace_files == Some(true) {
                    return Err(no_file_trace());
                }
                Launch::new(kind, command_of(self.command.take(), self.argv.take())?, self.cwd.take(), self.user)?
                    .with_input(bytes_of(("stdin", self.stdin.take()), ("stdinBase64", self.stdin_base64.take()))?)
                    .with_env(self.env.take().unwrap_or_default())?
                    .with_timeout(self.timeout_ms)
            }
        }
    };
}

pub(super) use with_command;

/// A checked command, ready to start.
pub struct Launch {
    pub spawn: Spawn,
    user: Option<User>,
    input: Vec<u8>,
}

impl Launch {
    pub fn new(kind: ProcessKind, command: Command, cwd: Option<String>, user: Option<User>) -> Result<Self> {
        if cwd.as_ref().is_some_and(|cwd| cwd.contains('\0')) {
            return Err(Refusal::invalid("cwd", "may not contain NUL"));
        }
        let spawn = Spawn {
            id: String::new(),
            first_attempt_at: None,
            kind,
            command,
            user: wire::User::default(),
            cwd,
            env: BTreeMap::new(),
            input: Input::None,
            pty: None,
            timeout_ms: None,
            base64_output: false,
            attach: kind != ProcessKind::Background,
            output_limit: None,
            artifacts: kind != ProcessKind::Terminal,
        };
        Ok(Self { spawn, user, input: Vec::new() })
    }

    pub fn with_input(mut self, input: Option<Vec<u8>>) -> Self {
        if let Some(input) = input {
            (self.spawn.input, self.input) = (Input::Body, input);
        }
        self
    }

    pub fn with_env(mut self, env: BTreeMap<String, String>) -> Result<Self> {
        check_env(&env)?;
        self.spawn.env = env;
        Ok(self)
    }

    pub fn with_timeout(mut self, timeout_ms: Option<u64>) -> Result<Self> {
        self.spawn.timeout_ms =
            timeout_ms.map(|ms| within("timeoutMs", ms, 1..=MAX_TIMEOUT_MS)).transpose()?;
        Ok(self)
    }

    /// Starts the command, or finds the one that an earlier attempt started and says so.
    pub async fn start(self, cx: &Context, guest: &Guest) -> Result<(Output, bool)> {
        let Self { mut spawn, user, input } = self;
        let sandbox = guest.sandbox();
        let settings = &sandbox.settings;
        spawn.user = guest_user(user.unwrap_or(settings.user));
        spawn.env = sandbox.guest_env().into_iter().chain(spawn.env).collect();
        let attempt = Attempt::begin(cx).await?;
        (spawn.id, spawn.first_attempt_at) = (attempt.id, attempt.first_at.map(|at| at.0));
        let kind = spawn.kind;
        let started =
            guest.spawn(spawn, &input).await.inspect(|(output, _)| guest.note_start(kind, &output.process));
        if started.as_ref().is_err_and(is_the_guests_own) {
            Attempt::withdraw(cx).await?;
        }
        started
    }
}

pub fn guest_user(user: settings::User) -> wire::User {
    match user {
        User::Sandbox => wire::User::Sandbox,
        User::Root => wire::User::Root,
    }
}

pub fn command_of(command: Option<String>, argv: Option<Vec<String>>) -> Result<Command> {
    match (command, argv) {
        (Some(line), None) if line.contains('\0') => Err(Refusal::invalid("command", "may not contain NUL")),
        (Some(line), None) => Ok(Command::Shell(line)),
        (None, Some(argv)) if argv.is_empty() || argv.iter().any(|word| word.contains('\0')) => {
            Err(Refusal::invalid("argv", "must name a program, and may not contain NUL"))
        }
        (None, Some(argv)) => Ok(Command::Argv(argv)),
        _ => Err(Refusal::invalid("command", "or argv must be given, and not both")),
    }
}

/// Bytes that may be given as text in one field, or as base64 in another.
pub fn bytes_of(text: (&str, Option<String>), base64: (&str, Option<String>)) -> Result<Option<Vec<u8>>> {
    match (text.1, base64.1) {
        (Some(_), Some(_)) => Err(Refusal::invalid(base64.0, format!("cannot be given with {}", text.0))),
        (None, Some(encoded)) => {
            BASE64_STANDARD.decode(encoded).map(Some).map_err(|_| Refusal::invalid(base64.0, "is not base64"))
        }
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

pub fn no_file_trace() -> Refusal {
    Refusal::new(Code::FileTraceUnavailable, "This server does not trace the files that a command opens.")
        .hint("Leave out `traceFiles`.")
}

/// A terminal's size in characters, each from 1 to 65535.
#[derive(Deserialize, ToSchema)]
pub struct Window {
    /// Default 80.
    pub cols: Option<u16>,
    /// Default 24.
    pub rows: Option<u16>,
}

impl Window {
    pub fn size(&self) -> Result<WindowSize> {
        Ok(WindowSize {
            cols: within("cols", self.cols.unwrap_or(80), 1..=u16::MAX)?,
            rows: within("rows", self.rows.unwrap_or(24), 1..=u16::MAX)?,
        })
    }
}
