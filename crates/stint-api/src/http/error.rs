//! The protocol's error envelope.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value};
use stint_core::time::millis;
use stint_core::{Code, Refusal};
use utoipa::ToSchema;
use uuid::Uuid;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// What a handler returns.
pub type Answer<T> = Result<T, Refused>;

/// A refusal on its way out. It gets its body from [`render`], where the request's id is known.
#[derive(Debug, Clone)]
pub struct Refused(pub Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, axum::Extension(self)).into_response()
    }
}

#[derive(Serialize, ToSchema)]
pub struct ErrorEnvelope {
    error: ErrorObject,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorObject {
    /// A stable name for programs to test.
    code: &'static str,
    status: u16,
    /// The cause.
    message: String,
    /// The remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    details: Option<Map<String, Value>>,
    request_id: String,
    /// Whether the same request may succeed later.
    retryable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
}

impl ErrorObject {
    pub fn new(mut refusal: Refusal, request_id: Uuid) -> Self {
        // A refusal that knows its wait leaves it among its details.
        let known_wait_ms = refusal.details.remove("retryAfterMs").and_then(|wait| wait.as_u64());
        Self {
            code: refusal.code.name(),
            status: refusal.code.status(),
            retryable: refusal.code.retryable(),
            retry_after_ms: known_wait_ms.or(refusal.retry_after().map(millis)),
            message: refusal.message,
            hint: refusal.hint,
            details: Some(*refusal.details).filter(|details| !details.is_empty()),
            request_id: request_id.to_string(),
        }
    }
}

/// Gives a refused response its envelope, and returns the code. Any other response is left alone.
pub fn render(response: &mut Response, request_id: Uuid) -> Option<Code> {
    let Refused(refusal) = response.extensions_mut().remove()?;
    let code = refusal.code;
    let error = ErrorObject::new(refusal, request_id);
    let headers = response.headers_mut();
    if let Some(wait_ms) = error.retry_after_ms {
        headers.insert(header::RETRY_AFTER, wait_ms.div_ceil(1_000).into());
    }
    if code == Code::Unauthorized {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.body_mut() = Json(ErrorEnvelope { error }).into_response().into_body();
    Some(code)
}

/// Logs a fault of the server's own, and tells the caller no more than that there was one.
pub fn internal(error: impl std::fmt::Display) -> Refusal {
    tracing::error!(%error, "internal error");
    Refusal::new(Code::InternalError, "The server failed.").hint("Its log has the cause.")
}

/// Cuts text that a caller or a guest chose to a length fit for a message.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
