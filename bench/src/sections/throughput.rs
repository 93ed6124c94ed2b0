//! Lifecycles a second, from many clients at once.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::{Tally, drive};
use crate::peers::Peers;
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{margin, mean};

/// One system at one number of clients, over all sweeps.
#[derive(Clone, Default)]
struct Point {
    rates: Vec<f64>,
    errors: usize,
}

impl Point {
    fn record(&mut self, tally: &Tally, started: Instant) {
        self.rates.push(tally.done as f64 / started.elapsed().as_secs_f64());
        self.errors += tally.errors;
    }
}

pub async fn run(plan: &Plan, server: &Server, peers: &Peers) -> Result<Findings> {
    let client = server.client()?;
    let mut stint = vec![Point::default(); plan.client_counts.len()];
    let mut docker = stint.clone();
    for sweep in 1..=plan.sweeps {
        progress(&format!("throughput, sweep {sweep} of {}", plan.sweeps));
        for (index, &clients) in plan.client_counts.iter().enumerate() {
            let started = Instant::now();
            let tally =
                drive(clients, |_| started.elapsed() < plan.point, async || server::lifecycle(&client).await)
                    .await;
            server.await_teardown().await?;
            stint[index].record(&tally, started);

            let started = Instant::now();
            let tally = drive(
                clients,
                |_| started.elapsed() < plan.point / 2,
                async || peers.docker.lifecycle().await,
            )
            .await;
            docker[index].record(&tally, started);
        }
    }

    let row = |(clients, (stint, docker)): (&usize, (&Point, &Point))| {
        let (ours, theirs) = (&stint.rates, &docker.rates);
        json!([clients, mean(ours), margin(ours), stint.errors, mean(theirs), margin(theirs), docker.errors])
    };
    let best = |points: &[Point]| points.iter().map(|point| mean(&point.rates)).fold(0.0, f64::max);
    let most = plan.client_counts.last().copied().unwrap_or_default();
    Ok(Findings {
        title: "Throughput",
        method: format!(
            "Lifecycles a second: the mean of {} sweeps, and its 95% confidence interval. At each point the \
             clients start lifecycles for {:?} (half that for Docker), and finish those that they started. \
             Stint's clock stops once its loop devices, cgroups and files are gone.",
            plan.sweeps, plan.point
        ),
        header: &["Clients", "Stint", "Stint ±", "Stint's errors", "Docker", "Docker ±", "Docker's errors"],
        rows: plan.client_counts.iter().zip(stint.iter().zip(&docker)).map(row).collect(),
        targets: vec![
            Target::at_least("Best throughput, Stint / Docker", best(&stint) / best(&docker), 20.0),
            Target::none(format!("Errors at up to {most} clients"), stint.iter().map(|it| it.errors).sum()),
        ],
    })
}
