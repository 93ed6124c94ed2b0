//! Streamable HTTP, beside the API that it is built on.

mod caller;
mod visitor;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
use axum::{Json, Router};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::caller::Caller;
use self::visitor::{Visit, Visitor};
use crate::Offer;
use crate::call::Shared;
use crate::server::Server;

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);
/// Per key, as is the next.
const MAX_SESSIONS: usize = 256;
/// Twice the calls that may run, so that there is room to cancel them.
const MAX_REQUESTS: usize = 128;
/// How long a session lasts with no request and no open stream. Its sandbox has paused long before.
const SESSION_SILENCE: Duration = Duration::from_secs(3_600);
/// How long a session keeps a reply for a client that reconnects. Replies are large, and clients retry in 3 s.
const REPLAY_TIME: Duration = Duration::from_secs(5);

/// The server's settings for the endpoint.
pub struct Hosting {
    pub offer: Offer,
    /// The values of `Origin` that are let in. A request without one always is.
    pub origins: Vec<String>,
}

struct Endpoint {
    api: Router,
    offer: Arc<Offer>,
    origins: Vec<String>,
    /// By the key's id. Only people make keys, which bounds this.
    desks: Mutex<HashMap<String, Arc<Desk>>>,
}

/// Serves one key. No other key's request comes here, so none can reach its sessions.
struct Desk {
    service: StreamableHttpService<Server<Visitor>, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// Held from counting the sessions until a new one is among them.
    opening: tokio::sync::Mutex<()>,
    requests: Semaphore,
}

/// The endpoint, which sends its calls to `api`.
pub fn endpoint(api: Router, Hosting { offer, origins }: Hosting) -> MethodRouter {
    let endpoint = Endpoint { api, offer: Arc::new(offer), origins, desks: Mutex::default() };
    any(answer).with_state(Arc::new(endpoint))
}

/// The key is checked at every request, and before its body is read.
async fn answer(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Result<Response, Response> {
    let (mut parts, body) = request.into_parts();
    if !endpoint.allows_origin(&parts.headers) {
        let message = "This Origin may not call here. The server's setting mcp-origins lists those that may.";
        return Err(refuse(StatusCode::FORBIDDEN, message));
    }
    let caller = Caller::new(endpoint.api.clone(), &parts);
    let key_id = caller.key_id().await?;
    let client =
        caller.client().map_err(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))?;
    let visit = Visit::new(client, endpoint.offer.clone(), &key_id, parts.uri.query().unwrap_or_default());
    parts.extensions.insert(visit.map_err(|problem| refuse(StatusCode::BAD_REQUEST, &problem))?);

    let desk = endpoint.desks.lock().entry(key_id).or_insert_with(|| Arc::new(Desk::new())).clone();
    let Ok(_place) = desk.requests.try_acquire() else {
        let message = format!("This key has {MAX_REQUESTS} requests in progress. Try again shortly.");
        return Err(refuse(StatusCode::TOO_MANY_REQUESTS, &message));
    };
    let body = read(body).await?;
    let _turn = if opens_session(&body) { Some(desk.room_for_a_session().await?) } else { None };
    Ok(desk.service.handle(Request::from_parts(parts, Body::from(body))).await.into_response())
}

impl Endpoint {
    fn allows_origin(&self, headers: &HeaderMap) -> bool {
        let is_listed =
            |origin: &[u8]| self.origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin));
        headers.get_all(header::ORIGIN).iter().all(|origin| is_listed(origin.as_bytes()))
    }
}

impl Desk {
    fn new() -> Self {
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_SILENCE);
        sessions.session_config.completed_cache_ttl = REPLAY_TIME;
        let (sessions, shared) = (Arc::new(sessions), Arc::new(Shared::default()));
        // The server may have any name. A page that rebinds its own to this address has no key to send.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        let server = move || Ok(Server { tenant: Visitor::default(), shared: shared.clone() });
        Self {
            service: StreamableHttpService::new(server, sessions.clone(), config),
            sessions,
            opening: tokio::sync::Mutex::new(()),
            requests: Semaphore::new(MAX_REQUESTS),
        }
    }

    async fn room_for_a_session(&self) -> Result<tokio::sync::MutexGuard<'_, ()>, Response> {
        let turn = self.opening.lock().await;
        if self.sessions.sessions.read().await.len() < MAX_SESSIONS {
            return Ok(turn);
        }
        let message = format!(
            "This key has {MAX_SESSIONS} sessions, which is the most. End one with DELETE; a silent one ends \
             after an hour."
        );
        Err(refuse(StatusCode::TOO_MANY_REQUESTS, &message))
    }
}

async fn read(body: Body) -> Result<Bytes, Response> {
    match timeout(BODY_TIME, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(refuse(StatusCode::PAYLOAD_TOO_LARGE, "The body is larger than 2 MiB."))
        }
        Ok(Err(_)) => Err(refuse(StatusCode::BAD_REQUEST, "The body was cut short.")),
        Err(_) => Err(refuse(StatusCode::REQUEST_TIMEOUT, "The body did not arrive within 60 s.")),
    }
}

/// A body that is not plainly something else counts as an opening, whatever the protocol's parser makes of it.
fn opens_session(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        method: Option<String>,
    }

    let is_other = |message: Message| message.method.as_deref() != Some("initialize");
    !body.is_empty() && !serde_json::from_slice(body).is_ok_and(is_other)
}

/// A refusal of a request that has not been read, and so has no id to answer to.
fn refuse(status: StatusCode, message: &str) -> Response {
    let error = json!({"code": ErrorCode::INVALID_REQUEST, "message": message});
    (status, Json(json!({"jsonrpc": "2.0", "id": null, "error": error}))).into_response()
}
