//! What is left after many lifecycles.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::{Tally, drive};
use crate::census::Resource;
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::tools;

const CLIENTS: usize = 8;
const SETTLING_TIME: Duration = Duration::from_secs(60);

pub async fn run(plan: &Plan, server: &Server) -> Result<Findings> {
    progress(&format!("leaks, {} lifecycles", plan.leak_lifecycles));
    let census = || Resource::ALL.map(|resource| server.census.count(resource));
    // Connections that the server opens on first need and then keeps are no leak.
    lifecycles(server, (plan.leak_lifecycles / 100).max(2 * CLIENTS)).await?;
    server.await_teardown().await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = census();

    let started = Instant::now();
    let tally = lifecycles(server, plan.leak_lifecycles).await?;
    let excess =
        |after: [usize; 6]| after.iter().zip(before).map(|(a, b)| a.saturating_sub(b)).sum::<usize>();
    tools::within(SETTLING_TIME, async || Ok(excess(census()) == 0)).await?;
    let (rate, after) = (tally.done as f64 / started.elapsed().as_secs_f64(), census());

    let row = |index: usize| json!([Resource::ALL[index].name(), before[index], after[index]]);
    Ok(Findings {
        title: "Leaks",
        method: format!(
            "What the server holds before and after {} lifecycles from {CLIENTS} clients, which ran at {rate:.0} \
             a second, teardown included.",
            plan.leak_lifecycles
        ),
        header: &["Resource", "Before", "After"],
        rows: (0..Resource::ALL.len()).map(row).collect(),
        targets: vec![
            Target::none(format!("Leaks after {} lifecycles", plan.leak_lifecycles), excess(after)),
            Target::none("Errors in those lifecycles", tally.errors),
        ],
    })
}

/// Closes its connections afterwards, since they are descriptors of the server.
async fn lifecycles(server: &Server, count: usize) -> Result<Tally> {
    let client = server.client()?;
    Ok(drive(CLIENTS, |started| started < count, async || server::lifecycle(&client).await).await)
}
