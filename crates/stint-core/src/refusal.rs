//! Why a request was not carried out, in the protocol's terms.

use std::time::Duration;

use serde_json::{Map, Value};

macro_rules! codes {
    ($($status:literal $retryable:literal { $($variant:ident = $name:literal,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Code { $($($variant,)*)* }

        impl Code {
            pub fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)*)* }
            }

            pub fn status(self) -> u16 {
                match self { $($(Self::$variant)|* => $status,)* }
            }

            pub fn retryable(self) -> bool {
                match self { $($(Self::$variant)|* => $retryable,)* }
            }
        }
    };
}

codes! {
    400 false {
        CursorAhead = "cursor_ahead",
        DiskShrink = "disk_shrink",
        EnvTooLarge = "env_too_large",
        InvalidArchive = "invalid_archive",
        InvalidEnv = "invalid_env",
        InvalidLease = "invalid_lease",
        InvalidPath = "invalid_path",
        InvalidRegion = "invalid_region",
        InvalidRequest = "invalid_request",
        ResizeNeedsRestart = "resize_needs_restart",
        SizeExceeded = "size_exceeded",
    }
    401 false { Unauthorized = "unauthorized", }
    402 false {
        BudgetExceeded = "budget_exceeded",
        BudgetReached = "budget_reached",
        InsufficientFunds = "insufficient_funds",
        SpendingLimitReached = "spending_limit_reached",
    }
    403 false {
        Forbidden = "forbidden",
        PermissionDenied = "permission_denied",
    }
    404 false {
        ContextNotFound = "context_not_found",
        FileNotFound = "file_not_found",
        ImageNotFound = "image_not_found",
        NotFound = "not_found",
        ProcessNotFound = "process_not_found",
        RouteNotFound = "route_not_found",
        SnapshotNotFound = "snapshot_not_found",
        TransferNotFound = "transfer_not_found",
        VolumeNotFound = "volume_not_found",
        WatchNotFound = "watch_not_found",
    }
    405 false { MethodNotAllowed = "method_not_allowed", }
    408 true { RequestTimeout = "request_timeout", }
    409 false {
        AlreadyExists = "already_exists",
        BuildInProgress = "build_in_progress",
        ChecksumMismatch = "checksum_mismatch",
        Conflict = "conflict",
        DesktopNotInstalled = "desktop_not_installed",
        DesktopNotRunning = "desktop_not_running",
        DirectoryNotEmpty = "directory_not_empty",
        FileTraceUnavailable = "file_trace_unavailable",
        ForkFailed = "fork_failed",
        GuestKernelDisk = "guest_kernel_disk",
        InsufficientStorage = "insufficient_storage",
        InvalidState = "invalid_state",
        IsADirectory = "is_a_directory",
        KeptQuotaExceeded = "quota_exceeded",
        LanguageUnavailable = "language_unavailable",
        MemoryFull = "memory_full",
        NameTaken = "name_taken",
        NoSpace = "no_space",
        NotADirectory = "not_a_directory",
        NotARegularFile = "not_a_regular_file",
        NotATerminal = "not_a_terminal",
        NotPaused = "not_paused",
        NotRunning = "not_running",
        OffsetMismatch = "offset_mismatch",
        OperationConflict = "operation_conflict",
        OperationOutcomeUnknown = "operation_outcome_unknown",
        ResizeNeedsDisk = "resize_needs_disk",
        RestartUnavailable = "restart_unavailable",
        SandboxPaused = "sandbox_paused",
        SandboxStopped = "sandbox_stopped",
        SizeUnchanged = "size_unchanged",
        StateCorrupt = "state_corrupt",
        StdinClosed = "stdin_closed",
        TimeLimitTooShort = "time_limit_too_short",
        UnsupportedOperation = "unsupported_operation",
        UploadIncomplete = "upload_incomplete",
        VolumeAttached = "volume_attached",
    }
    409 true {
        ImageBuilding = "image_building",
        ImageNotReady = "image_not_ready",
        OperationPending = "operation_pending",
    }
    410 false {
        HostLost = "host_lost",
        LinkExpired = "link_expired",
        LinkRevoked = "link_revoked",
    }
    413 false { BodyTooLarge = "body_too_large", }
    415 false { UnsupportedMediaType = "unsupported_media_type", }
    416 false { RangeNotSatisfiable = "range_not_satisfiable", }
    422 false {
        CwdNotFound = "cwd_not_found",
        IdempotencyKeyReused = "idempotency_key_reused",
    }
    429 true {
        ProcessLimit = "process_limit",
        QuotaExceeded = "quota_exceeded",
        TooManyAttempts = "too_many_attempts",
        TransferLimit = "transfer_limit",
        WatchLimit = "watch_limit",
    }
    500 false {
        InternalError = "internal_error",
        OperationFailed = "operation_failed",
    }
    501 false { Unsupported = "unsupported", }
    502 true { GuestFailed = "guest_failed", }
    502 false {
        DesktopFailed = "desktop_failed",
        InterpreterFailed = "interpreter_failed",
        WatchFailed = "watch_failed",
    }
    503 false { Unavailable = "unavailable", }
    503 true {
        Busy = "busy",
        DatabaseUnavailable = "database_unavailable",
        HostStartFailed = "host_start_failed",
        HostUnavailable = "host_unavailable",
        Misdirected = "misdirected",
        NoCapacity = "no_capacity",
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}{}", hint.as_ref().map(|hint| format!(" {hint}")).unwrap_or_default())]
pub struct Refusal {
    pub code: Code,
    /// The cause, as a sentence.
    pub message: String,
    /// The remedy, as a sentence.
    pub hint: Option<String>,
    pub details: Box<Map<String, Value>>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None, details: Box::default() }
    }

    /// A bad value in a request, with the field named in `details.issues`.
    pub fn invalid(field: &str, problem: impl Into<String>) -> Self {
        let problem = problem.into();
        let issues = serde_json::json!([{ "path": field, "message": problem }]);
        Self::new(Code::InvalidRequest, format!("{field} {problem}.")).detail("issues", issues)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.to_owned(), value.into());
        self
    }

    /// Present exactly when a retry may succeed.
    pub fn retry_after(&self) -> Option<Duration> {
        self.code.retryable().then_some(Duration::from_millis(500))
    }
}
