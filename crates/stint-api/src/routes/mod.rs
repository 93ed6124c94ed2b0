//! The routes, one module per subject. Each module's `add` names its handlers.

mod archives;
mod budgets;
mod command;
pub mod desktop;
mod event_stream;
pub mod events;
mod exec;
mod file_fields;
mod files;
mod image_fields;
mod image_logs;
mod image_objects;
mod images;
pub mod interpreter;
pub mod ledger;
mod limits;
pub mod links;
mod metrics;
mod network;
pub mod numbers;
mod output;
pub mod page;
mod previews;
mod process_object;
mod processes;
mod prometheus;
mod sandbox_fields;
pub mod sandbox_object;
pub mod sandboxes;
mod secrets;
mod service;
pub mod snapshots;
pub mod stored;
mod terminal;
mod tunnel;
pub mod unoffered;
mod uploads;
mod usage;
mod volumes;
pub mod watches;
pub mod webhook_objects;
mod webhooks;

use serde::Serialize;
use utoipa::ToSchema;

use crate::http::router::Routes;

pub fn all() -> Routes {
    let mut routes = Routes::new();
    archives::add(&mut routes);
    budgets::add(&mut routes);
    desktop::add(&mut routes);
    events::add(&mut routes);
    exec::add(&mut routes);
    files::add(&mut routes);
    images::add(&mut routes);
    interpreter::add(&mut routes);
    ledger::add(&mut routes);
    limits::add(&mut routes);
    links::add(&mut routes);
    metrics::add(&mut routes);
    network::add(&mut routes);
    output::add(&mut routes);
    previews::add(&mut routes);
    processes::add(&mut routes);
    prometheus::add(&mut routes);
    sandboxes::add(&mut routes);
    secrets::add(&mut routes);
    service::add(&mut routes);
    snapshots::add(&mut routes);
    terminal::add(&mut routes);
    tunnel::add(&mut routes);
    unoffered::add(&mut routes);
    uploads::add(&mut routes);
    usage::add(&mut routes);
    volumes::add(&mut routes);
    watches::add(&mut routes);
    webhooks::add(&mut routes);
    routes
}

/// The reply of a route that has nothing to report.
#[derive(Serialize, ToSchema)]
pub struct Done {
    ok: bool,
}

pub const DONE: axum::Json<Done> = axum::Json(Done { ok: true });

/// For `skip_serializing_if`, on a flag that is either true or absent.
fn is_false(flag: &bool) -> bool {
    !flag
}
