//! What happens to every request before and after its handler.

use std::net::SocketAddr;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stint_control::Caller;
use stint_core::Code;
use stint_core::event::Origin;
use stint_core::key::unauthorized;
use uuid::Uuid;

use super::context::Admitted;
use super::error::{self, Refused, Result, internal};
use super::router::{is_protected, public_form};
use super::{body, idempotency};
use crate::Api;

/// By convention, the status of a request whose client left before the answer.
const CLIENT_LEFT: u16 = 499;

pub async fn receive(State(api): State<Api>, request: Request, next: Next) -> Response {
    let mut line = LogLine::begin(&request);
    let mut response = if is_protected(request.uri().path()) {
        let (parts, mut body) = request.into_parts();
        let outcome = admit(api, parts, &mut body, next, &mut line).await;
        body::discard(body);
        outcome.unwrap_or_else(|refusal| Refused(refusal).into_response())
    } else {
        next.run(request).await
    };
    line.error = error::render(&mut response, line.request_id);
    line.status = response.status().as_u16();
    let headers = response.headers_mut();
    if let Ok(request_id) = HeaderValue::try_from(line.request_id.to_string()) {
        headers.insert("x-request-id", request_id);
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// No body is read until the key is known to be good.
async fn admit(
    api: Api,
    mut parts: Parts,
    body: &mut Body,
    next: Next,
    line: &mut LogLine,
) -> Result<Response> {
    let key = api.control.authenticate(bearer(&parts.headers).ok_or_else(unauthorized)?).await?;
    line.key = Some(key.name.clone());
    let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
    let origin = Origin {
        request_id: Some(line.request_id.to_string()),
        ip: peer.map(|peer| peer.ip().to_canonical().to_string()),
    };
    let caller = Caller { key, origin, receipt: None };
    let admitted = Admitted { caller, request_id: line.request_id, is_retry: false };
    if parts.method.is_safe() || line.route.is_none() {
        parts.extensions.insert(admitted);
        return Ok(next.run(Request::from_parts(parts, Body::empty())).await);
    }
    admitted.caller.key.may_write()?;
    let allowance = api.allowances.reserve(admitted.caller.key.id, body)?;
    let bytes = body::read(body).await?;
    // In a task of its own, so that a client that hangs up cannot abandon a write halfway.
    let write = tokio::spawn(async move {
        let _allowance = allowance;
        idempotency::write(api, admitted, parts, bytes, next).await
    });
    write.await.map_err(internal)?
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret.trim())
}

/// Written when dropped, so that an abandoned request is logged too. It holds no text that a caller chose.
struct LogLine {
    request_id: Uuid,
    started: Instant,
    method: Option<Method>,
    route: Option<String>,
    sandbox: Option<Uuid>,
    key: Option<String>,
    status: u16,
    error: Option<Code>,
}

impl LogLine {
    fn begin(request: &Request) -> Self {
        let usual = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let below_sandboxes = request.uri().path().strip_prefix("/v1/sandboxes/");
        Self {
            request_id: Uuid::new_v4(),
            started: Instant::now(),
            method: usual.into_iter().find(|method| method == request.method()),
            route: request.extensions().get::<MatchedPath>().map(|route| public_form(route.as_str())),
            sandbox: below_sandboxes.and_then(|rest| rest.split('/').next()?.parse().ok()),
            key: None,
            status: CLIENT_LEFT,
            error: None,
        }
    }
}

impl Drop for LogLine {
    fn drop(&mut self) {
        // Probes would drown everything else.
        if self.route.as_deref() == Some("/healthz") && self.status == 200 {
            return;
        }
        tracing::info!(
            request_id = %self.request_id,
            key = self.key,
            method = self.method.as_ref().map(Method::as_str),
            route = self.route,
            sandbox = self.sandbox.map(tracing::field::display),
            status = self.status,
            error = self.error.map(Code::name),
            duration_us = u64::try_from(self.started.elapsed().as_micros()).unwrap_or(u64::MAX),
            "request"
        );
    }
}
