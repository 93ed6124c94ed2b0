//! Signing in and out, and the session's cookie.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use stint_control::{SignedIn, Welcome};
use stint_core::event::Origin;
use stint_core::person::{PersonId, SESSION_TIME};

use super::desk::Desk;
use super::{API, Routes, Shared, gate};
use crate::http::error::Answer;
use crate::http::extract::Body;
use crate::routes::sandbox_object::Time;
use crate::routes::{DONE, Done};

const COOKIE: &str = "stint_session";
/// With this prefix, a browser takes the cookie from this very host only, and only over TLS.
const HOST_ONLY: &str = "__Host-";

pub fn add(routes: &mut Routes) {
    routes.post_without_session("/session", sign_in);
    routes.post_without_session("/session/link", sign_in_by_link);
    routes.get("/session", get);
    routes.delete("/session", sign_out);
    routes.put("/password", set_password);
}

/// Every cookie that claims to be the session's. Another host of the domain may have added some.
pub fn cookies(headers: &HeaderMap) -> Vec<&str> {
    let lines = headers.get_all(header::COOKIE).iter();
    // As bytes, so that one cookie that is not text does not hide the others.
    let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.filter(|(name, _)| name.trim_start_matches(HOST_ONLY) == COOKIE).map(|(_, value)| value).collect()
}

/// The browser's `Origin` says whether it uses TLS, which may end at a proxy.
fn set_cookie(request: &HeaderMap, value: &str, lifetime: Duration) -> [(HeaderName, String); 1] {
    let rest = format!("Max-Age={}; HttpOnly; SameSite=Strict", lifetime.as_secs());
    let cookie = match gate::text(request, "origin").is_some_and(|origin| origin.starts_with("https://")) {
        true => format!("{HOST_ONLY}{COOKIE}={value}; Path=/; {rest}; Secure"),
        false => format!("{COOKIE}={value}; Path={API}; {rest}"),
    };
    [(header::SET_COOKIE, cookie)]
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SessionObject {
    person: PersonObject,
    expires_at: Time,
    /// Given once, so that the cookie alone is worth nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    csrf_token: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PersonObject {
    id: PersonId,
    name: String,
    has_password: bool,
}

fn describe(SignedIn { person, session }: SignedIn, csrf_token: Option<String>) -> Json<SessionObject> {
    let person =
        PersonObject { id: person.id, has_password: person.password_hash.is_some(), name: person.name };
    Json(SessionObject { person, expires_at: Time(session.expires_at), csrf_token })
}

fn welcome(request: &HeaderMap, Welcome { signed_in, token, cookie }: Welcome) -> impl IntoResponse + use<> {
    (set_cookie(request, &cookie, SESSION_TIME), describe(signed_in, Some(token)))
}

#[derive(Deserialize)]
struct SignIn {
    name: String,
    password: String,
}

async fn sign_in(
    State(shared): State<Shared>,
    Extension(origin): Extension<Origin>,
    headers: HeaderMap,
    Body(SignIn { name, password }): Body<SignIn>,
) -> Answer<impl IntoResponse> {
    Ok(welcome(&headers, shared.people.sign_in(name, password, origin).await?))
}

#[derive(Deserialize)]
struct Link {
    token: String,
}

async fn sign_in_by_link(
    State(shared): State<Shared>,
    Extension(origin): Extension<Origin>,
    headers: HeaderMap,
    Body(link): Body<Link>,
) -> Answer<impl IntoResponse> {
    Ok(welcome(&headers, shared.people.sign_in_by_link(&link.token, origin).await?))
}

async fn get(desk: Desk) -> Json<SessionObject> {
    describe(desk.signed_in, None)
}

async fn sign_out(desk: Desk, headers: HeaderMap) -> Answer<impl IntoResponse> {
    desk.people.sign_out(desk.signed_in.session).await?;
    Ok((set_cookie(&headers, "", Duration::ZERO), DONE))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewPassword {
    password: String,
    current_password: Option<String>,
}

async fn set_password(desk: Desk, Body(new): Body<NewPassword>) -> Answer<Json<Done>> {
    desk.people.set_password(desk.signed_in, (new.current_password, new.password), desk.origin).await?;
    Ok(DONE)
}
