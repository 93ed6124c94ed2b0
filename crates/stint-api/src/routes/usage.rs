//! What a key's sandboxes have cost and are using, up to this moment.

use std::collections::{BTreeMap, HashMap};

use axum::Json;
use serde::Serialize;
use stint_core::Micros;
use stint_core::price::RateCard;
use stint_core::sandbox::{Sandbox, State};
use stint_core::stored::{Kind, Stored};
use utoipa::ToSchema;

use super::numbers::{Decimal, thousandths};
use super::sandbox_object::Time;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/usage", usage, "Get the balance, and what the newest 100 sandboxes have cost");
    routes.get("/v1/usage/live", live, "Get the load and cost of every running sandbox");
}

/// Amounts are the key's own, or the account's for an account-wide key.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Usage {
    org_id: String,
    /// Always `microdollars`.
    unit: &'static str,
    /// `available`, `spent` and `held` together. Null unless the account is prepaid, as is `available`.
    credited: Option<Decimal>,
    /// Settled charges.
    spent: Decimal,
    held: Decimal,
    /// Always 0, as is `takenBack`.
    expired: Decimal,
    taken_back: Decimal,
    available: Option<Decimal>,
    /// Always null.
    trial: Option<String>,
    /// Always empty.
    allowances: Vec<String>,
    outbound: OutboundUsage,
    kinds: Vec<KindUsage>,
    /// Newest first, deleted ones too, with what is not yet settled.
    resources: Vec<ResourceUsage>,
    /// The same for the newest 100 snapshots, volumes and images.
    stored: Vec<StoredUsage>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StoredUsage {
    resource_id: String,
    name: Option<String>,
    labels: BTreeMap<String, String>,
    kind: &'static str,
    key_id: String,
    state: &'static str,
    created_at: Time,
    /// What it is billed for now.
    metered_bytes: u64,
    rates: Rates,
    charged_micros: Decimal,
    /// Beyond a limit, and never charged.
    written_off_micros: Decimal,
}

impl From<Stored> for StoredUsage {
    fn from(stored: Stored) -> Self {
        Self {
            resource_id: stored.id.to_string(),
            kind: stored.kind().name(),
            key_id: stored.key.to_string(),
            state: stored.state(),
            created_at: Time(stored.created_at),
            metered_bytes: stored.footprint_bytes(),
            charged_micros: stored.tally.charged.into(),
            written_off_micros: stored.tally.written_off.into(),
            name: stored.name,
            labels: stored.labels,
            rates: stored.rates.into(),
        }
    }
}

/// The whole account's traffic this month, since its keys share one allowance.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OutboundUsage {
    /// As `YYYY-MM`, in UTC.
    month: String,
    sent_bytes: u64,
    free_bytes: u64,
    billable_bytes: u64,
    allowance_bytes: u64,
    charged_micros: Decimal,
    written_off_micros: Decimal,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct KindUsage {
    kind: &'static str,
    resources: u64,
    charged_micros: Decimal,
    held_micros: Decimal,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ResourceUsage {
    resource_id: String,
    name: Option<String>,
    labels: BTreeMap<String, String>,
    kind: &'static str,
    key_id: String,
    state: State,
    status: &'static str,
    created_at: Time,
    vcpu: u32,
    #[serde(rename = "memoryMiB")]
    memory_mib: u32,
    running_seconds: f64,
    active_cpu_seconds: f64,
    #[serde(rename = "memoryGiBSeconds")]
    memory_gib_seconds: f64,
    rates: Rates,
    charged_micros: Decimal,
    held_micros: Decimal,
    /// Used beyond a hold or a limit, and never charged.
    written_off_micros: Decimal,
}

/// The rate card that it was created under.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Rates {
    card: String,
    /// Per vCPU-hour, as is `cpuReservedMicros`.
    cpu_used_micros: Decimal,
    cpu_reserved_micros: Decimal,
    /// Per GiB-hour, as is `diskReservedMicros`.
    memory_micros: Decimal,
    disk_reserved_micros: Decimal,
    /// Per GB for 30 days.
    disk_stored_micros: Decimal,
    /// Per GB.
    traffic_out_micros: Decimal,
}

impl From<RateCard> for Rates {
    fn from(card: RateCard) -> Self {
        Self {
            card: card.name,
            cpu_used_micros: card.cpu_used.into(),
            cpu_reserved_micros: card.cpu_reserved.into(),
            memory_micros: card.memory.into(),
            disk_reserved_micros: card.disk_reserved.into(),
            disk_stored_micros: card.disk_stored.into(),
            traffic_out_micros: card.traffic_out.into(),
        }
    }
}

