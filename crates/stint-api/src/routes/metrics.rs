//! One sandbox's CPU and memory over time.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::History;
use stint_core::Timestamp;
use stint_core::load::{Load, Range};
use stint_core::sandbox::State;
use utoipa::{IntoParams, ToSchema};

use super::numbers::thousandths;
use super::sandbox_object::Time;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::Query;
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/sandboxes/{sandbox}/metrics", get, "Get a sandbox's CPU and memory, without waking it");
}

#[derive(Deserialize, IntoParams)]
struct MetricsQuery {
    /// Default `1h`.
    #[param(inline)]
    range: Option<Range>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Metrics {
    sandbox_id: String,
    range: Range,
    step_seconds: u64,
    since: Time,
    until: Time,
    vcpu: u32,
    memory_limit_bytes: u64,
    disk_limit_bytes: u64,
    state: State,
    /// The last sample. Null unless it is running.
    latest: Option<MetricPoint>,
    /// Oldest first. A bucket in which it was not sampled is left out.
    points: Vec<MetricPoint>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct MetricPoint {
    /// The start of the bucket.
    at: Time,
    /// From 0 to 100, over all of its vCPUs.
    cpu_percent: Option<f64>,
    cpu_cores: Option<f64>,
    cpu_peak_percent: Option<f64>,
    memory_bytes: u64,
    memory_peak_bytes: u64,
    samples: u64,
}

async fn get(cx: Context, Query(query): Query<MetricsQuery>) -> Answer<Json<Metrics>> {
    let range = query.range.unwrap_or_default();
    let History { sandbox, since, until, latest, points } =
        cx.control.history(&cx.caller, cx.sandbox_id()?, range).await?;
    let size = sandbox.size;
    // The kernel's quota is per period, so a short sample can be a little over.
    let percent = |millicores: u64| thousandths(millicores * 100 / u64::from(size.vcpu)).min(100.0);
    let point = |(at, load): (Timestamp, Load)| MetricPoint {
        at: Time(at),
        cpu_percent: load.millicores().map(percent),
        cpu_cores: load.millicores().map(thousandths),
        cpu_peak_percent: load.millicores().map(|_| percent(load.peak_millicores)),
        memory_bytes: load.memory_bytes(),
        memory_peak_bytes: load.peak_memory_bytes,
        samples: load.samples,
    };
    Ok(Json(Metrics {
        sandbox_id: sandbox.id.to_string(),
        range,
        step_seconds: range.shape().1.as_secs(),
        since: Time(since),
        until: Time(until),
        vcpu: size.vcpu,
        memory_limit_bytes: u64::from(size.memory_mib) << 20,
        disk_limit_bytes: u64::from(size.disk_mib) << 20,
        state: sandbox.state,
        latest: latest.map(point),
        points: points.into_iter().map(point).collect(),
    }))
}
