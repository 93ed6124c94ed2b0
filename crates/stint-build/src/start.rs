//! An image's start command, and the wait until it is ready.

use std::sync::Arc;
use std::time::Duration;

use stint_control::Caller;
use stint_core::sandbox::{Sandbox, State};
use stint_core::time::{millis, seconds};
use stint_wire::guest::{Command, FileOperation, ProcessKind, ProcessState, Reply, Request, Spawn, User};
use stint_wire::image::{DEFAULTS_FILE, Defaults, Start};
use tokio::time::{Instant, sleep, timeout};

use crate::guest::{Guest, spawn};
use crate::{Images, Result, collect};

/// A guest starts a known id only once, so a retry or a copy with memory runs no second command.
const PROCESS: &str = "00000000-0000-4000-8000-000000000001";
const DEFAULT_READY_SECONDS: u32 = 60;
const READ_TIME: Duration = Duration::from_secs(10);
const CHECK_TIME_MS: u64 = 10_000;
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Started {
    /// `started`, `ready`, `timeout`, `exited` or `not_running`.
    pub state: &'static str,
    pub process_id: Option<&'static str>,
    pub exit_code: Option<i32>,
    pub ready_ms: Option<u64>,
    /// Why it is `not_running`.
    pub error: Option<String>,
}

impl Started {
    fn new(state: &'static str) -> Self {
        Self { state, process_id: Some(PROCESS), exit_code: None, ready_ms: None, error: None }
    }
}

impl Images {
    /// Runs the start command of a sandbox that has just booted, if its image has one.
    pub async fn start(&self, caller: &Caller, sandbox: &Sandbox) -> Option<Started> {
        if sandbox.image == self.control().config().image || sandbox.state != State::Running {
            return None;
        }
        let guest = Guest(Arc::new(self.control().access(caller, sandbox.id).await.ok()?));
        let defaults = timeout(READ_TIME, read(&guest, DEFAULTS_FILE)).await.ok()?.ok()?;
        let mut start = serde_json::from_slice::<Defaults>(&defaults).ok()?.start?;
        start.env.extend(sandbox.guest_env());
        let patience = seconds(start.ready_timeout_seconds.unwrap_or(DEFAULT_READY_SECONDS).min(300));
        Some(match timeout(patience, guest.while_running(launch(&guest, &start))).await {
            Ok(Ok(started)) => started,
            Ok(Err(refusal)) => {
                Started { process_id: None, error: Some(refusal.to_string()), ..Started::new("not_running") }
            }
            Err(_) => Started::new("timeout"),
        })
    }
}

async fn read(guest: &Guest, path: &str) -> Result<Vec<u8>> {
    collect(guest.fetch(FileOperation::Read { path: path.to_owned() }).await?, MAX_FILE_BYTES).await
}

fn command(line: Option<&String>, argv: Option<&Vec<String>>) -> Option<Command> {
    line.cloned().map(Command::Shell).or(argv.cloned().map(Command::Argv))
}

async fn launch(guest: &Guest, start: &Start) -> Result<Started> {
    let began = Instant::now();
    let as_user = |command| spawn(command, User::Sandbox, start.cwd.clone(), start.env.clone());
    let main =
        as_user(command(start.command.as_ref(), start.argv.as_ref()).unwrap_or(Command::Argv(Vec::new())));
    let main = Spawn { id: PROCESS.to_owned(), kind: ProcessKind::Background, attach: false, ..main };
    guest.ask(&Request::Spawn(main)).await?;
    let check = command(start.ready_command.as_ref(), start.ready_argv.as_ref());
    if check.is_none() && start.ready_port.is_none() {
        return Ok(Started::new("started"));
    }
    loop {
        let process = guest.ask(&Request::Process { process: PROCESS.to_owned() }).await?;
        let mut ready = match start.ready_port {
            Some(port) => listens(guest, port).await,
            None => true,
        };
        if let Some(check) = check.clone().filter(|_| ready) {
            let check = Spawn { timeout_ms: Some(CHECK_TIME_MS), ..as_user(check) };
            ready = guest.run(check, |_, _| {}).await?.exit_code == Some(0);
        }
        match process {
            _ if ready => {
                return Ok(Started { ready_ms: Some(millis(began.elapsed())), ..Started::new("ready") });
            }
            Reply::Process(process) if process.state != ProcessState::Running => {
                return Ok(Started { exit_code: process.exit_code, ..Started::new("exited") });
            }
            _ => sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1))).await,
        }
    }
}

async fn listens(guest: &Guest, port: u16) -> bool {
    const LISTENING: &str = "0A";
    let suffix = format!(":{port:04X}");
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = read(guest, table).await.unwrap_or_default();
        let is_it = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, LISTENING, ..] if local.ends_with(&suffix));
        if String::from_utf8_lossy(&table).lines().any(is_it) {
            return true;
        }
    }
    false
}
