//! An account at a glance.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use stint_control::{Day, KeyStanding};
use stint_core::meter::Product;
use stint_core::warning::Warning;
use stint_core::{Micros, Timestamp};

use super::Routes;
use super::accounts::AccountObject;
use super::desk::{Desk, In};
use super::keys::KeyObject;
use crate::http::error::Answer;
use crate::http::extract::Query;

const DEFAULT_DAYS: u32 = 30;

pub fn add(routes: &mut Routes) {
    routes.get("/accounts/{account}/overview", get);
}

#[derive(Deserialize)]
struct Period {
    days: Option<u32>,
}

fn day((start, day): (&Timestamp, &Day)) -> Value {
    let charged = |product: Product| day.charged.get(product.name()).copied().unwrap_or_default();
    json!({
        "day": start.to_string().split('T').next(),
        "computeMicros": charged(Product::Compute),
        "storageMicros": charged(Product::Storage),
        "trafficMicros": charged(Product::Traffic),
        "idleSavedMicros": day.idle_saved,
    })
}

fn warning((warning, key): (Warning, KeyStanding), burst_creates: u32) -> Value {
    let limit = key.daily.limit.unwrap_or_default();
    let percent = key.spent().0.saturating_mul(100).checked_div(limit.0).unwrap_or(100);
    let spending = format!("It has spent {percent}% of its {limit} in 24 hours");
    let message = match warning {
        Warning::Looping => format!("It has just created {burst_creates} or more sandboxes within a minute."),
        Warning::AtLimit => format!("{spending}, and what is left is too little to run a sandbox."),
        Warning::NearLimit => format!("{spending}."),
        Warning::Blocked => "It is blocked, and none of its sandboxes can run.".to_owned(),
    };
    json!({ "kind": warning.name(), "key": KeyObject::from(key), "message": message })
}

async fn get(desk: Desk, In(account): In, Query(period): Query<Period>) -> Answer<Json<Value>> {
    let seen = desk.control.overview(account, period.days.unwrap_or(DEFAULT_DAYS)).await?;
    let burst_creates = desk.control.config().burst_creates;
    let keys =
        seen.top_keys.iter().map(|(id, name, micros)| json!({ "id": id, "name": name, "micros": micros }));
    let labels = seen
        .top_labels
        .iter()
        .map(|((name, value), micros)| json!({ "name": name, "value": value, "micros": micros }));
    Ok(Json(json!({
        "account": AccountObject::from(seen.account),
        "now": {
            "running": seen.counts.running,
            "paused": seen.counts.paused,
            "stopped": seen.counts.stopped,
            "vcpu": seen.vcpu,
            "memoryMiB": seen.memory_mib,
            "hourlyMicros": seen.hourly,
        },
        "days": Vec::from_iter(seen.days.iter().map(day)),
        "totalMicros": seen.days.values().flat_map(|day| day.charged.values().copied()).sum::<Micros>(),
        "idleSavedMicros": seen.days.values().map(|day| day.idle_saved).sum::<Micros>(),
        "topKeys": Vec::from_iter(keys),
        "topLabels": Vec::from_iter(labels),
        "warnings": Vec::from_iter(seen.warnings.into_iter().map(|it| warning(it, burst_creates))),
        "catchingUp": seen.is_catching_up,
    })))
}
