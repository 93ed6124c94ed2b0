//! The figures that a key may see, in Prometheus's text format. Series are per key, never per sandbox, so
//! that a fresh sandbox for each step does not make a fresh series.

use std::collections::HashMap;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use stint_control::{AccountSummary, Credit, Standing};
use stint_core::KeyId;
use stint_core::funding::Purse;
use stint_core::sandbox::State;
use utoipa::PartialSchema;

use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::openapi::{Describe, Draft};
use crate::http::router::{PROMETHEUS_PATH, Routes};

pub fn add(routes: &mut Routes) {
    routes.get(PROMETHEUS_PATH, scrape, "Get the figures that the key may see, for Prometheus");
}

/// What one key's sandboxes take now.
#[derive(Default)]
struct Totals {
    running: u64,
    paused: u64,
    stopped: u64,
    millicores: u64,
    memory_bytes: u64,
    stored_bytes: u64,
}

/// A name, its help, and the value of one series, if that has one.
type Family<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

#[rustfmt::skip]
const PER_KEY: [Family<(Purse, Totals)>; 10] = [
    ("sandboxes_running", "Sandboxes that are running or changing state.", |(_, now)| Some(now.running)),
    ("sandboxes_paused", "Sandboxes that are paused.", |(_, now)| Some(now.paused)),
    ("sandboxes_stopped", "Sandboxes that are stopped and keep a disk.", |(_, now)| Some(now.stopped)),
    ("cpu_millicores", "CPU in use at the last sample.", |(_, now)| Some(now.millicores)),
    ("memory_bytes", "Memory in use by running sandboxes.", |(_, now)| Some(now.memory_bytes)),
    ("stored_bytes", "Disk held by paused and stopped sandboxes.", |(_, now)| Some(now.stored_bytes)),
    ("charged_microdollars_total", "Settled charges.", |(purse, _)| Some(purse.spent.0)),
    ("held_microdollars", "Held for running sandboxes.", |(purse, _)| Some(purse.held.0)),
    ("daily_used_microdollars", "Charges of 24 hours, plus holds.", |(purse, _)| Some((purse.counted() + purse.held).0)),
    ("daily_limit_microdollars", "The daily limit.", |(purse, _)| purse.limit.map(|limit| limit.0)),
];

const PER_ACCOUNT: [Family<AccountSummary>; 2] = [
    ("account_max_running", "Sandboxes that may run at once.", |it| Some(it.terms.max_running.into())),
    ("account_max_kept", "Sandboxes that may be kept.", |it| Some(it.terms.max_kept.into())),
];

const CREDIT: [Family<Credit>; 3] = [
    ("credit_available_microdollars", "Prepaid credit, less holds.", |it| Some(it.available.0)),
    ("credit_daily_pace_microdollars", "What a day costs lately.", |it| Some(it.runway.daily_pace.0)),
    ("credit_runway_days", "Whole days that credit lasts at that pace.", |it| it.runway.days),
];

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Each subject comes with its labels.
    fn add<T>(&mut self, families: &[Family<T>], subjects: &[(String, T)]) {
        for (name, help, value) in families {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            self.0 += &format!("# HELP stint_{name} {help}\n# TYPE stint_{name} {kind}\n");
            let series = |(labels, subject): &(String, T)| {
                value(subject).map(|value| format!("stint_{name}{{{labels}}} {value}\n"))
            };
            self.0.extend(subjects.iter().filter_map(series));
        }
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

impl IntoResponse for Exposition {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0).into_response()
    }
}

impl Describe for Exposition {
    fn describe(draft: &mut Draft<'_>) {
        draft.succeeds_with("text/plain", String::schema());
    }
}

async fn scrape(cx: Context) -> Answer<Exposition> {
    let mut totals = HashMap::<KeyId, Totals>::new();
    for (sandbox, load) in cx.control.live(&cx.caller).await? {
        let now = totals.entry(sandbox.key).or_default();
        match sandbox.state {
            State::Paused => now.paused += 1,
            State::Stopped => now.stopped += 1,
            _ => now.running += 1,
        }
        now.millicores += load.millicores().unwrap_or(0);
        now.memory_bytes += load.memory_bytes();
        now.stored_bytes += if sandbox.state.is_active() { 0 } else { sandbox.footprint_bytes() };
    }
    let Standing { mut account, keys } = cx.control.standing(&cx.caller).await?;
    let in_account = label("account", &account.account.name);
    let keys = keys.into_iter().map(|(key, purse)| {
        let labels = [in_account.clone(), label("key", &key.name), label("key_id", &key.id.to_string())];
        (labels.join(","), (purse, totals.remove(&key.id).unwrap_or_default()))
    });
    let mut exposition = Exposition::default();
    exposition.add(&PER_KEY, &Vec::from_iter(keys));
    exposition.add(&CREDIT, account.credit.take().map(|credit| (in_account.clone(), credit)).as_slice());
    exposition.add(&PER_ACCOUNT, &[(in_account, account)]);
    Ok(exposition)
}
