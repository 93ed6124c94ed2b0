//! What happens to every request of a person before and after its handler.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stint_core::key::SECRET_PREFIX;
use stint_core::person::signed_out;
use stint_core::{Code, Refusal};

use super::{Shared, bridge, session};
use crate::http::body;
use crate::http::error::{Refused, Result, internal};
use crate::http::front::{LogLine, bearer};

const TOKEN_HEADER: &str = "x-csrf-token";
/// For a WebSocket or a download, which can set no header.
const TOKEN_PARAMETER: &str = "csrf=";
/// Anyone may send these.
const MAX_OPEN_BODY_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 128 << 10;

pub async fn receive(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let mut line = LogLine::begin(&request);
    let (parts, mut body) = request.into_parts();
    let outcome = admit(&shared, parts, &mut body, next, &mut line).await;
    body::discard(body);
    let mut response = line.finish(outcome.unwrap_or_else(|refusal| Refused(refusal).into_response()));
    response.headers_mut().remove(header::WWW_AUTHENTICATE);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Also stands before routes that do not exist, so that a new one is closed unless it says otherwise.
async fn admit(
    shared: &Shared,
    mut parts: Parts,
    body: &mut Body,
    next: Next,
    line: &mut LogLine,
) -> Result<Response> {
    if bearer(&parts.headers).is_some_and(|secret| secret.starts_with(SECRET_PREFIX)) {
        return Err(Refusal::new(Code::Forbidden, "This route is for people, and takes no API key.")
            .hint("A key's routes are under /v1."));
    }
    check_origin(&parts)?;
    let is_open =
        shared.routes.iter().any(|it| it.open && parts.method == it.method && parts.uri.path() == it.path);
    if !is_open {
        let token = take_token(&mut parts)?.ok_or_else(signed_out)?;
        let signed_in = shared.people.authenticate(&token, &session::cookies(&parts.headers)).await?;
        line.person = Some(signed_in.person.name.clone());
        parts.extensions.insert(signed_in);
    }
    parts.extensions.insert(line.origin(&parts));
    let body = if line.route.as_deref().is_some_and(|route| route.ends_with(bridge::PATH)) {
        // The API reads it, within its own bounds.
        std::mem::take(body)
    } else if parts.method.is_safe() {
        Body::empty()
    } else {
        body::read_at_most(if is_open { MAX_OPEN_BODY_BYTES } else { MAX_BODY_BYTES }, body).await?.into()
    };
    Ok(next.run(Request::from_parts(parts, body)).await)
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Whether a request only reads. A WebSocket begins as a GET, and is no such thing.
pub fn only_reads(parts: &Parts) -> bool {
    parts.method.is_safe() && !parts.headers.contains_key(header::UPGRADE)
}

/// Refuses what another origin sent. `SameSite` is not enough, because a preview may be on the console's site.
fn check_origin(parts: &Parts) -> Result<()> {
    let is_own = match text(&parts.headers, "origin") {
        Some(origin) => {
            let host = origin.strip_prefix("https://").or_else(|| origin.strip_prefix("http://"));
            host.zip(text(&parts.headers, "host")).is_some_and(|(from, to)| from.eq_ignore_ascii_case(to))
        }
        None => only_reads(parts),
    };
    if is_own && matches!(text(&parts.headers, "sec-fetch-site"), None | Some("same-origin" | "none")) {
        return Ok(());
    }
    Err(Refusal::new(Code::Forbidden, "This request did not come from the console's own page.")
        .hint("A proxy in front of the server must pass the Host header on unchanged, with its port."))
}

/// Leaves the query without the token.
fn take_token(parts: &mut Parts) -> Result<Option<String>> {
    let pairs = parts.uri.query().into_iter().flat_map(|query| query.split('&'));
    let (tokens, others): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with(TOKEN_PARAMETER));
    let in_query = tokens.first().and_then(|pair| pair.strip_prefix(TOKEN_PARAMETER));
    let token =
        text(&parts.headers, TOKEN_HEADER).or(in_query.filter(|_| parts.method.is_safe())).map(str::to_owned);
    if !tokens.is_empty() {
        parts.uri = Uri::try_from(format!("{}?{}", parts.uri.path(), others.join("&"))).map_err(internal)?;
    }
    Ok(token)
}
