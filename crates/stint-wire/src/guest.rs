//! Calls to a sandbox's PID 1.
//!
//! The caller connects, sends one [`Request`] and reads [`Reply`] messages. Any reply may be
//! [`Reply::Failed`] instead, which ends the call. A *body* is a run of data frames closed by an empty
//! one; a body that is cut short has no effect. Times are Unix milliseconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

/// The guest starts as `stint-guest init MACHINE_ID`, with this descriptor listening for calls.
pub const LISTENER_FD: i32 = 3;
/// If open, a file with a line `oom_kill N` that counts the sandbox's out-of-memory kills.
pub const OOM_COUNTER_FD: i32 = 4;

/// Where a wired guest finds its own program, which is also its `sudo`.
pub const PROGRAM_PATH: &str = "/dev/stint/guest";
/// Its link to that. Ahead of the image's own in every usual `PATH`; where the program is missing, a search
/// passes it by.
pub const SUDO_LINK: &str = "/usr/local/bin/sudo";
/// Under gVisor the guest enforces the memory limit, and the host allows this much more while it reacts.
pub const GVISOR_OVERSHOOT_BYTES: u64 = 128 << 20;

pub const RETAINED_OUTPUT_BYTES: usize = 1 << 20;
pub const UPLOAD_CHUNK_BYTES: u64 = 1 << 20;
pub const MAX_PROCESSES: usize = 1024;
pub const MAX_TERMINALS: usize = 12;

pub const ARTIFACT_DIRECTORY: &str = "/workspace/output";
/// Of one process.
pub const MAX_ARTIFACTS: usize = 256;
pub const MAX_ARTIFACT_PATH_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by [`Reply::Hello`] once the sandbox can run commands.
    Hello,
    /// The first call to a guest that was restored from saved memory, perhaps as a copy of another
    /// sandbox. Answered like [`Request::Hello`].
    Restored { machine_id: String },
    /// Connects to a port on the guest's loopback. After [`Reply::Done`] the connection carries raw bytes.
    Connect { port: u16 },
    /// With [`Input::Body`], a body follows. Answered by [`Reply::Started`], and then, with
    /// [`Spawn::attach`], as [`Request::Follow`] from cursor 0.
    Spawn(Spawn),
    /// Answered by [`Reply::Process`], output frames from exactly `cursor` (with [`Reply::Dropped`]
    /// for what is no longer retained, and [`Reply::Artifact`]), and [`Reply::Exited`]. A follower holds
    /// the process back rather than lose output. To a terminal it may send data frames (typed bytes) and
    /// [`Request::Resize`] messages, which get no answer.
    Follow { process: String, cursor: u64 },
    /// Like `Follow`, but sends only what there is, waiting up to `wait_ms` for a first byte or the
    /// exit. Ends with a second [`Reply::Process`].
    Poll { process: String, cursor: u64, wait_ms: u64 },
    /// Answered by [`Reply::Processes`], which leaves out watches and artifacts.
    Processes,
    /// Answered by [`Reply::Watches`].
    Watches,
    /// Answered by [`Reply::Process`].
    Process { process: String },
    /// A body follows, which starts at `offset` of the input. Bytes already taken are skipped, and
    /// `eof` counts only once the whole body is taken. Answered by [`Reply::Written`].
    Write { process: String, offset: Option<u64>, eof: bool },
    /// Signals the process group; nothing happens once it has ended. Answered by [`Reply::Process`].
    Signal { process: String, signal: i32 },
    /// Answered by [`Reply::Process`].
    Resize { process: String, size: WindowSize },
    /// A file operation with the rights of `user`.
    File { user: User, operation: FileOperation },
}

impl Request {
    /// Whether a caller that heard no answer may send it again.
    pub fn is_repeatable(&self) -> bool {
        use FileOperation as F;
        match self {
            Self::Signal { .. } | Self::Write { offset: None, .. } => false,
            Self::File { operation, .. } => matches!(
                operation,
                F::Read { .. }
                    | F::ReadPart { .. }
                    | F::Write { .. }
                    | F::Stat { .. }
                    | F::Mkdir { parents: true, .. }
                    | F::Chmod { .. }
                    | F::BeginUpload { .. }
                    | F::Pack { .. }
            ),
            _ => true,
        }
    }
}

