use std::error::Error;
use std::io;
use std::path::Path;

use stint_gateway::GatewayError;
use stint_wire::host::{ErrorCode, Failure};

pub type Result<T, E = HostError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("{0}")]
    NoCapacity(String),
    #[error("this host has no sandbox {0}")]
    NotFound(String),
    /// A snapshot, a volume or an image is not here.
    #[error("{0}")]
    Missing(String),
    /// The machine lacks something. The text names the remedy.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Failed(String),
    /// Saved state cannot be used, now or later.
    #[error("{0}")]
    Corrupt(String),
    /// The host was asked to parse what a guest kernel wrote.
    #[error("{0}")]
    GuestKernelDisk(String),
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
    #[error(transparent)]
    Tool(#[from] stint_image::ToolError),
    #[error(transparent)]
    Gateway(#[from] GatewayError),
}

impl HostError {
    /// The error and its causes, on one line.
    pub fn explain(&self) -> String {
        let causes = std::iter::successors(Some(self as &dyn Error), |error| (*error).source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        let code = match &error {
            HostError::NoCapacity(_) => ErrorCode::NoCapacity,
            HostError::NotFound(_) | HostError::Missing(_) => ErrorCode::NotFound,
            HostError::Unsupported(_) => ErrorCode::Unsupported,
            HostError::Corrupt(_) => ErrorCode::Corrupt,
            HostError::GuestKernelDisk(_) => ErrorCode::GuestKernelDisk,
            HostError::Io { source, .. } | HostError::Gateway(GatewayError::Io { source, .. })
                if is_exhaustion(source) =>
            {
                ErrorCode::NoCapacity
            }
            HostError::Gateway(GatewayError::PortClosed(_)) => ErrorCode::PortClosed,
            HostError::Gateway(GatewayError::Limit(_)) => ErrorCode::TrafficLimit,
            HostError::Failed(_) | HostError::Io { .. } | HostError::Tool(_) | HostError::Gateway(_) => {
                ErrorCode::Failed
            }
        };
        Self { code, message: error.explain() }
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::ENOMEM | libc::EMFILE | libc::ENFILE))
}

/// Names what was being done when a system call failed.
pub trait Context<T> {
    fn to(self, action: &str) -> Result<T>;
    fn to_path(self, verb: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|source| HostError::Io { action: action.to_owned(), source: source.into() })
    }

    fn to_path(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.or_else(|source| Err(source).to(&format!("{verb} {}", path.as_ref().display())))
    }
}

/// Counts a missing file as success.
pub fn unless_absent(outcome: Result<(), impl Into<io::Error>>) -> io::Result<()> {
    match outcome.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Logs a failure that has no caller to hear of it.
pub fn log(sandbox: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::error!(sandbox, "{}", error.explain());
    }
}
