//! What a person sees of sandboxes beyond what a key does. None of it wakes one, or counts as activity.

use std::time::Duration;

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stint_control::{Command, CommandEnding, Counts, Listed, LogFilter, Search, Show};
use stint_core::Micros;
use stint_core::key::Account;
use stint_core::policy::Policy;
use stint_core::price::RateCard;
use stint_core::published::EventObject;
use stint_core::sandbox::{Sandbox, State};
use stint_core::settings::{CpuMode, MAX_LABELS, MAX_NAME_BYTES, Size, SizeRequest, within};
use stint_core::time::{HOUR, millis};
use tokio::time::timeout;

use super::desk::{Desk, In};
use super::halt::Halt;
use super::keys::Owner;
use super::{List, Routes, list};
use crate::guest::Guest;
use crate::http::error::{Answer, Result, internal};
use crate::http::extract::Query;
use crate::routes::events::page_size;
use crate::routes::numbers::thousandths;
use crate::routes::page::Page;
use crate::routes::sandbox_object::{SandboxObject, Time};
use crate::routes::sandboxes::label_filter;

const TIMELINE_PAGE: u32 = 200;
const GUEST_PATIENCE: Duration = Duration::from_secs(2);

pub fn add(routes: &mut Routes) {
    routes.get("/accounts/{account}/sandboxes", search);
    routes.get("/accounts/{account}/sandboxes/{sandbox}", get);
    routes.get("/accounts/{account}/sandboxes/{sandbox}/timeline", timeline);
    routes.get("/accounts/{account}/sandboxes/{sandbox}/commands", commands);
    routes.get("/accounts/{account}/quote", quote);
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    sandbox: SandboxObject,
    key: Owner,
    image: String,
    cpu_cores: Option<f64>,
    memory_bytes: Option<u64>,
    /// What an hour at its present load costs.
    hourly_micros: Micros,
}

impl From<Listed> for Row {
    fn from(Listed { sandbox, key, image, load }: Listed) -> Self {
        Self {
            cpu_cores: load.and_then(|load| load.millicores()).map(thousandths),
            memory_bytes: load.map(|load| load.memory_bytes()),
            hourly_micros: load
                .map(|load| load.hourly_cost(&sandbox.rates, sandbox.size))
                .unwrap_or_default(),
            sandbox: sandbox.into(),
            key: key.into(),
            image,
        }
    }
}

#[derive(Deserialize)]
struct SearchQuery {
    #[serde(default)]
    show: Show,
    q: Option<String>,
    key: Option<String>,
    #[serde(default)]
    label: Vec<String>,
    cursor: Option<i64>,
    limit: Option<u32>,
}

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    page: Page<Row>,
    counts: Counts,
}

