//! What holds for the whole server: its prices and boundaries, its routes, and the audit log of people.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stint_control::{Audience, LogFilter};
use stint_core::boundary::Boundary;
use stint_core::person::NO_ACCOUNT;
use stint_core::settings::{DISK_MIB, MEMORY_MIB, VCPU};

use super::desk::Desk;
use super::{List, Route, Routes, Shared, list};
use crate::http::error::Answer;
use crate::http::extract::Query;
use crate::routes::events::page_size;

pub fn add(routes: &mut Routes) {
    routes.get("/server", server);
    routes.get("/boundaries", boundaries);
    routes.get("/audit", audit);
    routes.get("/routes", all_routes);
}

async fn server(desk: Desk) -> Json<Value> {
    let (config, rates) = (desk.control.config(), &desk.control.config().rates);
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "defaultBoundary": config.boundary,
        "minSeconds": config.min_seconds,
        "rates": {
            "name": rates.name,
            "cpuUsedMicros": rates.cpu_used,
            "cpuReservedMicros": rates.cpu_reserved,
            "memoryMicros": rates.memory,
            "diskStoredMicros": rates.disk_stored,
            "diskReservedMicros": rates.disk_reserved,
            "trafficOutMicros": rates.traffic_out,
            "trafficAllowanceGiB": rates.traffic_allowance_gib,
        },
        "vcpu": VCPU.into_inner(),
        "memoryMiB": MEMORY_MIB.into_inner(),
        "diskMiB": DISK_MIB.into_inner(),
    }))
}

#[derive(Serialize)]
struct Offer {
    name: Boundary,
    available: bool,
    emulated: bool,
    /// Why it is not available, and what to install.
    reason: Option<String>,
}

async fn boundaries(desk: Desk) -> Json<List<Offer>> {
    let mut offers = Vec::new();
    for name in Boundary::ALL {
        let offer = desk.control.isolation(name).await;
        let (available, emulated) = (offer.is_ok(), offer.as_ref().is_ok_and(|offer| offer.emulated));
        offers.push(Offer {
            name,
            available,
            emulated,
            reason: offer.err().map(|refusal| refusal.to_string()),
        });
    }
    list(offers)
}

#[derive(Deserialize)]
struct AuditQuery {
    action: Option<String>,
    before: Option<i64>,
    limit: Option<u32>,
}

async fn audit(desk: Desk, Query(query): Query<AuditQuery>) -> Answer<Json<Value>> {
    let audience = Audience { account: Some(NO_ACCOUNT), key: None };
    let filter =
        LogFilter { audience, kind: query.action, before: query.before, limit: page_size(query.limit)? };
    let page = desk.control.store().read(move |tx| Ok(tx.audit_log(&filter)?)).await?;
    Ok(Json(json!({ "events": page.items, "next": page.next.map(|cursor| cursor.to_string()) })))
}

async fn all_routes(State(shared): State<Shared>) -> Json<List<Route>> {
    list(shared.routes.iter().cloned())
}
