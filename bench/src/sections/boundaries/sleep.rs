//! Waking and forking on one boundary.

use std::time::{Duration, Instant};

use anyhow::Result;
use stint_client::Transition;

use super::Subject;
use crate::plan::Plan;
use crate::sections::state::{timed_fork, timed_wake_from_disk};
use crate::server::{self, Server};
use crate::stats::{median, ms_since};

/// The median milliseconds of a wake from frozen, of one from disk, and of a fork.
pub async fn run(plan: &Plan, server: &Server, subject: &Subject) -> Result<[f64; 3]> {
    let client = server.client()?;
    let sandbox = server::create_as(&client, &subject.wanted).await?;
    server::exec_true(&sandbox).await?;
    let mut samples: [Vec<f64>; 3] = Default::default();
    for _ in 0..plan.boundary_repeats {
        sandbox.change(Transition::Pause).await?;
        let started = Instant::now();
        server::exec_true(&sandbox).await?;
        samples[0].push(ms_since(started));
        samples[1].push(timed_wake_from_disk(&sandbox).await?);
        let (fork, copy) = timed_fork(&client, &sandbox).await?;
        samples[2].push(fork);
        server::exec_true(&copy).await?;
        copy.delete().await?;
        // For the copy's teardown.
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    sandbox.delete().await?;
    server.await_cgroups().await?;
    Ok(samples.map(|times| median(&times)))
}
