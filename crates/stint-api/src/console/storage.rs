//! What all of an account's keys keep: snapshots, volumes and images with their cost, and webhooks.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stint_control::{StorageItem, StorageTotal, StoredFilter};
use stint_core::settings::Labels;
use stint_core::snapshot::Mode;
use stint_core::stored::Kind;
use stint_core::{Code, Micros, Refusal, SandboxId, StoredId};

use super::desk::{Desk, In};
use super::keys::Owner;
use super::{List, Routes, list};
use crate::http::error::Answer;
use crate::http::extract::Query;
use crate::routes::events::page_size;
use crate::routes::page::Page;
use crate::routes::sandbox_object::Time;
use crate::routes::webhook_objects::WebhookObject;

pub fn add(routes: &mut Routes) {
    routes.get("/accounts/{account}/storage", totals);
    routes.get("/accounts/{account}/storage/{kind}", items);
    routes.get("/accounts/{account}/webhooks", webhooks);
}

async fn totals(desk: Desk, In(account): In) -> Answer<Json<Value>> {
    let totals = desk.control.storage_totals(account.id).await?;
    let monthly: Micros = totals.iter().map(|total| total.monthly).sum();
    let kinds = totals.into_iter().map(|StorageTotal { kind, count, bytes, monthly }| {
        json!({ "kind": kind, "count": count, "bytes": bytes, "monthlyMicros": monthly })
    });
    Ok(Json(json!({ "monthlyMicros": monthly, "kinds": Vec::from_iter(kinds) })))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: StoredId,
    kind: &'static str,
    name: Option<String>,
    labels: Labels,
    state: &'static str,
    key: Owner,
    /// What it is billed for.
    bytes: u64,
    monthly_micros: Micros,
    charged_micros: Micros,
    created_at: Time,
    expires_at: Option<Time>,
    source_sandbox_id: Option<SandboxId>,
    mode: Option<Mode>,
    attached_to: Vec<SandboxId>,
    version: Option<u32>,
    tags: Vec<String>,
}

impl From<StorageItem> for Item {
    fn from(StorageItem { stored, key, monthly, holders, image }: StorageItem) -> Self {
        let (name, version, tags) =
            image.map(|image| (image.name, image.version, image.tags)).unwrap_or_default();
        Self {
            id: stored.id,
            kind: stored.kind().name(),
            state: stored.state(),
            key: key.into(),
            bytes: stored.footprint_bytes(),
            monthly_micros: monthly,
            charged_micros: stored.tally.charged,
            created_at: Time(stored.created_at),
            expires_at: stored.expires_at().filter(|_| holders.is_empty()).map(Time),
            source_sandbox_id: stored.snapshot().map(|snapshot| snapshot.source.id),
            mode: stored.snapshot().map(|snapshot| snapshot.mode),
            name: name.or(stored.name),
            labels: stored.labels,
            attached_to: holders,
            version,
            tags,
        }
    }
}

#[derive(Deserialize)]
struct Paging {
    cursor: Option<i64>,
    limit: Option<u32>,
}

async fn items(desk: Desk, In(account): In, Query(query): Query<Paging>) -> Answer<Json<Page<Item>>> {
    let kind = Kind::ALL.into_iter().find(|kind| kind.name() == desk.id("kind"));
    let kind =
        kind.ok_or_else(|| Refusal::new(Code::NotFound, "The kinds are snapshot, volume and image."))?;
    let filter =
        StoredFilter { cursor: query.cursor, limit: page_size(query.limit)?, ..StoredFilter::default() };
    let page = desk.control.storage_items(account.id, kind, filter).await?;
    Ok(Json(Page::new(page.items.into_iter().map(Into::into).collect(), page.next)))
}

#[derive(Serialize)]
struct OwnedWebhook {
    #[serde(flatten)]
    webhook: WebhookObject,
    key: Owner,
}

async fn webhooks(desk: Desk, In(account): In) -> Answer<Json<List<OwnedWebhook>>> {
    let (all, now) =
        (desk.control.store().read(move |tx| Ok(tx.webhooks_of(account.id)?)).await?, desk.control.now());
    Ok(list(
        all.into_iter()
            .map(|(it, key)| OwnedWebhook { webhook: WebhookObject::new(it, now), key: key.into() }),
    ))
}
