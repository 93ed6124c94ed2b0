//! Which headers cross the proxy, and which it adds.

use axum::http::header::{self, IntoHeaderName};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use stint_control::previews::Pass;

use super::Visitor;
use super::credentials::COOKIE;

const HOP_BY_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn set(headers: &mut HeaderMap, name: impl IntoHeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.append(name, value);
    }
}

pub fn contains(bytes: &[u8], mark: &str) -> bool {
    bytes.windows(mark.len()).any(|window| window == mark.as_bytes())
}

pub fn retain(headers: &mut HeaderMap, keep: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    let kept = headers.iter().filter(|(name, value)| keep(name, value));
    *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    text(headers, "upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

/// Removes what concerns only the connection on which a message came.
pub fn next_hop(headers: &mut HeaderMap, websocket: bool) {
    let named = headers.get_all(header::CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let mut named: Vec<_> =
        named.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        named.push(header::CONTENT_LENGTH.to_string());
    }
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP.iter().copied()) {
        headers.remove(name);
    }
    if websocket {
        set(headers, header::CONNECTION, "Upgrade");
        set(headers, header::UPGRADE, "websocket");
    }
}

/// Says who is asking, in place of whatever the visitor claimed.
pub(super) fn introduce(headers: &mut HeaderMap, visitor: &Visitor<'_>) {
    retain(headers, |name, _| {
        // Some frameworks read an underscore as a hyphen.
        let name = name.as_str().replace('_', "-");
        !name.starts_with("x-forwarded-") && !matches!(&*name, "host" | "forwarded" | "x-real-ip" | "expect")
    });
    set(headers, header::HOST, visitor.host);
    set(headers, "x-forwarded-host", visitor.host);
    set(headers, "x-forwarded-proto", visitor.site.scheme());
    visitor.ip.iter().for_each(|ip| set(headers, "x-forwarded-for", ip));
}

/// Keeps a guest's response from acting on anything but its own origin, and adds the preview's rules.
pub fn protect(headers: &mut HeaderMap, pass: &Pass) {
    let cookies: Vec<_> = headers.get_all(header::SET_COOKIE).iter().filter_map(host_only).collect();
    for name in ["set-cookie", "alt-svc", "clear-site-data"] {
        headers.remove(name);
    }
    for cookie in cookies {
        headers.append(header::SET_COOKIE, cookie);
    }
    if !pass.preview.embed_origins.is_empty() {
        // A browser enforces every policy that it is sent, so one of the guest's cannot loosen this.
        let policy = format!("frame-ancestors 'self' {}", pass.preview.embed_origins.join(" "));
        set(headers, header::CONTENT_SECURITY_POLICY, &policy);
    }
    if pass.token.is_some() {
        set(headers, header::CACHE_CONTROL, "private");
    }
}

/// A guest's cookie without its `Domain`, unless it poses as the token's.
fn host_only(cookie: &HeaderValue) -> Option<HeaderValue> {
    let mut parts = cookie.as_bytes().split(|byte| *byte == b';');
    let pair = parts.next().filter(|pair| !contains(pair, COOKIE))?;
    let is_domain = |attribute: &[u8]| {
        let name = attribute.split(|byte| *byte == b'=').next().unwrap_or_default();
        name.trim_ascii().eq_ignore_ascii_case(b"domain")
    };
    let kept: Vec<_> = [pair].into_iter().chain(parts.filter(|attribute| !is_domain(attribute))).collect();
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}
