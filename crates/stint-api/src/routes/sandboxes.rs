//! Creating, finding, changing and ending sandboxes. Every reply waits until the change has settled.

mod harness;

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::{Filter, NewSandbox};
use stint_core::Refusal;
use stint_core::lifecycle::Lease;
use stint_core::sandbox::{Sandbox, State};
use stint_core::settings::{MAX_LABELS, Patch, SizeRequest, within};
use stint_core::time::seconds;
use utoipa::{IntoParams, ToSchema};

use super::images::Service;
use super::sandbox_fields::{CreateSandbox, UpdateSandbox};
use super::sandbox_object::SandboxObject;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::{Body, Empty, Query};
use crate::http::router::Routes;

const DEFAULT_PAGE: u32 = 50;
const MAX_PAGE: u32 = 1_000;
const DEFAULT_WAIT_SECONDS: u32 = 60;
const MAX_WAIT_SECONDS: u32 = 120;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/sandboxes", create, "Create a sandbox");
    routes.get("/v1/sandboxes", list, "List sandboxes, oldest first");
    routes.get("/v1/sandboxes/{sandbox}", get, "Get a sandbox, or wait for a state");
    routes.delete("/v1/sandboxes/{sandbox}", delete, "Delete a sandbox and its disk");
    routes.post("/v1/sandboxes/{sandbox}:pause", pause, "Freeze a sandbox, keeping its memory and processes");
    routes.post("/v1/sandboxes/{sandbox}:wake", wake, "Wake a paused sandbox");
    routes.post("/v1/sandboxes/{sandbox}:stop", stop, "End a sandbox's processes, keeping its disk");
    routes.post("/v1/sandboxes/{sandbox}:restart", restart, "Boot a stopped sandbox from its disk");
    routes.post("/v1/sandboxes/{sandbox}:resize", resize, "Boot a sandbox again at another size");
    routes.post("/v1/sandboxes/{sandbox}:update", update, "Change a sandbox's settings");
    routes.post("/v1/sandboxes/{sandbox}:extend", extend, "Move a sandbox's time limit later");
    routes.post("/v1/sandboxes/{sandbox}:retention", retention, "Set how long a halted sandbox is kept");
}

async fn create(cx: Context, images: Service, Body(fields): Body<CreateSandbox>) -> Answer<SandboxObject> {
    let mut new = NewSandbox::try_from(fields)?;
    if cx.control.host_id().is_some() {
        // A built-in image is built by the host that is chosen.
        let own = match &new.image {
            Some(reference) => images.resolve(&cx.caller, reference).await.ok().and_then(|image| image.file),
            None => None,
        };
        cx.control.place(&cx.caller, &NewSandbox { image: own, ..new.clone() }, cx.is_relayed).await?;
    }
    if let Some(reference) = &new.image {
        new.image = Some(images.file_for(&cx.caller, reference).await?);
    }
    let created = cx.control.create(&cx.caller, new).await?;
    harness::prepare(&cx, &created.sandbox).await;
    Ok(SandboxObject { reused: created.reused, ..started(&cx, &images, created.sandbox).await })
}

