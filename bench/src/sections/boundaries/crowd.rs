//! Many clients on one boundary.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;

use super::Subject;
use crate::plan::Plan;
use crate::report::progress;
use crate::sections::drive;
use crate::server::{self, Server};
use crate::stats::mean;

pub const CLIENTS: usize = 16;
const SETTLING_TIME: Duration = Duration::from_secs(3);

pub struct Crowd {
    pub rate: f64,
    pub idle_mib: f64,
    pub errors: usize,
}

pub async fn run(plan: &Plan, server: &Server, subject: &Subject) -> Result<Crowd> {
    let client = server.client()?;
    let made = join_all((0..CLIENTS).map(|_| server::create_as(&client, &subject.wanted))).await;
    let report = |error: &anyhow::Error| progress(&format!("a concurrent create failed: {error:#}"));
    let sandboxes: Vec<_> = made.into_iter().filter_map(|made| made.inspect_err(report).ok()).collect();
    for sandbox in &sandboxes {
        server::exec_true(sandbox).await?;
    }
    tokio::time::sleep(SETTLING_TIME).await;
    let charges = sandboxes.iter().map(|it| server.census.memory_mib(it.id())).collect::<Result<Vec<_>>>()?;
    for sandbox in &sandboxes {
        sandbox.delete().await?;
    }
    server.await_cgroups().await?;

    let started = Instant::now();
    let lifecycle = async || server::lifecycle_of(&client, &subject.wanted).await;
    let tally = drive(CLIENTS, |_| started.elapsed() < 5 * plan.point, lifecycle).await;
    server.await_cgroups().await?;
    Ok(Crowd {
        rate: tally.done as f64 / started.elapsed().as_secs_f64(),
        idle_mib: mean(&charges),
        errors: CLIENTS - sandboxes.len() + tally.errors,
    })
}