impl From<Sandbox> for ResourceUsage {
    fn from(sandbox: Sandbox) -> Self {
        let (size, meter, memory_mib_ms) = (sandbox.size, sandbox.meter, sandbox.memory_mib_ms());
        Self {
            resource_id: sandbox.id.to_string(),
            kind: "sandbox",
            key_id: sandbox.key.to_string(),
            state: sandbox.state,
            status: sandbox.status(),
            name: sandbox.settings.name,
            labels: sandbox.settings.labels,
            created_at: Time(sandbox.created_at),
            vcpu: size.vcpu,
            memory_mib: size.memory_mib,
            running_seconds: thousandths(meter.total.running_ms),
            active_cpu_seconds: thousandths(meter.total.cpu_us / 1_000),
            memory_gib_seconds: thousandths(memory_mib_ms / 1_024),
            rates: sandbox.rates.into(),
            charged_micros: meter.charged().into(),
            held_micros: meter.held().into(),
            written_off_micros: meter.written_off().into(),
        }
    }
}

/// Sandboxes, then each other kind of which any was made.
fn kinds(usage: &stint_control::Usage, spent: Micros, held: Micros) -> Vec<KindUsage> {
    let for_storage: Micros = usage.stored_totals.iter().map(|total| total.charged).sum();
    let sandboxes = ("sandbox", usage.sandboxes_made, spent - for_storage, held);
    let others = [Kind::Snapshot, Kind::Volume, Kind::Image].map(Kind::name).map(|kind| {
        let totals = || usage.stored_totals.iter().filter(|total| total.kind == kind);
        (
            kind,
            totals().map(|total| total.count).sum(),
            totals().map(|total| total.charged).sum(),
            Micros::ZERO,
        )
    });
    let all = std::iter::once(sandboxes).chain(others.into_iter().filter(|(_, count, ..)| *count > 0));
    all.map(|(kind, resources, charged, held)| KindUsage {
        kind,
        resources,
        charged_micros: charged.into(),
        held_micros: held.into(),
    })
    .collect()
}

async fn usage(cx: Context) -> Answer<Json<Usage>> {
    let usage = cx.control.usage(&cx.caller).await?;
    let outbound = cx.control.outbound(&cx.caller).await?;
    let purses = || usage.standing.keys.iter().map(|(_, purse)| purse);
    let spent: Micros = purses().map(|purse| purse.spent).sum();
    let held: Micros = purses().map(|purse| purse.held).sum();
    let kinds = kinds(&usage, spent, held);
    let available = usage.standing.account.credit.map(|credit| credit.available);
    Ok(Json(Usage {
        org_id: cx.caller.key.account.to_string(),
        unit: "microdollars",
        credited: available.map(|available| (available + spent + held).into()),
        spent: spent.into(),
        held: held.into(),
        expired: Decimal(0),
        taken_back: Decimal(0),
        available: available.map(Into::into),
        trial: None,
        allowances: Vec::new(),
        outbound: OutboundUsage {
            month: cx.control.now().month(),
            sent_bytes: outbound.sent_bytes,
            free_bytes: outbound.free_bytes,
            billable_bytes: outbound.sent_bytes - outbound.free_bytes,
            allowance_bytes: u64::from(cx.control.config().rates.traffic_allowance_gib) << 30,
            charged_micros: outbound.cost.charged.into(),
            written_off_micros: outbound.cost.written_off.into(),
        },
        kinds,
        stored: usage.newest_stored.into_iter().map(Into::into).collect(),
        resources: usage.newest.into_iter().map(Into::into).collect(),
    }))
}

#[derive(Serialize, ToSchema)]
struct LiveUsage {
    /// Busiest first.
    data: Vec<LiveSandbox>,
}

/// The load is that of the last sample, which is at most five seconds old.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct LiveSandbox {
    id: String,
    name: Option<String>,
    key_name: String,
    vcpu: u32,
    #[serde(rename = "memoryMiB")]
    memory_mib: u32,
    cpu_cores: Option<f64>,
    memory_bytes: u64,
    /// What an hour at this load costs.
    hourly_micros: Decimal,
    charged_micros: Decimal,
}

async fn live(cx: Context) -> Answer<Json<LiveUsage>> {
    let mut sandboxes = cx.control.live(&cx.caller).await?;
    let keys = cx.control.standing(&cx.caller).await?.keys;
    let names: HashMap<_, _> = keys.into_iter().map(|(key, _)| (key.id, key.name)).collect();
    sandboxes.retain(|(sandbox, _)| sandbox.state == State::Running);
    sandboxes.sort_by_key(|(_, load)| std::cmp::Reverse(load.millicores()));
    let rows = sandboxes.into_iter().map(|(sandbox, load)| LiveSandbox {
        id: sandbox.id.to_string(),
        key_name: names.get(&sandbox.key).cloned().unwrap_or_default(),
        vcpu: sandbox.size.vcpu,
        memory_mib: sandbox.size.memory_mib,
        cpu_cores: load.millicores().map(thousandths),
        memory_bytes: load.memory_bytes(),
        hourly_micros: load.hourly_cost(&sandbox.rates, sandbox.size).into(),
        charged_micros: sandbox.meter.charged().into(),
        name: sandbox.settings.name,
    });
    Ok(Json(LiveUsage { data: rows.collect() }))
}
