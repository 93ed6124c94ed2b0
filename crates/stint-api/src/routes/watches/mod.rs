//! File watches. They live in the guest, so the server keeps nothing of them.

mod objects;
mod stream;

use std::time::Duration;

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::Manner;
use stint_core::Code;
use stint_core::sandbox::State;
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use self::objects::{NewWatch, WatchObject, WatchPage};
use self::stream::WatchStream;
use crate::guest::{Guest, Reading, is_the_guests_own};
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Query};
use crate::http::idempotency::Attempt;
use crate::http::openapi::Either;
use crate::http::router::Routes;

const MAX_WAIT_MS: u64 = 8_000;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/sandboxes/{sandbox}/files/watches", start, "Watch a directory or a file for changes");
    routes.get("/v1/sandboxes/{sandbox}/files/watches", list, "List the running watches; wakes nothing");
    routes.get(
        "/v1/sandboxes/{sandbox}/files/watches/{watch}/events",
        read,
        "Read or follow a watch's changes; wakes nothing",
    );
    routes.delete("/v1/sandboxes/{sandbox}/files/watches/{watch}", stop, "Stop a watch");
}

async fn start(cx: Context, Body(fields): Body<NewWatch>) -> Answer<Json<WatchObject>> {
    let (chosen_id, watch) = fields.checked()?;
    let guest = cx.guest().await?;
    let attempt = Attempt::begin(&cx).await?;
    let started = guest.start_watch(chosen_id.unwrap_or(attempt.id), watch).await;
    if started.as_ref().is_err_and(is_the_guests_own) {
        Attempt::withdraw(&cx).await?;
    }
    Ok(Json(started?.into()))
}

#[derive(Serialize, ToSchema)]
struct WatchList {
    data: Vec<WatchObject>,
}

async fn list(cx: Context) -> Answer<Json<WatchList>> {
    let watches = observe(&cx).await?.watches().await?;
    Ok(Json(WatchList { data: watches.into_iter().map(WatchObject::from).collect() }))
}

#[derive(Serialize, ToSchema)]
struct WatchStopped {
    /// False if it was not running.
    stopped: bool,
}

async fn stop(cx: Context) -> Answer<Json<WatchStopped>> {
    Ok(Json(WatchStopped { stopped: cx.guest().await?.stop_watch(&cx.id("watch")).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct ReadQuery {
    /// Where to start. Default 0.
    cursor: Option<u64>,
    /// Streams lines until the watch ends, the sandbox pauses or 110 s are over.
    follow: Option<bool>,
    /// Without `follow`: how long to wait for a change. More than 8000 counts as 8000.
    wait_ms: Option<u64>,
}

async fn read(cx: Context, Query(query): Query<ReadQuery>) -> Answer<Either<Json<WatchPage>, WatchStream>> {
    let cursor = query.cursor.unwrap_or(0);
    if query.follow == Some(true) {
        let first = read_unless_paused(&cx, cursor, Duration::ZERO).await?;
        return Ok(Either::Right(WatchStream::new(&cx, cursor, first)));
    }
    let until = Instant::now() + Duration::from_millis(query.wait_ms.unwrap_or(0).min(MAX_WAIT_MS));
    let time_left = || until.saturating_duration_since(Instant::now());
    loop {
        if let Some((_, reading)) = read_unless_paused(&cx, cursor, time_left()).await? {
            return Ok(Either::Left(Json(reading.into())));
        }
        if time_left().is_zero() {
            return Ok(Either::Left(Json(WatchPage::paused_at(cursor))));
        }
        // Clients poll in a loop, which an early answer would set spinning.
        cx.control.wait_for(&cx.caller, cx.sandbox_id()?, State::Running, time_left()).await?;
    }
}

async fn read_unless_paused(cx: &Context, cursor: u64, wait: Duration) -> Result<Option<(Guest, Reading)>> {
    let read = async {
        let guest = observe(cx).await?;
        let reading = guest.read_watch(&cx.id("watch"), cursor, wait).await?;
        Result::<_>::Ok((guest, reading))
    };
    match read.await {
        Err(refusal) if refusal.code == Code::SandboxPaused => Ok(None),
        read => read.map(Some),
    }
}

async fn observe(cx: &Context) -> Result<Guest> {
    Ok(Guest::new(cx.control.access_as(Manner::Observing, &cx.caller, cx.sandbox_id()?).await?))
}
