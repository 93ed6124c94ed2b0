//! Snapshots of a sandbox, and forks of it.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::{Caller, Control, Fork, ForkOutcome, NewSnapshot, StoredFilter, StoredPatch};
use stint_core::Refusal;
use stint_core::boundary::Boundary;
use stint_core::snapshot::Mode;
use stint_core::stored::{Kind, Phase, Stored};
use utoipa::ToSchema;

use super::is_false;
use super::page::Page;
use super::sandbox_object::{SandboxObject, Time};
use super::stored::{Made, list_query, path_id};
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Empty, Query, nullable};
use crate::http::router::Routes;

const KIND: Kind = Kind::Snapshot;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/sandboxes/{sandbox}:snapshot", create, "Capture a sandbox, and leave it as it was");
    routes.post("/v1/sandboxes/{sandbox}:fork", fork, "Start copies of a sandbox, with its processes");
    routes.get("/v1/snapshots", list, "List snapshots, oldest first");
    routes.get("/v1/snapshots/{snapshot}", get, "Get a snapshot");
    routes.post("/v1/snapshots/{snapshot}:update", update, "Change a snapshot's name or labels");
    routes.post("/v1/snapshots/{snapshot}:extend", extend, "Keep a snapshot for so many days from now");
    routes.post("/v1/snapshots/{snapshot}:delete", delete, "Delete a snapshot");
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Snapshot)]
pub struct SnapshotObject {
    pub id: String,
    /// Always `snapshot`.
    pub kind: &'static str,
    pub mode: Mode,
    /// `capturing`, `ready`, `failed`, `deleting` or `deleted`.
    pub state: &'static str,
    /// As `state`, with `pending` and `active` for the first two.
    pub status: &'static str,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub source_sandbox_id: String,
    /// Its source's, and the default for sandboxes made from it.
    pub boundary: Boundary,
    /// If so, only a microVM can start from it.
    pub written_by_guest_kernel: bool,
    pub shape: Shape,
    pub retention_days: Option<u32>,
    /// Every block that it refers to.
    pub stored_bytes: u64,
    /// What it is billed for: the blocks that no older snapshot of the account also holds.
    pub metered_bytes: u64,
    /// Its memory has yet to be shared with other snapshots, which lowers `meteredBytes`.
    pub compression_pending: bool,
    /// It is in a cluster's object store, and outlasts its host.
    pub backed_up: bool,
    pub durability: Durability,
    pub error: Option<String>,
    pub created_at: Time,
    pub ready_at: Option<Time>,
    pub expires_at: Option<Time>,
    /// The request had been carried out already, under the same idempotency key.
    #[serde(skip_serializing_if = "is_false")]
    pub replayed: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Shape {
    vcpu: u32,
    #[serde(rename = "memoryMiB")]
    memory_mib: u32,
    #[serde(rename = "diskMiB")]
    disk_mib: u32,
}

#[derive(Serialize, ToSchema)]
pub struct Durability {
    /// `none` on a single machine. In a cluster `pending` and then `durable`, or `failed` if its host was lost first.
    state: &'static str,
}

impl TryFrom<Stored> for SnapshotObject {
    type Error = Refusal;

