//! The three places of a preview's token, and keeping credentials from the guest.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use stint_core::key::SECRET_PREFIX;
use stint_core::preview::Site;

use super::Visitor;
use super::headers::{contains, retain, text};

pub const TOKEN_PARAMETER: &str = "runtime_preview_token";
const TOKEN_HEADER: &str = "x-runtime-preview-token";
pub const COOKIE: &str = "stint_preview_token";
/// With this prefix, a browser takes the cookie from this very host only.
const HOST_ONLY: &str = "__Host-";
const MAX_TOKENS: usize = 8;

pub struct Credentials {
    pub tokens: Vec<String>,
    pub in_query: bool,
}

impl Credentials {
    /// Leaves the request without tokens or API keys, and with a target that is only a path and a query.
    pub fn take<B>(request: &mut Request<B>, visitor: &Visitor<'_>) -> Self {
        let (target, mut tokens) = split_query(request.uri());
        *request.uri_mut() = target;
        let in_query = !tokens.is_empty();
        let cookie_counts = is_own_doing(request.method(), request.headers(), visitor);
        let headers = request.headers_mut();
        tokens.extend(text(headers, TOKEN_HEADER).map(str::to_owned));
        headers.remove(TOKEN_HEADER);
        tokens.extend(take_cookies(headers).into_iter().filter(|_| cookie_counts));
        tokens.truncate(MAX_TOKENS);
        // As in a Referer, or an Authorization that was meant for the API.
        retain(headers, |name, value| {
            name == header::HOST
                || ![SECRET_PREFIX, TOKEN_PARAMETER].iter().any(|mark| contains(value.as_bytes(), mark))
        });
        Self { tokens, in_query }
    }
}

/// The rest of the query stays as it was written.
fn split_query(uri: &Uri) -> (Uri, Vec<String>) {
    let (mut tokens, mut kept) = (Vec::new(), Vec::new());
    for pair in uri.query().into_iter().flat_map(|query| query.split('&')) {
        match pair.split_once('=') {
            Some((TOKEN_PARAMETER, token)) => tokens.push(token.to_owned()),
            _ => kept.push(pair),
        }
    }
    let path = if uri.path().starts_with('/') { uri.path() } else { "/" };
    let target = if kept.is_empty() { path.to_owned() } else { format!("{path}?{}", kept.join("&")) };
    (target.parse().unwrap_or_default(), tokens)
}

fn take_cookies(headers: &mut HeaderMap) -> Vec<String> {
    let pairs =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let (own, others): (Vec<_>, Vec<_>) =
        pairs.map(<[u8]>::trim_ascii).partition(|pair| contains(pair, COOKIE));
    let token = |pair: &[u8]| Some(str::from_utf8(pair).ok()?.split_once('=')?.1.to_owned());
    let tokens = own.into_iter().filter_map(token).collect();
    match HeaderValue::from_bytes(&others.join(&b"; "[..])) {
        Ok(others) if !others.is_empty() => headers.insert(header::COOKIE, others),
        _ => headers.remove(header::COOKIE),
    };
    tokens
}

/// Whether a browser is loading a page, as opposed to a program or a script asking for something.
pub fn is_navigation(method: &Method, headers: &HeaderMap) -> bool {
    let wants_page = || text(headers, "accept").is_some_and(|types| types.contains("text/html"));
    method == Method::GET
        && text(headers, "sec-fetch-mode").map_or_else(wants_page, |mode| mode == "navigate")
}

/// Another site may link to a preview, and do nothing else with the visitor's cookie. `SameSite` is not enough
/// for that, because to a browser all previews under one domain are the same site.
fn is_own_doing(method: &Method, headers: &HeaderMap, visitor: &Visitor<'_>) -> bool {
    match (text(headers, "sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some("same-origin" | "none"), _) | (None, None) => true,
        (Some(_), _) => is_navigation(method, headers),
        (None, Some(origin)) => {
            *origin == visitor.origin() || *origin == visitor.site.origin(visitor.address)
        }
    }
}

pub fn cookie(token: &str, lifetime: Duration, site: &Site, request: &HeaderMap) -> String {
    // A browser sends this header only where it also accepts `Secure`: over HTTPS, and to `*.localhost`.
    let framed = text(request, "sec-fetch-dest").is_some_and(|place| place != "document");
    let (prefix, reach) = match (framed, site.https) {
        (true, _) => (HOST_ONLY, "Secure; SameSite=None; Partitioned"),
        (false, true) => (HOST_ONLY, "Secure; SameSite=Lax"),
        (false, false) => ("", "SameSite=Lax"),
    };
    format!("{prefix}{COOKIE}={token}; Path=/; Max-Age={}; HttpOnly; {reach}", lifetime.as_secs().max(1))
}