async fn search(desk: Desk, In(account): In, Query(query): Query<SearchQuery>) -> Answer<Json<Found>> {
    within("the number of labels", query.label.len(), 0..=MAX_LABELS)?;
    within("the length of q", query.q.as_ref().map_or(0, String::len), 0..=MAX_NAME_BYTES)?;
    let search = Search {
        show: query.show,
        key: desk.key(&account, query.key.as_deref()).await?.map(|key| key.id),
        text: query.q,
        labels: query.label.iter().map(|label| label_filter(label)).collect::<Result<_>>()?,
        before: query.cursor,
        limit: page_size(query.limit)?,
    };
    let (page, counts) = desk.control.search(account.id, search).await?;
    Ok(Json(Found { page: Page::new(page.items.into_iter().map(Into::into).collect(), page.next), counts }))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hourly {
    waiting_hourly_micros: Micros,
    busy_hourly_micros: Micros,
}

impl Hourly {
    fn of(rates: &RateCard, size: Size) -> Self {
        Self {
            waiting_hourly_micros: rates.compute(size, millis(HOUR), 0).rounded_up(),
            busy_hourly_micros: rates.busy(size, HOUR).rounded_up(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cost {
    compute_micros: Micros,
    storage_micros: Micros,
    traffic_micros: Micros,
    written_off_micros: Micros,
    running_ms: u64,
    cpu_ms: u64,
    #[serde(flatten)]
    hourly: Hourly,
}

#[derive(Serialize)]
struct Detail {
    #[serde(flatten)]
    row: Row,
    cost: Cost,
    halt: Option<Halt>,
}

async fn in_path(desk: &Desk, account: &Account) -> Result<Sandbox> {
    desk.control.sandbox_in(account.id, desk.id("sandbox")).await
}

async fn get(desk: Desk, In(account): In) -> Answer<Json<Detail>> {
    let listed = desk.control.listed(vec![in_path(&desk, &account).await?]).await?.pop();
    let listed = listed.ok_or_else(|| internal("a sandbox went missing"))?;
    let Sandbox { meter, rates, size, .. } = &listed.sandbox;
    let cost = Cost {
        compute_micros: meter.compute.charged,
        storage_micros: meter.storage.charged,
        traffic_micros: meter.traffic.cost.charged,
        written_off_micros: meter.written_off(),
        running_ms: meter.total.running_ms,
        cpu_ms: meter.total.cpu_us / 1_000,
        hourly: Hourly::of(rates, *size),
    };
    Ok(Json(Detail { cost, halt: Halt::of(&listed.sandbox), row: listed.into() }))
}

#[derive(Deserialize)]
struct Cursor {
    cursor: Option<i64>,
}

async fn timeline(desk: Desk, In(account): In, Query(query): Query<Cursor>) -> Answer<Json<Page<Value>>> {
    let id = in_path(&desk, &account).await?.id.to_string();
    // Naming no account leads the planner to the sandbox's own index.
    let filter = LogFilter { before: query.cursor, limit: TIMELINE_PAGE, ..LogFilter::default() };
    let page = desk.control.store().read(move |tx| Ok(tx.events(&filter, Some(&id))?)).await?;
    let moment = |event: EventObject| {
        let sandbox = &event.data["sandbox"];
        json!({
            "at": event.created_at,
            "type": event.kind,
            "state": sandbox["state"],
            "stopReason": sandbox["stopReason"],
            "causedBy": event.caused_by.map(|key| key.name),
            "chargedMicros": sandbox["chargedMicros"],
        })
    };
    Ok(Json(Page::new(page.items.into_iter().map(moment).collect(), page.next)))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CommandObject {
    id: String,
    kind: String,
    command: String,
    started_at: Time,
    /// `unknown` if it ended unseen.
    state: String,
    exit_code: Option<i32>,
    duration_ms: Option<u64>,
}

async fn commands(desk: Desk, In(account): In) -> Answer<Json<List<CommandObject>>> {
    let sandbox = in_path(&desk, &account).await?;
    let may_run = |command: &Command| command.boot == sandbox.boot && sandbox.state != State::Stopped;
    let mut commands = desk.control.commands(sandbox.id).await?;
    let open = commands.iter().filter(|(command, ending)| ending.is_none() && may_run(command));
    let open: Vec<_> = open.map(|(command, _)| command.id.clone()).collect();
    let mut forgotten = Vec::new();
    if sandbox.state == State::Running
        && !open.is_empty()
        && let Ok(Ok(unknown)) = timeout(GUEST_PATIENCE, ask_guest(&desk, &sandbox, open)).await
    {
        (forgotten, commands) = (unknown, desk.control.commands(sandbox.id).await?);
    }
    let describe = |(command, ending): (Command, Option<CommandEnding>)| {
        let unended =
            if may_run(&command) && !forgotten.contains(&command.id) { "running" } else { "unknown" };
        CommandObject {
            id: command.id,
            kind: command.kind,
            command: command.line,
            started_at: Time(command.started_at),
            exit_code: ending.as_ref().and_then(|ending| ending.exit_code),
            duration_ms: ending.as_ref().map(|ending| ending.duration_ms),
            state: ending.map_or_else(|| unended.to_owned(), |ending| ending.state),
        }
    };
    Ok(list(commands.into_iter().map(describe)))
}

/// Notes the ends that no client waited for, and returns those of the `open` that the guest no longer knows.
async fn ask_guest(desk: &Desk, sandbox: &Sandbox, mut open: Vec<String>) -> Result<Vec<String>> {
    let id = sandbox.key;
    let key = desk.control.store().look_up(move |tx| Ok(tx.key(id)?)).await?;
    let guest = Guest::new(desk.control.access(&desk.as_key(key.unbarred(), true), sandbox.id).await?);
    for process in guest.processes().await? {
        if let Some(index) = open.iter().position(|id| *id == process.id) {
            guest.note_progress(&process);
            open.swap_remove(index);
        }
    }
    Ok(open)
}

#[derive(Deserialize)]
struct QuoteQuery {
    vcpu: Option<u32>,
    #[serde(rename = "memoryMiB")]
    memory_mib: Option<u32>,
    #[serde(rename = "diskMiB")]
    disk_mib: Option<u32>,
    cpu: Option<CpuMode>,
    /// Whose policy gives the defaults.
    key: Option<String>,
}

#[derive(Serialize)]
struct Quote {
    vcpu: u32,
    #[serde(rename = "memoryMiB")]
    memory_mib: u32,
    #[serde(rename = "diskMiB")]
    disk_mib: u32,
    #[serde(flatten)]
    hourly: Hourly,
}

async fn quote(desk: Desk, In(account): In, Query(query): Query<QuoteQuery>) -> Answer<Json<Quote>> {
    let QuoteQuery { vcpu, memory_mib, disk_mib, cpu, key } = query;
    let policy = desk.key(&account, key.as_deref()).await?.and_then(|key| key.policy).unwrap_or(Policy::OPEN);
    let size = SizeRequest { vcpu, memory_mib, disk_mib, cpu, cpu_floor_millis: None }.resolve(&policy)?;
    let hourly = Hourly::of(&desk.control.config().rates, size);
    Ok(Json(Quote { vcpu: size.vcpu, memory_mib: size.memory_mib, disk_mib: size.disk_mib, hourly }))
}