    fn try_from(stored: Stored) -> Result<Self> {
        let snapshot = stored.snapshot().ok_or_else(|| KIND.not_found(stored.id))?;
        let size = snapshot.source.size;
        let durability = match stored.phase {
            Phase::Ready if stored.lost => "failed",
            Phase::Ready if stored.placement.is_durable() => "durable",
            Phase::Making | Phase::Ready if !stored.placement.is_local() => "pending",
            _ => "none",
        };
        Ok(Self {
            id: stored.id.to_string(),
            kind: KIND.name(),
            mode: snapshot.mode,
            state: stored.state(),
            status: stored.status(),
            source_sandbox_id: snapshot.source.id.to_string(),
            boundary: snapshot.source.boundary,
            written_by_guest_kernel: stored.written_by_guest_kernel,
            shape: Shape { vcpu: size.vcpu, memory_mib: size.memory_mib, disk_mib: size.disk_mib },
            retention_days: stored.retention_days,
            stored_bytes: stored.bytes.stored,
            metered_bytes: if stored.phase == Phase::Ready { stored.bytes.metered } else { 0 },
            compression_pending: stored.bytes.sharing_pending,
            backed_up: durability == "durable",
            durability: Durability { state: durability },
            created_at: Time(stored.created_at),
            ready_at: stored.ready_at.map(Time),
            expires_at: stored.expires_at().map(Time),
            name: stored.name,
            labels: stored.labels,
            error: stored.error,
            replayed: false,
        })
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CreateSnapshot {
    /// Default `memory`.
    mode: Option<Mode>,
    name: Option<String>,
    /// Default: the sandbox's.
    labels: Option<BTreeMap<String, String>>,
    /// From 1 to 365. Default: no end, or the key's ceiling.
    retention_days: Option<u32>,
}

async fn create(cx: Context, Body(body): Body<CreateSnapshot>) -> Answer<Made<SnapshotObject>> {
    let CreateSnapshot { mode, name, labels, retention_days } = body;
    let new = NewSnapshot { mode: mode.unwrap_or_default(), name, labels, retention_days };
    Ok(Made(cx.control.snapshot(&cx.caller, cx.sandbox_id()?, new).await?.try_into()?))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ForkSandbox {
    /// From 1 to 100. Default 1.
    count: Option<u32>,
    /// Several copies get `-1`, `-2` and so on after it.
    name: Option<String>,
    /// Default: the sandbox's. The copies are under its budgets either way.
    labels: Option<BTreeMap<String, String>>,
    /// Narrows the sandbox's list.
    secrets: Option<Vec<String>>,
    keep_snapshot: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Forked {
    sandboxes: Vec<SandboxObject>,
    /// With `keepSnapshot`.
    snapshot_id: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    replayed: bool,
}

impl Forked {
    pub async fn new(
        control: &Control,
        caller: &Caller,
        outcome: &ForkOutcome,
        replayed: bool,
    ) -> Result<Made<Self>> {
        let sandboxes = control.forked(caller, outcome).await?.into_iter().map(Into::into).collect();
        Ok(Made(Self { sandboxes, snapshot_id: outcome.snapshot.map(|id| id.to_string()), replayed }))
    }
}

async fn fork(cx: Context, Body(body): Body<ForkSandbox>) -> Answer<Made<Forked>> {
    let ForkSandbox { count, name, labels, secrets, keep_snapshot } = body;
    let fork =
        Fork { count: count.unwrap_or(1), name, labels, secrets, keep_snapshot: keep_snapshot == Some(true) };
    let outcome = cx.control.fork(&cx.caller, cx.sandbox_id()?, fork).await?;
    Ok(Forked::new(&cx.control, &cx.caller, &outcome, false).await?)
}

list_query!(sandbox_id: Option<String>,);

async fn list(cx: Context, Query(query): Query<ListQuery>) -> Answer<Json<Page<SnapshotObject>>> {
    let source = query.sandbox_id.as_deref().map(str::parse).transpose();
    let source = source.map_err(|_| Refusal::invalid("sandboxId", "must be the id of a sandbox"))?;
    let page = cx.control.list_stored(&cx.caller, KIND, StoredFilter { source, ..query.filter()? }).await?;
    Ok(Json(Page::new(page.items.into_iter().map(TryInto::try_into).collect::<Result<_>>()?, page.next)))
}

async fn get(cx: Context) -> Answer<Json<SnapshotObject>> {
    Ok(Json(cx.control.stored(&cx.caller, KIND, path_id(&cx, KIND)?).await?.try_into()?))
}

async fn patch(cx: &Context, patch: StoredPatch) -> Answer<Json<SnapshotObject>> {
    Ok(Json(cx.control.update_stored(&cx.caller, KIND, path_id(cx, KIND)?, patch).await?.try_into()?))
}

/// An absent field stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UpdateSnapshot {
    /// Null clears it.
    #[serde(default, deserialize_with = "nullable")]
    name: Option<Option<String>>,
    /// Replaces them all.
    labels: Option<BTreeMap<String, String>>,
    /// Refuses the change unless these are its labels now.
    if_labels: Option<BTreeMap<String, String>>,
}

async fn update(cx: Context, Body(body): Body<UpdateSnapshot>) -> Answer<Json<SnapshotObject>> {
    let UpdateSnapshot { name, labels, if_labels } = body;
    patch(&cx, StoredPatch { name, labels, if_labels, retention_days: None }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ExtendSnapshot {
    /// From 1 to 365.
    retention_days: u32,
}

async fn extend(cx: Context, Body(body): Body<ExtendSnapshot>) -> Answer<Json<SnapshotObject>> {
    patch(&cx, StoredPatch { retention_days: Some(body.retention_days), ..StoredPatch::default() }).await
}

async fn delete(cx: Context, _: Body<Empty>) -> Answer<Json<SnapshotObject>> {
    Ok(Json(cx.control.delete_stored(&cx.caller, KIND, path_id(&cx, KIND)?).await?.try_into()?))
}
