//! One lifecycle at a time on each boundary, and on its peers.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::{Boundary, Subject};
use crate::peers::{Limits, Peers, Runsc};
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{median, ms_since, percentile};

const RUNS: usize = 5;

pub struct Summary {
    pub whole_ms: f64,
    pub own_percent: f64,
}

enum System<'a> {
    Stint(&'a Server, &'a Subject),
    Runsc(&'a Runsc, Limits),
    Docker,
}

struct Series<'a> {
    name: String,
    system: System<'a>,
    per_run: usize,
    totals: Vec<f64>,
    steps: [Vec<f64>; 3],
    own_seconds: f64,
}

impl<'a> Series<'a> {
    fn new(name: impl Into<String>, system: System<'a>, per_run: usize) -> Self {
        Self {
            name: name.into(),
            system,
            per_run,
            totals: vec![],
            steps: Default::default(),
            own_seconds: 0.0,
        }
    }

    async fn add_run(&mut self, peers: &Peers) -> Result<()> {
        let server = if let System::Stint(server, _) = self.system { Some(server) } else { None };
        let client = server.map(Server::client).transpose()?;
        let own_seconds = || server.map_or(Ok(0.0), Server::cpu_seconds);
        let before = own_seconds()?;
        for _ in 0..self.per_run {
            let started = Instant::now();
            let steps = match (&self.system, &client) {
                (System::Stint(_, subject), Some(client)) => {
                    Some(server::lifecycle_of(client, &subject.wanted).await?)
                }
                (System::Runsc(runsc, limits), _) => runsc.run(*limits).map(|()| None)?,
                _ => Some(peers.docker.lifecycle_with(Runsc::NAME).await?),
            };
            self.totals.push(ms_since(started));
            self.steps.iter_mut().zip(steps.into_iter().flatten()).for_each(|(all, step)| all.push(step));
        }
        if let Some(server) = server {
            server.await_cgroups().await?;
        }
        self.own_seconds += own_seconds()? - before;
        Ok(())
    }
}

/// Returns a summary for each subject, and the comparison with the peers.
pub async fn run(
    plan: &Plan,
    stint: &Path,
    server: &Server,
    subjects: &[Subject],
    peers: &Peers,
) -> Result<(Vec<Summary>, Findings)> {
    let count = plan.boundary_repeats;
    let place = |boundary| subjects.iter().position(|subject| subject.boundary == boundary);
    let mut all: Vec<_> =
        subjects.iter().map(|it| Series::new(it.name(), System::Stint(server, it), count)).collect();
    let gvisor = place(Boundary::Gvisor).zip(peers.runsc.as_ref()).map(|(ours, runsc)| {
        all.push(Series::new("`runsc run`", System::Runsc(runsc, Limits::Matching), count));
        all.push(Series::new("`runsc run`, no limits", System::Runsc(runsc, Limits::None), count));
        all.push(Series::new("Docker with `runsc`", System::Docker, count));
        (ours, all.len() - 3)
    });
    let cold = match place(Boundary::Microvm) {
        Some(ours) => Some((ours, Server::start_cold(stint).await?)),
        None => None,
    };
    if let Some((ours, server)) = &cold {
        let subject = &subjects[*ours];
        all.push(Series::new(format!("{}, cold boot", subject.name()), System::Stint(server, subject), 1));
    }
    for run in 1..=RUNS.min(count) {
        progress(&format!("boundaries, run {run} of {}", RUNS.min(count)));
        for series in &mut all {
            series.add_run(peers).await?;
        }
    }

    let whole = |index: usize| median(&all[index].totals);
    let mut targets = Vec::new();
    if let Some((ours, runsc)) = gvisor {
        targets.push(Target::at_most("Lifecycle, `gvisor` / `runsc run`", whole(ours) / whole(runsc), 1.2));
        let docker = whole(runsc + 2);
        targets.push(Target::at_most("Lifecycle, `gvisor` / Docker with `runsc`", whole(ours) / docker, 0.5));
    }
    if let Some((ours, _)) = &cold {
        let [cached, cold] = [*ours, all.len() - 1].map(|index| median(&all[index].steps[0]));
        targets.push(Target::at_most("Create of a `microvm`, cached size / cold boot", cached / cold, 0.2));
    }
    let row = |series: &Series| {
        let [create, exec, delete] = series.steps.each_ref().map(|times| median(times));
        let (whole, p95) = (median(&series.totals), percentile(&series.totals, 95));
        json!([series.name, series.totals.len(), create, exec, delete, whole, p95])
    };
    let summary = |series: &Series| Summary {
        whole_ms: median(&series.totals),
        own_percent: series.own_seconds * 1e3 / series.totals.iter().sum::<f64>() * 100.0,
    };
    let findings = Findings {
        title: "Boundaries and their peers",
        method: "Median milliseconds; the systems take turns. The peers use Stint's `runsc`, with no network, and \
                 `runsc run` has a read-only root. A cold boot is the same create with the saved guest unused."
            .into(),
        header: &["System", "Lifecycles", "Create", "Exec", "Delete", "Whole", "Whole, p95"],
        rows: all.iter().map(row).collect(),
        targets,
    };
    Ok((all[..subjects.len()].iter().map(summary).collect(), findings))
}
