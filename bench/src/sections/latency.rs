//! One lifecycle at a time.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use crate::peers::Peers;
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{median, ms_since, percentile};

const WARM_UPS: usize = 3;
const STEPS: [&str; 3] = ["create", "exec", "delete"];

#[derive(Clone, Copy)]
enum System {
    Stint,
    Docker,
    Runc,
    Bubblewrap,
}

const SYSTEMS: [(System, &str); 4] = [
    (System::Stint, "Stint"),
    (System::Docker, "Docker"),
    (System::Runc, "`runc run`"),
    (System::Bubblewrap, "`bwrap`"),
];

#[derive(Default)]
struct Samples {
    totals: Vec<f64>,
    steps: [Vec<f64>; 3],
}

pub async fn run(plan: &Plan, server: &Server, peers: &Peers) -> Result<Findings> {
    let client = server.client()?;
    let once = async |system| match system {
        System::Stint => server::lifecycle(&client).await.map(Some),
        System::Docker => peers.docker.lifecycle().await.map(Some),
        System::Runc => peers.runc.run().map(|()| None),
        System::Bubblewrap => peers.bubblewrap.run().map(|()| None),
    };
    let mut samples: [Samples; 4] = Default::default();
    for (system, _) in SYSTEMS.repeat(WARM_UPS) {
        once(system).await?;
    }
    for run in 0..plan.latency_runs {
        progress(&format!("latency, run {} of {}", run + 1, plan.latency_runs));
        for index in (0..SYSTEMS.len()).map(|turn| (turn + run) % SYSTEMS.len()) {
            server.await_teardown().await?;
            for _ in 0..plan.latency_lifecycles {
                let started = Instant::now();
                let steps = once(SYSTEMS[index].0).await?;
                samples[index].totals.push(ms_since(started));
                for (all, step) in samples[index].steps.iter_mut().zip(steps.into_iter().flatten()) {
                    all.push(step);
                }
                // runc and bubblewrap block; let an interrupt in.
                tokio::task::yield_now().await;
            }
        }
    }
    server.await_teardown().await?;

    let mut rows = Vec::new();
    for ((_, name), samples) in SYSTEMS.iter().zip(&samples) {
        rows.push(row(plan, name, "whole", &samples.totals));
        let steps = STEPS.iter().zip(&samples.steps).filter(|(_, times)| !times.is_empty());
        rows.extend(steps.map(|(step, times)| row(plan, name, step, times)));
    }
    let [stint, docker, runc, _] = samples.map(|samples| median(&samples.totals));
    Ok(Findings {
        title: "Latency",
        method: format!(
            "Milliseconds, over {} runs of {} lifecycles each; the systems take turns within a run. Stint's exec \
             is the shell command `true`, as the SDK sends it, so it starts bash; the peers run `true` directly. \
             Stint's delete may finish its clean-up during the next lifecycle. Docker's create includes start. \
             runc and bubblewrap have a read-only root, and bubblewrap sets no limits. Peers: {}.",
            plan.latency_runs, plan.latency_lifecycles, peers.versions
        ),
        header: &["System", "Step", "Median", "p95", "p99", "Best run's median", "Worst run's median"],
        rows,
        targets: vec![
            Target::at_most("Median lifecycle, Stint / `runc run`", stint / runc, 0.5),
            Target::at_most("Median lifecycle, Stint / Docker", stint / docker, 0.05),
        ],
    })
}

fn row(plan: &Plan, system: &str, step: &str, times: &[f64]) -> Value {
    let runs: Vec<f64> = times.chunks(plan.latency_lifecycles).map(median).collect();
    let [p50, p95, p99] = [50, 95, 99].map(|percent| percentile(times, percent));
    json!([system, step, p50, p95, p99, percentile(&runs, 0), percentile(&runs, 100)])
}
