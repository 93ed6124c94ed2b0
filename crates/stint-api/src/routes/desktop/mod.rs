//! A desktop in a sandbox: screenshots, mouse, keyboard, windows and a live view.

mod action;
mod session;

use std::ops::RangeInclusive;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stint_control::Manner;
use stint_control::previews::Previews;

use stint_core::preview::Address;
use stint_core::settings::within;
use stint_core::{Code, Refusal};
use utoipa::{IntoParams, ToSchema};

use self::action::{DesktopAction, DesktopAnswer};
use self::session::{DISPLAY, LIVE_VIEW_PORT, Running, Session};
use super::previews::{PreviewObject, share_privately};
use super::{DONE, Done};
use crate::guest::{Guest, is_the_guests_own};
use crate::http::context::Context;
use crate::http::error::{Answer, Result, internal};
use crate::http::extract::{Body, Empty, Query};
use crate::http::idempotency::{Attempt, Attempted, Receipted};
use crate::http::openapi::{Describe, Draft, binary};
use crate::http::router::Routes;

const WIDTHS: RangeInclusive<u16> = 320..=3840;
const HEIGHTS: RangeInclusive<u16> = 240..=2160;
const DEFAULT_WIDTH: u16 = 1280;
const DEFAULT_HEIGHT: u16 = 800;
const DEFAULT_QUALITY: u8 = 80;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/sandboxes/{sandbox}/desktop", status, "Say whether the desktop runs, without waking it");
    routes.post(
        "/v1/sandboxes/{sandbox}/desktop:start",
        start,
        "Start the desktop, and link to its live view",
    );
    routes.post("/v1/sandboxes/{sandbox}/desktop:stop", stop, "End the desktop and its programs");
    routes.get("/v1/sandboxes/{sandbox}/desktop/screenshot", screenshot, "Take a screenshot");
    routes.post("/v1/sandboxes/{sandbox}/desktop:act", act, "Use the mouse, the keyboard or the windows");
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum DesktopState {
    Running,
    Stopped,
    NotInstalled,
    /// The sandbox is not running.
    Unknown,
}

#[derive(Serialize, ToSchema)]
struct DesktopStatus {
    state: DesktopState,
    #[serde(skip_serializing_if = "Option::is_none")]
    width: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    height: Option<u16>,
}

async fn status(cx: Context) -> Answer<Json<DesktopStatus>> {
    let (state, size) = match observe(&cx).await {
        Ok(Running { width, height, .. }) => (DesktopState::Running, Some((width, height))),
        Err(refusal) => match refusal.code {
            Code::DesktopNotRunning => (DesktopState::Stopped, None),
            Code::DesktopNotInstalled => (DesktopState::NotInstalled, None),
            Code::SandboxPaused | Code::SandboxStopped => (DesktopState::Unknown, None),
            _ => return Err(refusal.into()),
        },
    };
    let (width, height) = size.unzip();
    Ok(Json(DesktopStatus { state, width, height }))
}

async fn observe(cx: &Context) -> Result<Running> {
    let access = cx.control.access_as(Manner::Observing, &cx.caller, cx.sandbox_id()?).await?;
    Session(Guest::new(access)).status().await
}

/// A desktop that is running keeps its size.
#[derive(Deserialize, ToSchema)]
struct StartDesktop {
    /// From 320 to 3840. Default 1280.
    width: Option<u16>,
    /// From 240 to 2160. Default 800.
    height: Option<u16>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DesktopStarted {
    /// Always true.
    ok: bool,
    /// For `DISPLAY`, in commands that are to use the desktop.
    display: &'static str,
    /// As in `1280x800`.
    size: String,
    width: u16,
    height: u16,
    /// The live view, good for a day. Whoever has this link controls the desktop.
    stream_url: String,
    preview: PreviewObject,
}

/// It has a token, and so is never stored. A retry starts nothing new.
impl IntoResponse for DesktopStarted {
    fn into_response(self) -> Response {
        (Extension(Receipted), Json(self)).into_response()
    }
}

impl Describe for DesktopStarted {
    fn describe(draft: &mut Draft<'_>) {
        Json::<Self>::describe(draft);
    }
}

async fn start(
    cx: Context,
    previews: State<Previews>,
    Body(fields): Body<StartDesktop>,
) -> Answer<DesktopStarted> {
    let width = within("width", fields.width.unwrap_or(DEFAULT_WIDTH), WIDTHS)?;
    let height = within("height", fields.height.unwrap_or(DEFAULT_HEIGHT), HEIGHTS)?;
    let Running { width, height, key } = Session(cx.guest().await?).start(width, height).await?;
    let preview = share_privately(&cx, &previews, LIVE_VIEW_PORT).await?;
    let link = preview.url_with_token.as_ref().ok_or_else(|| internal("the live view has no token"))?;
    let (size, stream_url) = (format!("{width}x{height}"), format!("{link}#key={key}"));
    Ok(DesktopStarted { ok: true, display: DISPLAY, size, width, height, stream_url, preview })
}

async fn stop(cx: Context, previews: State<Previews>, _: Body<Empty>) -> Answer<Json<Done>> {
    Session(cx.guest().await?).stop().await?;
    match previews.delete(&cx.caller, Address { sandbox: cx.sandbox_id()?, port: LIVE_VIEW_PORT }).await {
        Err(refusal) if refusal.code != Code::NotFound => Err(refusal.into()),
        _ => Ok(DONE),
    }
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ScreenshotFormat {
    #[default]
    Png,
    Jpeg,
}

#[derive(Deserialize, IntoParams)]
struct ScreenshotQuery {
    /// Default `png`.
    #[param(inline)]
    format: Option<ScreenshotFormat>,
    /// Of a JPEG, from 1 to 100. Default 80.
    quality: Option<u8>,
}

struct Screenshot {
    format: &'static str,
    image: Vec<u8>,
}

impl IntoResponse for Screenshot {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, format!("image/{}", self.format))], self.image).into_response()
    }
}

impl Describe for Screenshot {
    fn describe(draft: &mut Draft<'_>) {
        draft.succeeds_with("image/png", binary());
        draft.succeeds_with("image/jpeg", binary());
    }
}

async fn screenshot(cx: Context, Query(query): Query<ScreenshotQuery>) -> Answer<Screenshot> {
    let quality = within("quality", query.quality.unwrap_or(DEFAULT_QUALITY), 1..=100)?;
    let (format, signature): (_, &[u8]) = match query.format.unwrap_or_default() {
        ScreenshotFormat::Png => ("png", b"\x89PNG\r\n\x1a\n"),
        ScreenshotFormat::Jpeg => ("jpeg", b"\xff\xd8\xff"),
    };
    let image = Session(cx.guest().await?).screenshot(format, quality, signature).await?;
    Ok(Screenshot { format, image })
}

async fn act(cx: Context, Body(action): Body<DesktopAction>) -> Answer<Attempted<Json<DesktopAnswer>>> {
    action.check()?;
    let (session, mut request) = (Session(cx.guest().await?), json!(action));
    if action.starts_a_program() {
        // The session's own is as of its start.
        request["env"] = json!(session.0.sandbox().guest_env());
    }
    let answer = session.ask(&request, Some(Attempt::begin(&cx).await?)).await;
    let did_nothing = |refusal: &Refusal| {
        is_the_guests_own(refusal)
            || matches!(refusal.code, Code::DesktopNotRunning | Code::DesktopNotInstalled)
    };
    if answer.as_ref().is_err_and(did_nothing) {
        Attempt::withdraw(&cx).await?;
    }
    Ok(Attempted { reply: Json(answer?), replayed: cx.is_retry })
}
