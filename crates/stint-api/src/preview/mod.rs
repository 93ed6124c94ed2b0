//! Serves the previews' origins: admits a visitor, wakes the sandbox, and passes the request on.

mod credentials;
pub mod headers;
mod pages;
pub mod proxy;

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use stint_control::previews::{Pass, Previews, Turned};
use stint_core::event::Origin;
use stint_core::preview::{Address, Site};
use tokio::time::timeout;

pub use self::credentials::TOKEN_PARAMETER;
use self::credentials::{Credentials, is_navigation};
use self::pages::Page;

/// How long a wake may take before a person is shown a page, and before a program is told to try again.
const WAKE_PATIENCE_OF_PEOPLE: Duration = Duration::from_secs(1);
const WAKE_PATIENCE: Duration = Duration::from_secs(5);
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

/// The host of a request that is for a preview, and so not for the API.
pub fn claimed_host<B>(request: &Request<B>) -> Option<String> {
    let in_headers = request.headers().get_all(header::HOST).iter().filter_map(|host| host.to_str().ok());
    let mut hosts = request.uri().authority().map(|host| host.as_str()).into_iter().chain(in_headers);
    hosts.find(|host| Site::claims(host)).map(str::to_ascii_lowercase)
}

/// What is known of a request before it is admitted.
struct Visitor<'a> {
    site: &'a Site,
    /// As the visitor wrote it, which behind a forwarded port differs from the site's.
    host: &'a str,
    address: Address,
    ip: Option<String>,
}

impl Visitor<'_> {
    fn origin(&self) -> String {
        format!("{}://{}", self.site.scheme(), self.host)
    }
}

pub async fn serve(previews: &Previews, host: &str, request: Request<Body>) -> Response {
    let (site, for_person) = (previews.site(), is_navigation(request.method(), request.headers()));
    let Some(address) = site.address(host) else { return Page::from(Turned::NotShared).render(for_person) };
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let visitor = Visitor { site, host, address, ip: peer.map(|peer| peer.ip().to_canonical().to_string()) };
    let response = admit(previews, &visitor, request).await.unwrap_or_else(|page| page.render(for_person));
    // The path and query are the visitor's own, and may hold a token.
    let status = response.status().as_u16();
    tracing::info!(sandbox = %address.sandbox, port = address.port, status, "preview");
    response
}

async fn admit(
    previews: &Previews,
    visitor: &Visitor<'_>,
    mut request: Request<Body>,
) -> Result<Response, Page> {
    if request.method() == Method::CONNECT {
        return Err(pages::NO_SUCH_METHOD);
    }
    let credentials = Credentials::take(&mut request, visitor);
    let origin = Origin { request_id: None, ip: visitor.ip.clone() };
    let pass = previews.admit(visitor.address, &credentials.tokens, origin).await?;
    let for_person = is_navigation(request.method(), request.headers());
    if credentials.in_query && for_person {
        return Ok(swap_for_cookie(previews, visitor, &pass, &request));
    }
    let patience = match (pass.is_running, for_person) {
        (true, _) => CONNECT_PATIENCE,
        (false, true) => WAKE_PATIENCE_OF_PEOPLE,
        (false, false) => WAKE_PATIENCE,
    };
    let late = if pass.is_running { Turned::Busy.into() } else { pages::WAKING };
    let line = timeout(patience, previews.visit(pass.clone())).await.map_err(|_| late)??;
    let mut response = proxy::exchange(line, visitor, request).await?;
    headers::protect(response.headers_mut(), &pass);
    Ok(response)
}

/// Takes the token out of the address bar before any page of the guest's can read it there.
fn swap_for_cookie(
    previews: &Previews,
    visitor: &Visitor<'_>,
    pass: &Pass,
    request: &Request<Body>,
) -> Response {
    let mut headers = HeaderMap::new();
    // With its origin, because a path that begins with two slashes would name another site.
    headers::set(&mut headers, header::LOCATION, &format!("{}{}", visitor.origin(), request.uri()));
    headers::set(&mut headers, header::CACHE_CONTROL, "no-store");
    if let Some((token, end)) = &pass.token {
        let cookie = credentials::cookie(token, end.since(previews.now()), visitor.site, request.headers());
        headers::set(&mut headers, header::SET_COOKIE, &cookie);
    }
    (StatusCode::SEE_OTHER, headers, Body::empty()).into_response()
}
