use std::io;

pub type Result<T, E = GatewayError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    /// Bad rules or settings. The text names the remedy.
    #[error("{0}")]
    Invalid(String),
    #[error("nothing in the sandbox accepts connections on port {0}")]
    PortClosed(u16),
    #[error("{0}")]
    Limit(String),
    #[error("cannot {action}")]
    Io { action: &'static str, source: io::Error },
}

/// Names what was being done when a call failed.
pub trait Context<T> {
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|source| GatewayError::Io { action, source: source.into() })
    }
}
