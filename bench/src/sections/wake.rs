//! What a command pays for finding its sandbox frozen.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use stint_client::Transition;

use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{median, ms_since, percentile};

pub async fn run(plan: &Plan, server: &Server) -> Result<Findings> {
    progress("wake");
    let sandbox = server::create(&server.client()?).await?;
    let timed_exec = async || {
        let started = Instant::now();
        server::exec_true(&sandbox).await.map(|()| ms_since(started))
    };
    timed_exec().await?;
    let (mut plain, mut frozen) = (Vec::new(), Vec::new());
    for _ in 0..plan.wakes {
        plain.push(timed_exec().await?);
        let state = sandbox.change(Transition::Pause).await?.state;
        ensure!(state == "paused", "a paused sandbox is {state}");
        frozen.push(timed_exec().await?);
    }
    sandbox.delete().await?;
    server.await_teardown().await?;

    let row = |name, times| json!([name, median(times), percentile(times, 95), percentile(times, 99)]);
    let added = median(&frozen) / median(&plain) - 1.0;
    Ok(Findings {
        title: "Wake",
        method: format!("Milliseconds for an exec of `true`, {} times each, in turn.", plan.wakes),
        header: &["Sandbox", "Median", "p95", "p99"],
        rows: vec![row("Running", &plain), row("Frozen", &frozen)],
        targets: vec![Target::at_most("Time that a wake adds / a plain exec", added, 1.0)],
    })
}
