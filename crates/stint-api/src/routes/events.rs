//! What happened, and who did it.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::LogFilter;
use stint_core::Refusal;
use stint_core::published::{AuditObject, EventObject};
use stint_core::settings::within;
use utoipa::{IntoParams, ToSchema};

use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::Query;
use crate::http::router::Routes;

const DEFAULT_PAGE: u32 = 50;
const MAX_PAGE: u32 = 200;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/events", list, "List the events of the last 14 days, newest first");
    routes.get("/v1/audit", audit, "Read the audit log, newest first");
}

pub fn page_size(limit: Option<u32>) -> Result<u32, Refusal> {
    within("limit", limit.unwrap_or(DEFAULT_PAGE), 1..=MAX_PAGE)
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct EventQuery {
    resource_id: Option<String>,
    /// A type, or a group that ends in a dot, such as `sandbox.`.
    r#type: Option<String>,
    /// From 1 to 200. Default 50.
    limit: Option<u32>,
    /// The `nextCursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct EventPage {
    data: Vec<EventObject>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

async fn list(cx: Context, Query(query): Query<EventQuery>) -> Answer<Json<EventPage>> {
    let (audience, limit) = ((&cx.caller.key).into(), page_size(query.limit)?);
    let filter = LogFilter { audience, kind: query.r#type, before: query.cursor, limit };
    let page =
        cx.control.store().read(move |tx| Ok(tx.events(&filter, query.resource_id.as_deref())?)).await?;
    Ok(Json(EventPage { data: page.items, next_cursor: page.next.map(|cursor| cursor.to_string()) }))
}

#[derive(Deserialize, IntoParams)]
struct AuditQuery {
    /// An action, or a group that ends in a dot, such as `key.`.
    action: Option<String>,
    /// From 1 to 200. Default 50.
    limit: Option<u32>,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    before: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct AuditPage {
    events: Vec<AuditObject>,
    /// Null on the last page.
    next: Option<String>,
}

async fn audit(cx: Context, Query(query): Query<AuditQuery>) -> Answer<Json<AuditPage>> {
    let (audience, limit) = ((&cx.caller.key).into(), page_size(query.limit)?);
    let filter = LogFilter { audience, kind: query.action, before: query.before, limit };
    let page = cx.control.store().read(move |tx| Ok(tx.audit_log(&filter)?)).await?;
    Ok(Json(AuditPage { events: page.items, next: page.next.map(|cursor| cursor.to_string()) }))
}
