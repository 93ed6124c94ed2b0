//! What happens to every request before and after its handler.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use stint_cluster::SendError;
use stint_control::Caller;
use stint_core::event::Origin;
use stint_core::key::unauthorized;
use stint_core::{Code, KeyId};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::context::Admitted;
use super::error::{self, Refused, Result, internal};
use super::router::{is_protected, public_form};
use super::{body, idempotency};
use crate::{Api, relay};

/// By convention, the status of a request whose client left before the answer.
const CLIENT_LEFT: u16 = 499;
const REQUEST_ID: &str = "x-request-id";
/// The console shares this origin, so no reply, whatever a guest put in it, may act as a page of it.
const INERT: &str = "default-src 'none'; frame-ancestors 'none'; sandbox";

pub async fn receive(State(api): State<Api>, request: Request, next: Next) -> Response {
    let mut line = LogLine::begin(&request);
    let response = if is_protected(request.uri().path()) {
        let (parts, mut body) = request.into_parts();
        let outcome = admit(api, parts, &mut body, next, &mut line).await;
        body::discard(body);
        outcome.unwrap_or_else(|refusal| Refused(refusal).into_response())
    } else {
        next.run(request).await
    };
    line.finish(response)
}

/// No body is read until the key is known to be good.
async fn admit(
    api: Api,
    mut parts: Parts,
    body: &mut Body,
    next: Next,
    line: &mut LogLine,
) -> Result<Response> {
    let origin = line.origin(&parts);
    // Only the console puts a caller here, on this host or another, for a person whom it has admitted.
    let caller = match parts.extensions.remove::<Caller>() {
        Some(caller) => Caller { origin, ..caller },
        None => {
            let secret = bearer(&parts.headers).ok_or_else(unauthorized)?;
            if let Some(response) = take_shortcut(&api, secret, &parts, body).await? {
                return Ok(response);
            }
            let key = match api.relay.as_ref().and_then(|_| relay::call_into(parts.uri.path())) {
                Some(sandbox) => api.control.authenticate_inside(secret, sandbox).await,
                None => api.control.authenticate(secret).await,
            };
            Caller::new(key?, origin)
        }
    };
    line.key = Some(caller.key.name.clone());
    line.person = caller.person.as_ref().map(|person| person.name.clone());
    let mut write = None;
    if !parts.method.is_safe() && line.route.is_some() {
        caller.key.may_write()?;
        // A person has an allowance of their own, so that a runaway key cannot keep them from stopping it.
        let writer = caller.person.as_ref().map_or(caller.key.id, |person| person.id.0.into());
        write = Some(Write::read(&api, writer, body).await?);
    }
    let admitted = Admitted { caller, request_id: line.request_id, is_retry: false };
    let Some(relay) = api.relay.as_ref().filter(|_| line.route.is_some()) else {
        return serve(api, admitted, parts, write, next).await;
    };
    let bytes = write.as_ref().map(|write| write.bytes.clone()).unwrap_or_default();
    let here = || serve(api.clone(), admitted.clone(), parts.clone(), write.clone(), next.clone());
    relay.serve(&parts, &admitted.caller, &bytes, here).await
}

/// A body, and its share of what its writer may have in progress.
#[derive(Clone)]
struct Write {
    bytes: Bytes,
    _allowance: Arc<OwnedSemaphorePermit>,
}

impl Write {
    async fn read(api: &Api, writer: KeyId, body: &mut Body) -> Result<Self> {
        let allowance = api.allowances.reserve(writer, body)?;
        Ok(Self { bytes: body::read(body).await?, _allowance: allowance.into() })
    }
}

async fn serve(
    api: Api,
    admitted: Admitted,
    mut parts: Parts,
    write: Option<Write>,
    next: Next,
) -> Result<Response> {
    let Some(write) = write else {
        parts.extensions.insert(admitted);
        return Ok(next.run(Request::from_parts(parts, Body::empty())).await);
    };
    let _presence = super::hangup::Hangup::watch(&mut parts);
    // In a task of its own, so that a client that hangs up cannot abandon a write halfway.
    let write = tokio::spawn(async move {
        let Write { bytes, _allowance } = write;
        idempotency::write(api, admitted, parts, bytes, next).await
    });
    write.await.map_err(internal)?
}

/// Passes a request on to where its sandbox was last found. If that host is not there, the request is as it was.
async fn take_shortcut(api: &Api, secret: &str, parts: &Parts, body: &mut Body) -> Result<Option<Response>> {
    let Some(relay) = &api.relay else { return Ok(None) };
    let Some((key, host)) = relay.shortcut(secret, parts) else { return Ok(None) };
    let write = if parts.method.is_safe() { None } else { Some(Write::read(api, key, body).await?) };
    let bytes = write.as_ref().map(|write| write.bytes.clone()).unwrap_or_default();
    match relay.pass_on(host, parts, None, &bytes).await {
        Err(SendError::Unsent) => {
            *body = bytes.into();
            Ok(None)
        }
        outcome => Ok(Some(outcome?)),
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret.trim())
}

/// Written when dropped, so that an abandoned request is logged too. It holds no text that a caller chose.
pub struct LogLine {
    request_id: Uuid,
    started: Instant,
    method: Option<Method>,
    pub route: Option<String>,
    sandbox: Option<Uuid>,
    key: Option<String>,
    pub person: Option<String>,
    status: u16,
    error: Option<Code>,
    /// The request was passed on, and has a line from there.
    is_repeat: bool,
}

impl LogLine {
    pub fn begin(request: &Request) -> Self {
        let usual = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let below_sandboxes = request.uri().path().strip_prefix("/v1/sandboxes/");
        Self {
            request_id: Uuid::new_v4(),
            started: Instant::now(),
            method: usual.into_iter().find(|method| method == request.method()),
            route: request.extensions().get::<MatchedPath>().map(|route| public_form(route.as_str())),
            sandbox: below_sandboxes.and_then(|rest| rest.split('/').next()?.parse().ok()),
            key: None,
            person: None,
            status: CLIENT_LEFT,
            error: None,
            is_repeat: false,
        }
    }

    pub fn origin(&self, parts: &Parts) -> Origin {
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        Origin {
            request_id: Some(self.request_id.to_string()),
            ip: peer.map(|peer| peer.ip().to_canonical().to_string()),
        }
    }

    /// Gives a refusal its body, and any response the headers that all have.
    pub fn finish(mut self, mut response: Response) -> Response {
        self.is_repeat = response.headers().contains_key(REQUEST_ID);
        self.error = error::render(&mut response, self.request_id);
        self.status = response.status().as_u16();
        let headers = response.headers_mut();
        if let Ok(request_id) = HeaderValue::try_from(self.request_id.to_string()) {
            headers.entry(REQUEST_ID).or_insert(request_id);
        }
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(INERT));
        response
    }
}

impl Drop for LogLine {
    fn drop(&mut self) {
        // Probes would drown everything else.
        if self.is_repeat || (self.route.as_deref() == Some("/healthz") && self.status == 200) {
            return;
        }
        tracing::info!(
            request_id = %self.request_id,
            key = self.key,
            person = self.person,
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
