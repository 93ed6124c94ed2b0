//! Settled usage: line by line, or added up.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::{LedgerLine, UsageGroup};
use stint_core::{Refusal, Timestamp, csv};
use utoipa::{IntoParams, ToSchema};

use super::numbers::Decimal;
use super::sandbox_object::Time;
use super::sandboxes::page_size;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::Query;
use crate::http::router::Routes;

const MAX_GROUPS: u32 = 10_000;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/usage/export", export, "List the ledger's lines, oldest first, also as CSV");
    routes.get("/v1/usage/summary", summary, "Add up settled usage by key, label, product or day");
}

pub fn instant(field: &str, text: &str) -> Result<Timestamp> {
    let problem = "must be a date or a time, such as 2030-01-31 or 2030-01-31T12:00:00Z";
    text.parse().map_err(|_| Refusal::invalid(field, problem))
}

fn check_order(since: Timestamp, until: Timestamp) -> Result<()> {
    if since > until { Err(Refusal::invalid("until", "must not be before since")) } else { Ok(()) }
}

/// A span that may be open at either end.
pub fn period(
    since: Option<String>,
    until: Option<String>,
) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
    let bound = |field, text: Option<String>| text.map(|text| instant(field, &text)).transpose();
    let (since, until) = (bound("since", since)?, bound("until", until)?);
    since.zip(until).map(|(since, until)| check_order(since, until)).transpose()?;
    Ok((since, until))
}

#[derive(Deserialize, IntoParams)]
struct ExportQuery {
    /// Settled then or later.
    since: String,
    /// Settled before then.
    until: String,
    /// From 1 to 1000. Default 50.
    limit: Option<u32>,
    /// The `nextCursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UsageExport {
    since: Time,
    until: Time,
    data: Vec<UsageLine>,
    /// Null on the last page.
    next_cursor: Option<String>,
    /// No line can still appear that was settled before this.
    final_through: Time,
    /// The same lines. The first page has the header.
    csv: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageLine {
    id: String,
    settled_at: Time,
    key_id: String,
    key_name: String,
    resource_id: String,
    /// The resource's name as it is now, as are its labels.
    name: Option<String>,
    labels: BTreeMap<String, String>,
    product: String,
    charged_micros: Decimal,
    written_off_micros: Decimal,
    /// Running time.
    billed_milliseconds: Decimal,
    cpu_microseconds: Decimal,
    /// The resource is gone, and can be charged nothing more.
    r#final: bool,
}

impl From<LedgerLine> for UsageLine {
    fn from(line: LedgerLine) -> Self {
        let sandbox = line.sandbox.map(|it| (it.is_gone(), it.settings.name, it.settings.labels));
        let stored = line.stored.map(|it| (it.is_gone(), it.name, it.labels));
        let (r#final, name, labels) = sandbox.or(stored).unwrap_or_default();
        Self {
            id: line.seq.to_string(),
            settled_at: Time(line.at),
            key_id: line.key.id.to_string(),
            key_name: line.key.name,
            resource_id: line.resource,
            name,
            labels,
            product: line.product,
            charged_micros: line.amount.charged.into(),
            written_off_micros: line.amount.written_off.into(),
            billed_milliseconds: Decimal(line.used.running_ms),
            cpu_microseconds: Decimal(line.used.cpu_us),
            r#final,
        }
    }
}

type Column = (&'static str, fn(&UsageLine) -> String);

const COLUMNS: [Column; 13] = [
    ("id", |line| line.id.clone()),
    ("settledAt", |line| line.settled_at.0.to_string()),
    ("keyId", |line| line.key_id.clone()),
    ("keyName", |line| line.key_name.clone()),
    ("resourceId", |line| line.resource_id.clone()),
    ("name", |line| line.name.clone().unwrap_or_default()),
    ("labels", |line| serde_json::json!(line.labels).to_string()),
    ("product", |line| line.product.clone()),
    ("chargedMicros", |line| line.charged_micros.0.to_string()),
    ("writtenOffMicros", |line| line.written_off_micros.0.to_string()),
    ("billedMilliseconds", |line| line.billed_milliseconds.0.to_string()),
    ("cpuMicroseconds", |line| line.cpu_microseconds.0.to_string()),
    ("final", |line| line.r#final.to_string()),
];

pub fn csv_header() -> String {
    csv::line(COLUMNS.map(|(name, _)| name))
}

pub fn csv_line(line: &UsageLine) -> String {
    csv::line(COLUMNS.map(|(_, cell)| cell(line)))
}

async fn export(cx: Context, Query(query): Query<ExportQuery>) -> Answer<Json<UsageExport>> {
    let (since, until) = (instant("since", &query.since)?, instant("until", &query.until)?);
    check_order(since, until)?;
    let (page, final_through) =
        cx.control.export_usage(&cx.caller, (since, until), query.cursor, page_size(query.limit)?).await?;
    let data: Vec<UsageLine> = page.items.into_iter().map(Into::into).collect();
    let header = query.cursor.is_none().then(csv_header);
    let lines = data.iter().map(csv_line);
    Ok(Json(UsageExport {
        since: Time(since),
        until: Time(until),
        next_cursor: page.next.map(|cursor| cursor.to_string()),
        final_through: Time(final_through),
        csv: header.into_iter().chain(lines).collect(),
        data,
    }))
}

#[derive(Deserialize, IntoParams)]
struct SummaryQuery {
    /// `key`, `product`, `day` (in UTC) or `label:NAME`.
    by: String,
    /// Settled then or later.
    since: Option<String>,
    /// Settled before then.
    until: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct UsageSummary {
    /// Days in order; other groups dearest first.
    data: Vec<UsageTotal>,
    /// There were more than 10,000 groups, and the rest are left out.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UsageTotal {
    /// The key's name, the product, the date or the label's value. Null for what lacks the label.
    group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<String>,
    resources: u64,
    charged_micros: Decimal,
    written_off_micros: Decimal,
    billed_milliseconds: Decimal,
    cpu_microseconds: Decimal,
}

async fn summary(cx: Context, Query(query): Query<SummaryQuery>) -> Answer<Json<UsageSummary>> {
    let (since, until) = period(query.since, query.until)?;
    let mut groups =
        cx.control.usage_by(&cx.caller, (since, until), query.by.parse()?, MAX_GROUPS + 1).await?;
    let truncated = groups.len() > MAX_GROUPS as usize;
    groups.truncate(MAX_GROUPS as usize);
    let total = |UsageGroup { name, key, amount, used, resources }| UsageTotal {
        group: name,
        key_id: key.map(|key| key.to_string()),
        resources,
        charged_micros: amount.charged.into(),
        written_off_micros: amount.written_off.into(),
        billed_milliseconds: Decimal(used.running_ms),
        cpu_microseconds: Decimal(used.cpu_us),
    };
    Ok(Json(UsageSummary { data: groups.into_iter().map(total).collect(), truncated }))
}
