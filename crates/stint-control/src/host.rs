//! All that the control plane knows of a host.

use futures_util::stream::BoxStream;
use stint_core::{Code, Refusal, SandboxId};
use stint_wire::host::{ErrorCode, Failure, Reply, Report, Request};
use tokio::io::{AsyncRead, AsyncWrite};

pub trait GuestStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> GuestStream for T {}

#[derive(Debug, Clone, thiserror::Error)]
pub enum HostError {
    #[error("{}", .0.message)]
    Refused(Failure),
    /// The call may or may not have taken effect.
    #[error("the host process did not answer: {0}")]
    Unreachable(String),
}

impl HostError {
    pub(crate) fn out_of_turn() -> Self {
        Self::Unreachable("its reply was out of turn".to_owned())
    }
}

impl From<HostError> for Refusal {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Refused(Failure { code: ErrorCode::NoCapacity, message }) => {
                Refusal::new(Code::NoCapacity, message)
            }
            HostError::Refused(Failure { code: ErrorCode::Unsupported, message }) => {
                Refusal::new(Code::Unsupported, message)
            }
            HostError::Refused(Failure { code: ErrorCode::Corrupt, message }) => {
                let message = format!("Saved state cannot be restored: {}.", message.trim_end_matches('.'));
                Refusal::new(Code::StateCorrupt, message).hint("Use another snapshot.")
            }
            HostError::Refused(Failure { code: ErrorCode::GuestKernelDisk, message }) => {
                Refusal::new(Code::GuestKernelDisk, format!("The host refused: {message}."))
                    .hint("Use it with the boundary `microvm`.")
            }
            error => {
                tracing::warn!(%error, "host call failed");
                Refusal::new(Code::HostUnavailable, "The host could not do that.")
                    .hint("Try again. If it persists, the server's log has the cause.")
            }
        }
    }
}

#[async_trait::async_trait]
pub trait Host: Send + Sync {
    /// Makes one call of [`stint_wire::host`]. A failure is never `Ok`.
    async fn call(&self, request: Request) -> Result<Reply, HostError>;
    /// Reports of sandboxes that freeze or end unasked. When it ends, some may have been missed.
    async fn watch(&self) -> Result<BoxStream<'static, Report>, HostError>;
    /// A connection for one call of [`stint_wire::guest`].
    async fn connect_guest(&self, id: SandboxId) -> Result<Box<dyn GuestStream>, HostError>;
    /// A connection to a port on the guest's loopback.
    async fn connect_port(&self, _id: SandboxId, _port: u16) -> Result<Box<dyn GuestStream>, HostError> {
        let message = "This host cannot reach a sandbox's ports.".to_owned();
        Err(HostError::Refused(Failure { code: ErrorCode::Unsupported, message }))
    }
    /// Begins an export or an import, and returns the connection that carries its parcel.
    async fn transfer(&self, _request: Request) -> Result<Box<dyn GuestStream>, HostError> {
        let message = "This host cannot use an object store.".to_owned();
        Err(HostError::Refused(Failure { code: ErrorCode::Unsupported, message }))
    }
}

impl dyn Host {
    /// `None` if the host has nothing of the sandbox.
    pub(crate) async fn report(&self, request: Request) -> Result<Option<Report>, HostError> {
        match self.call(request).await {
            Ok(Reply::Report(report)) => Ok(Some(report)),
            Err(HostError::Refused(Failure { code: ErrorCode::NotFound, .. })) => Ok(None),
            Ok(_) => Err(HostError::out_of_turn()),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn reports(&self, request: Request) -> Result<Vec<Report>, HostError> {
        match self.call(request).await? {
            Reply::Reports(reports) => Ok(reports),
            _ => Err(HostError::out_of_turn()),
        }
    }

    pub(crate) async fn inspect(
        &self,
        ids: impl IntoIterator<Item = SandboxId>,
    ) -> Result<Vec<Report>, HostError> {
        let ids: Vec<_> = ids.into_iter().map(|id| id.to_string()).collect();
        if ids.is_empty() { Ok(Vec::new()) } else { self.reports(Request::Inspect(Some(ids))).await }
    }
}
