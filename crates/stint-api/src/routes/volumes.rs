//! Volumes: disks of a fixed size that outlive sandboxes.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stint_control::Control;
use stint_core::Refusal;
use stint_core::sandbox::{REGION, Sandbox};
use stint_core::stored::{Content, Kind, Stored};
use stint_core::volume::{Mount, MountMode};
use utoipa::ToSchema;

use super::is_false;
use super::page::Page;
use super::sandbox_fields::check_region;
use super::sandbox_object::Time;
use super::stored::{Made, list_query, parse_id, path_id};
use super::unoffered::not_offered;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Empty, Query};
use crate::http::router::Routes;

const KIND: Kind = Kind::Volume;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/volumes", create, "Create a volume");
    routes.get("/v1/volumes", list, "List volumes, oldest first");
    routes.get("/v1/volumes/{volume}", get, "Get a volume");
    routes.post("/v1/volumes/{volume}:delete", delete, "Delete a volume that no sandbox has");
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    volume_id: String,
    /// Where it appears in the sandbox.
    path: String,
    /// Default `rw`.
    mode: Option<MountMode>,
}

impl TryFrom<VolumeMount> for Mount {
    type Error = Refusal;

    fn try_from(VolumeMount { volume_id, path, mode }: VolumeMount) -> Result<Self> {
        Ok(Self { volume: parse_id(KIND, &volume_id)?, path, mode: mode.unwrap_or_default(), copy_bytes: 0 })
    }
}

impl From<&Mount> for VolumeMount {
    fn from(mount: &Mount) -> Self {
        Self { volume_id: mount.volume.to_string(), path: mount.path.clone(), mode: Some(mount.mode) }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Volume)]
pub struct VolumeObject {
    pub id: String,
    /// Always `volume`.
    pub kind: &'static str,
    /// `creating`, `ready`, `failed`, `deleting`, `deleted` or `host_lost`.
    pub state: &'static str,
    /// As `state`, with `pending` and `active` for the first two.
    pub status: &'static str,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub region: &'static str,
    /// What it is billed for, used or not.
    #[serde(rename = "sizeMiB")]
    pub size_mib: u32,
    /// Always `ext4`.
    pub filesystem: &'static str,
    /// A microVM has mounted it with mode `rw`, so only microVMs can mount it from now on.
    pub written_by_guest_kernel: bool,
    /// Always false: it is on one host.
    pub backed_up: bool,
    /// In a cluster, the id of that host.
    pub placement: Option<String>,
    pub attachments: Vec<Attachment>,
    pub error: Option<String>,
    pub created_at: Time,
    pub ready_at: Option<Time>,
    /// When the key's `max_retention_days` deletes it, unless a sandbox uses it first.
    pub expires_at: Option<Time>,
    /// The request had been carried out already, under the same idempotency key.
    #[serde(skip_serializing_if = "is_false")]
    pub replayed: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    sandbox_id: String,
    mode: MountMode,
    path: String,
    attached_at: Time,
}

fn describe((stored, holders): (Stored, Vec<Sandbox>)) -> VolumeObject {
    let attachment = |sandbox: Sandbox| {
        let Mount { path, mode, .. } = sandbox.volumes.into_iter().find(|mount| mount.volume == stored.id)?;
        let attached_at = Time(sandbox.ready_at.unwrap_or(sandbox.created_at));
        Some(Attachment { sandbox_id: sandbox.id.to_string(), mode, path, attached_at })
    };
    VolumeObject {
        id: stored.id.to_string(),
        kind: KIND.name(),
        state: stored.state(),
        status: stored.status(),
        region: REGION,
        size_mib: if let Content::Volume { size_mib } = stored.content { size_mib } else { 0 },
        filesystem: "ext4",
        written_by_guest_kernel: stored.written_by_guest_kernel,
        backed_up: false,
        placement: stored.placement.home.map(|host| host.to_string()),
        expires_at: stored.expires_at().filter(|_| holders.is_empty()).map(Time),
        attachments: holders.into_iter().filter_map(attachment).collect(),
        created_at: Time(stored.created_at),
        ready_at: stored.ready_at.map(Time),
        name: stored.name,
        labels: stored.labels,
        error: stored.error,
        replayed: false,
    }
}

pub async fn volume_object(control: &Control, stored: Stored) -> Result<VolumeObject> {
    let holders = control.volume_holders(vec![stored.id]).await?.pop().unwrap_or_default();
    Ok(describe((stored, holders)))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CreateVolume {
    /// From 64 to 409600.
    #[serde(rename = "sizeMiB")]
    size_mib: Option<u32>,
    name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    /// `local`.
    region: Option<String>,
    /// Not offered.
    from_backup: Option<Value>,
    /// Not offered.
    shared: Option<bool>,
}

async fn create(cx: Context, Body(body): Body<CreateVolume>) -> Answer<Made<VolumeObject>> {
    if body.from_backup.is_some() {
        return Err(not_offered("volume backups").detail("field", "fromBackup").into());
    }
    if body.shared == Some(true) {
        return Err(not_offered("shared volumes")
            .hint("Mount read-only copies, with mode `snapshot`.")
            .into());
    }
    check_region(body.region.as_deref())?;
    let size_mib = body.size_mib.ok_or_else(|| Refusal::invalid("sizeMiB", "is needed"))?;
    let labels = body.labels.unwrap_or_default();
    cx.control.place_volume(&cx.caller, (size_mib, &labels), cx.is_relayed).await?;
    let made = cx.control.create_volume(&cx.caller, size_mib, body.name, labels);
    Ok(Made(describe((made.await?, Vec::new()))))
}

list_query!();

async fn list(cx: Context, Query(query): Query<ListQuery>) -> Answer<Json<Page<VolumeObject>>> {
    let page = cx.control.list_stored(&cx.caller, KIND, query.filter()?).await?;
    let holders = cx.control.volume_holders(page.items.iter().map(|volume| volume.id).collect()).await?;
    Ok(Json(Page::new(page.items.into_iter().zip(holders).map(describe).collect(), page.next)))
}

async fn get(cx: Context) -> Answer<Json<VolumeObject>> {
    let stored = cx.control.stored(&cx.caller, KIND, path_id(&cx, KIND)?).await?;
    Ok(Json(volume_object(&cx.control, stored).await?))
}

async fn delete(cx: Context, _: Body<Empty>) -> Answer<Json<VolumeObject>> {
    let stored = cx.control.delete_stored(&cx.caller, KIND, path_id(&cx, KIND)?).await?;
    Ok(Json(describe((stored, Vec::new()))))
}
