//! The API for keys, as a person: the same handlers, called in the name of a key whose limits then apply.

use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{Extensions, HeaderValue, StatusCode, Uri, header};
use axum::response::Response;
use hyper::upgrade::OnUpgrade;
use serde_json::json;
use stint_core::key::{Account, Key};
use stint_core::{Code, Refusal};
use tokio::time::sleep;
use tower_service::Service;
use uuid::Uuid;

use super::desk::{Desk, In};
use super::{Routes, Shared, gate};
use crate::http::cord::Cord;
use crate::http::error::{Answer, Result, excerpt, internal};
use crate::http::listener::Place;
use crate::http::router::routable;

pub const PATH: &str = "/accounts/{account}/v1/{*route}";
const KEY_HEADER: &str = "x-stint-key";
const MAX_AUDITED_CHARS: usize = 200;
/// Sessions end in other processes too, so an open WebSocket looks at its own this often.
const REVIEW_GAP: Duration = Duration::from_secs(1);

pub fn add(routes: &mut Routes) {
    routes.any(PATH, call);
}

async fn call(
    State(mut shared): State<Shared>,
    desk: Desk,
    In(account): In,
    request: Request,
) -> Answer<Response> {
    let (mut parts, body) = request.into_parts();
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let uri: Uri = target[target.find("/v1/").unwrap_or(0)..].parse().map_err(internal)?;
    let (resource, is_looking) = (resource_in(uri.path()), gate::only_reads(&parts));
    let key = choose_key(&desk, &account, resource, gate::text(&parts.headers, KEY_HEADER)).await?;
    let caller = desk.as_key(key, is_looking);
    if !is_looking {
        let detail =
            json!({ "method": parts.method.as_str(), "route": excerpt(uri.path(), MAX_AUDITED_CHARS) });
        desk.control.audit_request(&caller, resource.unwrap_or(account.id.0).to_string(), detail).await?;
    }

    // What this router noted of the path would confuse the next.
    let mut outer = std::mem::take(&mut parts.extensions);
    carry::<ConnectInfo<SocketAddr>>(&mut outer, &mut parts.extensions);
    carry::<OnUpgrade>(&mut outer, &mut parts.extensions);
    carry::<Place>(&mut outer, &mut parts.extensions);
    parts.extensions.insert(caller);
    parts.headers.remove(header::COOKIE);
    parts.uri = routable(&uri).unwrap_or(uri);
    let Ok(mut response) = shared.api.call(Request::from_parts(parts, body)).await;

    match response.status() {
        // To the console, this status means that the session has ended.
        StatusCode::UNAUTHORIZED => {
            let refusal = Refusal::new(
                Code::Forbidden,
                "The key is revoked, so nothing can run or be made in its name.",
            );
            return Err(refusal.hint("What it left can still be deleted.").into());
        }
        StatusCode::SWITCHING_PROTOCOLS => {
            outer.remove().into_iter().for_each(|cord| end_with_session(&desk, cord))
        }
        _ => {}
    }
    if gate::text(response.headers(), "content-type").is_some_and(|kind| !kind.ends_with("json")) {
        response.headers_mut().insert(header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    }
    Ok(response)
}

fn carry<T: Clone + Send + Sync + 'static>(from: &mut Extensions, to: &mut Extensions) {
    if let Some(value) = from.remove::<T>() {
        to.insert(value);
    }
}

/// The id in `/v1/KIND/ID`, whatever follows it.
fn resource_in(path: &str) -> Option<Uuid> {
    path.split(['/', ':']).nth(3)?.parse().ok()
}

async fn choose_key(
    desk: &Desk,
    account: &Account,
    resource: Option<Uuid>,
    named: Option<&str>,
) -> Result<Key> {
    if let Some(id) = resource
        && let Some(owner) = desk.control.owner_of(account.id, id).await?
    {
        return Ok(owner.unbarred());
    }
    match desk.key(account, named).await? {
        Some(key) => Ok(key),
        None => desk.control.console_key(account).await,
    }
}

fn end_with_session(desk: &Desk, cord: Cord) {
    let (people, session) = (desk.people.clone(), desk.signed_in.session.clone());
    tokio::spawn(async move {
        while cord.is_connected() && people.is_open(&session).await {
            sleep(REVIEW_GAP).await;
        }
        cord.cut();
    });
}
