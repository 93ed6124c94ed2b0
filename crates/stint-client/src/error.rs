use std::fmt;

use serde::Deserialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the server's URL {0}")]
    Url(&'static str),
    #[error("the API key is empty or holds characters that no key has; make one with `stint key create`")]
    Key,
    #[error("no trusted certificate was found; check SSL_CERT_FILE, or install ca-certificates")]
    TrustStore,
    #[error(transparent)]
    Api(Box<ApiError>),
    #[error("cannot talk to the server at {origin}")]
    Transport { origin: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the server's reply makes no sense: {0}")]
    Protocol(String),
    /// From a reader or writer that the caller supplied.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// The server's error code, such as `not_found`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Api(error) => Some(&error.code),
            _ => None,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Api(error) => error.retryable.unwrap_or(matches!(error.status, 429 | 502..=504)),
            Self::Transport { .. } => true,
            _ => false,
        }
    }

    pub(crate) fn protocol(cause: impl fmt::Display) -> Self {
        Self::Protocol(cause.to_string())
    }
}

/// A refusal, in the server's words.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiError {
    pub code: String,
    #[serde(default)]
    pub status: u16,
    pub message: String,
    pub hint: Option<String>,
    pub request_id: Option<String>,
    pub retryable: Option<bool>,
    pub retry_after_ms: Option<u64>,
    #[serde(default)]
    pub details: serde_json::Value,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for ApiError {}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Api(Box::new(error))
    }
}