/// Runs the start command of a sandbox that may just have booted.
async fn started(cx: &Context, images: &Service, sandbox: Sandbox) -> SandboxObject {
    SandboxObject { start: images.start(&cx.caller, &sandbox).await.map(Into::into), ..sandbox.into() }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct ListQuery {
    /// Any of these.
    #[serde(default)]
    #[param(inline)]
    state: Vec<State>,
    /// Each is `name:value`, and all must match.
    #[serde(default)]
    label: Vec<String>,
    name: Option<String>,
    /// Adds those that stopped without a disk and, with a `label`, those deleted in the last 7 days.
    include_stopped: Option<bool>,
    /// From 1 to 1000. Default 50.
    limit: Option<u32>,
    /// The `nextCursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SandboxPage {
    data: Vec<SandboxObject>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

pub fn label_filter(text: &str) -> Result<(String, String), Refusal> {
    let pair = text.split_once(':').map(|(name, value)| (name.to_owned(), value.to_owned()));
    pair.ok_or_else(|| Refusal::invalid("label", "must have the form `name:value`"))
}

pub(super) fn page_size(limit: Option<u32>) -> Result<u32, Refusal> {
    within("limit", limit.unwrap_or(DEFAULT_PAGE), 1..=MAX_PAGE)
}

async fn list(cx: Context, Query(query): Query<ListQuery>) -> Answer<Json<SandboxPage>> {
    within(
        "the number of label and state filters",
        query.label.len().max(query.state.len()),
        0..=MAX_LABELS,
    )?;
    let filter = Filter {
        labels: query.label.iter().map(|label| label_filter(label)).collect::<Result<_, _>>()?,
        states: query.state,
        name: query.name,
        include_stopped: query.include_stopped.unwrap_or(false),
        cursor: query.cursor,
        limit: page_size(query.limit)?,
    };
    let page = cx.control.list(&cx.caller, filter).await?;
    Ok(Json(SandboxPage {
        data: page
            .items
            .into_iter()
            .map(|sandbox| SandboxObject { env_names: None, ..sandbox.into() })
            .collect(),
        next_cursor: page.next.map(|cursor| cursor.to_string()),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct GetQuery {
    /// Replies once the sandbox is in this state, or can never be, or the time is up.
    #[param(inline)]
    wait_for: Option<State>,
    /// Default 60. More than 120 counts as 120.
    timeout_seconds: Option<u32>,
}

async fn get(cx: Context, Query(query): Query<GetQuery>) -> Answer<SandboxObject> {
    let id = cx.sandbox_id()?;
    let patience = seconds(query.timeout_seconds.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS));
    Ok(match query.wait_for {
        Some(state) => cx.control.wait_for(&cx.caller, id, state, patience).await?.into(),
        None => cx.control.get(&cx.caller, id).await?.into(),
    })
}

async fn delete(cx: Context) -> Answer<SandboxObject> {
    Ok(cx.control.delete(&cx.caller, cx.sandbox_id()?).await?.into())
}

async fn pause(cx: Context, _: Body<Empty>) -> Answer<SandboxObject> {
    Ok(cx.control.pause(&cx.caller, cx.sandbox_id()?).await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Wake {
    /// A new time limit. Without it, the old one starts again.
    timeout_seconds: Option<u32>,
}

async fn wake(cx: Context, Body(wake): Body<Wake>) -> Answer<SandboxObject> {
    let lease = wake.timeout_seconds.map_or(Lease::Fresh, Lease::Of);
    Ok(cx.control.wake(&cx.caller, cx.sandbox_id()?, lease).await?.into())
}

async fn stop(cx: Context, _: Body<Empty>) -> Answer<SandboxObject> {
    Ok(cx.control.stop(&cx.caller, cx.sandbox_id()?).await?.into())
}

async fn restart(cx: Context, images: Service, _: Body<Empty>) -> Answer<SandboxObject> {
    Ok(started(&cx, &images, cx.control.restart(&cx.caller, cx.sandbox_id()?).await?).await)
}

/// An absent size stays as it is.
#[derive(Deserialize, ToSchema)]
#[schema(as = ResizeSandbox)]
struct Resize {
    /// Must be true: its processes end, and its files are kept.
    #[serde(default)]
    restart: bool,
    vcpu: Option<u32>,
    #[serde(rename = "memoryMiB")]
    memory_mib: Option<u32>,
    /// Can only grow.
    #[serde(rename = "diskMiB")]
    disk_mib: Option<u32>,
}

async fn resize(cx: Context, images: Service, Body(resize): Body<Resize>) -> Answer<SandboxObject> {
    let Resize { restart, vcpu, memory_mib, disk_mib } = resize;
    let size = SizeRequest { vcpu, memory_mib, disk_mib, ..SizeRequest::default() };
    Ok(started(&cx, &images, cx.control.resize(&cx.caller, cx.sandbox_id()?, size, restart).await?).await)
}

async fn update(cx: Context, Body(fields): Body<UpdateSandbox>) -> Answer<SandboxObject> {
    Ok(cx.control.update(&cx.caller, cx.sandbox_id()?, fields.into_patch()?).await?.into())
}

#[derive(Deserialize, ToSchema)]
struct Extend {
    /// The end moves to at most 24 hours from now.
    seconds: u32,
}

async fn extend(cx: Context, Body(extend): Body<Extend>) -> Answer<SandboxObject> {
    Ok(cx.control.extend(&cx.caller, cx.sandbox_id()?, extend.seconds).await?.into())
}

#[derive(Deserialize, ToSchema)]
struct Retention {
    /// From 1 to 365, or null for no end.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    days: Option<u32>,
}

async fn retention(cx: Context, Body(retention): Body<Retention>) -> Answer<SandboxObject> {
    let patch = Patch { retention_days: Some(retention.days), ..Patch::default() };
    Ok(cx.control.update(&cx.caller, cx.sandbox_id()?, patch).await?.into())
}
