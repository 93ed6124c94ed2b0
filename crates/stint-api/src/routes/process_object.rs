//! A process as callers see it.

use serde::{Deserialize, Serialize};
use stint_core::Timestamp;
use stint_core::settings::User;
use stint_wire::guest::{self as wire, Process};
use utoipa::ToSchema;

use super::is_false;
use super::links::{Artifacts, Linker};
use super::sandbox_object::Time;
use crate::guest::Guest;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputEncoding {
    Utf8,
    /// Every piece of output carries its exact bytes.
    Base64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Running,
    Exited,
    Killed,
    TimedOut,
}

impl From<wire::ProcessState> for ProcessState {
    fn from(state: wire::ProcessState) -> Self {
        match state {
            wire::ProcessState::Running => Self::Running,
            wire::ProcessState::Exited => Self::Exited,
            wire::ProcessState::Killed => Self::Killed,
            wire::ProcessState::TimedOut => Self::TimedOut,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutOfMemory {
    /// Always `out_of_memory`.
    code: &'static str,
    processes_killed: u32,
    #[serde(rename = "memoryMiB")]
    memory_mib: u32,
    message: String,
    hint: &'static str,
}

impl OutOfMemory {
    fn of(process: &Process, guest: &Guest) -> Option<Self> {
        let memory_mib = guest.sandbox().size.memory_mib;
        (process.oom_kills > 0).then(|| Self {
            code: "out_of_memory",
            processes_killed: process.oom_kills,
            memory_mib,
            message: format!("The sandbox, which may use {memory_mib} MiB, ran out of memory."),
            hint: "Use less memory, or create a sandbox with a larger memoryMiB.",
        })
    }
}

/// How a process ended.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    /// `-N` after signal N, and null after a timeout.
    exit_code: Option<i32>,
    state: ProcessState,
    timed_out: bool,
    duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    out_of_memory: Option<OutOfMemory>,
    #[serde(flatten)]
    artifacts: Artifacts,
}

impl Ending {
    pub fn of(process: &Process, guest: &Guest, linker: &Linker) -> Self {
        let duration = Timestamp(process.ended_at.unwrap_or(i64::MIN)).since(Timestamp(process.started_at));
        Self {
            exit_code: process.exit_code,
            state: process.state.into(),
            timed_out: process.state == wire::ProcessState::TimedOut,
            duration_ms: stint_core::time::millis(duration),
            out_of_memory: OutOfMemory::of(process, guest),
            artifacts: linker.artifacts(guest, process),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Process)]
pub struct ProcessObject {
    id: String,
    /// Always `process`.
    kind: &'static str,
    state: ProcessState,
    /// `-N` after signal N. Null while it runs, and after a timeout.
    exit_code: Option<i32>,
    /// For display; cut to 1 KiB.
    command: String,
    user: User,
    cwd: String,
    pty: bool,
    stdin_open: bool,
    /// How much input it has taken.
    stdin_offset: u64,
    output_encoding: OutputEncoding,
    started_at: Time,
    ended_at: Option<Time>,
    timeout_ms: Option<u64>,
    /// How much it has written, to both streams.
    output_bytes: u64,
    /// The oldest output that is still retained.
    first_offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    out_of_memory: Option<OutOfMemory>,
    #[serde(flatten)]
    artifacts: Artifacts,
    #[serde(skip_serializing_if = "is_false")]
    pub replayed: bool,
}

impl ProcessObject {
    pub fn of(process: Process, guest: &Guest, linker: &Linker) -> Self {
        Self {
            out_of_memory: OutOfMemory::of(&process, guest),
            artifacts: linker.artifacts(guest, &process),
            id: process.id,
            kind: "process",
            state: process.state.into(),
            exit_code: process.exit_code,
            command: process.command,
            user: if process.user == wire::User::Root { User::Root } else { User::Sandbox },
            cwd: process.cwd,
            pty: process.pty,
            stdin_open: process.stdin_open,
            stdin_offset: process.stdin_offset,
            output_encoding: if process.base64_output {
                OutputEncoding::Base64
            } else {
                OutputEncoding::Utf8
            },
            started_at: Time(Timestamp(process.started_at)),
            ended_at: process.ended_at.map(|at| Time(Timestamp(at))),
            timeout_ms: process.timeout_ms,
            output_bytes: process.output_bytes,
            first_offset: process.first_offset,
            replayed: false,
        }
    }
}