/// What a kernel that was saved with its sandbox no longer has of its own.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fresh {
    pub unix_ns: u64,
    pub entropy: [u8; 32],
}

impl std::fmt::Debug for Fresh {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Fresh").field("unix_ns", &self.unix_ns).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum User {
    #[default]
    Sandbox,
    Root,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    /// Chosen by the caller. An id that the guest knows starts nothing and answers with that process,
    /// which is what makes a retry safe after a server crash.
    pub id: String,
    /// On a retry, when the first attempt began. If the guest booted since, or has forgotten a process
    /// started since, an unknown id is [`ErrorCode::OperationOutcomeUnknown`].
    pub first_attempt_at: Option<i64>,
    pub kind: ProcessKind,
    pub command: Command,
    pub user: User,
    pub cwd: Option<String>,
    /// Laid over the guest's defaults (`PATH`, `HOME`, `USER`, `LOGNAME`, `LANG`).
    pub env: BTreeMap<String, String>,
    pub input: Input,
    pub pty: Option<WindowSize>,
    pub timeout_ms: Option<u64>,
    /// Kept for the caller, and reported in [`Process::base64_output`].
    pub base64_output: bool,
    pub attach: bool,
    /// Keeps only this many first bytes of each stream, and discards the rest as it is written.
    pub output_limit: Option<u64>,
    /// Notes what changes under [`ARTIFACT_DIRECTORY`] while it runs.
    #[serde(default)]
    pub artifacts: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessKind {
    Exec,
    Background,
    Terminal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Run by `bash -c`, or by `sh -c` in an image without bash.
    Shell(String),
    Argv(Vec<String>),
    /// `bash -l`, or `sh -l`.
    LoginShell,
    /// A build step, which root starts as `user[:group]` of the image.
    AsUser {
        user: String,
        argv: Vec<String>,
    },
    /// Started once every change will be seen. It takes the place of an ended watch with its id.
    Watch(Box<crate::watch::Watch>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// End of file at once. A process with a pty reads the pty instead.
    None,
    /// The body that follows the request, then end of file.
    Body,
    /// Stays open for [`Request::Write`].
    Pipe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub cols: u16,
    pub rows: u16,
}

/// Answered by [`Reply::Done`] unless stated. Paths are absolute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileOperation {
    /// Answered by [`Reply::Content`] and a body. `Failed` takes the place of a data frame on error.
    Read {
        path: String,
    },
    /// Like `Read`, but answered by [`Reply::Part`].
    ReadPart {
        path: String,
        part: Part,
    },
    /// A body follows. Replaces the file atomically and makes its parents.
    Write {
        path: String,
        mode: Option<u32>,
    },
    /// Answered by [`Reply::Entry`]. Does not follow a final symbolic link.
    Stat {
        path: String,
    },
    /// Answered by any number of [`Reply::Entries`] in path order, then `Done`. Without `depth` it is
    /// what `glob` needs, or 1.
    List {
        path: String,
        depth: Option<u32>,
        glob: Option<String>,
        hidden: bool,
        limit: u32,
    },
    Mkdir {
        path: String,
        parents: bool,
    },
    /// Answered by [`Reply::Removed`].
    Remove {
        path: String,
        recursive: bool,
    },
    Rename {
        from: String,
        to: String,
        overwrite: bool,
    },
    Chmod {
        path: String,
        mode: u32,
    },
    /// Beginning a known `upload` again changes nothing.
    BeginUpload {
        upload: String,
        path: String,
        size: u64,
        sha256: String,
        mode: Option<u32>,
    },
    /// Begins an upload whose parts come in order and form a tar, perhaps gzipped, to unpack in `path`
    /// as the user who began it.
    BeginArchiveUpload {
        upload: String,
        path: String,
    },
    /// A body follows. For both kinds of upload, as are the next two.
    UploadChunk {
        upload: String,
        offset: u64,
    },
    CommitUpload {
        upload: String,
    },
    AbortUpload {
        upload: String,
    },
    /// Answered by [`Reply::Content`] and a body: a tar of the directory's contents.
    Pack {
        path: String,
        gzip: bool,
        exclude: Vec<String>,
    },
    /// A body follows: a tar, perhaps gzipped, that is merged into `path`.
    Unpack {
        path: String,
    },
    Image(crate::image::Operation),
}

/// Bytes of a file, as far as it has them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    From { start: u64, limit: u64 },
    Last(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// `foreground` counts running execs and terminals, which keep a sandbox from being idle.
    Hello {
        version: u32,
        foreground: u32,
    },
    Started {
        process: Process,
        known: bool,
    },
    Process(Process),
    Processes(Vec<Process>),
    /// Those that run, each with its path.
    Watches(Vec<(Process, String)>),
    /// Sent where the output stood when the file was found, so a follower from exactly there gets it again.
    Artifact(Artifact),
    Dropped {
        bytes: u64,
        resume_at: u64,
    },
    /// Sent once the main process has ended and all that it wrote has been sent.
    Exited(Process),
    Written {
        offset: u64,
    },
    /// `size` is absent when it is not known ahead, and `sha256` for all but small files.
    Content {
        size: Option<u64>,
        sha256: Option<String>,
    },
    Part {
        start: u64,
        size: u64,
        total: u64,
    },
    Entry(Option<Entry>),
    Entries(Vec<Entry>),
    Removed(bool),
    Done,
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: String,
    pub state: ProcessState,
    /// `-N` for death by signal N. Absent while running and after a timeout.
    pub exit_code: Option<i32>,
    /// For display; cut to 1 KiB.
    pub command: String,
    pub user: User,
    pub cwd: String,
    pub pty: bool,
    pub stdin_open: bool,
    pub stdin_offset: u64,
    pub base64_output: bool,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    pub timeout_ms: Option<u64>,
    pub output_bytes: u64,
    pub first_offset: u64,
    /// Whether [`Spawn::output_limit`] discarded anything.
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    /// Out-of-memory kills in the sandbox while a process that then failed was running.
    pub oom_kills: u32,
    /// Empty until it has ended.
    #[serde(default)]
    pub artifacts: Artifacts,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifacts {
    pub files: Vec<Artifact>,
    /// Some may be missing.
    pub truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub path: String,
    pub size: u64,
    /// Rises from 1 with each artifact of a process.
    pub sequence: u64,
}

impl Artifact {
    /// Callers may save it under its path, which therefore must not lead out of the directory.
    pub fn is_in_place(&self) -> bool {
        let below = self.path.strip_prefix(ARTIFACT_DIRECTORY).and_then(|rest| rest.strip_prefix('/'));
        let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
        self.path.len() <= MAX_ARTIFACT_PATH_BYTES && below.is_some_and(|rest| rest.split('/').all(is_name))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Running,
    Exited,
    Killed,
    TimedOut,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub path: String,
    pub kind: EntryKind,
    pub size: u64,
    /// Permission bits only.
    pub mode: u32,
    pub modified_at: i64,
    pub uid: u32,
    pub gid: u32,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub symlink_target: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub code: ErrorCode,
    /// Names the cause and, where there is one, the remedy.
    pub message: String,
}

/// The API's error codes that a guest may choose. It cannot, say, forge a refusal about money.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    AlreadyExists,
    ChecksumMismatch,
    CursorAhead,
    CwdNotFound,
    DirectoryNotEmpty,
    FileNotFound,
    InvalidArchive,
    InvalidPath,
    InvalidRequest,
    IsADirectory,
    MemoryFull,
    NoSpace,
    NotADirectory,
    NotARegularFile,
    NotATerminal,
    OffsetMismatch,
    OperationFailed,
    OperationOutcomeUnknown,
    PermissionDenied,
    ProcessLimit,
    ProcessNotFound,
    SizeExceeded,
    StdinClosed,
    TransferLimit,
    TransferNotFound,
    UnsupportedOperation,
    UploadIncomplete,
    WatchLimit,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_artifact_is_below_its_directory() {
        let is_in_place = |rest: &str| {
            Artifact { path: format!("{ARTIFACT_DIRECTORY}{rest}"), size: 0, sequence: 1 }.is_in_place()
        };
        assert!(is_in_place("/a/..b"));
        for rest in ["", "/", "s/a", "/../a", "/a//b", "/a\0", &"/a".repeat(MAX_ARTIFACT_PATH_BYTES)] {
            assert!(!is_in_place(rest), "{rest}");
        }
    }
}
